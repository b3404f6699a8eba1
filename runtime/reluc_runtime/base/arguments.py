"""Checks on users' numbers, and the shapes of their points and results."""

import math
import numbers
import sys
from typing import TYPE_CHECKING, TypeGuard, TypeVar

import numpy as np

from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array

if TYPE_CHECKING:
    import torch

Values = TypeVar("Values", Array, "torch.Tensor")


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    """Whether this is a torch tensor. Never imports torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def real(value: object, name: str) -> Array:
    """A user's value as an array of real numbers, in its own type."""
    if is_tensor(value):
        tensor = value.detach().cpu()
        is_half = tensor.is_floating_point() and tensor.element_size() < 4  # numpy has no bfloat16.
        value = tensor.float() if is_half else tensor
    if isinstance(value, np.ma.MaskedArray):
        value = np.where(value.mask, np.nan, value.data)
    try:
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(item, numbers.Real) for item in array.flat):
            array = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError):
        raise Error(f"{name} must be numbers in rows of equal length; got ragged or unreadable {show(value)}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"{name} must be real numbers; got {show(value)}")
    return array


def finite(value: object, name: str) -> Array:
    """A float64 copy of a user's weights, which must be finite."""
    array = np.array(real(value, name), dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        at = np.argwhere(~np.isfinite(array))[0].tolist()
        raise Error(f"{name}{at or ''} is {array[tuple(at)]}; weights must be finite, not NaN or infinite")
    return array


def whole(value: object, name: str, least: int = 1) -> int:
    """A user's count."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise Error(f"{name} must be a whole number, at least {least}; got {show(value)}")
    return int(value)


def positive(value: object, name: str) -> float:
    """A user's tolerance or temperature."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise Error(f"{name} must be a positive number; got {show(value)}")
    return float(value)


def as_points(X: object, inputs: int) -> tuple[Array, bool]:
    """Points as an (n, inputs) array, and whether a single point was given."""
    points = X if type(X) is np.ndarray and X.dtype.kind == "f" else real(X, "points")
    if is_single(points.shape, inputs):
        return points.reshape(1, inputs), True
    return points, False


def is_single(shape: tuple[int, ...], inputs: int) -> bool:
    """Whether `shape` is that of one point rather than a batch. Refuses any other shape."""
    if len(shape) == 2 and shape[1] == inputs:
        return False
    if shape == (inputs,) or (shape == () and inputs == 1):
        return True
    raise Error(f"expected points of shape (n, {inputs}) or ({inputs},); got shape {shape}")


def as_result(values: Values, single: bool) -> Values:
    """Drop from (n, outputs, ...) the axis of a scalar function, and that of a single point."""
    if values.shape[1] == 1:
        return values[0, 0] if single else values[:, 0]
    return values[0] if single else values
