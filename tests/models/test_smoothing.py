"""Log-sum-exp in place of max."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import reluc
from support.cases import random_envelope, random_pieces


@pytest.mark.parametrize("tau", [1e-300, 1e-3, 1.0, 1e6])
def test_it_lies_between_the_max_and_tau_log_n_above(tau, rng):
    f, X = reluc.max_affine(*random_pieces(rng, 20, 3)), 100 * rng.normal(size=(200, 3))
    excess = f.smooth(tau)(X) - f(X)
    assert excess.min() >= -1e-12 and excess.max() <= f.smooth(tau).error_bound + 1e-12
    assert f.smooth(tau).error_bound == pytest.approx(tau * np.log(20))
    assert_allclose(f.smooth(error=tau * np.log(20))(X), f.smooth(tau)(X))


@pytest.mark.parametrize("seed", range(20))
def test_nested_envelopes_smooth_within_their_bound_with_analytic_derivatives(seed, tmp_path):
    f, X, y = random_envelope(seed)
    f.smooth(error=0.5).save(tmp_path / "f.json")
    g = reluc.read(tmp_path / "f.json")
    assert g.error_bound <= 0.5
    assert (g(X) - y <= g.error.above + 1e-9).all() and (y - g(X) <= g.error.below + 1e-9).all()
    module, x = g.to_torch(), torch.tensor(X[0] + 0.01)
    assert_allclose(g.gradient(x), torch.autograd.functional.jacobian(module, x), atol=1e-8)
    assert_allclose(g.hessian(x), torch.func.jacrev(torch.func.jacrev(module))(x).detach(), atol=1e-6)


@pytest.mark.parametrize("tau", [1e-4, 0.1])
def test_a_smoothed_minorants_errors_do_not_add(tau):
    f = reluc.approximate(lambda X: X[:, 0] ** 2, (-1, 1), 10, gradient=lambda X: 2 * X, below=True)
    X = np.linspace(-1, 1, 2001)[:, None]
    assert f.smooth(tau).error_bound == pytest.approx(max(f.error_bound, tau * np.log(10)))
    assert abs(f.smooth(tau)(X) - X[:, 0] ** 2).max() <= f.smooth(tau).error_bound


def test_curvature_is_bounded_and_so_is_the_sharpness_of_a_corner(rng):
    A, b = random_pieces(rng, 30, 3)
    curvatures = np.linalg.eigvalsh(reluc.max_affine(A, b).smooth(0.2).hessian(rng.normal(size=(300, 3))))
    assert curvatures.min() >= -1e-12 and 0 < curvatures.max() <= (A**2).sum(axis=1).max() / 0.2
    X = np.linspace(-1, 1, 2001)[:, None]
    for slopes in ([-1, 1], np.linspace(-1, 1, 50)):
        errors = reluc.max_affine(np.c_[slopes]).smooth(0.05)(X) - abs(X[:, 0])
        assert np.ptp(errors) / 2 >= 1 / (4 * (1 + 1 / 0.05))


def test_there_is_no_relu_form_of_it(tmp_path):
    with pytest.raises(reluc.Error, match='no ReLU network.*form="fast"'):
        reluc.export(reluc.inputs(2).max().smooth(1), tmp_path / "f.onnx")
