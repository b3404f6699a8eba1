"""Compiling and exporting."""

import functools
import logging
import subprocess
import sys
import warnings

import reluc
from timing import problem, race, ratio, row

EXPORT_ALONE = """
import resource, sys, time, numpy as np, reluc
m, size = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
A, b = rng.normal(size=(m, 8)), rng.normal(size=m)
reluc.export(reluc.max_affine(A[:9], b[:9]), "f.onnx")
start = time.perf_counter()
reluc.export(reluc.max_affine(A, b, np.arange(m) // size if size else None), "f.onnx")
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def bench_export():
    import torch

    class Peer(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).amax(dim=1)

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for m, d in [(64, 2), (1024, 8), (16384, 2), (16384, 8), (16384, 32)]:
        A, b, _ = problem(m, d)
        peer = functools.partial(torch.onnx.export, Peer(d, m).eval(), (torch.zeros(2, d),), "peer.onnx", verbose=False)
        times = race(lambda A=A, b=b: reluc.export(reluc.max_affine(A, b), "f.onnx"), [peer])
        ratio(f"export with its check against `torch.onnx.export`, m = {m}, d = {d}", *times, "2x")


def bench_scaling():
    for name, size in [("a million pieces", 0), ("100,000 groups of 10", 10)]:
        runs = [[sys.executable, "-c", EXPORT_ALONE, str(m), str(size)] for m in (10**5, 10**6)]
        (tenth, _), (seconds, memory) = (map(float, subprocess.check_output(run).split()) for run in runs)
        figure = f"{seconds:.2g} s and {memory:.2g} GiB; {seconds / tenth:.3g}x the time of a tenth"
        row(f"compile and export {name}, d = 8", figure, "2 GB; 12x")
