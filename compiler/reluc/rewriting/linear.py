"""Linear maps, spelled in the few ways that verifiers read correctly.

Marabou is the strictest reader, and where it is wrong it is often silent:

- Its command has no Mul, Slice, Gather or Concat. Its Python reader has no Sub of two tensors that vary.
- Its command misreads a Transpose that is not its own inverse.
- Both read only the first image of a Conv's batch, and a MatMul of matrices alone.
- Both fold the Add of a constant into the node before it, even if other nodes use that one too.

So a tensor is scaled and shifted by a Conv or a BatchNormalization, on a batch of one image. An open batch stays the
first axis, where verifiers take it as 1. Only a tensor whose shape is too open to be reshaped gets Mul and Add.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reluc.rewriting.editor import Attribute, Editor
from reluc.rewriting.survey import BATCH, OPEN, CannotReplace, Shape, Tensor
from reluc_runtime.base.types import Array

MOST_CHANNELS = 1024  # A BatchNormalization stores a number for each, even if they are all the same.
NO_EPSILON = 1e-20  # Torch refuses 0, and this is lost when it is added to 1.
FIRST_OPSET_WITH_BROADCASTING = 7


def can_reshape(x: Tensor) -> bool:
    """Whether a constant can give its shape. A Reshape works out one size at most."""
    return x.shape is not None and 0 not in x.shape and sum(size < 0 for size in x.shape) <= 1


def can_convolve(x: Tensor) -> bool:
    return can_reshape(x) and x.dtype != np.float64  # onnxruntime has no Conv for doubles.


def shape_of(x: Tensor) -> Shape:
    if x.shape is None:
        raise CannotReplace("the shape of its input is not known")
    return x.shape


def broadcast_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    """As in numpy. An open axis that meets a fixed one has that size, or 1.

    >>> broadcast_shape((BATCH, 1, OPEN), (3, 4))
    (-1, 3, 4)
    """
    if first is None or second is None:
        return None
    rank = max(len(first), len(second))
    pairs = zip(_with_rank(first, rank), _with_rank(second, rank))
    return tuple(b if a == 1 else a if b == 1 else max(a, b) if max(a, b) >= 0 else min(a, b) for a, b in pairs)


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _joined(sizes: Sequence[int]) -> int:
    """The size of one axis that holds all of these."""
    return OPEN if any(size < 0 for size in sizes) else math.prod(sizes)


def _starts_with_point(shape: Shape) -> bool:
    """Whether a verifier takes the first axis to have size 1."""
    return len(shape) > 1 and shape[0] in (1, BATCH)


class Linear:
    """Each method adds the nodes of one map, and returns its result."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor

    def op(self, operator: str, x: Tensor, *others: str, shape: Shape | None, **attributes: Attribute) -> Tensor:
        return Tensor(self.editor.op(operator, x.name, *others, **attributes), x.dtype, shape)

    def weights(self, values: Array, like: Tensor) -> str:
        if (abs(values) > np.finfo(like.dtype).max).any() or np.isnan(values).any():
            raise CannotReplace(f"it would need a weight that is not a finite {like.dtype.name}")
        return self.editor.constant((values + 0.0).astype(like.dtype))  # Adding 0.0 turns -0.0 into 0.0.

    def relu(self, x: Tensor) -> Tensor:
        is_own_image = x.shape is not None and x.shape[1:2] == (1,)
        return self.op("Relu", self._without_patches(x) if is_own_image else x, shape=x.shape)

    def _without_patches(self, x: Tensor) -> Tensor:
        """The same image, through a Reshape. From there back, auto_LiRPA keeps its bounds as plain matrices.

        Its default for images, patches, fails at a Transpose, and is wrong on an image that is not square.
        """
        return self._reshaped(x, shape_of(x)) if can_reshape(x) and len(shape_of(x)) == 4 else x

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        shape = broadcast_shape(x.shape, y.shape)
        return self.op("Add", self.broadcast(x, shape), self.broadcast(y, shape).name, shape=shape)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if shape == x.shape else self._reshaped(x, shape)

    def _reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        sizes = [max(size, -1) for size in shape]
        if _starts_with_point(shape) and _starts_with_point(shape_of(x)) and -1 not in sizes:
            sizes[0] = -1  # Those who convert a model to torch run it on batches, whatever it declares.
        return self.op("Reshape", x, self.editor.integers(sizes), shape=shape)

    def swapped(self, x: Tensor, first: int, second: int) -> Tensor:
        """With two axes exchanged."""
        shape = shape_of(x)
        order = list(range(len(shape)))
        order[first], order[second] = order[second], order[first]
        if order == sorted(order):
            return x
        return self._without_patches(self.op("Transpose", x, shape=tuple(shape[axis] for axis in order), perm=order))

    def as_image(self, x: Tensor, channels: int, width: int) -> Tensor:
        """Reshaped to (point, channels, rows, width), with as many rows as it takes."""
        shape = shape_of(x)
        point, rest = (shape[0], shape[1:]) if _starts_with_point(shape) else (1, shape)
        size = _joined(rest)
        return self.reshape(x, (point, channels, OPEN if size == OPEN else size // (channels * width), width))

    def conv(
        self, x: Tensor, kernel: Array, stride: int = 1, pads: tuple[int, int] = (0, 0), bias: float = 0
    ) -> Tensor:
        """Slide a kernel along each row of an image with one channel."""
        *outer, width = shape_of(x)
        count = OPEN if width < 0 else (width + sum(pads) - len(kernel)) // stride + 1
        return self.op(
            "Conv",
            x,
            self.weights(kernel.reshape(1, 1, 1, -1), x),
            self.weights(np.array([bias]), x),
            shape=(*outer, count),
            kernel_shape=[1, len(kernel)],
            strides=[1, stride],
            pads=[0, pads[0], 0, pads[1]],
        )

    def broadcast(self, x: Tensor, shape: Shape | None) -> Tensor:
        """Repeated along the fixed axes of a shape, since Marabou's command adds only tensors of equal size."""
        if shape is None or not can_convolve(x):
            return x
        x = self.reshape(x, _with_rank(shape_of(x), len(shape)))
        for axis, size in enumerate(shape):
            if shape_of(x)[axis] == 1 and size > 1:
                moved = self.swapped(x, axis, -1)
                repeated = self.conv(self.as_image(moved, 1, 1), np.ones(size), pads=(size - 1, size - 1))
                x = self.swapped(self.reshape(repeated, (*shape_of(moved)[:-1], size)), axis, -1)
        return x

    def scaled(self, x: Tensor, scale: Array, shift: Array) -> Tensor:
        """`scale * x + shift`, with broadcasting."""
        scale, shift = np.broadcast_arrays(scale, shift)
        shape = broadcast_shape(x.shape, scale.shape)
        x = self.broadcast(x, shape)
        if shape is None or shape != x.shape:
            return replace(self._multiplied(x, scale, shift), shape=shape)
        if (scale == 1).all() and not shift.any():
            return x

        pairs = _without_repeats(np.stack([scale, shift], axis=-1).reshape(*_with_rank(scale.shape, len(shape)), 2))
        varied = [axis for axis in range(len(shape)) if pairs.shape[axis] > 1]
        pairs = pairs.reshape(-1, 2)
        if _starts_with_point(shape) and varied in ([], [1]) and (varied or 0 < shape[1] <= MOST_CHANNELS):
            return self._by_channel(x, pairs)
        if not can_reshape(x):
            return self._multiplied(x, scale, shift)

        # The axes along which the constants vary become the channels.
        swaps = list(enumerate(varied, start=1 if _starts_with_point(shape) else 0))
        for place, axis in swaps:
            x = self.swapped(x, place, axis)
        x = self.reshape(self._by_channel(self.as_image(x, len(pairs), 1), pairs), shape_of(x))
        for place, axis in reversed(swaps):
            x = self.swapped(x, place, axis)
        return x

    def _by_channel(self, x: Tensor, pairs: Array) -> Tensor:
        """`pairs` has a scale and a shift for each channel, or one for all."""
        channels = shape_of(x)[1]
        scale, shift = np.broadcast_to(pairs, (channels, 2)).T
        if channels == 1 and len(shape_of(x)) == 4 and can_convolve(x):
            return self.conv(x, scale, bias=shift[0])
        constants = [self.weights(values, x) for values in (scale, shift, np.zeros(channels), np.ones(channels))]
        inference = {"is_test": 1} if self.editor.opset < FIRST_OPSET_WITH_BROADCASTING else {}
        return self.op("BatchNormalization", x, *constants, shape=x.shape, epsilon=NO_EPSILON, **inference)

    def _multiplied(self, x: Tensor, scale: Array, shift: Array) -> Tensor:
        broadcasting = {"broadcast": 1} if self.editor.opset < FIRST_OPSET_WITH_BROADCASTING else {}
        x = self.op("Mul", x, self.weights(scale, x), shape=x.shape, **broadcasting)
        return self.op("Add", x, self.weights(shift, x), shape=x.shape, **broadcasting) if shift.any() else x


def _without_repeats(pairs: Array) -> Array:
    """With size 1 on each axis along which all the pairs are the same."""
    for axis in range(pairs.ndim - 1):
        first = pairs.take([0], axis)
        if (pairs == first).all():
            pairs = first
    return pairs
