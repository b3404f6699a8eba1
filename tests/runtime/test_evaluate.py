import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

import reluc
from reluc_runtime.cpu import loading
from support.cases import integer_points, random_envelope, random_pieces, tangent_planes


@pytest.fixture(params=["numpy", "kernel"])
def way(request, monkeypatch):
    loaded = {np.dtype("float32"), np.dtype("float64")} if request.param == "kernel" else set()
    monkeypatch.setattr(loading, "_loaded", loaded)


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_of_nested_envelopes(seed, way):
    f, X, y = random_envelope(seed, steps=10)
    assert_array_equal(f(X), y)
    assert_array_equal(f.astype("float32")(X.astype("float32")), y)
    X = X + np.random.default_rng(seed).random(X.shape)
    differences = [(f.reference(X + step) - f.reference(X - step)) / 2e-7 for step in 1e-7 * np.eye(f.inputs)]
    assert_allclose(f.gradient(X), np.stack(differences, axis=-1), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("m", "d", "n"), [(1, 1, 3), (2, 3, 1), (7, 2, 25), (130, 5, 500), (33, 70, 100), (3000, 3, 2), (300, 9, 63)]
)
def test_flat_maxima_with_ties(m, d, n, dtype, way, rng):
    A, b, X = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(m, d), m, (n, d)])
    table = X @ A.T + b
    for f, winners in [(reluc.max_affine(A, b), table.argmax(1)), (reluc.min_affine(A, b), table.argmin(1))]:
        assert f(X).dtype == f.gradient(X).dtype == dtype
        assert_array_equal(f(X), table[np.arange(n), winners])
        assert_array_equal(f.winner(X), winners)
        assert_array_equal(f.gradient(X), A[winners])
        assert f(X[0]) == f(X[:1])[0] == table[0, winners[0]]


def test_winners_follow_nested_maxima_in_the_users_numbering(way, rng):
    A, b, groups = rng.integers(-3, 4, (40, 2)), rng.integers(-3, 4, 40), rng.integers(0, 9, 40)
    X = integer_points(rng, 2, 300)
    table = X @ A.T + b
    lows = np.column_stack([table[:, groups == group].min(axis=1) for group in groups])
    expected = ((table == lows) & (lows == lows.max(axis=1, keepdims=True))).argmax(axis=1)
    lattice = reluc.max_affine(A, b, groups)
    assert_array_equal(lattice.winner(X), expected)
    assert_array_equal(lattice.gradient(X), A[expected])
    joined = reluc.maximum(
        reluc.max_affine(A[:9], b[:9]), A[9] @ reluc.inputs(2) + b[9], reluc.max_affine(A[10:], b[10:])
    )
    assert_array_equal((1 - 2 * joined).winner(X), table.argmax(axis=1))
    assert_array_equal(reluc.parse("max(x, min(3*x, 4))").winner([[-1], [0], [1], [2], [9]]), [0, 0, 1, 2, 0])
    with pytest.raises(reluc.Error, match="sum"):
        (lattice + joined).winner(X)


@pytest.mark.parametrize("tau", [1e-9, 0.05, 30.0])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_log_sum_exp(tau, dtype, tolerance, way, rng):
    A, b, X = (array.astype(dtype) for array in (*random_pieces(rng, 29, 3), rng.normal(size=(50, 3))))
    f, table = reluc.max_affine(A, b).smooth(tau), (X.astype(float) @ A.T + b) / tau
    assert_allclose(f(X), tau * logsumexp(table, axis=1), rtol=tolerance, atol=tolerance)
    assert_allclose(f.gradient(X), softmax(table, axis=1) @ A, atol=10 * tolerance)
    nested = reluc.minimum(reluc.max_affine(A, b), reluc.max_affine(A[:5], -b[:5]), 1).smooth(tau)
    assert_allclose(nested(X), nested.reference(X), rtol=tolerance, atol=tolerance)


