"""What `reluc rewrite` costs on real networks, and what Marabou then takes on a small one."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx

import provers
import reluc
from support.choosing import run, small_classifier, write_property
from timing import CORPUS, mean_ratio, row

# A process of its own, so that its peak memory is that of the one job.
JOB = """
import json, re, sys, reluc
report = reluc.rewrite(sys.argv[1], "out.onnx").to_json()
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps(report | {"megabytes": int(peak) >> 10}))
"""


def bench_rewriting():
    from support import vision

    sources = {source.name.split(".")[0]: source for source in sorted(CORPUS.glob("onnx/*.onnx*"))}
    for family in vision.FAMILIES:
        sources[family] = Path(f"{family}.onnx")
        vision.save(family, sources[family])
    for name, source in sources.items():
        start = time.perf_counter()
        report = json.loads(subprocess.check_output([sys.executable, "-c", JOB, source]))
        seconds = time.perf_counter() - start
        before = report["before"]
        after = report["after"]
        size = f"{after['bytes'] / before['bytes']:.3f}x of {before['bytes'] / 1e6:.3g} MB"
        relus = f"{before['relus']:,} -> {after['relus']:,} ReLUs"
        row(f"rewriting {name}", f"{size}, {seconds:.1f} s, {report['megabytes']} MB; {relus}", "3x, 10 s, 1 GB")


def bench_rewritten_proofs():
    rng = np.random.default_rng(0)
    slowdowns = []
    for side in (5, 9, 13):
        onnx.save(small_classifier(rng, side, channels=4), "source.onnx")
        reluc.rewrite("source.onnx", "out.onnx")
        x = rng.uniform(-1, 1, (1, 1, side, side))
        score = run("source.onnx", x=x.astype("float32"))[0, 0]
        for margin in (0.01, 1):
            vnnlib = write_property(Path("p.vnnlib"), x, 0.02, 3, f"(>= Y_0 {score + margin:.6f})")
            expected, _, original = provers.marabou_command("source.onnx", vnnlib)
            verdict, _, rewritten = provers.marabou_command("out.onnx", vnnlib)
            assert verdict == expected != "timeout", (side, margin, verdict, expected)
            slowdowns.append(rewritten / original)
    mean_ratio("Marabou's time on a rewritten pool, over its time on its own MaxPool", slowdowns)
