import itertools
import os
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import reluc
from reluc.backends import writing
from support.cases import LINEAR_AND_RELU, random_pieces


@pytest.fixture
def f(rng):
    return reluc.max_affine(*random_pieces(rng, 37, 3))


@pytest.mark.parametrize("form", ["relu", "dense"])
def test_files_are_valid_and_repeatable(f, path, form, rng):
    report = reluc.export(f, path, form=form)
    first = path.read_bytes()
    reluc.export(f, path, form=form)
    assert path.read_bytes() == first
    assert report.file_size == len(first)
    assert os.listdir(path.parent) == ["f.onnx"]
    onnx.checker.check_model(path, full_check=True)
    model, X = onnx.load(path), rng.normal(size=(5, 3))
    assert_allclose(ReferenceEvaluator(model).run(["y"], {"x": X})[0], f(X)[:, None])
    operators = [node.op_type for node in model.graph.node]
    assert set(operators) <= LINEAR_AND_RELU if form == "relu" else operators == ["Gemm", "Relu"] * 6 + ["Gemm"]


@pytest.mark.parametrize("m", [1, 2, 3, 100, 128, 3000])
def test_inspect_counts_from_the_graph(m, path, rng):
    net = reluc.compile(reluc.max_affine(*random_pieces(rng, m, 2)))
    reluc.export(net, path)
    report = reluc.inspect(path)
    assert (report.units, report.depth, report.relus, report.relu_depth) == (net.units, net.depth, m - 1, net.depth)
    assert report.file_size < 100 * m + 40_000
    reluc.export(net, path, form="dense")
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, path)
    report = reluc.inspect(path)
    assert (report.units, report.depth, report.widths or []) == (net.units, net.depth, net.widths)


@pytest.mark.parametrize(("m", "d", "scale"), [(2, 1, 1), (300, 2, 1e4), (4096, 8, 1), (1024, 32, 1e-3), (256, 256, 1)])
@pytest.mark.parametrize("form", ["relu", "dense"])
def test_ordinary_float32_exports_pass_and_the_bound_holds(m, d, scale, form, path, rng):
    A, b = random_pieces(rng, m, d)
    report = reluc.export(reluc.max_affine(A, b * scale), path, form=form, dtype="float32", domain=(-1, 1))
    X = rng.uniform(-1, 1, (2000, d)).astype(np.float32)
    assert 0 < abs(reluc.load(path)(X) - (X @ A.T + b * scale).max(axis=1)).max() <= report.rounding_bound
    reluc.export(reluc.max_affine(A, b * scale), path, form=form, dtype="float32")


@pytest.mark.parametrize(("form", "dtype"), list(itertools.product(["relu", "dense"], ["float32", "float64"])))
def test_huge_losers_leave_the_winner_alone_in_files(form, dtype, path):
    for places in list(itertools.permutations(range(6), 2))[::3]:
        b = -1e30 * np.arange(1, 7)
        b[list(places)] = 0.125, 7
        reluc.export(reluc.max_affine(np.arange(6.0)[:, None], b), path, form=form, dtype=dtype)
        assert reluc.load(path)([1]) == (np.arange(6) + b).max()


def test_an_export_that_would_round_badly_is_refused_and_the_old_file_stays(f, path):
    reluc.export(f, path)
    before = path.read_bytes()
    steep = reluc.parse("max(min(1e8*x, 1), min(-1e8*x, 1))")
    with pytest.raises(reluc.CheckFailed, match="float64"):
        reluc.export(steep, path, dtype="float32")
    with pytest.raises(reluc.Error, match="too large for float32"):
        reluc.export(f + 1e300, path, dtype="float32")
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == ["f.onnx"]
    reluc.export(steep, path)


def test_the_bound_refuses_what_the_sample_shows_no_error_for(path):
    exact_at_most_points = reluc.parse("max(min(1048576*x, 1), min(-1048576*x, 1))")
    with pytest.raises(reluc.CheckFailed, match="may round by"):
        reluc.export(exact_at_most_points, path, dtype="float32")


def test_a_huge_dense_form_is_refused_with_its_size(path, rng):
    with pytest.raises(reluc.Error, match=r'GiB.*form="relu"'):
        reluc.export(reluc.max_affine(*random_pieces(rng, 70_000, 2)), path, form="dense")
    assert not path.exists()


def test_external_data_is_replaced_with_its_model(path, rng, monkeypatch):
    monkeypatch.setattr(writing, "MOST_EMBEDDED_BYTES", 100)
    X = rng.normal(size=(4, 3))
    for _ in range(2):
        f = reluc.max_affine(*random_pieces(rng, 200, 3))
        report = reluc.export(f, path, form="dense")
        assert len(os.listdir(path.parent)) == 2
        assert_allclose(pickle.loads(pickle.dumps(reluc.load(path)))(X), f(X))
        assert_allclose(onnxruntime.InferenceSession(path).run(None, {"x": X})[0][:, 0], f(X))
        assert reluc.inspect(path).units == report.units
