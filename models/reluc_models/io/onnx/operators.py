"""The piecewise-linear ONNX operators, each as a function of its attributes and its inputs.

At least one input is symbolic. A node whose inputs are all constants is folded instead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from reluc_models.expr.algebra import MAX, MIN
from reluc_models.io.onnx import probing, windows
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.einsum import einsum
from reluc_models.io.onnx.moving import scatter
from reluc_models.io.onnx.one_node import Operation
from reluc_models.io.onnx.symbolic import (
    NOT_LINEAR,
    SymbolicTensor,
    Value,
    add,
    elements,
    elementwise,
    times,
    with_elements,
)
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

NO_LIMIT = 3.4e38  # Exporters write the largest float32 for a side that Clip leaves open.


def _padded_shape(shape: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    """The shape with axes of size 1 added at its end, so that it broadcasts against earlier axes than the last."""
    return (*shape, *(1 for _ in range(len(shape), ndim)))


# Arithmetic


def _aligned(attributes: Attributes, a: Value, b: Value) -> Value:
    """The second operand. Before opset 7, `axis` says where its axes start among the first operand's."""
    if "axis" not in attributes or not attributes.flag("broadcast"):
        return b
    axis = attributes.integer("axis") % a.ndim
    return with_elements(b, elements(b).reshape(_padded_shape(b.shape, a.ndim - axis)))


def _add(attributes: Attributes, a: Value, b: Value) -> Value:
    return add(a, _aligned(attributes, a, b))


def _sub(attributes: Attributes, a: Value, b: Value) -> Value:
    return add(a, times(_aligned(attributes, a, b), -1.0))


def _mul(attributes: Attributes, a: Value, b: Value) -> Value:
    b = _aligned(attributes, a, b)
    if not isinstance(b, SymbolicTensor):
        return times(a, b)
    if not isinstance(a, SymbolicTensor):
        return times(b, a)
    raise Error(NOT_LINEAR)


def _div(attributes: Attributes, a: SymbolicTensor, b: Array) -> Value:
    if not b.all():
        raise Error("it divides by zero")
    return _mul(attributes, a, 1 / b.astype(np.float64))


def _pow(attributes: Attributes, x: SymbolicTensor, exponent: Array) -> Value:
    if (exponent != 1).any():
        raise Error("a power other than 1 is not piecewise linear")
    return _mul(attributes, x, exponent)


def _neg(attributes: Attributes, x: SymbolicTensor) -> Value:
    return x.times(-1.0)


def _sum(attributes: Attributes, *values: Value) -> Value:
    # The symbolic ones go first, so that every partial sum is symbolic.
    total, *others = sorted(values, key=lambda value: not isinstance(value, SymbolicTensor))
    for value in others:
        total = add(total, value)
    return total


def _mean(attributes: Attributes, *values: Value) -> Value:
    return times(_sum(attributes, *values), 1 / len(values))


# Linear layers


def _matmul(attributes: Attributes, a: Value, b: Value) -> Value:
    if isinstance(a, SymbolicTensor) and isinstance(b, SymbolicTensor):
        raise Error(NOT_LINEAR)
    # As in numpy, a vector is a row on the left and a column on the right, and the result drops that axis.
    left = elements(a)
    right = elements(b)
    added_axes = []
    if left.ndim == 1:
        added_axes.append(-2)
    if right.ndim == 1:
        right = right[:, None]
        added_axes.append(-1)

    # Entry (i, j) of the product is a sum over k. Both factors get the axes (..., i, j, k).
    rows = np.atleast_2d(left)[..., :, None, :]
    columns = right.mT[..., None, :, :]
    if rows.shape[-1] != columns.shape[-1]:
        raise Error(f"it multiplies shapes {a.shape} and {b.shape}")
    if isinstance(a, SymbolicTensor):
        product = a.weighted_sum(index=rows, weights=columns)
    else:
        assert isinstance(b, SymbolicTensor)
        product = b.weighted_sum(index=columns, weights=rows)
    return SymbolicTensor(product.node, product.index.squeeze(tuple(added_axes)))


