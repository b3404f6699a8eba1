"""Convolution and pooling: which elements each sliding window covers."""

import math
from typing import Any

import numpy as np

from reluc_models.io.onnx.tensor import Tensor, add, require_size
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

PADDING, OVERHANG = -1, -2  # With ceil_mode a window may hang over even the padding.


def windows(sizes: tuple[int, ...], kernel: Any, options: dict[str, Any]) -> Array:
    """For each output position, the flat positions that its window covers: shape (*output, window)."""
    rank, mode = len(sizes), options.get("auto_pad", "NOTSET")
    strides, dilations = (options.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = options["pads"] if mode in ("NOTSET", "") and options.get("pads") else [0] * 2 * rank
    if (
        not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank
        or min(*kernel, *strides, *dilations) < 1
    ):
        raise Error(f"its window does not fit an input with {rank} spatial axes")
    flat, padding, overhang = np.zeros([1] * 2 * rank, np.int64), np.False_, np.False_
    for axis, (size, width, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations)):
        span, before, after = (width - 1) * dilation + 1, pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = max(0, (-(-size // stride) - 1) * stride + span - size)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        count = (size + before + after - span) // stride + 1
        if options.get("ceil_mode") and (size + before + after - span) % stride and count * stride < size + before:
            count += 1
        require_size((flat.size, count, width), "a set of windows")
        shape = [count if i == axis else width if i == rank + axis else 1 for i in range(2 * rank)]
        at = (np.arange(count)[:, None] * stride + np.arange(width) * dilation - before).reshape(shape)
        flat, padding, overhang = flat * size + at, padding | (at < 0) | (at >= size), overhang | (at >= size + after)
    return np.where(overhang, OVERHANG, np.where(padding, PADDING, flat)).reshape(*flat.shape[:rank], -1)


def _covered(x: Tensor, kernel: Any, options: dict[str, Any]) -> tuple[Array, Array]:
    """The windows, and the node's entries under them: shape (batch, channel, *output, window)."""
    places = windows(x.shape[2:], kernel, options)
    require_size((*x.shape[:2], *places.shape), "a set of windows")
    return places, x.index.reshape(*x.shape[:2], -1)[:, :, places.clip(0)]


def max_pool(options: dict[str, Any], x: Tensor) -> Tensor:
    places, index = _covered(x, options["kernel_shape"], options)
    return x.extreme(1.0, np.where(places >= 0, index, -1))


def average_pool(options: dict[str, Any], x: Tensor) -> Tensor:
    places, index = _covered(x, options["kernel_shape"], options)
    counted = places >= (PADDING if options.get("count_include_pad") else 0)
    return x.weighted(index, (places >= 0) / counted.sum(axis=-1, keepdims=True).clip(1))


def conv(options: dict[str, Any], x: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
    places, index = _covered(x, weights.shape[2:], options)
    (filters, channels), groups, output = weights.shape[:2], options.get("group", 1), places.shape[:-1]
    require_size((x.shape[0], weights.size, *output), "a linear map")
    # Axes: batch, group, filter in the group, position, channel in the group, place in the window.
    index = index.reshape(x.shape[0], groups, 1, channels, math.prod(output), -1).swapaxes(3, 4)
    weights = weights.reshape(groups, filters // groups, 1, channels, -1) * (places >= 0).reshape(
        -1, 1, places.shape[-1]
    )
    result = x.weighted(index.reshape(*index.shape[:4], -1), weights.reshape(*weights.shape[:3], -1))
    result = Tensor.of(result.node, (x.shape[0], filters, *output))
    return result if bias is None else add(result, bias.reshape(-1, *[1] * len(output)))
