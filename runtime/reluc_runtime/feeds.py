"""Sharing out points among the input tensors of an ONNX graph."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reluc_runtime.base.types import Array

if TYPE_CHECKING:
    from onnxruntime import NodeArg

TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(float16)": "float16"}


class Feed(NamedTuple):
    """One of the graph's input tensors."""

    name: str
    dtype: np.dtype
    columns: slice  # The entries of a point that go into it.
    shape: tuple[int, ...]  # With -1 for the batch axis, if it has one.

    def part_of(self, points: Array) -> Array:
        """The tensor for (n, inputs) points."""
        return np.ascontiguousarray(points[:, self.columns], self.dtype).reshape(self.shape)


def can_feed(tensor: "NodeArg") -> bool:
    if tensor.type not in TYPES or not tensor.shape:
        return False
    return all(isinstance(length, int) for length in tensor.shape[1:])  # An open axis has a name, or is None.


def feeds_of(inputs: Sequence["NodeArg"], batched: bool) -> list[Feed]:
    """Share out a point's entries among the graph's inputs, in order."""
    feeds = []
    start = 0
    for tensor in inputs:
        one_point = tuple(tensor.shape[1:] if batched else tensor.shape)
        stop = start + math.prod(one_point)
        shape = (-1, *one_point) if batched else one_point
        dtype = np.dtype(TYPES[tensor.type])
        feeds.append(Feed(name=tensor.name, dtype=dtype, columns=slice(start, stop), shape=shape))
        start = stop
    return feeds
