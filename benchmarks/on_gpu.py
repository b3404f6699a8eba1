"""`f(X)` on CUDA tensors, against eager torch. Each time is a whole call, the host's part included."""

import functools

import numpy as np
import torch

import reluc
from timing import mean_ratio, problem, race, ratio, row

DEVICE = "cuda" if torch.cuda.is_available() else None
SECONDS = 0.05

# Pieces, inputs and points; and the target for the geometric mean.
FLAT = {
    "up to 16 inputs": (
        [(60, 8, 4_000_001), (100, 3, 3_000_001), (900, 2, 1_000_001), (5000, 4, 210_001), (1500, 7, 700_001),
         (5000, 9, 210_001), (12_000, 16, 90_001)],
        "5x",
    ),
    "up to 64 inputs": ([(900, 20, 1_000_001), (5000, 36, 210_001), (1500, 60, 350_001)], "2x"),
    "more inputs": ([(5000, 100, 110_001), (1500, 200, 90_001), (2100, 600, 33_001)], "about 1x each"),
    "few points": (
        [(100, 3, 1), (900, 8, 1), (2100, 600, 1), (1500, 28, 65), (100_000, 3, 250), (100_000, 9, 250),
         (19_000, 9, 5000)],
        "about 1x each",
    ),
}  # fmt: skip
INDEXED = [(12_000, 2, 130_001), (12_000, 3, 130_001)]
GROUPED = (4088, 8, 210_001)  # The pieces make groups of 8.


def waited(function):
    def run():
        function()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return run


def against(ours, peer):
    """Our time and the peer's."""
    return race(waited(ours), [waited(peer)], rounds=1, seconds=SECONDS)


def on_device(shape, dtype):
    """A problem's pieces as arrays, its points as a tensor, and eager torch's table of all its values."""
    m, d, n = shape
    arrays = problem(m, d, dtype, n)
    A, b, X = (torch.tensor(array, device=DEVICE) for array in arrays)
    return arrays[:2], X, functools.partial(torch.addmm, b, X, A.T)


def speed_ups(shape, dtype, domain=None):
    """Of the value, the winner and the gradient, each over eager torch's value."""
    pieces, X, table = on_device(shape, dtype)
    f = reluc.max_affine(*pieces)
    if domain:
        f.warm_up(domain)
    torch.testing.assert_close(f(X), table().amax(1), rtol=1e-4, atol=1e-4)
    times = [against(functools.partial(method, X), lambda: table().amax(1)) for method in (f, f.winner, f.gradient)]
    return [peer / ours for ours, peer in times]


def flat(dtype):
    for name, (shapes, target) in FLAT.items():
        values, winners, gradients = zip(*(speed_ups(shape, dtype) for shape in shapes))
        mean_ratio(f"CUDA, {dtype}, {name}: value", values, target)
        mean_ratio("the same: winner", winners, target)
        mean_ratio("the same: gradient", gradients)


def indexed(dtype):
    for shape in INDEXED:
        value, winner, _ = speed_ups(shape, dtype, domain=(-1, 1))
        row(f"CUDA, {dtype}, cell index, {shape[0]:,} pieces, d = {shape[1]}", f"{value:.3g}x; winner {winner:.3g}x")


def grouped(dtype):
    pieces, X, table = on_device(GROUPED, dtype)
    groups = GROUPED[0] // 8
    cases = {
        f"max of {groups} mins of 8": (
            reluc.max_affine(*pieces, np.arange(GROUPED[0]) // 8),
            lambda: table().view(-1, groups, 8).amin(2).amax(1),
        ),
        f"log-sum-exp of {GROUPED[0]:,} pieces": (reluc.max_affine(*pieces).smooth(1.0), lambda: table().logsumexp(1)),
    }
    for name, (f, peer) in cases.items():
        torch.testing.assert_close(f(X), peer(), rtol=1e-4, atol=1e-4)
        ratio(f"CUDA, {dtype}, {name}", *against(functools.partial(f, X), peer), "2x")


def bench_gpu():
    if DEVICE is None:
        row("CUDA tensors against eager torch", "not measured: no CUDA device", "5x to 16 inputs; 2x to 64")
        return
    for dtype in ("float32", "float64"):
        flat(dtype)
        indexed(dtype)
        grouped(dtype)
