"""Each operator that chooses, rewritten and run against numpy. Small whole numbers keep the arithmetic exact."""

import functools
import itertools

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import reluc
from reluc_models.io.onnx.running import Runner
from support.choosing import CHOOSING, model_of, one_node, operators_in, run

LARGEST = float(np.finfo(np.float32).max)
FOR_VERIFIERS = {"Conv", "BatchNormalization", "Relu", "Add", "Reshape", "Transpose", "Identity"}


def rewritten(model, path):
    report = reluc.rewrite(model, path)
    assert not report.left and not operators_in(path) & CHOOSING
    result = onnx.load(path)
    assert (result.ir_version, result.opset_import) == (model.ir_version, model.opset_import)
    for node in result.graph.node:
        onnx.checker.check_node(node, checking_context(result))
    return report


def checking_context(model):
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {"": model.opset_import[0].version}
    return context


def numbers(rng, shape, dtype="float32"):
    return rng.integers(-40, 10, shape).astype(dtype)


def pooled(x, counts, kernel, strides, dilations, before):
    """Each window's real members, one by one."""
    result = np.full((*x.shape[:2], *counts), -np.inf)
    for window, member in itertools.product(np.ndindex(*counts), np.ndindex(*kernel)):
        place = np.multiply(window, strides) + np.multiply(member, dilations) - before
        if (place >= 0).all() and (place < x.shape[2:]).all():
            result[..., *window] = np.maximum(result[..., *window], x[..., *place])
    return result


@pytest.mark.parametrize("seed", range(60))
def test_a_pool_takes_only_real_members(seed, path):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    opset = int(rng.choice([9, 10, 13, 22]))
    dtype = rng.choice(["float32", "float32", "float64", "float16"])
    kernel = rng.integers(1, 5, rank)
    strides = rng.integers(1, 4, rank)
    dilations = rng.integers(1, 3 if opset > 9 else 2, rank)
    pads = rng.integers(0, np.tile(kernel, 2))
    shape = [2, 2, *((kernel - 1) * dilations + rng.integers(2, 6, rank)).tolist()]
    declared = [shape, ["N", *shape[1:]], ["N", 2, *"HWD"[:rank]]][rng.integers(3 if opset > 9 or dtype == "f4" else 2)]
    newer = {"dilations": dilations, "ceil_mode": seed % 2} if opset > 9 else {}
    make = functools.partial(one_node, "MaxPool", {"x": declared}, opset=opset, kernel_shape=kernel, strides=strides)
    rewritten(make(dtype=dtype, pads=pads, **newer), path)

    x = numbers(rng, shape, dtype)
    counts = run(make(pads=pads, **newer), x=x.astype("float32")).shape[2:]
    assert_array_equal(run(path, x=x), pooled(x, counts, kernel, strides, dilations, pads[:rank]))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ([1, 2, 7, 8], {"kernel_shape": [3, 2], "strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ([1, 2, 7, 8], {"kernel_shape": [2, 4], "strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ([1, 2, "H", "W"], {"kernel_shape": [2, 3], "strides": [2, 1], "auto_pad": "SAME_UPPER"}),
        ([1, 2, "H", "W"], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "opset": 9}),
        ([1, 2, 7, 8], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "VALID", "opset": 7}),
        ([1, 2, 7, 8], {"kernel_shape": [13, 13], "pads": [6] * 4}),
        ([1, 2, 7, 8], {"kernel_shape": [7, 7], "strides": [7, 7]}),
        ([1, 1, 300], {"kernel_shape": [96], "strides": [48]}),
        ([1, 1, 300], {"kernel_shape": [37], "strides": [37], "dilations": [2]}),
    ],
)
def test_other_pools(shape, settings, rng, path):
    model = one_node("MaxPool", {"x": shape}, **settings)
    rewritten(model, path)
    x = numbers(rng, [{"H": 7, "W": 8}.get(size, size) for size in shape]) * 2.0**100
    assert_array_equal(run(path, x=x), run(model, x=x))


def test_a_pool_takes_one_relu_for_each_comparison_and_no_unused_row(path):
    report = rewritten(one_node("MaxPool", {"x": ["N", 3, 9, 11]}, kernel_shape=[4, 4], strides=[4, 4]), path)
    assert (report.after.relus, report.after.depth) == (3 * 2 * 2 * 15, 4)
    assert operators_in(path) <= FOR_VERIFIERS


