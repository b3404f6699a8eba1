import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import reluc
from reluc_models.convex import judging, placing
from support.cases import Q, bowl, quadratic

SQUARE = ([-1, -1], [1, 1])
TRIANGLE = ([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])


def dense(f, side=None):
    """A fine grid of the points at which f's bound holds."""
    d, box = f.inputs, f.error.box
    side = side or int(200_000 ** (1 / d))
    X = box.lo + (box.hi - box.lo) * (np.indices([side] * d).reshape(d, -1).T / (side - 1)).clip(1e-12, 1 - 1e-12)
    return X[(np.c_[X, np.ones(len(X))] @ f.error.halfspaces.T <= 0).all(axis=1)]


@pytest.mark.parametrize(
    ("pieces", "grid", "lifted"), [(16, 0.0962, 0.038), (64, 0.0177, 0.0082), (256, None, 0.45 / 256)]
)
def test_the_quadratic(pieces, grid, lifted):
    f = reluc.approximate(quadratic, SQUARE, pieces, gradient=lambda X: X @ Q)
    assert f.pieces == pieces and f.error.certified and f.error_bound <= lifted
    beta = np.linalg.eigvalsh(Q).max()
    g = reluc.approximate(
        quadratic, SQUARE, pieces, gradient=lambda X: X @ Q, below=True, method="grid", smoothness=beta
    )
    assert g.error_bound <= g.record.a_priori == pytest.approx(beta / (pieces**0.5 - 1) ** 2)
    assert grid is None or g.error_bound == pytest.approx(grid, abs=5e-5)


CASES = {
    "steep": (
        lambda X: np.exp(3 * X[:, 0]) + X[:, 1] ** 2,
        lambda X: np.c_[3 * np.exp(3 * X[:, 0]), 2 * X[:, 1]],
        SQUARE,
    ),
    "x log x": (lambda X: (X * np.log(X)).sum(axis=1), lambda X: np.log(X) + 1, (0, 1)),
    "entropy": (lambda X: -(X * np.log(X)).sum(axis=1), lambda X: -np.log(X) - 1, TRIANGLE),
    "cone": (lambda X: np.linalg.norm(X, axis=1), lambda X: X / np.linalg.norm(X, axis=1, keepdims=True), SQUARE),
    "kinked": (lambda X: abs(X[:, 0]) + X[:, 1] ** 2, lambda X: np.c_[np.sign(X[:, 0]), 2 * X[:, 1]], SQUARE),
    "flat": (lambda X: X.sum(axis=1) ** 2, lambda X: 2 * X.sum(axis=1, keepdims=True) + 0 * X, SQUARE),
    "root": (lambda X: -np.sqrt(X[:, 0]), lambda X: -0.5 / np.sqrt(X), (0, 1)),
    "far from 0": (lambda X: bowl(X - 1e6), lambda X: X - 1e6, (1e6, 1e6 + 1)),
    "long polytope": (
        lambda X: bowl(X / [1, 1e7]),
        lambda X: X / [1, 1e14],
        ([[-1, 0], [0, -1], [1, 1e-7]], [0, 0, 1]),
    ),
    "far and large": (lambda X: 1e6 + 1e-3 * bowl(X), lambda X: 1e-3 * X, ([1e4, -5, 0], [2e4, 5, 1e3])),
}


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_dense_search_never_exceeds_the_certificate(name, below, monkeypatch):
    monkeypatch.setattr(placing, "DESCENT_VERTICES", 1)
    func, gradient, domain = CASES[name]
    f = reluc.approximate(func, domain, 24, gradient=gradient, below=below)
    X = dense(f)
    errors = f(X) - func(X)
    assert f.error.certified and 0.8 * f.error_bound < abs(errors).max() <= f.error_bound
    assert not below or errors.max() <= 1e-13 * abs(func(X)).max()


def test_adaptive_planes_beat_the_grid_tenfold():
    func, gradient, _ = CASES["steep"]
    ours, grid = (reluc.approximate(func, SQUARE, 64, gradient=gradient, method=name) for name in ("adaptive", "grid"))
    assert ours.error_bound < grid.error_bound / 10


@pytest.mark.parametrize(("d", "counts"), [(1, (10, 80)), (2, (25, 200)), (3, (40, 320))])
def test_the_rate_and_the_lower_bound(d, counts, monkeypatch):
    monkeypatch.setattr(placing, "DESCENT_VERTICES", 30_000)
    bounds = [reluc.approximate(bowl, ([0] * d, [1] * d), n, gradient=lambda X: X).error_bound for n in counts]
    assert np.log(bounds[1] / bounds[0]) / np.log(8) == pytest.approx(-2 / d, rel=0.12)
    assert all(bound >= 1 / (16 * n ** (2 / d)) for bound, n in zip(bounds, counts))


def test_an_error_is_met_with_few_pieces():
    f = reluc.approximate(bowl, (0, 1), error=1e-4, gradient=lambda X: X)
    assert f.error_bound <= 1e-4 and 25 <= f.pieces <= 27
    assert reluc.approximate(bowl, (0, 1), error=1e-3, method="grid", lipschitz=1).error_bound <= 1e-3
    assert reluc.approximate(reluc.parse("abs(x) + abs(y - 0.3)"), SQUARE, error=1e-9).pieces <= 6
    with pytest.raises(reluc.Error, match="out of reach"):
        reluc.approximate(bowl, ([0] * 12, [1] * 12), error=1e-6)


def test_gradients_from_autograd_certify_and_differences_only_estimate(monkeypatch):
    f = reluc.approximate(lambda X: torch.logsumexp(2 * X, dim=1), SQUARE, 8)
    assert f.error.certified and abs(f(dense(f)) - np.log(np.exp(2 * dense(f)).sum(axis=1))).max() <= f.error_bound
    g = reluc.approximate(CASES["kinked"][0], SQUARE, 12)
    assert not g.error.certified and "estimated" in str(reluc.compile(g).report())
    assert_allclose(abs(g(dense(g)) - CASES["kinked"][0](dense(g))).max(), g.error_bound, rtol=0.1)
    monkeypatch.setattr(judging, "MOST_VERTICES", 1)
    assert not reluc.approximate(bowl, SQUARE, 4, gradient=lambda X: X).error.certified


def test_what_is_not_convex_is_refused_with_a_witness():
    with pytest.raises(reluc.Error, match=r"not convex.*between \[.*\] and \["):
        reluc.approximate(lambda X: X[:, 0] * X[:, 1], SQUARE, 9)
    with pytest.raises(reluc.Error, match=r"gradient is wrong.*at \["):
        reluc.approximate(bowl, SQUARE, 9, gradient=lambda X: 2 * X)
    with pytest.raises(reluc.Error, match="bounded"):
        reluc.approximate(bowl, ([[1, 0], [0, 1]], [1, 1]), 9)


def test_a_pole_on_the_boundary_is_refused():
    with pytest.raises(reluc.Error, match=r"no finite limit at x = \[0\]"):
        reluc.approximate(lambda X: -np.log(X[:, 0]), (0, 1), 16, gradient=lambda X: -1 / X)
