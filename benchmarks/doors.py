"""Each feature through Python and through the command line, at a usual size and at ten times that."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import reluc
from timing import best, once, problem, row


def command(*args):
    return lambda: subprocess.run(
        [sys.executable, "-m", "reluc", *map(str, args)], check=True, stdout=subprocess.DEVNULL
    )


def write_table(path, array, names):
    csv.write_csv(pa.table(dict(zip(names, array.T))), path)


def write_files(m, d=6):
    """The same pieces in each format. Returns the options that each file is read with."""
    A, b, _ = problem(m, d, n=1, seed=7)
    names, rows = [f"x{i}" for i in range(d)], [" ".join(map(repr, piece)) for piece in A.tolist()]
    write_table("f.csv", np.c_[A, b], [*names, "b"])
    write_table("msppy.csv", np.c_[np.arange(m), A, b], ["", *names, "rhs"])
    np.savez("f.npz", A=A, b=b)
    reluc.max_affine(A, b).save("f.json")
    cuts = [{"intercept": c, "coefficients": dict(zip(names, a))} for a, c in zip(A.tolist(), b.tolist())]
    Path("cuts.json").write_text(json.dumps([{"node": str(i), "single_cuts": cuts[i::50]} for i in range(50)]))
    vectors = "".join(f'<Vector action="1" obsValue="{i % 50}">{text}</Vector>\n' for i, text in enumerate(rows))
    Path("f.policy").write_text(f'<Policy><AlphaVector vectorLength="{d}">{vectors}</AlphaVector></Policy>')
    Path("f.alpha").write_text("".join(f"0\n{text}\n\n" for text in rows))
    Path("f.ine").write_text("\n".join(["begin", f"{m} {d} real", *rows, "end"]))
    Path("formula.txt").write_text("max(" + ", ".join(f"{a[0]}*x + {a[1]}*y + {a[2]}" for a in A.tolist()) + ")")
    plain = ["f.csv", "f.npz", "f.json", "f.policy", "f.alpha", "f.ine", "formula.txt"]
    return {name: {} for name in plain} | {name: {"combine": "max"} for name in ("msppy.csv", "cuts.json")}


def peak(job):
    """The most megabytes that Python and numpy hold at once in this process."""
    tracemalloc.start()
    job()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size / 1e6


def timed(m):
    """Seconds and megabytes for each job on m pieces."""
    A, b, X = problem(m, 6, n=1000, seed=7)
    files, x, f = write_files(m), reluc.inputs(6), reluc.max_affine(A, b)
    net, small = reluc.compile(f), reluc.max_affine(A[: m // 25], b[: m // 25])
    jobs = {
        "`max_affine` of Python lists": lambda pieces=(A.tolist(), b.tolist()): reluc.max_affine(*pieces),  # noqa: B008
        "`maximum` of a list of `a @ x + b`": lambda: reluc.maximum([a @ x + c for a, c in zip(A, b)]),
        **{
            f"read {name}": lambda name=name, options=options: reluc.read(name, **options)
            for name, options in files.items()
        },
        "`compile`": lambda: reluc.compile(reluc.max_affine(A, b)),
        "`net(X)`, 1,000 points": lambda: net(X),
        "export `fast`": lambda: reluc.export(f, "f.onnx", form="fast"),
        "export `dense`, a 25th of the pieces": lambda: reluc.export(small, "f.onnx", form="dense"),
        "export `relu`": lambda: reluc.export(f, "f.onnx"),
        "`load(...)(X)`, 1,000 points": lambda: reluc.load("f.onnx")(X),
        "`inspect`": lambda: reluc.inspect("f.onnx"),
        "`reluc compile` of the CSV": command("compile", "f.csv", "-o", "f.onnx"),
        "`reluc check`, by digests": command("check", "f.csv", "f.onnx"),
        "`reluc check`, by a sample": command("check", "f.csv", "f.onnx", "--bound", "-1000"),
    }
    return {name: (min(once(job), once(job)), peak(job)) for name, job in jobs.items()}


def bench_doors():
    usual, large = timed(10_000), timed(100_000)
    for name, (seconds, memory) in usual.items():
        figure = f"{seconds:.2g} s and {large[name][0]:.2g} s"
        figure += f"; {memory:.3g} MB and {large[name][1]:.3g} MB" * (not name.startswith("`reluc"))
        row(f"{name}: 10,000 and 100,000 pieces, d = 6", figure)


def bench_commands():
    A, b, X = problem(500, 6, n=10**6, seed=7)
    write_table("f.csv", np.c_[A, b], [*"pqrstu", "b"])
    write_table("small.csv", np.c_[A, b][:20], [*"pqrstu", "b"])
    write_table("points.csv", X, "pqrstu")
    imports = best(lambda: subprocess.run([sys.executable, "-c", "import numpy, onnx, onnxruntime"], check=True))
    for name, job in [("--help", command("--help")), ("compile", command("compile", "small.csv", "-o", "f.onnx"))]:
        seconds = best(job)
        row(
            f"`reluc {name}` over importing numpy, onnx and onnxruntime",
            f"{seconds / imports:.2g}x ({seconds:.2g} s)",
            "at most 1.5x",
        )
    for form in ("relu", "fast"):
        command("compile", "f.csv", "-o", f"{form}.onnx", "--form", form)()
    for model, *flags in [["f.csv"], ["f.csv", "--winner", "--gradient"], ["relu.onnx"], ["fast.onnx"]]:
        seconds = min(once(command("run", model, "points.csv", *flags)) for _ in range(2))
        row(f"`reluc run {' '.join([model, *flags])}`, a million rows, 500 pieces, d = 6", f"{seconds:.2g} s")
