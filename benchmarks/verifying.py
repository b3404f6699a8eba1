"""How long verifiers take on the default network with a domain, on the textbook one, and on a folded property."""

from pathlib import Path

import numpy as np
from scipy.optimize import linprog

import provers
import reluc
from timing import CORPUS, mean_ratio, problem, row

LIMIT = 40
SLACK = 0.01

# The input boxes of ACAS Xu's third and fourth properties.
HEAD_ON = [[-0.303531156, -0.009549297, 0.493380324, 0.3, 0.3], [-0.298552812, 0.009549297, 0.5, 0.5, 0.5]]
OVERTAKING = [
    [-0.303531156, -0.009549297, 0, 0.318181818, 0.083333333],
    [-0.298552812, 0.009549297, 0, 0.5, 0.166666667],
]
FIRST_IS_LEAST = [f"(<= Y_0 Y_{i})" for i in range(1, 5)]
FIRST_IS_NOT_LEAST = ["(or " + " ".join(f"(and (<= Y_{i} Y_0))" for i in range(1, 5)) + ")"]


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


def _questions():
    """Each is a network of the corpus, an input box, and what is asserted of the outputs."""
    yield "acasxu_1_1", _scaled(HEAD_ON, 0.55), FIRST_IS_LEAST
    yield "acasxu_1_1", _scaled(OVERTAKING, 0.5), FIRST_IS_LEAST
    yield "acasxu_1_1", _scaled(OVERTAKING, 0.6), FIRST_IS_LEAST
    yield "acasxu_1_1", _scaled(OVERTAKING, 0.7), ["(<= Y_0 Y_3)"]
    yield "acasxu_1_1", _scaled(OVERTAKING, 0.7), ["(>= Y_0 0.27)"]
    yield "acasxu_1_1", _scaled(OVERTAKING, 0.3), FIRST_IS_NOT_LEAST
    yield "cartpole", _scaled([[-1] * 4, [1] * 4], 0.5), ["(>= (- Y_0 Y_1) 4.0)"]
    yield "lunarlander", _scaled([[-1] * 8, [1] * 8], 0.1), ["(>= Y_0 5.0)", "(>= Y_1 Y_2)"]
    yield "lunarlander", _scaled([[-1] * 8, [1] * 8], 0.1), [f"(>= Y_3 Y_{i})" for i in range(3)]
    yield "tll_N8", _scaled([[-2, -2], [2, 2]], 0.5), ["(>= Y_0 3.0)"]


def _scaled(box, factor):
    middle = np.mean(box, axis=0)
    return middle + factor * (box - middle)


def _write_property(path, box, outputs, asserts):
    lines = [f"(declare-const X_{i} Real)" for i in range(box.shape[1])]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    lines += [f"(assert (>= X_{i} {lo:.9f})) (assert (<= X_{i} {hi:.9f}))" for i, (lo, hi) in enumerate(box.T)]
    lines += [f"(assert {condition})" for condition in asserts]
    Path(path).write_text("\n".join(lines) + "\n")


def bench_properties():
    """Marabou's command on a rewritten model with its one-clause property, and on the originals."""
    if not CORPUS.exists():
        return
    ratios = []
    for name, box, asserts in _questions():
        model = CORPUS / "onnx" / f"{name}.onnx"
        network = reluc.read(model)
        _write_property("p.vnnlib", box, network.size, asserts)
        reluc.rewrite(model, "out.onnx", "p.vnnlib")
        verdict, _, original = provers.marabou_command(model, "p.vnnlib", LIMIT)
        our_verdict, point, ours = provers.marabou_command("out.onnx", "out.vnnlib", LIMIT)
        assert our_verdict == verdict or "timeout" in (verdict, our_verdict), (name, asserts)
        if point:  # Marabou prints six decimals.
            assert reluc.read_property("p.vnnlib", network).envelope(point) < 1e-4, (name, asserts)
        row(f"{name}, {' '.join(asserts)}", f"{our_verdict} in {ours:.3g} s, against {verdict} in {original:.3g} s")
        ratios.append(ours / original)
    mean_ratio("Marabou's time after `rewrite --property`, as a share of the original's", ratios, "at most 1.2x")
