"""Checks on users' numbers, and index arithmetic for ragged arrays."""

import math
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reluc_runtime.errors import Error, show

Array = NDArray[Any]


def is_tensor(value: Any) -> bool:
    """Whether this is a torch tensor. Never imports torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def real(value: Any, name: str) -> Array:
    """A user's value as an array of real numbers, in its own type."""
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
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


def finite(value: Any, name: str) -> Array:
    """A float64 copy of a user's weights, which must be finite."""
    array = np.array(real(value, name), dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        at = np.argwhere(~np.isfinite(array))[0].tolist()
        raise Error(f"{name}{at or ''} is {array[tuple(at)]}; weights must be finite, not NaN or infinite")
    return array


def whole(value: Any, name: str, least: int = 1) -> int:
    """A user's count."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
        raise Error(f"{name} must be a whole number, at least {least}; got {show(value)}")
    return int(value)


def positive(value: Any, name: str) -> float:
    """A user's tolerance or temperature."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise Error(f"{name} must be a positive number; got {show(value)}")
    return float(value)


def as_points(X: Any, inputs: int) -> tuple[Array, bool]:
    """Points as an (n, inputs) array, and whether a single point was given."""
    points = X if type(X) is np.ndarray and X.dtype.kind == "f" else real(X, "points")
    single = is_single(points.shape, inputs)
    return (points.reshape(1, inputs) if single else points), single


def is_single(shape: tuple[int, ...], inputs: int) -> bool:
    """Whether `shape` is that of one point rather than a batch. Refuses any other shape."""
    if len(shape) == 2 and shape[1] == inputs:
        return False
    if shape == (inputs,) or (shape == () and inputs == 1):
        return True
    raise Error(f"expected points of shape (n, {inputs}) or ({inputs},); got shape {shape}")


def as_result(values: Any, single: bool) -> Any:
    """Drop from (n, outputs, ...) the axis of a scalar function, and that of a single point."""
    if values.shape[1] == 1:
        values = values[:, 0]
    return values[0] if single else values


def batches(count: int, size: int) -> Iterator[slice]:
    """Slices of at most `size` rows that cover `count` rows."""
    size = max(1, size)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def offsets_of(sizes: Any) -> Array:
    """Where each of consecutive groups starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def owners(offsets: Array) -> Array:
    """The group of each entry."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def spans(starts: Array, sizes: Array) -> Array:
    """The ranges `start, ..., start + size - 1`, joined."""
    ends = sizes.cumsum()
    joined = (starts - ends + sizes).repeat(sizes)
    joined += np.arange(len(joined))
    return joined


def in_spans(starts: Array, sizes: Array, positions: Array) -> Array:
    """`spans(starts, sizes)[positions]`, at a cost that follows the positions and not the sizes."""
    offsets = offsets_of(sizes)
    found = (starts - offsets[:-1])[offsets[1:].searchsorted(positions, "right")]
    found += positions
    return found


def runs(keys: Array) -> Array:
    """The offsets of the runs of equal neighbours."""
    edge = np.ones(len(keys) + 1, bool)
    edge[1:-1] = keys[1:] != keys[:-1]
    return edge.nonzero()[0]


def ceil_log2(counts: Any) -> Any:
    """The height of a balanced binary tree with so many leaves."""
    return np.frexp(np.asarray(counts) - 1)[1].astype(np.int64)
