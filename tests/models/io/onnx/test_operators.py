"""Single operators and old opsets, against numpy or against onnxruntime run on the whole model."""

import itertools

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import reluc
from reluc_models.io.onnx.importer import from_model
from reluc_models.io.onnx.size import estimate
from reluc_models.io.onnx.symbolic import TooLarge
from support.marks import needs_recent_onnx
from support.onnx_text import model_of

X = np.arange(-4.0, 4).reshape(2, 2, 2) * [1, -3]
PAIR = np.array([10.0, 20.0], np.float32)
HALF = "h = Constant<value = float[1] {0.5}>()"
BRANCHES = "then_branch = a () => (p) {p = Relu(x)}, else_branch = b () => (q) {q = Sin(x)}"
SEQUENCE = "s = SplitToSequence<keepdims=0>(x) t = SequenceInsert(s, m)"


def assert_same_as_onnxruntime(model, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_allclose(np.ravel(from_model(model).reference(x.ravel())), expected.ravel(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (6, "y = Add<broadcast=1, axis=1>(x, w)", X + PAIR[:, None]),
        (6, "y = Div<broadcast=1, axis=0>(x, w)", X / PAIR[:, None, None]),
        (6, "s = ReduceSum<axes=[1,2], keepdims=0>(x) y = Sub<broadcast=1, axis=0>(x, s)", (X.T - X.sum((1, 2))).T),
        (6, "v = Mul<broadcast=1, axis=0>(m, w) y = Add<broadcast=1>(x, v)", X + PAIR[:, None]),
        (6, "y = PRelu(x, w)", np.where(X > 0, X, X * PAIR[:, None])),
        (6, "y = Dropout<is_test=1>(x)", X),
        pytest.param(4, "z = Reshape<shape=[4,2]>(x) y = Transpose(z)", X.reshape(4, 2).T, marks=needs_recent_onnx),
        (5, 'y = Cast<to="DOUBLE">(x)', X),
        (7, "y = BatchNormalization<spatial=0, epsilon=0.0>(x, m, m, m, m)", X),
        (7, "y = Upsample<scales=[1.0,1.0,2.0]>(x)", X.repeat(2, axis=2)),
        (9, "y = Slice<starts=[1], ends=[9], axes=[2]>(x)", X[..., 1:]),
        (9, "y = Clip<min=-1.0>(x)", X.clip(-1)),
        (10, "y = Pad<pads=[0,0,1,0,0,-1], value=7.0>(x)", np.dstack([np.full((2, 2, 1), 7), X[..., :1]])),
        (11, "z = Unsqueeze<axes=[-1,0]>(x) y = ReduceMax<axes=[1]>(z)", X.max(0)),
        (11, "z = Unsqueeze<axes=[2,0]>(x) s = Squeeze<axes=[2,-5]>(z) y = ReduceMin<axes=[1]>(s)", X.min(1)),
        (11, "a, y = Split<axis=-1, split=[1,1]>(x)", X[..., 1]),
        (11, "s = Softmax<axis=0>(m) y = Mul(x, s)", X / 4),
        (13, "s = Softmax<axis=0>(m) y = Mul(x, s)", X / 2),
        (13, "q = Div(minus_seven, two) y = Gather<axis=0>(f, q)", X.ravel()[-3]),
        (13, "q = Mod(minus_seven, two) y = Gather<axis=0>(f, q)", X.ravel()[1]),
        (15, f"{HALF} i = CastLike(h, two) j = CastLike(i, x) y = Add(x, j)", X),
        (15, f"{HALF} i = CastLike(h, x) j = Mul(i, w) y = Add(x, j)", X + PAIR / 2),
        (
            13,
            f"c = Equal(two, two) y = If<{BRANCHES}>(c)",
            X.clip(0),
        ),
        (
            13,
            f"{SEQUENCE} y = ConcatFromSequence<axis=1, new_axis=1>(t)",
            np.stack([*X, np.ones((2, 2))], 1),
        ),
        (13, "n = Neg(x) c = Less(x, n) y = Where(c, n, x)", abs(X)),
        (13, "z = Mul(x, w) c = Greater(z, x) k = Not(c) y = Where(k, z, x)", np.minimum(X, X * PAIR)),
        (13, "y = GlobalLpPool<p=1>(x)", abs(X).sum(2)),
        (18, "y = LpPool<p=1, kernel_shape=[2]>(x)", abs(X).sum(2)),
        (13, "v = DequantizeLinear<axis=0>(bytes, w) y = Mul(x, v)", X * PAIR * [3, -2]),
        (13, 'y = Einsum<equation="iij,k,kj">(x, w, m)', np.einsum("iij,k,kj", X, PAIR, np.ones((2, 2)))),
        pytest.param(
            13,
            'y = Einsum<equation="k...,...j->j...k">(m, x)',
            np.einsum("k...,...j->j...k", np.ones((2, 2)), X),
            marks=needs_recent_onnx,
        ),
        (13, "y = Pow(x, m)", X),
        (13, "y = ThresholdedRelu<alpha=0.0>(x)", X.clip(0)),
        (99, "y = Relu(x)", X.clip(0)),
    ],
)
def test_a_node_has_the_meaning_of_its_opset(opset, body, expected):
    weights = {"w": PAIR, "m": np.ones((2, 2), np.float32), "two": 2, "minus_seven": -7, "flat": [-1]}
    body = f"f = Reshape(x, flat) {body}" if "(f," in body else body
    model = model_of(body, X.shape, opset, bytes=np.array([3, -2], np.int8), **weights)
    assert_allclose(np.ravel(from_model(model).reference(X.ravel())), np.ravel(expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (6, "y = Dropout(x)", "training mode"),
        (6, "y = BatchNormalization<is_test=0>(x, w, w, w, w)", "training mode"),
        (9, "y, a, b, c, d = BatchNormalization(x, w, w, w, w)", "training mode"),
        (13, "v = Dropout(w, half, yes) y = Mul(x, v)", "training mode"),
        (15, "y = CastLike(x, two)", "only a cast to float32"),
        (15, "h = Cast<to=10>(w) y = CastLike(x, h)", "only a cast to float32"),
        (13, "r = RandomNormalLike(w) y = Add(x, r)", "random"),
        (13, "z = Sub(two, two) q = Div(two, z) y = Gather(x, q)", "divides by zero"),
        (13, "c = Greater(x, half) y = Where(c, x, w)", "jump"),
        (13, "z = Mul(x, w) c = Greater(x, half) y = Where(c, x, z)", "jump"),
        (13, "c = Greater(x, half) y = Cast<to=1>(c)", "not piecewise linear"),
        (13, 'y = Einsum<equation="abc,abc->a">(x, x)', "both factors"),
        (13, "y = GlobalLpPool(x)", "p=1"),
        (13, "y = MaxPool<kernel_shape=[3]>(x)", "more than its padded input"),
        (13, "y = ThresholdedRelu(x)", "jump"),
        (13, "a = ConstantOfShape(image) v = Conv<pads=[999,999,999,999]>(a, a) y = Add(x, v)", "limit"),
    ],
)
def test_what_is_not_piecewise_linear_is_refused(opset, body, cause):
    model = model_of(body, X.shape, opset, w=PAIR, two=2, half=0.5, yes=True, image=[1, 1, 1000, 1000])
    with pytest.raises(reluc.Error, match=cause):
        from_model(model)


MASKS = {
    "inf": np.float32(np.inf),
    "low": np.float32(-np.inf),
    "lows": [[[0, -np.inf, 0]]],
    "floor": [[[-np.inf, -np.inf]]],
    "keep": np.array([True, False, True]),
    "ends": [0, 0, 1, 0, 0, 1],
    "bins": [[[1, 0, 1]]],
    "w": [1.0, -2.0, 3.0],
}


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (13, "p = Pad(x, ends, low) y = MaxPool<kernel_shape=[2]>(p)"),
        (9, "p = Pad<pads=[0,0,0,0,0,1], value=-inf>(x) y = MaxPool<kernel_shape=[2], strides=[2]>(p)"),
        (13, "p = Pad(x, ends, inf) t = Transpose(p) c = Cast<to=1>(t) y = ReduceMin<axes=[0]>(c)"),
        (13, "r = Relu(x) m = Where(keep, r, low) c = Concat<axis=2>(x, m) y = MaxPool<kernel_shape=[3]>(c)"),
        (13, "m = Add(x, lows) y = GlobalMaxPool(m)"),
        (13, "m = Sub(x, lows) y = Min(m, w)"),
        (13, "m = Where(keep, x, low) y = Relu(m)"),
        (13, "c = Concat<axis=2>(floor, x) y = ReduceMax(c)"),
        (18, 'y = ScatterElements<axis=2, reduction="max">(floor, bins, x)'),
    ],
)
def test_an_infinity_may_lose_a_max_or_a_min(opset, body):
    assert_same_as_onnxruntime(model_of(body, (1, 1, 3), opset, **MASKS), (1, 1, 3))


