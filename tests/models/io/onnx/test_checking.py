"""The check of an import refuses a misreading, however small or hidden, and never a right reading."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc_models.io.onnx import importer, operators
from reluc_models.io.onnx.importer import from_model
from reluc_models.io.onnx.running import CannotRun, Runner
from support.onnx_text import model_of

DTYPES = {"float16": np.float16, "float": np.float32, "double": np.float64}


def misread(monkeypatch, op, change):
    """Have the importer read an operator with its last input changed."""
    right = operators.OPERATORS[op]

    def wrong(attributes, *inputs):
        return right.meaning(attributes, *inputs[:-1], change(inputs[-1]))

    monkeypatch.setitem(operators.OPERATORS, op, right._replace(meaning=wrong))


def nudged(array):
    changed = array.astype(np.float64)
    changed.flat[-1] *= 1.01
    return changed


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize("op", ["Conv", "Add", "MatMul", "Clip"])
def test_one_weight_that_is_off_is_found_behind_a_dead_relu(op, unit, kind, monkeypatch):
    weights = {"k": np.ones((2, 1, 2)), "b": np.ones(3), "w": np.ones((3, 2)), "lo": np.array(-6), "hi": np.array(6)}
    weights = {name: (unit * array).astype(DTYPES[kind]) for name, array in weights.items()}
    body = "a = Sub(x, far) r = Relu(a) c = Conv(r, k) s = Add(c, b) m = MatMul(s, w) y = Clip(m, lo, hi)"
    model = model_of(body, (1, 1, 4), kind=kind, far=6e4, **weights)
    from_model(model)
    misread(monkeypatch, op, nudged)
    with pytest.raises(reluc.Error, match=rf"\({op}\).*where onnxruntime gives"):
        from_model(model)


def test_the_envelope_as_a_whole_is_compared_too(monkeypatch):
    monkeypatch.setattr(importer, "_as_node", lambda output, x: output.times(1.001).flat())
    with pytest.raises(reluc.Error, match="reads the model.*where onnxruntime gives"):
        from_model(model_of("y = Abs(x)", (1, 3)))


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize("gain", [1e-3, 1, 30])
def test_a_deep_network_passes_even_if_it_overflows_or_underflows(kind, gain, rng):
    body = " ".join(f"a{i} = MatMul(h{i}, w) h{i + 1} = LeakyRelu(a{i})" for i in range(40))
    w = (gain * rng.normal(size=(30, 30)) / 4).astype(DTYPES[kind])
    f = from_model(model_of(f"h0 = Identity(x) {body} y = Identity(h40)", ("N", 30), kind=kind, w=w))
    x = expected = rng.normal(size=30)
    for _ in range(40):
        expected = np.maximum(expected @ w, 0.01 * expected @ w)
    assert_allclose(f.reference(x), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(x, big) y = Sub(a, big)",
        "n = Neg(big) y = Sum(x, big, n)",
        "a = Mul(x, big) b = Add(a, x) y = Sub(b, a)",
        "y = BatchNormalization<epsilon=0.0>(x, one, big, big, one)",
    ],
)
@pytest.mark.parametrize(("kind", "big"), [("float16", 4e3), ("float", 1e8), ("double", 1e8)])
def test_weights_that_cancel_pass(body, kind, big):
    f = from_model(model_of(body, (1, 2), kind=kind, big=[big, big], one=[1.0, 1.0]))
    assert_array_equal(f.reference([0.5, -2]), [0.5, -2])


@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation="bi,ij,jk->bk">(x, row, ones)',
        'y = Einsum<equation="bi,ij->b">(x, row)',
        "g = Gemm<alpha=2.0>(row, ones, x) y = Mul(g, half)",
    ],
)
def test_constants_that_cancel_in_a_product_pass(body):
    model = model_of(body, (1, 1), row=[[1e8, 3.0, -1e8]], ones=[[1.0]] * 3, half=0.5)
    assert from_model(model).reference([0.0]) == (3 if "Gemm" in body else 0)
    assert from_model(model).reference([2.0]) == (4 if "Gemm" in body else 6)


@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
def test_a_type_that_onnxruntime_lacks_is_checked_in_another(unit, monkeypatch):
    model = model_of("y = Conv(x, k)", (1, 1, 3), kind="double", k=unit * np.array([[[1, 1e-9 + 2]]]))
    assert_allclose(from_model(model)([1, 2, 4]), unit * np.array([5 + 2e-9, 10 + 4e-9]), rtol=1e-14)
    if unit == 1:
        misread(monkeypatch, "Conv", nudged)
        with pytest.raises(reluc.Error, match="where onnxruntime gives"):
            from_model(model)


@pytest.mark.parametrize("mixing", ["m = ReduceMean<axes=[0]>(x)", "m = ReduceMax(x)", "m = CumSum(x, zero)"])
def test_rows_of_an_open_batch_must_not_mix(mixing):
    body = f"{mixing} y = Sub(x, m)"
    with pytest.raises(reluc.Error, match="mixes the rows"):
        from_model(model_of(body, ("N", 3), 13, zero=0))
    assert from_model(model_of(body, (2, 3), 13, zero=0)).inputs == 6


def test_rows_must_not_mix_in_an_opset_that_onnxruntime_lacks():
    with pytest.raises(reluc.Error, match="mixes the rows"):
        from_model(model_of("m = ReduceMean<axes=[0]>(x) y = Sub<broadcast=1>(x, m)", ("N", 3), 6))


@pytest.mark.parametrize("body", ["y = Reshape(x, row)", "y = Transpose(x)", "y = Reshape(x, fixed)"])
def test_a_model_without_a_row_for_each_point_is_a_batch_of_one(body):
    f = from_model(model_of(body, ("N", 2), row=[1, -1], fixed=[1, 2]))
    assert_array_equal(f([[1, 2], [3, 4]]), [[1, 2], [3, 4]])


@pytest.mark.parametrize("opset", [1, 6, 7, 99])
def test_the_runner_takes_any_opset(opset):
    broadcast = "<broadcast=1, axis=1>" if opset < 7 else ""
    model = model_of(f"a = Add{broadcast}(x, w) y = Relu(a)", ("N", 2, 1), opset, w=[[1.0], [-1.0]])
    model.ir_version = 99
    assert_array_equal(Runner(model)(np.array([[1, 2], [-3, 4]])), [[2, 1], [0, 3]])


def test_the_runner_refuses_quietly(capfd):
    with pytest.raises(CannotRun, match="cannot open"):
        Runner(model_of("y = local.unknown(x)", (1,)))
    assert capfd.readouterr() == ("", "")
