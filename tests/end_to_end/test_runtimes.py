"""The table of docs/deployment.md: each form, type and set of outputs, in each runtime that is said to take it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc.backends import fast
from support.cases import random_pieces, tangent_planes
from support.runtimes import in_onnxruntime, in_openvino, in_tract, in_webgpu, with_dtypes

RUNTIMES = with_dtypes(in_onnxruntime, in_openvino, in_tract, in_webgpu)


def network(rng):
    x = reluc.inputs(3)
    hidden = reluc.relu(rng.normal(size=(20, 3)) @ x + rng.normal(size=20))
    return rng.normal(size=(2, 20)) @ reluc.relu(rng.normal(size=(20, 20)) @ hidden)


def several(rng):
    maxima = [reluc.max_affine(*random_pieces(rng, m, 3)) for m in (1, 40, 50)]
    return reluc.stack(*maxima, reluc.clip(maxima[1], 1, 2))


# Each gives an envelope and its domain.
ENVELOPES = {
    "max": lambda rng: (reluc.max_affine(*random_pieces(rng, 700, 3)), None),
    "pruned min": lambda rng: (reluc.min_affine(*random_pieces(rng, 70, 20)).prune((-1, 1)), None),
    "max of mins": lambda rng: (reluc.max_affine(*random_pieces(rng, 90, 3), rng.integers(0, 20, 90)), None),
    "several": lambda rng: (several(rng), None),
    "network": lambda rng: (network(rng), None),
    "indexed": lambda rng: (reluc.max_affine(*tangent_planes(rng, 2000, 2)), (-1, 1)),
    "indexed and clipped": lambda rng: (reluc.clip(reluc.max_affine(*tangent_planes(rng, 2000, 2)), 0.1, 0.4), (-1, 1)),
    "smooth": lambda rng: (reluc.max_affine(*random_pieces(rng, 60, 3), rng.integers(0, 4, 60)).smooth(0.5), None),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that 1, 20 and 70 points each take another branch."""
    for name, value in [("BLOCK_VALUES", 1), ("ROWS_FOR_A_TAIL", 1), ("FEW_VALUES", 1), ("LEAST_BLOCKS", 1)]:
        monkeypatch.setattr(fast, name, value)
    monkeypatch.setattr(fast, "_is_worth_blocks", lambda body: True)


def points(rng, f, count, dtype):
    return rng.uniform(-1, 1, (count, f.inputs)).astype(dtype)


@pytest.mark.parametrize(("run", "dtype"), RUNTIMES)
@pytest.mark.parametrize("name", ["max", "pruned min", "max of mins", "several", "network"])
@pytest.mark.parametrize("form", ["relu", "dense"])
def test_the_relu_forms(form, name, run, dtype, path, rng):
    if form == "dense" and (run, dtype) == (in_tract, "float64"):
        pytest.skip("tract has no Gemm in float64")
    f, domain = ENVELOPES[name](rng)
    reluc.export(f, path, form=form, dtype=dtype, domain=domain)
    X = points(rng, f, 7, dtype)
    assert_allclose(run(path, X)[0].squeeze(), f.reference(X), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("run", "dtype"), RUNTIMES)
@pytest.mark.parametrize("name", ENVELOPES)
@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("extra", [False, True])
def test_the_fast_form(extra, target, name, run, dtype, path, rng):
    f, domain = ENVELOPES[name](rng)
    winner = extra and f.plan.no_winner is None and (run, target) != (in_tract, "gpu")
    reluc.export(f, path, form="fast", dtype=dtype, target=target, domain=domain, winner=winner, gradient=extra)
    for count in (1, 20, 70) if target == "cpu" else (20,):
        X = points(rng, f, count, dtype)
        X[1:2, 0] = np.nan
        y, *others = run(path, X)
        if (domain or f.domain) and count > 1:
            assert np.isnan(run(path, X + 3)[0][2:]).all()
        if run in (in_openvino, in_tract):  # Their max of nothing but NaN is the lowest float.
            y = np.where(abs(y) == np.finfo(dtype).max, np.nan, y)
        assert y.shape == (count, f.size)
        assert_allclose(y, f.reference(X).reshape(y.shape), rtol=1e-4, atol=1e-4)
        if winner:
            assert others[0].dtype == np.int64
            assert_array_equal(others[0], f.winner(X).reshape(y.shape))
        if extra:
            assert_allclose(others[-1], f.gradient(X).reshape(count, f.size, f.inputs), rtol=1e-3, atol=1e-3)