@pytest.mark.parametrize(
    "use",
    [
        *("Identity(m)", "Neg(m)", "Add(m, x)", "Add(m, w)", "MatMul(m, w)", "Abs(m)", "ReduceMin(m)", "Max(x, inf)"),
        *("MaxPool<kernel_shape=[1]>(m)", "AveragePool<kernel_shape=[2]>(m)", "CumSum(m, two)", "Where(c, m, x)"),
        'ScatterElements<axis=2, reduction="add">(x, bins, m)',
    ],
)
def test_any_other_use_of_an_infinity_is_refused(use):
    model = model_of(f"m = Where(keep, x, low) c = Less(x, w) y = {use}", (1, 1, 3), two=2, **MASKS)
    with pytest.raises(reluc.Error, match="finite"):
        from_model(model, checked=False)


def test_a_float16_model_may_work_in_float32():
    body = "wide = Cast<to=1>(x) m = Mul(wide, w) y = Cast<to=10>(m)"
    assert_array_equal(from_model(model_of(body, (1, 2), kind="float16", w=PAIR))([1, 2]), [10, 40])


@pytest.mark.parametrize("layer", ["GlobalAveragePool(x)", "MatMul(x, w)", "Relu(x)", "ReduceMin(x)"])
def test_a_where_that_does_not_jump_is_read_after_any_layer(layer, rng):
    shape = (1, 8, 300)
    body = f"h = {layer} c = Greater(h, knee) a = Mul(h, slope) b = Add(a, rest) y = Where(c, h, b)"
    weights = {"w": rng.normal(size=(300, 2)).astype(np.float32), "knee": 0.5, "slope": 0.25, "rest": 0.375}
    assert_same_as_onnxruntime(model_of(body, shape, **weights), shape)


COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_crop_and_resize"])
def test_resize(mode, coordinates):
    shape = (1, 2, 5, 4)
    roi = [0.0, 0.0, -0.3, 0.2, 1.0, 1.0, 0.8, 1.4]
    node = f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}", extrapolation_value=3.0>'
    for scales in ([1.0, 1.0, 0.7, 2.5], [1.0, 1.0, 1.1, 0.3]):
        assert_same_as_onnxruntime(model_of(f"y = {node}(x, roi, s)", shape, 19, roi=roi, s=scales), shape)
    assert_same_as_onnxruntime(model_of(f'y = {node}(x, roi, "", s)', shape, 19, roi=roi, s=[1, 2, 7, 4]), shape)


PADDINGS = ["pads=[1,0,2,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', "output_shape=[6,7]"]


@pytest.mark.parametrize(
    ("padding", "extra"), list(itertools.product(PADDINGS, ["dilations=[2,1]", "output_padding=[1,1]"]))
)
def test_conv_transpose(padding, extra, rng):
    shape = (2, 4, 3, 3)
    weights = {"w": rng.normal(size=(4, 3, 3, 2)).astype(np.float32), "b": rng.normal(size=6).astype(np.float32)}
    body = f"y = ConvTranspose<group=2, strides=[2,3], {padding}, {extra}>(x, w, b)"
    assert_same_as_onnxruntime(model_of(body, shape, **weights), shape)


FUNCTIONS = """
<domain: "local", opset_import: ["": 18]>
leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
<domain: "local", opset_import: ["": 18, "local": 1]>
twice <slope> (a) => (b) { c = local.leak<slope: float = @slope>(a) b = local.leak(c) }
"""


def test_local_functions_nest_and_take_attributes():
    model = model_of("y = local.twice<slope=0.5>(x)", (2,), functions=FUNCTIONS)
    assert_array_equal(from_model(model)([-8, 8]), [-1, 8])
    with_defaults = model_of("a = local.leak(x) y = local.twice(a)", (2,), functions=FUNCTIONS)
    assert_array_equal(from_model(with_defaults)([-64, 8]), [-1, 8])


def test_functions_that_stand_for_a_vast_graph_are_refused():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    doubling = [f"{header} f{i} (a) => (b) {{ c = local.f{i + 1}(a) b = local.f{i + 1}(c) }}" for i in range(40)]
    circular = [f"{header} f0 (a) => (b) {{ b = local.f0(a) }}"]
    for functions in (doubling, circular):
        with pytest.raises(reluc.Error, match="limit"):
            from_model(model_of("y = local.f0(x)", (2,), functions="\n".join(functions)))


@pytest.mark.parametrize("places", [[1, 4], [[0, 1], [1, 1]]], ids=["flat", "coordinates"])
@pytest.mark.parametrize("is_initializer", [True, False])
def test_sparse_weights(places, is_initializer):
    model = model_of("y = MatMul(x, w)", (1, 2))
    weights = helper.make_sparse_tensor(
        numpy_helper.from_array(PAIR, "w"), numpy_helper.from_array(np.array(places)), [2, 3]
    )
    if is_initializer:
        model.graph.sparse_initializer.append(weights)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=weights))
    assert_array_equal(from_model(model)([1, 2]), [0, 50, 0])


def test_weights_of_four_bits():
    model = model_of("w = DequantizeLinear(q, s) y = Mul(x, w)", (2,), 21, s=0.5)
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [2], [-3, 7]))
    assert_array_equal(from_model(model)([1, 2]), [-1.5, 7])


@pytest.mark.parametrize("hidden", [False, True], ids=["stated shapes", "computed shapes"])
def test_a_model_too_large_to_write_out_points_to_rewrite(hidden, tmp_path):
    start = "s = Abs(sizes) z = Reshape(x, s)" if hidden else "z = Identity(x)"
    shape = [1, 32, 80, 80]
    model = model_of(f"{start} y = Conv(z, w)", shape, w=np.ones((32, 32, 3, 3), np.float32), sizes=shape)
    assert hidden or estimate(model, None).written >= 32 * 32 * 9 * 78 * 78
    (tmp_path / "f.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(TooLarge, match="reluc rewrite"):
        reluc.read(tmp_path / "f.onnx")