def _gemm(attributes: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    """`alpha * a @ b + beta * c`."""
    a = _gemm_factor(a, attributes.flag("transA"), attributes.opset)
    b = _gemm_factor(b, attributes.flag("transB"), attributes.opset)
    if isinstance(a, SymbolicTensor) or isinstance(b, SymbolicTensor):
        product = _matmul(attributes, a, b)
    else:  # Only c is symbolic.
        product = a.astype(np.float64) @ b
    alpha = attributes.number("alpha", 1.0)
    if alpha != 1:
        product = times(product, alpha)
    if c is None:
        return product
    return add(product, times(c, attributes.number("beta", 1.0)))


def _gemm_factor(value: Value, transposed: bool, opset: int) -> Value:
    matrix = elements(value)
    if opset < 6:  # Old exporters leave it to Gemm to flatten its input.
        matrix = matrix.reshape(len(matrix), -1)
    if transposed and matrix.ndim > 1:
        matrix = matrix.mT
    return with_elements(value, matrix)


def _batch_norm(
    attributes: Attributes, x: SymbolicTensor, scale: Array, bias: Array, mean: Array, variance: Array
) -> Value:
    """`scale * (x - mean) / sqrt(variance + epsilon) + bias`, with x of shape (batch, channel, ...)."""

    def by_channel(array: Array) -> Array:
        return array.astype(np.float64).reshape(_padded_shape(array.shape, x.ndim - 1))

    factor = by_channel(scale) / np.sqrt(by_channel(variance) + attributes.number("epsilon", 1e-5))
    return add(x.times(factor), by_channel(bias) - by_channel(mean) * factor)


# Maxima and minima


def _max(attributes: Attributes, *values: Value) -> Value:
    return elementwise(MAX, values)


def _min(attributes: Attributes, *values: Value) -> Value:
    return elementwise(MIN, values)


def _positive_part(x: SymbolicTensor) -> SymbolicTensor:
    return elementwise(MAX, [x, np.zeros(())])


def _with_slope_below_zero(x: SymbolicTensor, slope: Array | float) -> SymbolicTensor:
    """relu(x) - slope * relu(-x), which takes two units where max(x, slope * x) takes three."""
    above = _positive_part(x)
    below = _positive_part(x.times(-1.0))
    return add(above, below.times(-slope))


def _relu(attributes: Attributes, x: SymbolicTensor) -> Value:
    return _positive_part(x)


def _abs(attributes: Attributes, x: SymbolicTensor) -> Value:
    return _with_slope_below_zero(x, -1.0)


def _leaky_relu(attributes: Attributes, x: SymbolicTensor) -> Value:
    return _with_slope_below_zero(x, attributes.number("alpha", 0.01))


def _prelu(attributes: Attributes, x: SymbolicTensor, slope: Array) -> Value:
    if attributes.opset < 7 and slope.ndim == 1:  # Before opset 7, a vector has a slope for each channel.
        slope = slope.reshape(_padded_shape(slope.shape, x.ndim - 1))
    return _with_slope_below_zero(x, slope)


def _hard_sigmoid(attributes: Attributes, x: SymbolicTensor) -> Value:
    line = add(x.times(attributes.number("alpha", 0.2)), np.array(attributes.number("beta", 0.5)))
    return elementwise(MIN, [_positive_part(line), np.ones(())])


def _thresholded_relu(attributes: Attributes, x: SymbolicTensor) -> Value:
    if attributes.number("alpha", 1.0) != 0:
        raise Error("it jumps at its threshold, and a jump is not piecewise linear")
    return _positive_part(x)


def _shrink(attributes: Attributes, x: SymbolicTensor) -> Value:
    """relu(x - width) - relu(-x - width)."""
    width = attributes.number("lambd", 0.5)
    if attributes.number("bias", 0.0) != width or width < 0:
        raise Error("it jumps unless its bias equals its lambd, and a jump is not piecewise linear")
    above = _positive_part(add(x, np.array(-width)))
    below = _positive_part(add(x.times(-1.0), np.array(-width)))
    return add(above, below.times(-1.0))


def _clip(attributes: Attributes, x: Value, lo: Value | None = None, hi: Value | None = None) -> Value:
    # Before opset 11, the limits are attributes.
    if "min" in attributes:
        lo = np.asarray(attributes.number("min"))
    if "max" in attributes:
        hi = np.asarray(attributes.number("max"))
    return _limited(MIN, _limited(MAX, x, lo), hi)


def _limited(sign: float, x: Value, limit: Value | None) -> Value:
    """The MAX or MIN of x and a limit, unless that side is left open."""
    if limit is None:
        return x
    if isinstance(limit, SymbolicTensor):
        return elementwise(sign, [x, limit])
    if np.all(sign * limit.astype(np.float64) <= -NO_LIMIT):
        return x
    if isinstance(x, SymbolicTensor):
        return elementwise(sign, [x, limit])
    return sign * np.maximum(sign * x, sign * limit)  # Only the other limit is symbolic.


# Reductions

# Combines the entries `index` of a tensor's node, over the last axis of `index`.
Reduction: TypeAlias = Callable[[SymbolicTensor, Array], SymbolicTensor]


def _largest(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.extreme(MAX, index)


def _smallest(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.extreme(MIN, index)


def _total(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.weighted_sum(index, np.ones(1))


def _average(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.weighted_sum(index, np.array([1 / index.shape[-1]]))


def _reduce(reduction: Reduction, attributes: Attributes, x: SymbolicTensor, axes_input: Array | None = None) -> Value:
    """The axes are an attribute in old opsets, and an input in new ones. By default they are all."""
    axes = attributes.integers("axes", []) if axes_input is None else np.ravel(axes_input).tolist()
    if not axes and not attributes.flag("noop_with_empty_axes"):
        axes = list(range(x.ndim))
    return _reduced(reduction, x, axes, keep_axes=attributes.flag("keepdims", default=True))


def _global_pool(reduction: Reduction, attributes: Attributes, x: SymbolicTensor) -> Value:
    """Over all axes but the batch and the channel, if there are any others."""
    axes = list(range(2, x.ndim)) or list(range(x.ndim))
    return _reduced(reduction, x, axes, keep_axes=True)


def _of_magnitudes(summing: Callable[..., Value], attributes: Attributes, x: SymbolicTensor, *axes: Array) -> Value:
    """A 1-norm, given the operator that sums over the same elements."""
    return summing(attributes, _abs(attributes, x), *axes)


def _lp_pool(summing: Callable[..., Value], attributes: Attributes, x: SymbolicTensor) -> Value:
    if attributes.number("p", 2) != 1:
        raise Error("only with p=1 is it piecewise linear")
    return _of_magnitudes(summing, attributes, x)


def _reduced(reduction: Reduction, x: SymbolicTensor, axes: list[int], keep_axes: bool) -> SymbolicTensor:
    # Move the axes to the end, and merge them into one.
    index = np.moveaxis(x.index, axes, range(-len(axes), 0))
    remaining = index.shape[: x.ndim - len(axes)]
    result = reduction(x, index.reshape(*remaining, -1))
    if keep_axes:
        return SymbolicTensor(result.node, np.expand_dims(result.index, axes))
    return result


# Operators that leave a value as it is


def _unchanged(attributes: Attributes, x: SymbolicTensor, *settings: Array | None) -> Value:
    return x


def refuse_training(operation: Operation, inputs: Sequence[Value | None]) -> None:
    """Each opset has its own way to say that a node is in training mode."""
    attributes = operation.attributes
    if operation.op == "Dropout":
        if attributes.opset < 7:
            is_random = not attributes.flag("is_test") and attributes.number("ratio", 0.5) != 0
        else:
            _, ratio, training, *_ = (*inputs, None, None)
            is_random = bool(training) and (ratio is None or bool(ratio))  # By default, half are dropped.
        if is_random:
            raise Error("in training mode it is random; export the model in evaluation mode")
    if operation.op == "BatchNormalization" and any(isinstance(value, SymbolicTensor) for value in inputs):
        gives_statistics = operation.outputs > 1
        if attributes.flag("training_mode") or not attributes.flag("is_test", default=not gives_statistics):
            raise Error("in training mode it is not piecewise linear; export the model in evaluation mode")


class Operator(NamedTuple):
    meaning: Callable[..., Value]  # Of the attributes, and then the node's inputs.
    symbolic: int  # How many of its first inputs may depend on the model's input.


ALL = 1 << 30
OPERATORS = {
    "Abs": Operator(_abs, symbolic=1),
    "Add": Operator(_add, symbolic=2),
    "AveragePool": Operator(windows.average_pool, symbolic=1),
    "BatchNormalization": Operator(_batch_norm, symbolic=1),
    "Cast": Operator(_unchanged, symbolic=1),
    "Clip": Operator(_clip, symbolic=3),
    "Col2Im": Operator(partial(probing.linear, "Col2Im"), symbolic=1),
    "Conv": Operator(windows.conv, symbolic=1),
    "ConvTranspose": Operator(probing.conv_transpose, symbolic=1),
    "CumSum": Operator(partial(probing.separable, "CumSum"), symbolic=1),
    "Div": Operator(_div, symbolic=1),
    "Dropout": Operator(_unchanged, symbolic=1),
    "Einsum": Operator(einsum, symbolic=ALL),
    "Gemm": Operator(_gemm, symbolic=3),
    "GlobalAveragePool": Operator(partial(_global_pool, _average), symbolic=1),
    "GlobalLpPool": Operator(partial(_lp_pool, partial(_global_pool, _total)), symbolic=1),
    "GlobalMaxPool": Operator(partial(_global_pool, _largest), symbolic=1),
    "GridSample": Operator(partial(probing.linear, "GridSample"), symbolic=1),
    "HardSigmoid": Operator(_hard_sigmoid, symbolic=1),
    "LeakyRelu": Operator(_leaky_relu, symbolic=1),
    "LpPool": Operator(partial(_lp_pool, windows.sum_pool), symbolic=1),
    "MatMul": Operator(_matmul, symbolic=2),
    "Max": Operator(_max, symbolic=ALL),
    "MaxPool": Operator(windows.max_pool, symbolic=1),
    "Mean": Operator(_mean, symbolic=ALL),
    "Min": Operator(_min, symbolic=ALL),
    "Mul": Operator(_mul, symbolic=2),
    "Neg": Operator(_neg, symbolic=1),
    "PRelu": Operator(_prelu, symbolic=1),
    "Pow": Operator(_pow, symbolic=1),
    "ReduceL1": Operator(partial(_of_magnitudes, partial(_reduce, _total)), symbolic=1),
    "ReduceMax": Operator(partial(_reduce, _largest), symbolic=1),
    "ReduceMean": Operator(partial(_reduce, _average), symbolic=1),
    "ReduceMin": Operator(partial(_reduce, _smallest), symbolic=1),
    "ReduceSum": Operator(partial(_reduce, _total), symbolic=1),
    "Relu": Operator(_relu, symbolic=1),
    "Resize": Operator(partial(probing.separable, "Resize"), symbolic=1),
    "Scatter": Operator(partial(scatter, "GatherElements"), symbolic=3),
    "ScatterElements": Operator(partial(scatter, "GatherElements"), symbolic=3),
    "ScatterND": Operator(partial(scatter, "GatherND"), symbolic=3),
    "Shrink": Operator(_shrink, symbolic=1),
    "Sub": Operator(_sub, symbolic=2),
    "Sum": Operator(_sum, symbolic=ALL),
    "ThresholdedRelu": Operator(_thresholded_relu, symbolic=1),
    "Upsample": Operator(partial(probing.separable, "Upsample"), symbolic=1),
}
