import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc_runtime.cpu import index
from support.cases import random_pieces, tangent_planes


def pieces(kind, rng, d):
    A, b = tangent_planes(rng, 1500, d)
    if kind == "through one point":
        return A, 0 * b
    if kind == "near ties":
        return A.round(1) + 1e-7 * rng.random(A.shape), b.round(1) + 1e4
    return random_pieces(rng, 1500, d) if kind == "mostly losers" else (A, b)


@pytest.mark.parametrize("kind", ["all winners", "mostly losers", "through one point", "near ties"])
@pytest.mark.parametrize(("d", "dtype"), [(1, "float64"), (2, "float32"), (3, "float64"), (4, "float32")])
def test_the_index_gives_the_bits_of_the_full_scan(kind, d, dtype, rng):
    f = reluc.max_affine(*pieces(kind, rng, d)).astype(dtype).warm_up((-1, 1))
    X = np.vstack([rng.uniform(-1.1, 1.1, (3000, d)), rng.integers(-8, 9, (1000, d)) / 8]).astype(dtype)
    evaluator = f.runner.evaluator(f.dtype)
    assert evaluator.index.grids[0].cells > 1
    values, rows = evaluator.index.look_up(X)
    assert_array_equal(values.T, evaluator.kernel.values(X)[0])
    assert_array_equal(evaluator.plan.head.numbers[rows.T], evaluator.kernel.winners(X)[0])
    assert_allclose(f(X), f.reference(X), rtol=1e-5, atol=1e-6)


def test_the_index_builds_itself_and_follows_the_points(rng):
    A, b = tangent_planes(rng, 4000, 2)
    f = reluc.stack(reluc.min_affine(-A, -b), reluc.max_affine(A[:900], b[:900]))
    for lo in (-1.0, 0.5, 0.5, 0.5):
        X = rng.uniform(lo, lo + 0.5, (100_000, 2))
        X[7] = np.nan
        values, winners = f(X), f.winner(X)
        assert_allclose(values[:300], f.reference(X[:300]), atol=1e-15)
        assert_array_equal(winners[:7, 0], (X[:7] @ A.T + b).argmax(axis=1))
        assert_array_equal(winners[7], -1)
        assert_array_equal(f.gradient(X)[8:, 1], A[winners[8:, 1]])
    built = f.runner.evaluator(f.dtype).index
    assert built.useful and built.grids[0].lo[0] > 0


def test_the_index_keeps_to_its_memory(rng, monkeypatch):
    monkeypatch.setattr(index, "MOST_BYTES", 1 << 20)
    f = reluc.max_affine(*tangent_planes(rng, 4000, 4)).warm_up((-1, 1))
    (grid,) = f.runner.evaluator(f.dtype).index.grids
    assert 1 << 18 < grid.members.nbytes + grid.offsets.nbytes <= 1 << 20
