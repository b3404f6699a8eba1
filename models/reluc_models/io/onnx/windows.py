"""Convolution and pooling: which elements each sliding window covers.

The input has shape (batch, channel, *spatial), and the windows slide along its spatial axes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc_models.expr.algebra import MAX
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.symbolic import MINUS_INFINITY, SymbolicTensor, add, require_size
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

# In place of a position, where a window reaches outside the input.
PADDING = -1
OVERHANG = -2  # With ceil_mode a window may hang over even the padding.


class Axis(NamedTuple):
    """How the windows slide along one spatial axis."""

    size: int
    width: int  # The elements in a window.
    stride: int  # The step from one window to the next.
    dilation: int  # The step from one element of a window to the next.
    before: int  # The padding at the start.
    after: int  # The padding at the end.

    @property
    def span(self) -> int:
        """The length that a window stretches over."""
        return (self.width - 1) * self.dilation + 1

    def padded_to_same(self, odd_one_before: bool) -> "Axis":
        """With just the padding that makes ceil(size / stride) windows, half of it at each end."""
        last_start = (self.size - 1) // self.stride * self.stride
        total = max(0, last_start + self.span - self.size)
        before = (total + 1) // 2 if odd_one_before else total // 2
        return self._replace(before=before, after=total - before)

    def count_windows(self, ceil_mode: bool) -> int:
        """Those that fit. With `ceil_mode` also one that partly fits, unless it would start past the input."""
        steps, left_over = divmod(self.before + self.size + self.after - self.span, self.stride)
        fitting = steps + 1
        if ceil_mode and left_over and fitting * self.stride < self.before + self.size:
            return fitting + 1
        return fitting

    def positions(self, count: int) -> Array:
        """Where the elements of so many windows are: shape (count, width). The input starts at 0."""
        starts = np.arange(count) * self.stride - self.before
        return starts[:, None] + np.arange(self.width) * self.dilation


def sliding_axes(sizes: tuple[int, ...], kernel: Sequence[int], attributes: Attributes) -> list[Axis]:
    rank = len(sizes)
    mode = attributes.text("auto_pad", "NOTSET")
    strides = attributes.integers("strides", []) or [1] * rank
    dilations = attributes.integers("dilations", []) or [1] * rank
    given_pads = attributes.integers("pads", []) if mode in ("NOTSET", "") else []
    pads = given_pads or [0] * (2 * rank)  # All the starts, and then all the ends.

    lengths_fit = len(kernel) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    if not lengths_fit or min(*kernel, *strides, *dilations) < 1:
        raise Error(f"its window does not fit an input with {rank} spatial axes")
    axes = [
        Axis(
            size=sizes[i],
            width=kernel[i],
            stride=strides[i],
            dilation=dilations[i],
            before=pads[i],
            after=pads[rank + i],
        )
        for i in range(rank)
    ]
    if mode.startswith("SAME"):
        return [axis.padded_to_same(odd_one_before=mode == "SAME_LOWER") for axis in axes]
    return axes


def windows(sizes: tuple[int, ...], kernel: Sequence[int], attributes: Attributes) -> Array:
    """For each output position, the flat positions that its window covers: shape (*output, window).

    >>> windows((4,), [3], Attributes({"strides": [2], "pads": [1, 1]}, opset=13))
    array([[-1,  0,  1],
           [ 1,  2,  3]])
    """
    rank = len(sizes)
    # These grow by broadcasting, one spatial axis at a time, to the shape (*output, *kernel).
    flat = np.zeros([1] * (2 * rank), np.int64)
    is_outside = np.zeros((), bool)
    is_overhang = np.zeros((), bool)
    for i, axis in enumerate(sliding_axes(sizes, kernel, attributes)):
        count = axis.count_windows(attributes.flag("ceil_mode"))
        if count < 1:
            raise Error(f"its window spans {axis.span} elements, which is more than its padded input has")
        require_size((flat.size, count, axis.width), "a set of windows")
        shape = [1] * (2 * rank)
        shape[i] = count
        shape[rank + i] = axis.width
        positions = axis.positions(count).reshape(shape)

        flat = flat * axis.size + positions
        is_outside = is_outside | (positions < 0) | (positions >= axis.size)
        is_overhang = is_overhang | (positions >= axis.size + axis.after)
    flat = np.where(is_outside, PADDING, flat)
    flat = np.where(is_overhang, OVERHANG, flat)
    return flat.reshape(*flat.shape[:rank], -1)


def _covered(x: SymbolicTensor, places: Array) -> Array:
    """The node's entries under the windows: shape (batch, channel, *output, window).

    A place outside the input gets the first entry, and the caller leaves it out.
    """
    batch_and_channel = x.shape[:2]
    require_size((*batch_and_channel, *places.shape), "a set of windows")
    return x.index.reshape(*batch_and_channel, -1)[:, :, places.clip(0)]


def max_pool(attributes: Attributes, x: SymbolicTensor) -> SymbolicTensor:
    places = windows(x.shape[2:], attributes.integers("kernel_shape"), attributes)
    return x.extreme(MAX, np.where(places >= 0, _covered(x, places), MINUS_INFINITY))


def average_pool(attributes: Attributes, x: SymbolicTensor) -> SymbolicTensor:
    places = windows(x.shape[2:], attributes.integers("kernel_shape"), attributes)
    index = _covered(x, places)
    is_inside = places >= 0
    is_counted = places != OVERHANG if attributes.flag("count_include_pad") else is_inside
    counts = is_counted.sum(axis=-1, keepdims=True).clip(1)
    return x.weighted_sum(index, np.where(is_inside, 1 / counts, 0.0))


def sum_pool(attributes: Attributes, x: SymbolicTensor) -> SymbolicTensor:
    places = windows(x.shape[2:], attributes.integers("kernel_shape"), attributes)
    return x.weighted_sum(_covered(x, places), np.where(places >= 0, 1.0, 0.0))


def conv(attributes: Attributes, x: SymbolicTensor, weights: Array, bias: Array | None = None) -> SymbolicTensor:
    """`weights` has shape (filter, channel in its group, *kernel). A filter sees only the channels of its group."""
    places = windows(x.shape[2:], weights.shape[2:], attributes)
    return convolve(x, places, weights, bias, attributes.integer("group", 1))


def convolve(x: SymbolicTensor, places: Array, weights: Array, bias: Array | None, groups: int) -> SymbolicTensor:
    """The convolution over these windows."""
    index = _covered(x, places)
    batch = x.shape[0]
    filters, channels = weights.shape[:2]
    *output, window = places.shape
    require_size((batch, weights.size, *output), "a linear map")

    # Both broadcast to: batch, group, filter in the group, position, channel in the group, place in the window.
    index = index.reshape(batch, groups, 1, channels, math.prod(output), -1).swapaxes(3, 4)
    weights = weights.reshape(groups, filters // groups, 1, channels, -1)
    is_inside = (places >= 0).reshape(-1, 1, window)
    weights = weights * is_inside  # The padding is zero.

    # Each output is a sum over the last two.
    sums = x.weighted_sum(index.reshape(*index.shape[:-2], -1), weights.reshape(*weights.shape[:-2], -1))
    result = SymbolicTensor.of(sums.node, (batch, filters, *output))
    if bias is None:
        return result
    return add(result, bias.reshape(-1, *(1 for _ in output)))
