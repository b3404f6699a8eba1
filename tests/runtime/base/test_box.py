"""How a domain is written, and which points it accepts."""

import pickle

import numpy as np
import pandas as pd
import pytest

import reluc
from reluc_runtime.base.box import Box

INF = np.inf
NAMES = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("domain", "lo", "hi"),
    [
        ((0, None), [0], [INF]),
        ([(0, 1)], [0], [1]),
        (([0, 1], [2, 3]), [0, 1], [2, 3]),
        (((0, 1), (2, 3)), [0, 1], [2, 3]),
        ([[0, 1], [2, 3]], [0, 1], [2, 3]),
        ([(0, 1), (2, None), (None, 5)], [0, 2, -INF], [1, INF, 5]),
        (np.arange(6).reshape(3, 2), [0, 2, 4], [1, 3, 5]),
        ([(0, 1, 2), (3, 4, 5)], [0, 1, 2], [3, 4, 5]),
        ({"b": (2, 3)}, [-INF, 2], [INF, 3]),
        (pd.DataFrame({"b": [2, 3], "c": [8, 9], "a": [0, 1]}), [0, 2], [1, 3]),
        ((pd.Series({"b": 2, "a": 0}), {"a": 1, "b": 3}), [0, 2], [1, 3]),
        (pd.Series({"min": 0, "max": 1}), [0, 0], [1, 1]),
    ],
)
def test_the_ways_to_write_a_box(domain, lo, hi):
    box = Box.of(domain, len(lo), NAMES[: len(lo)])
    assert (box.lo.tolist(), box.hi.tolist()) == (lo, hi)


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        ([(0, 1), (2, 3)], r"\(\[0.0, 2.0\], \[1.0, 3.0\]\) if each pair.*\(\[0.0, 1.0\], \[2.0, 3.0\]\)"),
        ([(0, None), (0, 1)], "two ways"),
        (((0, None), (0, None)), "two ways"),
        (((0, 1), (0, 1)), "two ways"),
        ([[-1, 1], [-1, 1]], "two ways"),
        ([(0, 1)] * 3, "must be"),
        ({"a": (0, 1), "B": (0, 1)}, "'B', which is not among"),
        ({"a": 1}, "must be"),
        (({"a": 0}, 1), "no column is named 'b'"),
        (3, "must be"),
    ],
)
def test_a_box_that_is_unclear_is_refused(domain, message):
    with pytest.raises(reluc.Error, match=message):
        Box.of(domain, 2, NAMES[:2])


@pytest.mark.parametrize(
    ("lo", "hi", "inside", "outside"),
    [
        (0, 1, [1 + 5e-7, -5e-7], [1 + 2e-6]),
        (0, 1e-9, [1e-9 + 5e-16], [5e-7, -1e-12]),
        (0, 1e9, [1e9 + 500], [-100, -1e-3]),
        (1e9, 1e9 + 1, [1e9 - 5e-7], [1e9 - 1e-3]),
        (0, INF, [-1e-15, INF], [-1e-9]),
        (1e9, INF, [1e9 - 5e-7], [1e9 - 1]),
        (-1e308, 1e308, [0], [INF]),
    ],
)
def test_the_slack_follows_the_box(lo, hi, inside, outside):
    box = Box.of((lo, hi), 1)
    box.require(np.array(inside)[:, None])
    for x in outside:
        with pytest.raises(reluc.Error, match="outside the domain"):
            box.require(np.array([x]))


def test_a_corner_rounded_to_float32_is_inside():
    box = Box.of((1e6 + 0.01, 1e6 + 100.04), 1)
    box.require(np.float32([box.lo, box.hi]))
    assert "_fences" not in vars(pickle.loads(pickle.dumps(box)))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "d"), [(1, 2), (5, 3), (1, 40), (200, 3), (1000, 3), (50_001, 3), (1, 5000), (70, 1500)])
def test_one_entry_outside_is_found_in_any_batch(n, d, order, rng):
    box = Box.of((np.arange(d), np.arange(d) + 1), d)
    X = np.array(box.lo + rng.random((n, d)), order=order)
    X[rng.random((n, d)) < 0.1] = np.nan
    box.require(X)
    for i, j, step in [(0, 0, -0.5), (n - 1, d - 1, 1.5), (9 * n // 10, d // 2, 1.5)]:
        wrong = X.copy(order)
        wrong[i, j] = j + step
        with pytest.raises(reluc.Error, match=f"point {i} is outside the domain: input {j} "):
            box.require(wrong)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("pair", [tuple, list])
@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (1, 2), (2, 2), (4, 2), (3, 3)])
def test_a_polytope_is_never_read_as_a_box(form, pair, shape):
    with pytest.raises(reluc.Error, match=r"polytope.*Give a box around it"):
        Box.of(pair([form(np.ones(shape)), [2.0] * shape[0]]), shape[1])