def test_types_follow_numpy_and_nan_stays_nan(way, rng):
    A, b = random_pieces(rng, 9, 2)
    f = reluc.max_affine(A, b)
    X = np.array([[0, 1], [np.nan, 0], [np.inf, 0]] * 20, np.float32)
    assert (f(X).dtype, f.astype("float32")(X).dtype, f.astype("float32")([[1, 2]]).dtype) == ("f8", "f4", "f8")
    for g in (f, reluc.maximum(-f, reluc.relu(reluc.inputs(2)[1]))):
        assert np.isnan(g(X)[1::3]).all() and np.isnan(g.gradient(X)[1::3]).all()
        assert_array_equal(g.winner(X)[1::3], -1)
        assert_allclose(g(X)[::3], g.reference(X[0]))
    assert_array_equal(f(X)[2::3], np.inf)
    assert f(X[:0]).shape == f.winner(X[:0]).shape == (0,)


def test_an_infinite_input_that_a_piece_does_not_use(way):
    f, X = reluc.inputs(4).max(), np.tile([1, -np.inf, 2, 0], (50, 1))
    assert (f(X[0]), set(f(X)), set(f.winner(X))) == (2, {2}, {2})


def test_the_gradient_of_one_output_costs_no_more_with_many_inputs(rng):
    f, X = reluc.relu(reluc.inputs(4000)).sum(), rng.normal(size=(4, 4000))
    tracemalloc.start()
    assert_array_equal(f.gradient(X), X > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_layouts_of_points(way, rng):
    f, X = reluc.max_affine(*random_pieces(rng, 9, 3)), rng.normal(size=(80, 3))
    frozen = X.copy()
    frozen.flags.writeable = False
    for same in (np.asfortranarray(X), frozen, X.astype(">f8"), X.repeat(2, axis=0)[::2], X.tolist()):
        assert_array_equal(f(same), f(X))


def test_tensors_come_back_as_tensors_with_autograd(rng):
    A, b = random_pieces(rng, 9, 3)
    f = reluc.stack(reluc.max_affine(A, b), reluc.min_affine(A, b))
    X = torch.tensor(rng.normal(size=(5, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(f, X)
    assert f.winner(X)[:, 0].tolist() == (X.detach().numpy() @ A.T + b).argmax(axis=1).tolist()


def test_memory_does_not_grow_with_points_times_pieces(rng):
    f, X = reluc.max_affine(*random_pieces(rng, 4096, 8)).warm_up(), rng.normal(size=(50_000, 8))
    tracemalloc.start()
    f(X), f.winner(X), f.gradient(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * X.nbytes


def score(seed):
    rng = np.random.default_rng(seed)
    f, X = reluc.max_affine(*tangent_planes(rng, 2000, 2 + seed % 4)), rng.uniform(-1, 1, (20_000, 2 + seed % 4))
    return abs(f(X)[::50] - f.reference(X[::50])).max()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_workers():
    with ThreadPoolExecutor(4) as threads:
        assert max(threads.map(score, range(8))) < 1e-14
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert max(workers.map_async(score, range(4)).get(120)) < 1e-14


def test_small_jobs_never_load_the_jit():
    code = (
        "import sys, numpy as np, reluc; f = reluc.max_affine(np.random.rand(1000, 3), np.random.rand(1000));"
        "X = np.random.rand(1000, 3); f(X), f.winner(X), f.gradient(X); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_kernel_is_right_with_narrow_vectors_and_no_cache(tmp_path):
    """A generic processor gets the 16-byte tile that Arm does. Its cache is a folder that cannot be made."""
    code = (
        "import numpy as np, reluc; r = np.random.default_rng(0);"
        "A, b, X = r.random((50, 5)), r.random(50), r.random((99, 5));"
        "f = reluc.max_affine(A, b).warm_up(); from reluc_runtime.cpu.simd import VECTOR_BYTES; t = X @ A.T + b;"
        "print(VECTOR_BYTES, np.allclose(f(X), t.max(1)), (f.winner(X) == t.argmax(1)).all())"
    )
    (tmp_path / "file").touch()
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    env = os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == ["16", "True", "True"]


def test_a_tensor_on_another_device_stays_there(rng):
    f = reluc.stack(reluc.max_affine(*random_pieces(rng, 9, 3)), reluc.inputs(3).min())
    X = torch.empty(5, 3, device="meta")
    results = [f(X), f.winner(X), f.gradient(X)]
    assert [(y.device.type, tuple(y.shape)) for y in results] == [
        ("meta", (5, 2)),
        ("meta", (5, 2)),
        ("meta", (5, 2, 3)),
    ]
