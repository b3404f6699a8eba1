import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reluc
from reluc_runtime.cpu import loading
from reluc_runtime.cpu.best_pieces import best_pieces
from reluc_runtime.cpu.few_points import MOST_POINTS, FewPointsKernel
from reluc_runtime.cpu.kernel import Kernel
from reluc_runtime.cpu.packing import DENSE_SUMS, MAXIMA, SPARSE_SUMS, pack_tail

FLOAT64 = np.dtype("float64")


def integers(rng, *shape):
    return rng.integers(-2, 3, shape).astype(FLOAT64)


def test_the_fused_kernel_runs_every_kind_of_step(rng):
    hidden = reluc.inputs(3)
    for shape in [(9, 3), (7, 9), (1, 7)]:
        hidden = reluc.relu(integers(rng, *shape) @ hidden + 1)
    assert set(pack_tail(hidden.plan, FLOAT64).steps["kind"]) == {DENSE_SUMS, SPARSE_SUMS, MAXIMA}

    kernel = Kernel(hidden.plan, FLOAT64)
    X = integers(rng, 101, 3)
    values, all_finite = kernel.values(X)
    assert all_finite
    assert_array_equal(values[:, 0], hidden.reference(X))
    X[-1, 1] = np.inf
    assert not kernel.values(X)[1]


@pytest.mark.parametrize("points", [1, 6, 2 * MOST_POINTS + 1])
def test_the_kernel_for_few_points_gives_the_maxima_or_nothing(points, rng):
    A, b, X = integers(rng, 301, 40), integers(rng, 301), integers(rng, points, 40)
    kernel = FewPointsKernel(reluc.max_affine(A, b).plan.head, FLOAT64)
    assert_array_equal(kernel.maxima(X), (X @ A.T + b).max(axis=1, keepdims=True))
    X[-1, 0] = np.nan
    assert kernel.maxima(X) is None


@pytest.mark.parametrize("loaded", [set(), {FLOAT64}], ids=["numpy", "kernel"])
def test_best_pieces_gives_the_first_of_a_tie(loaded, monkeypatch, rng):
    monkeypatch.setattr(loading, "_loaded", loaded)
    A, b, X = integers(rng, 13, 2), integers(rng, 13), integers(rng, 50, 2)
    table = X @ A.T + b
    values, rows = best_pieces(A, b, X)
    assert_array_equal(values, table.max(axis=1))
    assert_array_equal(rows, table.argmax(axis=1))