def test_a_pool_after_one_whose_last_window_is_dropped(rng, path):
    settings = {"kernel_shape": [2, 2], "strides": [2, 2]}
    first = helper.make_node("MaxPool", ["x"], ["h", "unused"], pads=[1] * 4, ceil_mode=1, **settings)
    model = model_of([first, helper.make_node("GlobalMaxPool", ["h"], ["y"])], {"x": [1, 2, 5, 5]})
    rewritten(model, path)
    x = numbers(rng, (1, 2, 5, 5))
    assert_array_equal(run(path, x=x), x.max(axis=(2, 3), keepdims=True))


@pytest.mark.parametrize(("operator", "reference"), [("ReduceMax", np.max), ("ReduceMin", np.min)])
@pytest.mark.parametrize(
    ("declared", "axes", "keepdims", "opset", "dtype"),
    [
        ([2, 3, 17], [-1], 1, 11, "float32"),
        ([2, 3, 17], None, 0, 9, "float64"),
        (["N", 3, 17], [2, 1], 0, 18, "float32"),
        (["N", 3, "L"], [1], 0, 18, "float16"),
        (["N", 3, "L"], [1], 0, 9, "float32"),
        ([2, 3, "L"], [0], 1, 7, "float32"),
    ],
)
def test_reductions(operator, reference, declared, axes, keepdims, opset, dtype, rng, path):
    given = {"constants": {"axes": axes}} if opset >= 18 else {"axes": axes}
    rewritten(one_node(operator, {"x": declared}, opset=opset, dtype=dtype, keepdims=keepdims, **given), path)
    x = numbers(rng, (2, 3, 17), dtype)
    assert_array_equal(run(path, x=x), reference(x, axes and tuple(axes), keepdims=bool(keepdims)), strict=True)


def test_a_reduction_of_no_axes(rng, path):
    rewritten(one_node("ReduceMax", {"x": [2, 3]}, opset=18, noop_with_empty_axes=1), path)
    x = numbers(rng, (2, 3))
    assert_array_equal(run(path, x=x), x)


@pytest.mark.parametrize("length", [4096, 5003])
def test_a_long_reduction_stays_small(length, rng, path):
    report = rewritten(one_node("ReduceMax", {"x": [1, length]}, axes=[1]), path)
    assert report.after.relus < length + 12 and report.after.bytes < 10 * length
    x = rng.permutation(length)[None].astype("float32")
    assert run(path, x=x) == length - 1


@pytest.mark.parametrize(("operator", "reference"), [("Max", np.maximum), ("Min", np.minimum)])
@pytest.mark.parametrize(
    ("shapes", "constants"),
    [
        ([[2, 3]], []),
        ([["N", 3]] * 5, []),
        ([["N", 3, 1], [4], []], [-3.0, [[-9.0], [0.0], [5.0]]]),
        ([["N", "L", "M"], ["L", 1]], [2.0]),
        ([["N", 1, 4]], [np.arange(24.0).reshape(2, 1, 3, 4)]),
        ([[2, 3]], [[-1e30, -2.0, 1e30]]),
    ],
)
def test_extremes_of_several_operands(operator, reference, shapes, constants, rng, path):
    inputs = {f"x{i}": shape for i, shape in enumerate(shapes)}
    rewritten(one_node(operator, inputs, {f"c{i}": value for i, value in enumerate(constants)}), path)
    feeds = {name: numbers(rng, [2 if isinstance(size, str) else size for size in inputs[name]]) for name in inputs}
    expected = functools.reduce(reference, [*feeds.values(), *map(np.float32, constants)])
    assert_array_equal(run(path, **feeds), expected, strict=True)


def test_a_limit_that_is_infinite_in_places(rng, path):
    floor = np.array([-np.inf, -3, -1e9, 2], "float32")
    rewritten(one_node("Max", {"x": ["N", 4]}, {"floor": floor}), path)
    x = numbers(rng, (9, 4))
    assert_array_equal(run(path, x=x), np.maximum(x, floor))


