import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc.lower import triangulation
from support.cases import integer_points, random_envelope, random_pieces, tangent_planes


@pytest.mark.parametrize("d", [1, 2, 8])
@pytest.mark.parametrize("m", [3, 17, 64, 100, 1000, 1024, 5000])
def test_one_spare_layer(m, d, rng):
    f, depth = reluc.max_affine(*random_pieces(rng, m, d)), math.ceil(math.log2(m)) + 1
    net, X = reluc.compile(f, depth=depth), rng.normal(size=(20, d))
    assert net.depth <= depth and net.units <= min(1.26 * m + (2 * d + 1) * depth, reluc.compile(f).units)
    assert_allclose(net(X), f.reference(X), atol=1e-12)


def test_free_slack_is_used_by_default_and_more_depth_saves_more(rng):
    f = reluc.max_affine(*random_pieces(rng, 3000, 2))
    assert reluc.compile(f).units <= 3000 * 4 / 3 + 5 * 12
    assert reluc.compile(f, depth=10**6).units < 3000 * 1.1


def test_huge_losers_in_chains(rng):
    for _ in range(20):
        A, b = np.arange(200.0)[:, None], np.where(rng.random(200) < 0.9, -1e30, rng.integers(0, 999, 200))
        assert reluc.compile(reluc.max_affine(A, b), depth=12)([1]) == (A[:, 0] + b).max()


@pytest.mark.parametrize(
    ("d", "m", "depth", "units"), [(1, 500, 1, 1.01), (2, 500, 2, 5.1), (3, 200, 2, 40), (4, 30, 3, 300)]
)
def test_depth_that_does_not_grow_with_the_pieces(d, m, depth, units, rng, tmp_path):
    A, b = tangent_planes(rng, m, d)
    f, X = reluc.min_affine(-A, -b), rng.normal(size=(300, d)) * rng.choice([0.5, 100], (300, 1))
    net = reluc.compile(f, depth=depth)
    assert net.depth == depth and net.units <= units * m
    reluc.export(net, tmp_path / "f.onnx")
    for function in (net, reluc.load(tmp_path / "f.onnx")):
        assert_allclose(function(X), f.reference(X), rtol=1e-8, atol=1e-8)
    with pytest.raises(reluc.Error, match=f"least depth for this envelope is {depth}"):
        reluc.compile(f, depth=depth - 1)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("kind", ["grid", "flat grid", "random integers", "collinear"])
def test_degenerate_slopes_give_exact_networks(kind, d, rng):
    A = np.indices([5] * d).reshape(d, -1).T - 2
    if kind in ("random integers", "collinear"):
        A = (
            rng.integers(-2, 3, (80, d))
            if kind == "random integers"
            else rng.integers(-9, 9, (80, 1)) * np.arange(1, d + 1) + 1
        )
    b = {"grid": -(A**2).sum(axis=1), "flat grid": 0 * A[:, 0]}.get(kind, rng.integers(-2, 3, len(A)))
    X = np.vstack([integer_points(rng, d, 200), 50 * integer_points(rng, d), integer_points(rng, d) / 8])
    net = reluc.compile(reluc.max_affine(A, b), depth=1 if d == 1 or kind == "collinear" else 2)
    assert_array_equal(net(X), (X @ A.T + b).max(axis=1))


@pytest.mark.parametrize("seed", range(60))
def test_nested_envelopes_at_every_depth(seed):
    f, X, y = random_envelope(seed)
    for depth in range(reluc.compile(f).depth + 2, -1, -1):
        try:
            net = reluc.compile(f, depth=depth)
        except reluc.Error as refusal:
            assert str(refusal).endswith(f"is {depth + 1}")
            break
        net.validate()
        assert net.depth <= depth
        assert_array_equal(net(X), y)


def test_too_many_faces_are_refused_before_they_are_built(monkeypatch):
    monkeypatch.setattr(triangulation, "MOST_FACES", 100_000)
    t = np.linspace(-1, 1, 50_000)
    with pytest.raises(reluc.Error, match="more than 100,000 faces.*is 16"):
        reluc.compile(reluc.max_affine(np.c_[t, t**2, t**3], -(t**4)), depth=2)


def test_the_rounding_bound_covers_the_shallow_form(rng, tmp_path):
    f = reluc.max_affine(*tangent_planes(rng, 5000, 2))
    with pytest.raises(reluc.CheckFailed, match="float64"):
        reluc.export(f, tmp_path / "f.onnx", dtype="float32", depth=2)
    report, X = reluc.export(f, tmp_path / "f.onnx", depth=2, domain=(-1, 1)), rng.uniform(-1, 1, (2000, 2))
    assert abs(reluc.load(tmp_path / "f.onnx")(X) - f.reference(X)).max() <= report.rounding_bound


def test_a_piece_for_never_does_not_spoil_the_shallow_form():
    f = reluc.max_affine([[0], [1], [-1], [2], [-2], [0.5]], [0, -1, -1, -3, -3, -1e30])
    assert_array_equal(reluc.compile(f, depth=1)([[0], [1.5], [-4]]), [0, 0.5, 5])
