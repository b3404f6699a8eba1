"""The ONNX operators that add, or multiply by constants."""

import numpy as np

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.symbolic import (
    NOT_LINEAR,
    SymbolicTensor,
    Value,
    add,
    elements,
    times,
    with_elements,
)
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array


def padded_shape(shape: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    """The shape with axes of size 1 added at its end, so that it broadcasts against earlier axes than the last."""
    return (*shape, *(1 for _ in range(len(shape), ndim)))


def _aligned(attributes: Attributes, a: Value, b: Value) -> Value:
    """The second operand. Before opset 7, `axis` says where its axes start among the first operand's."""
    if "axis" not in attributes or not attributes.flag("broadcast"):
        return b
    axis = attributes.integer("axis") % a.ndim
    return with_elements(b, elements(b).reshape(padded_shape(b.shape, a.ndim - axis)))


def plus(attributes: Attributes, a: Value, b: Value) -> Value:
    return add(a, _aligned(attributes, a, b))


def minus(attributes: Attributes, a: Value, b: Value) -> Value:
    return add(a, times(_aligned(attributes, a, b), -1.0))


def multiply(attributes: Attributes, a: Value, b: Value) -> Value:
    b = _aligned(attributes, a, b)
    if not isinstance(b, SymbolicTensor):
        return times(a, b)
    if not isinstance(a, SymbolicTensor):
        return times(b, a)
    raise Error(NOT_LINEAR)


def divide(attributes: Attributes, a: SymbolicTensor, b: Array) -> Value:
    if not b.all():
        raise Error("it divides by zero")
    return multiply(attributes, a, 1 / b.astype(np.float64))


def power(attributes: Attributes, x: SymbolicTensor, exponent: Array) -> Value:
    if (exponent != 1).any():
        raise Error("a power other than 1 is not piecewise linear")
    return multiply(attributes, x, exponent)


def negate(attributes: Attributes, x: SymbolicTensor) -> Value:
    return x.times(-1.0)


def sum_of(attributes: Attributes, *values: Value) -> Value:
    # The symbolic ones go first, so that every partial sum is symbolic.
    total, *others = sorted(values, key=lambda value: not isinstance(value, SymbolicTensor))
    for value in others:
        total = add(total, value)
    return total


def mean_of(attributes: Attributes, *values: Value) -> Value:
    return times(sum_of(attributes, *values), 1 / len(values))


def matmul(attributes: Attributes, a: Value, b: Value) -> Value:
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


def gemm(attributes: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    """`alpha * a @ b + beta * c`."""
    a = _gemm_factor(a, attributes.flag("transA"), attributes.opset)
    b = _gemm_factor(b, attributes.flag("transB"), attributes.opset)
    if isinstance(a, SymbolicTensor) or isinstance(b, SymbolicTensor):
        product = matmul(attributes, a, b)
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


def batch_norm(
    attributes: Attributes, x: SymbolicTensor, scale: Array, bias: Array, mean: Array, variance: Array
) -> Value:
    """`scale * (x - mean) / sqrt(variance + epsilon) + bias`, with x of shape (batch, channel, ...)."""

    def by_channel(array: Array) -> Array:
        return array.astype(np.float64).reshape(padded_shape(array.shape, x.ndim - 1))

    factor = by_channel(scale) / np.sqrt(by_channel(variance) + attributes.number("epsilon", 1e-5))
    return add(x.times(factor), by_channel(bias) - by_channel(mean) * factor)
