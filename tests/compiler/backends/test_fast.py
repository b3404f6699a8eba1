import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc.backends import body, fast
from support.cases import random_envelope, random_pieces, tangent_planes
from support.runtimes import in_onnxruntime, in_openvino, in_tract, in_webgpu, with_dtypes


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(fast, "BLOCK_VALUES", 1)
    monkeypatch.setattr(fast, "FEW_VALUES", 1)
    monkeypatch.setattr(fast, "LEAST_BLOCKS", 1)
    monkeypatch.setattr(fast, "ROWS_FOR_A_TAIL", 1)
    monkeypatch.setattr(fast, "LEAST_PER_RESULT", 0)
    monkeypatch.setattr(fast, "LEAST_FOR_BLOCKS", 1)
    monkeypatch.setattr(fast, "LEAST_PLAIN_FOR_BLOCKS", 1)
    monkeypatch.setattr(body, "GPU_SLAB", 8)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(25))
def test_the_fast_form_equals_the_envelope_exactly(seed, target, path):
    f, X, y = random_envelope(seed)
    winner = f.plan.no_winner is None
    dtype = ["float32", "float64"][seed // 2 % 2]
    reluc.export(f, path, form="fast", dtype=dtype, target=target, winner=winner, gradient=True)
    onnx.checker.check_model(path, full_check=True)
    model = reluc.load(path)
    assert_array_equal(model(X), y)
    X[1, 0] = np.nan
    off_ties = X + np.random.default_rng(seed).random(X.shape)
    assert_allclose(model.gradient(off_ties), f.gradient(off_ties))
    names = [output.name for output in model.session.get_outputs()]
    for points in (X, X[:3]):
        results = dict(zip(names, model.session.run(None, {"x": points.astype(dtype)})))
        assert_array_equal(results["y"].squeeze(), f(points))
        if winner:
            assert_array_equal(results["winner"].squeeze(), f.winner(points))


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("extra", [False, True])
def test_any_batch_size(target, extra, path, rng):
    A, b = random_pieces(rng, 21, 3)
    reluc.export(reluc.min_affine(A, b), path, form="fast", target=target, winner=extra, gradient=extra)
    session = onnxruntime.InferenceSession(path)
    for n in (0, 1, 4, 5, 31, 32, 33, 64, 1001):
        X = rng.normal(size=(n, 3))
        assert_allclose(session.run(["y"], {"x": X})[0], (X @ A.T + b).min(axis=1, keepdims=True))
    report = reluc.inspect(path)
    assert (report.pieces, report.outputs, report.units) == (21, 1, 0)
    assert target == "cpu" or not {"Scan", "If", "Loop", "Shape"} & set(report.operators)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_log_sum_exp(target, path, rng):
    f = reluc.max_affine(*random_pieces(rng, 40, 3), rng.integers(0, 5, 40)).smooth(0.1)
    reluc.export(f, path, form="fast", target=target, gradient=True)
    X = rng.normal(size=(70, 3))
    assert_allclose(reluc.load(path)(X), f.reference(X))
    assert_allclose(reluc.load(path).gradient(X), f.gradient(X), atol=1e-12)


@pytest.mark.parametrize(("d", "dtype", "floor"), [(1, "float64", None), (2, "float32", None), (3, "float32", -9.0)])
def test_with_a_domain_the_index_gives_the_right_value_or_nan(d, dtype, floor, path, rng):
    f = reluc.max_affine(*tangent_planes(rng, 4000, d))
    f = f if floor is None else reluc.minimum(-floor, -f)
    reluc.export(f, path, form="fast", dtype=dtype, domain=(-1, 1), winner=True, gradient=True)
    X = np.vstack([rng.uniform(-1.2, 1.2, (500, d)), np.full((3, d), [[1 + 9e-7], [np.nan], [1e30]])]).astype(dtype)
    y, winner, gradient = (array[:, 0] for array in onnxruntime.InferenceSession(path).run(None, {"x": X}))
    inside, known = (abs(X) <= 1 + 1e-6).all(axis=1), ~np.isnan(y)
    assert known[inside].all() and not known.all()
    assert_allclose(y[known], f.reference(X[known]), atol=1e-6)
    assert_array_equal(winner[~known], -1)
    assert (winner[known] == f.winner(X[known])).mean() > 0.99
    assert_allclose(gradient[known], f.gradient(X[known]), atol=0.2)


def test_extra_outputs_are_refused_where_there_are_none(path):
    x = reluc.inputs(2)
    with pytest.raises(reluc.Error, match='form="fast"'):
        reluc.export(x.max(), path, winner=True)
    with pytest.raises(reluc.Error, match="sum"):
        reluc.export(abs(x).sum(), path, form="fast", winner=True)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_network_is_its_own_layers(path, rng, monkeypatch):
    monkeypatch.undo()
    f = reluc.inputs(4)
    for width in (30, 30):
        f = reluc.relu(rng.normal(size=(width, f.size)) @ f + rng.normal(size=width))
    reluc.export(rng.normal(size=(2, 30)) @ f, path, form="fast", dtype="float32")
    assert [name for name in operators(path) if name != "Transpose"] == ["Gemm", "Relu", "Gemm", "Relu", "Gemm", "Gemm"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("m", [385, 1001, 1543])
def test_a_long_max_in_parts_loses_no_piece(m, dtype, path, monkeypatch):
    monkeypatch.undo()
    slopes = np.arange(m)
    reluc.export(reluc.max_affine(2 * slopes[:, None], -(slopes**2)), path, form="fast", dtype=dtype)
    X = np.tile(slopes, 12)[:, None].astype(dtype)
    session = onnxruntime.InferenceSession(path)
    for count in (1, m, len(X)):
        assert_array_equal(session.run(None, {"x": X[:count]})[0], X[:count] ** 2)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_winners_past_what_a_float32_counts(target, path):
    f = reluc.max_affine([[-1.0], [1.0]])
    for doubling in range(25):
        f = reluc.maximum(f, f + 2.0**-doubling)
    X = np.array([[-1.0], [1.0]])
    reluc.export(f, path, form="fast", dtype="float64", target=target, winner=True)
    assert reluc.load(path).winner(X).tolist() == [2**26 - 2, 2**26 - 1]


def test_gradients_past_what_an_int64_counts(path):
    x = reluc.inputs(2)
    f = x[0]
    for _ in range(64):
        f = reluc.maximum(f + 1, -f - 1000)  # At the points below, the first member wins.
    f = reluc.maximum(f, f + x[1])
    X = np.array([[0.0, 1.0], [0.0, -1.0]])
    assert f.gradient(X).tolist() == [[1, 1], [1, 0]]
    reluc.export(f, path, form="fast", target="gpu", gradient=True)
    assert reluc.load(path).gradient(X).tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(("run", "dtype"), with_dtypes(in_onnxruntime, in_openvino, in_tract, in_webgpu))
def test_a_point_that_overflows_has_a_real_winner_or_none(run, dtype, path):
    f = reluc.max_affine([[2, 1], [0, -2], [-1, -3], [-3, -3]], groups=[0, 0, 1, 1])
    huge = np.finfo(dtype).max
    X = np.array([[1, 2], [-2, -1], [huge, huge], [-huge, huge], [huge, -huge]], dtype)
    for target in ["cpu"] if run is in_tract else ["cpu", "gpu"]:
        reluc.export(f, path, form="fast", dtype=dtype, target=target, winner=True)
        winners = run(path, X)[1][:, 0].tolist()
        assert winners[:2] == [1, 2]
        assert set(winners) <= {-1, 0, 1, 2, 3}


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_onnxruntime_finds_no_unused_constant_to_warn_of(target, path, capfd):
    x = reluc.inputs(2)
    f = reluc.maximum(x.max() - 3 * x[0], x.min() - 3 * x[1])
    reluc.export(f, path, form="fast", target=target, winner=True)
    onnxruntime.InferenceSession(path)
    assert not capfd.readouterr().err


def test_read_says_why_it_cannot_open_a_file_with_a_cell_index(path, rng):
    reluc.export(reluc.max_affine(*tangent_planes(rng, 2000, 1)), path, form="fast", domain=(-1, 1))
    with pytest.raises(reluc.Error, match="cell index"):
        reluc.read(path)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(8))
def test_read_opens_a_fast_file(seed, target, path):
    f, X, y = random_envelope(seed)
    reluc.export(f, path, form="fast", target=target, gradient=bool(seed % 2))
    assert_array_equal(reluc.read(path)(X), y)


def test_a_file_for_a_gpu_uses_what_cuda_is_quick_at_and_has_kernels_for(path, rng, monkeypatch):
    monkeypatch.undo()
    f = reluc.max_affine(*tangent_planes(rng, 4000, 2))
    reluc.export(f, path, form="fast", target="gpu")
    assert {"ArgMax", "GatherElements"} <= set(operators(path))
    assert "ReduceMax" not in operators(path)
    reluc.export(f, path, form="fast", target="gpu", domain=(-1, 1))
    assert "Floor" in operators(path)

    reluc.export(reluc.minimum(f, -f[0] * 2, 3), path, form="fast", target="gpu", winner=True, gradient=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    int64 = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.INT64}
    assert {node.op_type for node in graph.node if int64 & set(node.input)} <= {"Gather", "GatherElements"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_small_max_of_mins_is_one_product_and_two_reductions(dtype, path, rng, monkeypatch):
    monkeypatch.undo()
    A, b = random_pieces(rng, 12, 3)
    groups = np.repeat([0, 1, 2, 3], [1, 5, 2, 4])
    reluc.export(reluc.max_affine(A, b, groups), path, form="fast", dtype=dtype)
    assert operators(path)[-3:] == ["Reshape", "ReduceMin", "ReduceMax"]
    X = rng.normal(size=(200, 3))
    mins = np.minimum.reduceat(X @ A.T + b, [0, 1, 6, 8], axis=1)
    assert_allclose(reluc.load(path)(X), mins.max(axis=1), atol=1e-5)
