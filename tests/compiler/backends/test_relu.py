"""The `relu` form equals its envelope, with one ReLU for each comparison and a few nodes for each level."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import reluc
from reluc.backends import relu, store
from support.cases import LINEAR_AND_RELU, integer_points
from support.recipes import recipes

SLAB_NODES = 60


def integer_pieces(rng, m, d):
    return rng.integers(-99, 100, (m, d)).astype(float), rng.integers(-99, 100, m).astype(float)


def shared_mins(rng):
    """A max of mins that share their parts, as a control law's do; and its values at some points."""
    A, b = integer_pieces(rng, 300, 4)
    X = integer_points(rng, 4)
    f = A @ reluc.inputs(4) + b
    y = X @ A.T + b
    kept = []
    for size in (200, 120, 70, 30):
        left, right = rng.integers(0, f.size, (2, size))
        f = reluc.minimum(f[left], f[right])
        y = np.minimum(y[:, left], y[:, right])
        kept.append((f[::3], y[:, ::3]))
    return reluc.stack([part for part, _ in kept]).max(), X, np.hstack([values for _, values in kept]).max(axis=1)


def require_few_nodes(path):
    report = reluc.inspect(path)
    assert set(report.operators) <= LINEAR_AND_RELU
    assert report.relu_depth == report.depth
    assert len(onnx.load(path).graph.node) <= 8 * report.depth + SLAB_NODES
    return report


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("m", "d"), [(5, 1), (33, 3), (100, 3), (100, 70), (900, 8), (1500, 4), (5000, 20)])
def test_a_max_of_any_size(m, d, dtype, path, rng):
    A, b = integer_pieces(rng, m, d)
    f = reluc.max_affine(A, b)
    reluc.export(f, path, dtype=dtype)
    X = integer_points(rng, d)
    assert_array_equal(reluc.load(path)(X), (X @ A.T + b).max(axis=1))
    assert require_few_nodes(path).relus == len(np.unique(A, axis=0)) - 1


def test_maxima_of_many_sizes_together(path, rng):
    parts = [integer_pieces(rng, m, 5) for m in (1, 2, 7, 13, 40, 170, 600)]
    reluc.export(reluc.stack([reluc.min_affine(A, b) for A, b in parts]), path)
    X = integer_points(rng, 5)
    assert_array_equal(reluc.load(path)(X), np.column_stack([(X @ A.T + b).min(axis=1) for A, b in parts]))
    require_few_nodes(path)


@pytest.mark.parametrize("spare", [0, 256])
def test_shared_values(spare, path, rng, monkeypatch):
    monkeypatch.setattr(store, "MOST_SPARE", spare)
    f, X, y = shared_mins(rng)
    reluc.export(f, path)
    assert_array_equal(reluc.load(path)(X), y)
    require_few_nodes(path)


@given(recipes())
def test_any_envelope_by_gathering_and_in_slabs(tmp_path_factory, recipe):
    path = tmp_path_factory.mktemp("relu") / "f.onnx"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relu, "MOST_PICKED", 0)
        patch.setattr(relu, "LEAST_SLAB_WIDTH", 0)
        reluc.export(recipe.envelope, path)
    assert_array_equal(reluc.load(path).run_unchecked(recipe.points), recipe.values)


def test_a_wide_tensor_that_is_read_slowly_is_not_copied_at_every_level(path, rng):
    A, b = integer_pieces(rng, 600, 2)
    pieces = A @ reluc.inputs(2) + b
    f = pieces[0]
    for i in range(1, 600):
        f = -reluc.maximum(f, pieces[i])
    reluc.export(f, path)
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    rows = [value.type.tensor_type.shape.dim[0].dim_value for value in model.graph.value_info]
    assert sum(rows) < 30 * 600
