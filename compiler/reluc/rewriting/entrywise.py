"""The operators that choose entry by entry, each as a formula with `maximum`."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from reluc.rewriting.linear import FIRST_OPSET_WITH_BROADCASTING, Linear, shape_of
from reluc.rewriting.sums import ZERO, Sum, maximum
from reluc.rewriting.survey import CannotReplace, Tensor
from reluc_models.io.onnx.attributes import Attributes
from reluc_runtime.base.types import Array

Operand: TypeAlias = Tensor | Array  # An array is a constant.


def largest(linear: Linear, attributes: Attributes, *operands: Operand) -> Tensor:
    return _max(linear, [Sum.of(operand) for operand in operands], operands[0].dtype).written(linear)


def smallest(linear: Linear, attributes: Attributes, *operands: Operand) -> Tensor:
    return _min(linear, [Sum.of(operand) for operand in operands], operands[0].dtype).written(linear)


def clip(
    linear: Linear, attributes: Attributes, x: Operand, low: Operand | None = None, high: Operand | None = None
) -> Tensor:
    """The limits are attributes before opset 11. If they cross, the upper one wins."""
    if low is None:
        low = np.array(attributes.number("min", -np.inf))
    if high is None:
        high = np.array(attributes.number("max", np.inf))
    return _clipped(linear, Sum.of(x), _scalar(low), _scalar(high), x.dtype).written(linear)


def hard_sigmoid(linear: Linear, attributes: Attributes, x: Tensor) -> Tensor:
    line = Sum.of(x) * attributes.number("alpha", 0.2) + Sum.of(np.array(attributes.number("beta", 0.5)))
    return _clipped(linear, line, np.zeros(()), np.ones(()), x.dtype).written(linear)


def absolute(linear: Linear, attributes: Attributes, x: Tensor) -> Tensor:
    return _leaky(linear, x, np.array(-1.0))


def leaky_relu(linear: Linear, attributes: Attributes, x: Tensor) -> Tensor:
    return _leaky(linear, x, np.array(attributes.number("alpha", 0.01)))


def prelu(linear: Linear, attributes: Attributes, x: Operand, slope: Operand) -> Tensor:
    if isinstance(slope, Tensor) or not isinstance(x, Tensor):
        raise CannotReplace("its slope is not a constant, so it is not piecewise linear")
    if attributes.opset < FIRST_OPSET_WITH_BROADCASTING and slope.ndim == 1:  # Then it has one for each channel.
        slope = slope.reshape(-1, *(1 for _ in shape_of(x)[2:]))
    return _leaky(linear, x, slope.astype(np.float64))


def _leaky(linear: Linear, x: Tensor, slope: Array) -> Tensor:
    """This holds for any slope. max(x, slope * x) is wrong for one above 1."""
    positive_part = maximum(linear, [Sum.of(x), Sum.of(ZERO)])
    return (Sum.of(x) * slope + positive_part * (1 - slope)).written(linear)


def _scalar(limit: Operand) -> Operand:
    """Runtimes take a limit of shape (1,) for a scalar."""
    return limit if isinstance(limit, Tensor) else limit.squeeze()


def _clipped(linear: Linear, x: Sum, low: Operand, high: Operand, dtype: np.dtype) -> Sum:
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        return _min(linear, [_max(linear, [x, Sum.of(low)], dtype), Sum.of(high)], dtype)
    if (low >= high).all():
        return x * 0.0 + Sum.of(high)
    # At most one limit applies, so the two comparisons need not wait for each other.
    return _max(linear, [x, Sum.of(low)], dtype) + (_min(linear, [x, Sum.of(high)], dtype) - x)


def _min(linear: Linear, members: Sequence[Sum], dtype: np.dtype) -> Sum:
    return -_max(linear, [-member for member in members], dtype)


def _max(linear: Linear, members: Sequence[Sum], dtype: np.dtype) -> Sum:
    """All the constants together take one comparison, and none where they are so low as to mean "no limit"."""
    varying = [member for member in members if member.terms]
    constants = [member.constant for member in members if not member.terms]
    floor = functools.reduce(np.maximum, constants, np.array(-np.inf))
    if not varying:
        return Sum.of(floor)
    is_unlimited = floor <= np.finfo(dtype).min
    if is_unlimited.all():
        return maximum(linear, varying) + Sum.of(np.zeros(floor.shape))
    # To carry a floor below 0 would round away an x that is small beside it. To carry x would round away one above.
    if (floor >= 0).all():
        return maximum(linear, [*varying, Sum.of(floor)])
    if is_unlimited.any():  # There a real member stands in for it.
        stand_in = Sum.of(np.where(is_unlimited, 0, floor)) + varying[0] * is_unlimited
        return maximum(linear, [stand_in, *varying])
    return maximum(linear, [Sum.of(floor), *varying])
