"""The operators that choose within windows, or along whole axes.

A max over a box is a max along each of its axes in turn. Where windows overlap, that also takes fewer ReLUs.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from reluc.rewriting.entrywise import Operand
from reluc.rewriting.linear import Linear, can_reshape, shape_of
from reluc.rewriting.rows import Spelling, along, length_of
from reluc.rewriting.sums import ZERO, Sum, maximum
from reluc.rewriting.survey import CannotReplace, Tensor
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.windows import Axis, sliding_axes

LARGEST = 1.0
SMALLEST = -1.0  # min(a, b) = -max(-a, -b)

MOST_MEMBERS = 32  # Each has a kernel as long as the window, so a larger window is taken in parts.
MOST_OVERLAP = 8  # If more windows than this share an entry, sharing their comparisons saves most of the ReLUs.
FACTORS = (2, 3, 5, 7, 11, 13)
FIRST_OPSET_WITH_AXES_INPUT = 13


def max_pool(linear: Linear, attributes: Attributes, x: Tensor) -> Tensor:
    axes = dict(enumerate(_window_axes(shape_of(x)[2:], attributes), start=2))
    last = max(axes)
    for position, axis in axes.items():  # Or the last axis would be pooled in rows that no window takes.
        if position != last and axis.after < 0:
            x = along(linear, x, position, functools.partial(_cropped, axis))
    for position, axis in reversed(axes.items()):
        if (axis.width, axis.stride) != (1, 1):
            x = along(linear, x, position, functools.partial(_pooled, axis))
    return x


def global_max_pool(linear: Linear, attributes: Attributes, x: Tensor) -> Tensor:
    return _reduced_axes(linear, x, range(2, len(shape_of(x))), LARGEST)


def reduce(sign: float, linear: Linear, attributes: Attributes, x: Operand, given: Operand | None = None) -> Tensor:
    """The axes are an attribute before opset 18."""
    if isinstance(given, Tensor) or not isinstance(x, Tensor):
        raise CannotReplace("its axes are not a constant")
    listed = attributes.integers("axes", []) if given is None else given.ravel().tolist()
    if not listed and attributes.flag("noop_with_empty_axes"):
        return x
    shape = shape_of(x)
    axes = sorted({axis % len(shape) for axis in listed} or range(len(shape)))
    reduced = _reduced_axes(linear, x, axes, sign)
    if attributes.flag("keepdims", default=True):
        return reduced
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if can_reshape(reduced):
        return linear.reshape(reduced, kept)
    if attributes.opset < FIRST_OPSET_WITH_AXES_INPUT:
        return linear.op("Squeeze", reduced, shape=kept, axes=axes)
    return linear.op("Squeeze", reduced, linear.editor.integers(axes), shape=kept)


def _window_axes(sizes: tuple[int, ...], attributes: Attributes) -> list[Axis]:
    """Each has just the padding at its end that its windows reach into. That is negative if they stop short."""
    kernel = attributes.integers("kernel_shape")
    is_ceil = attributes.flag("ceil_mode")
    is_same = attributes.text("auto_pad", "").startswith("SAME")
    axes = []
    for position, axis in enumerate(sliding_axes(sizes, kernel, attributes)):
        if is_same and axis.span > axis.width:
            raise CannotReplace("runtimes disagree on SAME padding with dilations; give it explicit pads")
        if axis.size >= 0:
            last_start = (axis.count_windows(is_ceil) - 1) * axis.stride - axis.before
            if last_start < -axis.before:
                raise CannotReplace("its window is larger than its input")
            axis = axis._replace(after=last_start + axis.span - axis.size)
        elif is_same:
            trials = [(size,) * len(sizes) for size in range(axis.span, axis.span + axis.stride)]
            befores = {sliding_axes(trial, kernel, attributes)[position].before for trial in trials}
            if len(befores) > 1:
                raise CannotReplace("its padding depends on the size of an open axis; export with a fixed size")
            before = befores.pop()
            axis = axis._replace(before=before, after=axis.span - 1 - before)
        elif is_ceil:
            axis = axis._replace(after=min(axis.after + axis.stride, axis.span) - 1)
        if max(axis.before, axis.after) >= axis.span or 0 <= axis.size < axis.dilation:
            raise CannotReplace("a window of it may hold nothing but padding")
        axes.append(axis)
    return axes


def _cropped(axis: Axis, spelling: Spelling, rows: Tensor) -> Tensor:
    return spelling.cropped(rows, axis.size + axis.after)


def _pooled(axis: Axis, spelling: Spelling, rows: Tensor) -> Tensor:
    """Padding never wins: each place in it repeats the nearest real member of the windows that reach it."""
    is_one_window = axis.size > 0 and axis.before + axis.size + axis.after == axis.span
    if is_one_window and axis.dilation == 1:
        is_too_long = length_of(rows) > axis.size + axis.after
        return _reduced(LARGEST, spelling, _cropped(axis, spelling, rows) if is_too_long else rows)
    if axis.before or axis.after > 0:
        rows = spelling.extended(rows, axis.before, max(axis.after, 0), axis.dilation)
    return _in_windows(spelling, rows, axis.width, axis.stride, axis.dilation)


def _in_windows(spelling: Spelling, rows: Tensor, width: int, stride: int, dilation: int) -> Tensor:
    """The max of each window that fits."""
    if width <= min(MOST_MEMBERS, MOST_OVERLAP * stride):
        return _tiled(spelling, rows, range(0, width * dilation, dilation), stride, LARGEST)
    block = _small_factor(math.gcd(width, stride))
    if block and dilation == 1:  # Every window is made of whole blocks.
        blocks = _tiled(spelling, rows, range(block), block, LARGEST)
        return _in_windows(spelling, blocks, width // block, stride // block, dilation)
    half = (width + 1) // 2
    halves = _in_windows(spelling, rows, half, 1, dilation)
    return _tiled(spelling, halves, [0, (width - half) * dilation], stride, LARGEST)


def _reduced_axes(linear: Linear, x: Tensor, axes: Sequence[int], sign: float) -> Tensor:
    for axis in reversed(axes):
        size = shape_of(x)[axis]
        if size < 1:
            raise CannotReplace("it chooses along an axis whose size is not fixed; export with a fixed size")
        if size > 1:
            x = along(linear, x, axis, functools.partial(_reduced, sign))
    return x


def _reduced(sign: float, spelling: Spelling, rows: Tensor) -> Tensor:
    """The extreme of each row, by blocks of a few entries at a time. So the nodes grow as the log of its length."""
    while length_of(rows) > 1:
        block = _small_factor(length_of(rows))
        if block is None:  # A repeat of the last entry makes the length even.
            rows = spelling.extended(rows, before=0, after=1, period=1)
        else:
            rows = _tiled(spelling, rows, range(block), block, sign)
    return rows


def _small_factor(number: int) -> int | None:
    return next((factor for factor in FACTORS if number % factor == 0), None)


def _tiled(spelling: Spelling, rows: Tensor, places: Sequence[int], stride: int, sign: float) -> Tensor:
    """The network for one window, whose members are at these places in it, applied to every window."""
    windows = functools.partial(spelling.windows, rows, stride)
    members = [Sum({windows: sign * (np.arange(places[-1] + 1) == place)}, ZERO) for place in places]
    return (maximum(spelling.linear, members) * sign).written(spelling.linear)
