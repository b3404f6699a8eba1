"""How long verifiers take on the default network with a domain, and on the textbook one."""

import numpy as np
from scipy.optimize import linprog

import provers
import reluc
from timing import problem, row

LIMIT = 40
SLACK = 0.01


def bench_verifiers():
    lo, hi = [-1.0, -1.0], [1.0, 1.0]
    seconds, timeouts = np.zeros((2, 2)), 0
    for m in (32, 64, 128):
        A, b, _ = problem(m, 2)
        f = reluc.max_affine(A, b)
        least = linprog([0, 0, 1], np.c_[A, -np.ones(m)], -b, bounds=[(-1, 1), (-1, 1), (None, None)]).fun
        most = float((abs(A).sum(axis=1) + b).max())
        for side, options in enumerate([{"domain": (lo, hi)}, {"optimize": False}]):
            reluc.export(f, "f.onnx", form="dense", **options)
            for upper, bound in ((False, least), (True, most)):
                verdict, _, spent = provers.marabou(
                    "f.onnx", lo, hi, bound + (SLACK if upper else -SLACK), upper, LIMIT
                )
                optimum, solved = provers.highs("f.onnx", lo, hi, upper, LIMIT)
                assert side or (verdict == "unsat" and abs(optimum - bound) < 1e-4), (m, verdict, optimum, bound)
                seconds[side] += spent, solved
                timeouts += (verdict == "timeout") + (optimum is None)
    for name, (ours, textbook) in zip(("Marabou", "HiGHS"), seconds.T):
        figure = f"{textbook / ours:.3g}x ({ours:.3g} s against {textbook:.3g} s)"
        row(
            f"proving the min and max of 32, 64 and 128 pieces in {name}: `domain` against `optimize=False`",
            figure,
            "4x",
        )
    row(f"textbook runs stopped, and counted, at {LIMIT} s", timeouts)
