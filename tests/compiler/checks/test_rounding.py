"""The rounding bound holds, exports are judged locally, and far points get a right value or none."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import reluc
from reluc.checks.allowance import Allowance
from reluc_models.expr.algebra import dense
from reluc_models.expr.nodes import Affine, Input, walk
from support.cases import random_envelope, random_pieces

FORMS = ["relu", "dense", "fast"]
STEEP = "max(min(1e7*(x-50),x), min(1e7*(50-x),x), 1e7*(x-99))"


def exact(f, X):
    """The envelope in rational arithmetic."""
    rational = np.vectorize(Fraction, [object])
    value = {}
    for node in walk(f.node):
        if isinstance(node, Input):
            value[node] = rational(X.T)
        elif isinstance(node, Affine):
            args = np.concatenate([value[arg] for arg in node.args])
            value[node] = rational(dense(node.weights)) @ args + rational(node.bias)[:, None]
        else:
            value[node] = np.maximum.reduceat(value[node.args[0]][node.members], node.offsets[:-1])
    return value[f.node].T


def hard_points(box, rng, count=60):
    """Corners, and points whose inputs lie at very different scales."""
    lo, hi = np.array(box)
    shares = rng.choice([-1, 1], (count, len(lo))) * 10.0 ** -rng.choice([0, 0, 0.3, 1, 4, 9, 14], (count, len(lo)))
    return (shares * np.maximum(abs(lo), abs(hi))).clip(lo, hi)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(16))
def test_the_bound_holds_throughout_its_box(seed, form, path):
    rng = np.random.default_rng(seed)
    outer = random_envelope(seed, steps=9)[0]
    f = outer.of(rng.normal(size=(outer.inputs, 3)) * [1, 30, 0.02] @ reluc.inputs(3) + rng.normal(size=outer.inputs))
    domain = [None, (-3, 50), (0, np.inf), (1000, 1001)][seed % 4]
    report = reluc.export(f, path, form, ["float32", "float64"][seed // 4 % 2], domain=domain, tolerance=0.01)
    X = hard_points(report.rounding_domain, rng)
    found = reluc.load(path).run_unchecked(X)
    error = abs(np.vectorize(Fraction, [object])(found.astype(float)) - exact(f, X)).max()
    assert error <= report.rounding_bound < np.inf
    assert reluc.inspect(path).rounding_domain == report.rounding_domain


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bound_covers_log_sum_exp(dtype, path, rng):
    f = reluc.max_affine(*random_pieces(rng, 300, 3), rng.integers(0, 9, 300)).smooth(5.0)
    report = reluc.export(f, path, "fast", dtype, domain=(-2, 2))
    X = rng.uniform(-2, 2, (500, 3))
    assert abs(reluc.load(path)(X) - f.reference(X)).max() <= report.rounding_bound < 1e4 * np.finfo(dtype).eps


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scale", [0.1, 1, 1e6])
@pytest.mark.parametrize(
    ("formula", "dtype", "point", "value"),
    [("min(x, y)", "float64", [0.3, 1e20], 0.3), ("clip(x, y-1, y+1)", "float32", [-1e7, 0.3], -0.7)],
)
def test_a_far_point_gets_its_value_or_a_refusal(formula, dtype, point, value, scale, form, path):
    f = reluc.parse(formula).of(reluc.inputs(2) / scale)
    report = reluc.export(f, path, form, dtype)
    assert "rounding bound" in str(report)
    model = reluc.load(path)
    assert model([0.5 * scale, 0.25 * scale]) == pytest.approx(f([0.5 * scale, 0.25 * scale]), abs=1e-5)
    if form == "fast":
        assert model(np.multiply(point, scale)) == pytest.approx(value, abs=1e-5)
    else:
        with pytest.raises(reluc.Error, match="point 1, .* so far out"):
            model([[0, 0], np.multiply(point, scale)])


@pytest.mark.parametrize("domain", [None, (-1e20, 1e20)])
def test_a_network_refuses_what_it_would_round_away(domain):
    net = reluc.compile(reluc.parse("min(x, y)"), domain)
    assert_allclose(net([[0.3, 1e6], [-1e20, 1e20]]), [0.3, -1e20], rtol=1e-9)
    with pytest.raises(reluc.Error, match="so far out"):
        net([0.3, 1e20])
    with pytest.raises(reluc.Error, match="even in float64"):
        reluc.compile(reluc.parse(STEEP.replace("1e7", "1e20")))([80.01])


@pytest.mark.parametrize("form", FORMS)
def test_far_values_that_are_right_are_given(form, path, rng):
    A, b = random_pieces(rng, 300, 8)
    reluc.export(reluc.max_affine(A, b), path, form, "float32")
    X = rng.normal(size=(200, 8)) * 10.0 ** rng.uniform(0, 20, (200, 1))
    assert_allclose(reluc.load(path)(X), (X @ A.T + b).max(axis=1), rtol=1e-5)
    with pytest.raises(reluc.Error, match="so far out"):
        reluc.load(path)(np.full(8, 1e39))


@pytest.mark.parametrize("form", ["relu", "dense"])
def test_one_huge_corner_excuses_nothing(form, path):
    with pytest.raises(reluc.CheckFailed):
        reluc.export(reluc.parse(STEEP), path, form, "float32", domain=(0, 100))
    with pytest.raises(reluc.CheckFailed):
        reluc.export(reluc.parse("min(x, y)"), path, form, domain=(-1e20, 1e20))
    reluc.export(reluc.parse(STEEP), path, "fast", "float32", domain=(0, 100))
    assert reluc.load(path)([80.01]) == pytest.approx(80.01)


@pytest.mark.parametrize("form", FORMS)
def test_a_float32_network_with_a_small_margin_passes(form, path, rng):
    hidden = reluc.relu(rng.normal(size=(64, 5)) @ reluc.inputs(5) + rng.normal(size=64))
    weights = rng.normal(size=64) / 8
    scores = (weights + 1e-5 * rng.normal(size=(4, 64))) @ hidden
    margin = scores[1:].max() - scores[0]
    report = reluc.export(margin, path, form, "float32", domain=(0.4, 0.401))
    assert report.rounding_error <= report.rounding_bound < 1e-2


def test_an_offset_gives_a_flat_output_no_allowance():
    allowance = Allowance.of(np.full((10, 1), 1e9), tolerance=1e-4)
    assert allowance.at(np.array([[1e9]]), direct=np.zeros(1)) <= 1e-4


@pytest.mark.parametrize("form", ["relu", "dense"])
@pytest.mark.parametrize("small", ["10, 30", "18, 23"])
def test_huge_values_on_most_of_the_domain_excuse_nothing(small, form, path):
    start, stop = small.split(", ")
    f = reluc.parse(f"max(min(1e7*(x-50),x), min(1e7*(50-x),x), 1e7*(x-{stop}), 1e7*({start}-x))")
    with pytest.raises(reluc.CheckFailed):
        reluc.export(f, path, form, "float32", domain=(0, 100))


@pytest.mark.parametrize("d", [3, 10, 64])
def test_a_far_point_is_refused_behind_a_gate_that_seldom_opens(d, path, rng):
    signs = rng.choice([-1, 1], d)
    f = reluc.relu((signs * reluc.inputs(d)).min())
    reluc.export(f, path)
    for evaluate in (reluc.compile(f), reluc.load(path)):
        with pytest.raises(reluc.Error, match="so far out"):
            evaluate(signs * np.array([0.3, *np.full(d - 1, 1e20)]))


@pytest.mark.parametrize("formula", ["clip(x, -1, 1) + y", "abs(x - y)", "relu(x) - relu(y)"])
def test_far_points_are_taken_if_no_loser_is_huge(formula, path, rng):
    f = reluc.parse(formula)
    reluc.export(f, path, dtype="float32")
    X = (1e6 * rng.normal(size=(2000, 2))).astype(np.float32)
    assert_allclose(reluc.load(path)(X), f.reference(X), atol=1)


def test_the_bound_of_a_file_pruned_for_the_simplex_is_for_the_simplex(path, rng):
    report = reluc.export(reluc.max_affine(*random_pieces(rng, 50, 3)), path, domain="simplex", prune=True)
    assert report.rounding_domain == "strict simplex"


@pytest.mark.parametrize("domain", [(0, np.inf), (0, 1e5)])
def test_values_of_zero_ask_for_no_more_accuracy_than_their_neighbours(domain, path):
    report = reluc.export(reluc.relu(reluc.inputs(10).min()), path, dtype="float32", domain=domain)
    assert report.rounding_error <= report.rounding_bound


def test_a_module_that_is_cast_refuses_sooner():
    module = reluc.compile(reluc.parse("min(x, y)")).to_torch()
    far = torch.tensor([[0.3, 1e8]], dtype=torch.float64)
    assert module(far).item() == pytest.approx(0.3)
    assert module.float()(torch.tensor([[0.3, 20]])).item() == pytest.approx(0.3, abs=1e-5)
    with pytest.raises(reluc.Error, match="so far out"):
        module(far.float())


def test_a_huge_part_excuses_no_far_point(path):
    reluc.export(reluc.parse("min(x, y) + max(z - 1e9, 0)"), path, dtype="float32")
    assert reluc.load(path)([0.3, 50, 0]) == pytest.approx(0.3, abs=1e-4)
    with pytest.raises(reluc.Error, match="so far out"):
        reluc.load(path)([0.3, 1e8, 0])


def test_a_domain_past_the_types_range_is_named(path):
    with pytest.raises(reluc.Error, match="float32 cannot hold the domain's sides"):
        reluc.export(reluc.parse("max(x, y)"), path, dtype="float32", domain=(-1e50, 1e50))
