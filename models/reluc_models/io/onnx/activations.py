"""The ONNX operators that take a max or a min, element by element."""

import numpy as np

from reluc_models.expr.algebra import MAX, MIN
from reluc_models.io.onnx.arithmetic import padded_shape
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.symbolic import (
    SymbolicTensor,
    Value,
    add,
    elementwise,
)
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

NO_LIMIT = 3.4e38  # Exporters write the largest float32 for a side that Clip leaves open.


def maximum(attributes: Attributes, *values: Value) -> Value:
    return elementwise(MAX, values)


def minimum(attributes: Attributes, *values: Value) -> Value:
    return elementwise(MIN, values)


def _positive_part(x: SymbolicTensor) -> SymbolicTensor:
    return elementwise(MAX, [x, np.zeros(())])


def _with_slope_below_zero(x: SymbolicTensor, slope: Array | float) -> SymbolicTensor:
    """relu(x) - slope * relu(-x), which takes two units where max(x, slope * x) takes three."""
    above = _positive_part(x)
    below = _positive_part(x.times(-1.0))
    return add(above, below.times(-slope))


def relu(attributes: Attributes, x: SymbolicTensor) -> Value:
    return _positive_part(x)


def absolute(attributes: Attributes, x: SymbolicTensor) -> Value:
    return _with_slope_below_zero(x, -1.0)


def leaky_relu(attributes: Attributes, x: SymbolicTensor) -> Value:
    return _with_slope_below_zero(x, attributes.number("alpha", 0.01))


def prelu(attributes: Attributes, x: SymbolicTensor, slope: Array) -> Value:
    if attributes.opset < 7 and slope.ndim == 1:  # Before opset 7, a vector has a slope for each channel.
        slope = slope.reshape(padded_shape(slope.shape, x.ndim - 1))
    return _with_slope_below_zero(x, slope)


def hard_sigmoid(attributes: Attributes, x: SymbolicTensor) -> Value:
    line = add(x.times(attributes.number("alpha", 0.2)), np.array(attributes.number("beta", 0.5)))
    return elementwise(MIN, [_positive_part(line), np.ones(())])


def thresholded_relu(attributes: Attributes, x: SymbolicTensor) -> Value:
    if attributes.number("alpha", 1.0) != 0:
        raise Error("it jumps at its threshold, and a jump is not piecewise linear")
    return _positive_part(x)


def shrink(attributes: Attributes, x: SymbolicTensor) -> Value:
    """relu(x - width) - relu(-x - width)."""
    width = attributes.number("lambd", 0.5)
    if attributes.number("bias", 0.0) != width or width < 0:
        raise Error("it jumps unless its bias equals its lambd, and a jump is not piecewise linear")
    above = _positive_part(add(x, np.array(-width)))
    below = _positive_part(add(x.times(-1.0), np.array(-width)))
    return add(above, below.times(-1.0))


def clip(attributes: Attributes, x: Value, lo: Value | None = None, hi: Value | None = None) -> Value:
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