@pytest.mark.parametrize("opset", [6, 10, 13])
@pytest.mark.parametrize(
    ("low", "high", "relus"),
    [
        (0, 6, 2),
        (-3, -1, 2),
        (2, None, 1),
        (None, -2, 1),
        (None, None, 0),
        (-np.inf, 3, 1),
        (0, LARGEST, 1),
    ],
)
def test_clip(low, high, relus, opset, path):
    limits = {name: float(limit) for name, limit in {"min": low, "max": high}.items() if limit is not None}
    if opset < 11:
        model = one_node("Clip", {"x": [9, 1]}, opset=opset, **limits)
    else:
        node = helper.make_node("Clip", ["x", *(name if name in limits else "" for name in ("min", "max"))], ["y"])
        model = model_of([node], {"x": ["N", 1]}, limits)
    report = rewritten(model, path)
    assert (report.after.relus, report.after.depth) == (relus, relus)
    x = np.float32([-1e6, -4, -2, -1e-20, 0, 1e-20, 3, 7, 1e6])[:, None]
    expected = np.minimum(np.maximum(x, limits.get("min", -np.inf)), limits.get("max", np.inf))
    assert_array_equal(Runner(onnx.load(path)).run({"x": x})[0], expected)


def test_a_narrow_clip_is_right_far_outside_it(path):
    rewritten(one_node("Clip", {"x": [4]}, {"low": -1e-4, "high": 3e-4}), path)
    assert_allclose(run(path, x=np.float32([-1e6, -5e-5, 2e-4, 1e6])), [-1e-4, -5e-5, 2e-4, 3e-4], rtol=1e-6)


def test_clip_with_crossed_limits_gives_the_upper_one(rng, path):
    rewritten(one_node("Clip", {"x": [2, 5]}, {"low": 4.0, "high": 0.125}), path)
    assert_array_equal(run(path, x=numbers(rng, (2, 5))), np.full((2, 5), 0.125))


def test_clip_between_limits_that_vary(rng, path):
    rewritten(one_node("Clip", {"x": [2, 5], "low": [], "high": []}), path)
    x = numbers(rng, (2, 5))
    for low, high in np.float32([(-20, -5), (-5, -20)]):
        assert_array_equal(run(path, x=x, low=np.array(low), high=np.array(high)), np.minimum(np.maximum(x, low), high))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("declared", [["N", 3, 4], [2, 3, 4], ["N", "C", "L"], None])
@pytest.mark.parametrize(
    ("operator", "settings", "reference"),
    [
        ("Abs", {}, np.abs),
        ("LeakyRelu", {"alpha": 2.5}, lambda x: np.where(x < 0, 2.5 * x, x)),
        ("HardSigmoid", {"alpha": -0.125, "beta": 0.25}, lambda x: np.clip(0.25 - x / 8, 0, 1)),
    ],
)
def test_activations(operator, settings, reference, declared, dtype, rng, path):
    rewritten(one_node(operator, {"x": declared}, dtype=dtype, **settings), path)
    x = numbers(rng, (2, 3, 4), dtype)
    assert_array_equal(run(path, x=x), reference(x), strict=True)


@pytest.mark.parametrize("declared", [["N", 3, 4, 5], [2, 3, 4, 5], ["N", 3, "H", "W"]])
@pytest.mark.parametrize(("shape", "opset"), [((1,), 7), ((3, 1, 1), 9), ((5,), 16), ((3, 1, 5), 16)])
def test_prelu_with_slopes_of_any_sign(shape, opset, declared, rng, path):
    slope = rng.uniform(-2, 2, shape)
    report = rewritten(one_node("PRelu", {"x": declared}, {"slope": slope}, opset), path)
    x = numbers(rng, (2, 3, 4, 5))
    assert_allclose(run(path, x=x), np.where(x < 0, x * slope, x), rtol=1e-6)
    if "H" not in declared:
        assert report.after.relus == 60
        assert operators_in(path) <= FOR_VERIFIERS


def test_an_old_prelu_has_a_slope_for_each_channel(rng, path):
    slope = np.array([-0.5, 0.25, 2])
    rewritten(one_node("PRelu", {"x": [2, 3, 3]}, {"slope": slope}, opset=6), path)
    x = numbers(rng, (2, 3, 3))
    assert_array_equal(Runner(onnx.load(path)).run({"x": x})[0], np.where(x < 0, x * slope[:, None], x))
