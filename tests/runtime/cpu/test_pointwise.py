"""One point at a time: the kernel gives what numpy gives for a batch, and a long loop comes to use it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reluc
from reluc_runtime.cpu import loading
from support.cases import integer_points, random_envelope

FLOAT64 = np.dtype(np.float64)


@pytest.fixture
def loaded(monkeypatch):
    """The types whose kernels are in use. There are none at first."""
    types = set()
    monkeypatch.setattr(loading, "_loaded", types)
    return types


def require_same_one_at_a_time(f, X, loaded):
    """Small integers keep the arithmetic exact, and make ties common."""
    calls = [f, f.gradient] if f.plan.no_winner else [f, f.gradient, f.winner]
    in_numpy = [call(X) for call in calls]
    assert not loaded
    loaded.add(X.dtype)
    for call, expected in zip(calls, in_numpy):
        assert_array_equal([call(x) for x in X], expected, strict=True)
        assert_array_equal(call(X[:3]), expected[:3])


@pytest.mark.parametrize("seed", range(60))
def test_nested_envelopes(seed, loaded):
    f, X, y = random_envelope(seed, steps=10)
    require_same_one_at_a_time(f, X, loaded)
    assert_array_equal([f(tuple(x)) for x in X], y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lattices_with_points_that_are_not_finite(dtype, loaded, rng):
    A = rng.integers(-3, 4, (200, 3))
    lattice = reluc.max_affine(A, rng.integers(-3, 4, 200), rng.integers(0, 9, 200))
    X = integer_points(rng, 3).astype(dtype)
    X[:3, 0] = [np.nan, np.inf, -np.inf]
    require_same_one_at_a_time(reluc.stack(lattice, reluc.min_affine(A)).astype(dtype), X, loaded)


@pytest.mark.parametrize("seed", range(10))
def test_a_networks_layers(seed, loaded):
    f, X, y = random_envelope(seed)
    net = reluc.compile(f, (-4, 4))
    loaded.add(FLOAT64)
    assert_array_equal([net(x) for x in X.astype(int)], y)
    assert_array_equal(pickle.loads(pickle.dumps(net))(X[0]), y[0])
    assert np.isnan(net(X[0] * np.nan)).all()


def test_an_overflow_that_a_max_hides_is_left_to_numpy(loaded):
    f = reluc.parse("clip(2*x - 2*y, -1, 1)")
    net = reluc.compile(f)
    far = [1e308, 1e308]
    in_numpy = f(far)
    loaded.add(FLOAT64)
    assert_array_equal(f(far), in_numpy)
    with pytest.raises(reluc.Error, match="so far"):
        net(far)


@pytest.mark.parametrize("call", ["value", "winner", "gradient", "network"])
def test_a_long_loop_earns_the_kernels_and_a_short_one_does_not(call, loaded):
    f = reluc.parse("max(x, min(y, 1))")
    calls = {"value": f, "winner": f.winner, "gradient": f.gradient, "network": reluc.compile(f, (-4, 4))}
    for _ in range(200):
        calls[call]([1, 2])
    assert not loaded
    for _ in range(4000):
        calls[call]([1, 2])
    assert loaded == {FLOAT64}


def test_the_values_of_a_plain_max_have_no_use_for_a_kernel(loaded, rng):
    f = reluc.max_affine(rng.normal(size=(10_000, 8)))
    for _ in range(8000):
        f([1.0] * 8)
    assert not loaded
