"""A change of the inputs' units, or of an output's zero, changes no verdict and no size."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from support.cases import bowl, random_pieces, tangent_planes

D = 3
FORMS = ["relu", "dense", "fast"]
CLOSE = {"rtol": 0, "atol": 1e-4}  # Floats near 1e9 are 1e-7 apart.


@dataclass
class Units:
    """A plain point x is `x * scale` in these units, and a plain value y is `y + shift`."""

    scale: np.ndarray
    shift: float

    def __call__(self, f):
        return f.of(reluc.inputs(len(self.scale)) / self.scale) + self.shift

    def box(self, lo, hi):
        return lo * self.scale, hi * self.scale


@pytest.fixture(
    params=[
        Units(np.full(D, 1e-6), 0),
        Units(np.full(D, 1e6), 1e9),
        Units(np.array([1e6, 1e-6, 7e-3]), -1e9),
    ],
    ids=["tiny", "huge and shifted", "mixed and shifted"],
)
def units(request):
    return request.param


@pytest.fixture(params=["max", "max of mins", "network"])
def plain(request, rng):
    if request.param == "max":
        return reluc.max_affine(*tangent_planes(rng, 40, D))
    if request.param == "max of mins":
        return reluc.max_affine(*random_pieces(rng, 30, D), np.arange(30) % 10)
    hidden = reluc.relu(rng.normal(size=(8, D)) @ reluc.inputs(D) + rng.normal(size=8))
    return (rng.normal(size=(3, 8)) @ hidden).max()


@pytest.fixture
def X(rng):
    return rng.uniform(-1, 1, (50, D))


def test_values_and_gradients(plain, units, X):
    f = units(plain)
    assert_allclose(f(X * units.scale) - units.shift, plain(X), **CLOSE)
    assert_allclose(f.gradient(X * units.scale) * units.scale, plain.gradient(X), atol=1e-9)


def test_pruning_keeps_the_same_pieces(plain, units, X):
    pruned = units(plain).prune(units.box(-0.5, 1))
    assert pruned.pieces == plain.prune((-0.5, 1)).pieces
    inside = X.clip(-0.5, 1)
    assert_allclose(pruned(inside * units.scale) - units.shift, plain(inside), **CLOSE)


@pytest.mark.parametrize("domain", [None, (-1, 1)])
def test_networks_have_the_same_size(plain, units, domain, X):
    net = reluc.compile(units(plain), domain and units.box(*domain))
    assert net.depth == reluc.compile(plain, domain).depth
    assert net.unit_bound == reluc.compile(plain, domain).unit_bound
    assert_allclose(net(X * units.scale) - units.shift, plain(X), **CLOSE)


def test_every_interface_refuses_just_outside_the_domain(plain, units, tmp_path):
    f = units(plain).prune(units.box(0, 1))
    f.save(tmp_path / "f.json")
    reluc.export(f, tmp_path / "f.onnx")
    module = f.to_torch()
    interfaces = [
        f,
        f.gradient,
        f.reference,
        reluc.compile(f),
        reluc.read(tmp_path / "f.json"),
        reluc.read(tmp_path / "f.onnx"),
        reluc.load(tmp_path / "f.onnx"),
        module.to_envelope(),
        lambda points: module(torch.tensor(points)).detach(),
    ]
    for evaluate in interfaces:
        assert np.isfinite(np.asarray(evaluate(np.eye(D) * units.scale))).all()
        for outside in [*(1.001 * np.eye(D)), *(-0.001 * np.eye(D))]:
            with pytest.raises(reluc.Error, match="outside"):
                evaluate(outside[None] * units.scale)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("domain", [None, (-1, 1)])
def test_right_files_are_written_and_pass_the_check(plain, units, form, domain, X, path):
    f = units(plain)
    report = reluc.export(f, path, form, domain=domain and units.box(*domain))
    error = abs(reluc.load(path)(X * units.scale) - units.shift - plain(X)).max()
    assert error <= min(report.rounding_bound, 1e-4)
    reluc.check((f + 1) - 1, path)  # Another source with the same values, so that it is sampled.


@pytest.mark.parametrize("form", FORMS)
def test_float32_takes_any_units(plain, units, form, X, path):
    unshifted = Units(units.scale, 0)
    reluc.export(unshifted(plain), path, form, "float32", domain=units.box(-1, 1))
    assert_allclose(reluc.load(path)(X * units.scale), plain(X), **CLOSE)


@pytest.mark.parametrize("form", ["relu", "dense"])
def test_a_file_that_rounds_badly_is_refused(units, form, path):
    x = reluc.inputs(D).sum()
    steep = reluc.maximum(reluc.minimum(1e14 * (x - 0.5), x), reluc.minimum(1e14 * (0.5 - x), x))
    with pytest.raises(reluc.CheckFailed):
        reluc.export(units(steep), path, form, domain=units.box(0, 1))


@pytest.mark.parametrize("domain", [None, (-1, 1)])
def test_a_missing_piece_fails_the_check(units, domain, rng, path):
    A, b = tangent_planes(rng, 200, D)
    whole = units(reluc.max_affine(A, b))
    for gone in rng.choice(200, 3):
        damaged = reluc.max_affine(np.delete(A, gone, axis=0), np.delete(b, gone))
        reluc.export(units(damaged), path, domain=domain and units.box(*domain))
        with pytest.raises(reluc.CheckFailed):
            reluc.check(whole, path)


def test_the_epigraph_holds_the_same_points(units, rng, X):
    A, b = tangent_planes(rng, 40, D)
    is_above = rng.random(len(X)) < 0.5
    heights = (X @ A.T + b).max(axis=1) + np.where(is_above, 0.01, -0.01)
    A_ub, b_ub = reluc.max_affine(A / units.scale, b + units.shift).prune(units.box(-0.5, 1)).epigraph()
    points = np.column_stack([X * units.scale, heights + units.shift])
    assert_array_equal((A_ub @ points.T <= b_ub[:, None]).all(axis=0), is_above & (X >= -0.5).all(axis=1))


def test_approximation_reaches_the_same_error(units, X):
    plain = reluc.approximate(bowl, ([-1] * D, [1] * D), error=0.05, gradient=lambda X: X)
    f = reluc.approximate(
        lambda X: bowl(X / units.scale) + units.shift,
        units.box(-1, 1),
        error=0.05,
        gradient=lambda X: X / units.scale**2,
    )
    assert f.pieces == pytest.approx(plain.pieces, rel=0.2)
    assert abs(f(X * units.scale) - units.shift - bowl(X)).max() <= f.error_bound <= 0.05


def test_a_fit_is_as_good(units, rng, X):
    train = rng.uniform(-1, 1, (400, D))
    plain = reluc.fit(train, bowl(train), pieces=8)
    f = reluc.fit(train * units.scale, bowl(train) + units.shift, pieces=8)
    error = np.std(f(X * units.scale) - units.shift - bowl(X))
    assert error == pytest.approx(np.std(plain(X) - bowl(X)), rel=0.2)


def test_a_law_is_taken_and_a_jump_is_refused(units, X):
    normal = np.array([[1.0, -2, 1]]) / units.scale
    sides = np.vstack([np.diag(1 / units.scale), -np.diag(1 / units.scale)])
    regions = [(np.vstack([sign * normal, sides]), [0, *np.ones(2 * D)]) for sign in (1, -1)]
    slopes = np.vstack([0 * normal, normal])
    law = reluc.piecewise(regions, slopes, [units.shift, units.shift])
    assert_allclose(law(X * units.scale) - units.shift, np.maximum(X @ [1, -2, 1], 0), **CLOSE)
    with pytest.raises(reluc.Error, match="jump|continuous"):
        reluc.piecewise(regions, slopes, [units.shift, units.shift + 0.1])
