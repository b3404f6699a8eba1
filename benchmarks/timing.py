"""What all the benchmarks share: a timer, the table's rows, and the peers."""

import os
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

CORPUS = Path(os.environ.get("RELUC_CORPUS", "missing")).resolve()
GRID = [(m, d) for m in (64, 1024, 16384) for d in (2, 8, 32)]
SETTLE = 0.15  # Seconds for the other side's threads to stop spinning, and for this side's to spread over the cores.


def best(function, seconds=0.25, least=3):
    """The shortest of several warm runs."""
    end = time.perf_counter() + SETTLE
    while once(function) and time.perf_counter() < end:
        pass
    times, end = [], time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        times.append(once(function))
    return min(times)


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(ours, peers, rounds=2, **settings):
    """Our time and the fastest peer's, taking turns."""
    times = np.array([[best(side, **settings) for side in (ours, *peers)] for _ in range(rounds)]).min(axis=0)
    return times[0], times[1:].min()


def row(name, figure, target=""):
    print(f"| {name} | {figure} | {target} |", flush=True)


def ratio(name, ours, peer, target=""):
    row(name, f"{peer / ours:.3g}x ({ours * 1e3:.4g} ms against {peer * 1e3:.4g} ms)", target)


def mean_ratio(name, ratios, target=""):
    each = " ".join(f"{value:.3g}" for value in ratios)
    row(name, f"{np.exp(np.log(ratios).mean()):.3g}x ({each})", target)


def problem(m, d, dtype="float64", n=None, seed=0):
    """Tangent planes of a paraboloid, so that every piece wins somewhere, and 2^24 / m points in its box."""
    rng = np.random.default_rng(seed)
    A, X = rng.uniform(-1, 1, (m, d)), rng.uniform(-1, 1, (n or 2**24 // m, d))
    return A.astype(dtype), (-(A**2).sum(axis=1) / 2).astype(dtype), X.astype(dtype)


def on_onnxruntime(model, X):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": X})


def gemm_reduce_max(A, b, X):
    return on_onnxruntime(gemm_reduce_max_model(A, b), X)


def gemm_reduce_max_model(A, b):
    """What users export today."""
    kind = helper.np_dtype_to_tensor_dtype(A.dtype)
    nodes = [
        helper.make_node("Gemm", ["x", "A", "b"], ["t"], transB=1),
        helper.make_node("ReduceMax", ["t"], ["y"], axes=[1]),
    ]
    ends = [[helper.make_tensor_value_info(name, kind, ["N", size])] for name, size in (("x", A.shape[1]), ("y", 1))]
    graph = helper.make_graph(nodes, "peer", *ends, [numpy_helper.from_array(A, "A"), numpy_helper.from_array(b, "b")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return model.SerializeToString()
