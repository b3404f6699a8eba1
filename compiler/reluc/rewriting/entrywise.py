"""The operators that choose entry by entry, each as a formula with `maximum`."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from reluc.lower.pair import MODEST
from reluc.rewriting.linear import FIRST_OPSET_WITH_BROADCASTING, Linear, shape_of
from reluc.rewriting.sums import ZERO, Sum, maximum
from reluc.rewriting.survey import CannotReplace, Tensor
from reluc_models.io.onnx.attributes import Attributes
from reluc_runtime.base.types import Array

Operand: TypeAlias = Tensor | Array  # An array is a constant.

FEW_BITS = 4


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
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and (low >= high).all():
        return x * 0.0 + Sum.of(high)
    return _min(linear, [_max(linear, [x, Sum.of(low)], dtype), Sum.of(high)], dtype)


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
    if _is_better_carried(floor):
        return maximum(linear, [*varying, Sum.of(floor)])
    if is_unlimited.any():  # There a real member stands in for it.
        stand_in = Sum.of(np.where(is_unlimited, 0, floor)) + varying[0] * is_unlimited
        return maximum(linear, [stand_in, *varying])
    return maximum(linear, [Sum.of(floor), *varying])


def _is_better_carried(floor: Array) -> bool:
    """Whether floor + relu(x - floor) rounds less than x + relu(floor - x).

    The first loses nothing if the floor is not negative. Otherwise it rounds an x that is small beside the floor, and
    the second rounds the floor where x is far below. That does not happen to a floor of few digits, such as -1 or -6.

    >>> [_is_better_carried(np.array(floor)) for floor in (1e-12, -0.3, -6.0, -1e9)]
    [True, True, False, False]
    """
    fractions, _ = np.frexp(floor.clip(-MODEST, 0))
    has_few_digits = (np.ldexp(fractions, FEW_BITS) % 1 == 0).all()
    return bool((floor >= 0).all() or ((floor >= -MODEST).all() and not has_few_digits))
