"""The exported files on onnxruntime, at the sizes that users run."""

import functools
from pathlib import Path

import numpy as np
import onnx

import reluc
from timing import CORPUS, best, gemm_reduce_max, gemm_reduce_max_model, mean_ratio, on_onnxruntime, problem, race, row

FLAT = [(100, 3), (900, 8), (1500, 2), (5000, 9), (12_000, 28)]  # Pieces and inputs.
BATCHES = {
    "1 point": lambda m: 1,
    "64 points": lambda m: 64,
    "2^21 / m points": lambda m: 2**21 // m,
    "2^24 / m points": lambda m: 2**24 // m,
}
TARGETS = {"relu": ["0.3x", "", "1x", "1x"], "fast": ["", "1x", "2x", "3x"]}
ON_GPU = [(100, 3, 1_000_001), (1500, 2, 170_001), (5000, 9, 50_001), (5000, 9, 4001), (12_000, 28, 20_001)]
MOST_DENSE_PIECES = 5000  # The dense form of more is far behind, and takes long to write.
SECONDS = 0.05


def in_turns(sides, rounds=2):
    """The best time of each side."""
    return np.min([[best(side, SECONDS) for side in sides] for _ in range(rounds)], axis=0)


def bench_flat_files():
    for dtype in ("float32", "float64"):
        ratios = {(form, batch): [] for form in TARGETS for batch in BATCHES}
        for m, d in FLAT:
            A, b, points = problem(m, d, dtype)
            for form in TARGETS:
                reluc.export(reluc.max_affine(A, b), f"{form}.onnx", form=form, dtype=dtype)
            for batch, count in BATCHES.items():
                X = points[: count(m)]
                ours = [on_onnxruntime(f"{form}.onnx", X) for form in TARGETS]
                peer, *times = in_turns([gemm_reduce_max(A, b, X), *ours])
                for form, seconds in zip(TARGETS, times):
                    ratios[form, batch].append(peer / seconds)
        for form, targets in TARGETS.items():
            for batch, target in zip(BATCHES, targets):
                mean_ratio(f"`{form}`, {dtype}, {batch}", ratios[form, batch], target * (dtype == "float32"))


def bench_loaded_files():
    A, b, points = problem(900, 8, "float32")
    reluc.export(reluc.max_affine(A, b), "f.onnx", form="fast", dtype="float32")
    model = reluc.load("f.onnx")
    for count in (1, 64, len(points)):
        X = points[:count]
        loaded, bare = in_turns([functools.partial(model, X), on_onnxruntime("f.onnx", X)])
        row(f"`load(...)(X)`, 900 pieces, {count:,} points", f"{loaded * 1e6:,.0f} µs; bare {bare * 1e6:,.0f} µs")


def bench_indexed_files():
    for d in (2, 3, 4):
        A, b, X = problem(16384, d, "float32")
        report = reluc.export(reluc.max_affine(A, b), "f.onnx", form="fast", dtype="float32", domain=(-1, 1))
        ours, peer = race(on_onnxruntime("f.onnx", X), [gemm_reduce_max(A, b, X)])
        figure = f"{peer / ours:.0f}x; {report.file_size / 1e6:.1f} MB"
        row(f"`fast` with a domain, 16,384 pieces, d = {d}", figure, "20x")


def corpus_models():
    """Every file that can be read as it is, or as cuts. The two large convolutional networks are compressed."""
    for folder in ("sarsop", "pomdp_solve", "sddp_jl", "msppy_generated", "ine", "mpc", "onnx"):
        for path in sorted((CORPUS / folder).iterdir()):
            if path.suffix == ".gz" or "expected" in path.name:
                continue
            try:
                f = reluc.read(path, combine="max" if folder in ("sddp_jl", "msppy_generated") else None)
            except reluc.Error:
                continue
            yield path.name.partition(".")[0], f


def bench_corpus_files():
    if not CORPUS.exists():
        row("real files in each form", "not measured: set RELUC_CORPUS")
        return
    for name, f in corpus_models():
        forms = ["fast", "relu", "dense"] if f.pieces <= MOST_DENSE_PIECES else ["fast", "relu"]
        for form in forms:
            reluc.export(f, f"{form}.onnx", form=form, dtype="float32", tolerance=1e-2)
        figures = []
        for count in (1, 2000):
            X = np.random.default_rng(0).random((count, f.inputs), np.float32)
            times = in_turns([on_onnxruntime(f"{form}.onnx", X) for form in forms])
            each = ", ".join(f"{form} {seconds * 1e6:,.0f}" for form, seconds in zip(forms, times))
            figures.append(f"{times[0] / times[1:].min():.2f} on {count:,} ({each} µs)")
        nodes = len(onnx.load("relu.onnx").graph.node)
        row(f"{name}: `fast`'s time over the best other's", "; ".join(figures) + f"; {nodes} `relu` nodes", "1.2")


def on_device(path, device, X):
    """A run whose points and results stay on the device, where it has tensors of its own."""
    import onnxruntime

    session = reluc.load(path, device).session
    if device != "cuda":
        return functools.partial(session.run, None, {"x": X})
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(X, "cuda"))
    binding.bind_output("y", "cuda")
    return functools.partial(session.run_with_iobinding, binding)


def bench_gpu_files():
    for device, dtype in [("cuda", "float32"), ("cuda", "float64"), ("webgpu", "float32")]:
        reluc.export(reluc.parse("max(x, y)"), "f.onnx", dtype=dtype)
        try:
            reluc.load("f.onnx", device)
        except reluc.Error:
            row(f"files on {device}, {dtype}", "not measured: no such device")
            continue
        for form, domain in [("relu", None), ("fast", None), ("fast", (-1, 1))]:
            ratios = []
            for m, d, n in ON_GPU:
                A, b, X = problem(m, d, dtype, n if device == "cuda" else n // 16)
                Path("peer.onnx").write_bytes(gemm_reduce_max_model(A, b))
                reluc.export(reluc.max_affine(A, b), "f.onnx", form=form, dtype=dtype, target="gpu", domain=domain)
                np.testing.assert_allclose(reluc.load("f.onnx", device)(X[:99]), (X[:99] @ A.T + b).max(1), atol=1e-4)
                ours, peer = in_turns([on_device(path, device, X) for path in ("f.onnx", "peer.onnx")])
                ratios.append(peer / ours)
            name = f"`{form}`{' with a domain' * bool(domain)} on {device}, {dtype}"
            mean_ratio(name, ratios, "3x" * (form == "fast" and device == "cuda"))
