"""Reading the rows of a tensor, which lie along its last axis. There are two spellings of the same three steps.

Verifiers read `ByConv`. `BySlice` is for what Conv cannot take: doubles, and shapes that are open past the batch.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from reluc.rewriting.linear import Linear, can_convolve, shape_of
from reluc.rewriting.sums import ZERO
from reluc.rewriting.survey import OPEN, Tensor
from reluc_runtime.base.types import Array

FIRST_OPSET_WITH_STEPS = 10
TO_THE_END = np.iinfo(np.int64).max


def length_of(rows: Tensor) -> int:
    return shape_of(rows)[-1]


class ByConv:
    """The rows of all the channels form one image. A Conv with a group for each channel would do without that, but
    Marabou has no groups; and one that spans the channels has a weight for each pair of them.
    """

    def __init__(self, linear: Linear) -> None:
        self.linear = linear

    def windows(self, x: Tensor, stride: int, kernel: Array) -> Tensor:
        """The product of a kernel with each window that fits in a row."""
        return self.linear.conv(x, kernel, stride)

    def cropped(self, x: Tensor, length: int) -> Tensor:
        return self._shifted(x, [0], length)

    def extended(self, x: Tensor, before: int, after: int, period: int) -> Tensor:
        """With its first and last `period` entries repeated outward: `a b c` to `b a b c b c`, for 1, 2 and 2."""
        length = length_of(x)
        total = before + length + after
        parts = [self._shifted(x, [before], total)]
        if before:
            head = self._shifted(x, [0], period)
            parts.append(self._shifted(head, range(before - period, -period, -period), total))
        if after:
            tail = self._shifted(x, [period - length], period)
            parts.append(self._shifted(tail, range(before + length, total, period), total))
        return functools.reduce(self.linear.add, parts)

    def _shifted(self, x: Tensor, starts: Sequence[int], length: int) -> Tensor:
        """A row of zeros of this length, with a copy of x added at each start. What sticks out is cut off."""
        if list(starts) == [0] and length == 1:  # One long stride takes less room than a long kernel.
            return self.linear.conv(x, np.ones(1), stride=length_of(x))
        before = max(*starts, 0)
        surplus = before + length_of(x) - length
        kernel = np.zeros(max(before - min(starts), surplus) + 1)
        kernel[before - np.array(starts)] = 1
        return self.linear.conv(x, kernel, pads=(before, len(kernel) - 1 - surplus))


class BySlice:
    """Places count from the end of a row where they can, so that its length may be open."""

    def __init__(self, linear: Linear) -> None:
        self.linear = linear

    def windows(self, x: Tensor, stride: int, kernel: Array) -> Tensor:
        parts = []
        for place in np.flatnonzero(kernel).tolist():
            members = self._every(stride, self._slice(x, place, place + 1 - len(kernel) or TO_THE_END))
            parts.append(self.linear.scaled(members, kernel[place], ZERO))
        return functools.reduce(self.linear.add, parts)

    def cropped(self, x: Tensor, length: int) -> Tensor:
        return self._slice(x, 0, length)

    def extended(self, x: Tensor, before: int, after: int, period: int) -> Tensor:
        places = [place % period for place in range(-before, 0)] + [place % period - period for place in range(after)]
        names = {place: self._slice(x, place, place + 1 or TO_THE_END).name for place in sorted(set(places))}
        parts = [*(names[place] for place in places[:before]), x.name, *(names[place] for place in places[before:])]
        joined = replace(x, name=self.linear.editor.op("Concat", *parts, axis=len(shape_of(x)) - 1))
        return _with_length(joined, lambda length: before + length + after)

    def _slice(self, x: Tensor, start: int, stop: int, step: int = 1) -> Tensor:
        editor = self.linear.editor
        axis = len(shape_of(x)) - 1
        if editor.opset < FIRST_OPSET_WITH_STEPS:
            name = editor.op("Slice", x.name, starts=[start], ends=[stop], axes=[axis])
        else:
            name = editor.op("Slice", x.name, *(editor.integers([number]) for number in (start, stop, axis, step)))
        return _with_length(replace(x, name=name), lambda length: len(range(length)[start:stop:step]))

    def _every(self, step: int, x: Tensor) -> Tensor:
        editor = self.linear.editor
        rank = len(shape_of(x))
        if step == 1:
            return x
        if editor.opset >= FIRST_OPSET_WITH_STEPS:
            return self._slice(x, 0, TO_THE_END, step)
        if length_of(x) > 0:
            name = editor.op("Gather", x.name, editor.integers(range(0, length_of(x), step)), axis=rank - 1)
        else:  # Only a pool gets here, so x has as many axes as one takes.
            name = editor.op("AveragePool", x.name, kernel_shape=[1] * (rank - 2), strides=[1] * (rank - 3) + [step])
        return _with_length(replace(x, name=name), lambda length: len(range(0, length, step)))


def _with_length(x: Tensor, new_length: Callable[[int], int]) -> Tensor:
    *outer, length = shape_of(x)
    return replace(x, shape=(*outer, OPEN if length < 0 else new_length(length)))


Spelling: TypeAlias = ByConv | BySlice


def along(linear: Linear, x: Tensor, axis: int, change: Callable[[Spelling, Tensor], Tensor]) -> Tensor:
    """Make the rows along an axis longer or shorter, with a function of them."""
    moved = linear.swapped(x, axis, -1)
    *outer, length = shape_of(moved)
    if can_convolve(moved) and length > 0:
        rows = change(ByConv(linear), linear.as_image(moved, 1, length))
        changed = linear.reshape(rows, (*outer, length_of(rows)))
    else:
        changed = change(BySlice(linear), moved)
    return linear.swapped(changed, axis, -1)
