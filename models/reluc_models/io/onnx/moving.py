"""The ONNX operators that only move elements. On a symbolic tensor they move its indices, and add no arithmetic."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import onnx

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.folding import fold
from reluc_models.io.onnx.symbolic import (
    SymbolicTensor,
    Value,
    constants,
    elements,
    over_one_node,
    require_size,
    with_elements,
)
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.types import Array

MOVING = {
    *("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"),
    *("Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Gather", "GatherElements", "GatherND", "Slice", "Split"),
    *("Concat", "Expand", "Pad", "Tile"),
}

PadMode = Literal["constant", "reflect", "edge", "wrap"]  # numpy has these and more, which would mix up the indices.


def required(value: Value | None) -> Value:
    """An input that its operator cannot do without."""
    if value is None:
        raise Error("an input that it needs is left out")
    return value


def move(node: onnx.NodeProto, attributes: Attributes, inputs: Sequence[Value | None]) -> list[SymbolicTensor]:
    """The outputs of a MOVING node, found by running ONNX's own implementation on the indices."""
    if node.op_type == "Pad":
        return [_pad(attributes, required(inputs[0]), *inputs[1:])]
    # Concat moves the elements of all its inputs. The others move those of their first, as the rest direct.
    moved = len(inputs) if node.op_type == "Concat" else 1
    directions = constants(inputs[moved:])
    data = [required(value) for value in inputs[:moved]]
    tensors = over_one_node([value for value in data if math.prod(value.shape)])
    indices = [tensor.index.astype(np.float64) for tensor in tensors]  # As floats, which every opset accepts.
    outputs = fold(node, [*indices, *directions], attributes.opset)
    return [SymbolicTensor(tensors[0].node, index.astype(np.int64)) for index in outputs]


def _pad(
    attributes: Attributes, x: Value, pads: Value | None = None, filler: Value | None = None, axes: Value | None = None
) -> SymbolicTensor:
    """Pad also brings in a filler, which needs an index of its own. A negative width cuts elements off."""
    given_pads, given_axes = constants([pads, axes])
    if filler is None:
        filler = np.array(attributes.number("value", 0.0))
    x, filler = over_one_node([x, filler])

    # ONNX lists all the starts and then all the ends, in an attribute before opset 11.
    listed = attributes.integers("pads") if given_pads is None else given_pads
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if given_axes is None else given_axes] = np.reshape(listed, (2, -1)).T
    added = widths.clip(0)
    require_size([size + before + after for size, (before, after) in zip(x.shape, added.tolist())])

    kept = tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(x.shape, widths))
    mode = choose("mode", attributes.values.get("mode", "constant"), get_args(PadMode))
    if mode == "constant":
        return SymbolicTensor(x.node, np.pad(x.index[kept], added, constant_values=filler.index.item()))
    return SymbolicTensor(x.node, np.pad(x.index[kept], added, mode))


def split_to_sequence(attributes: Attributes, x: Value, split: Value | None = None) -> list[Value]:
    """The parts of x along an axis. `split` is the size of each part, or one size for all; by default 1."""
    (sizes,) = constants([split])
    array = elements(x)
    axis = attributes.integer("axis", 0)
    parts = np.split(array, _cuts(array.shape[axis], sizes), axis)
    if sizes is None and not attributes.flag("keepdims", default=True):
        parts = [part.squeeze(axis) for part in parts]
    return [with_elements(x, part) for part in parts]


def _cuts(length: int, sizes: Array | None) -> Array:
    """Where each part but the first starts."""
    if sizes is None:
        return np.arange(1, length)
    if sizes.ndim == 0:
        return np.arange(0, length, sizes.item())[1:]
    return sizes.cumsum()[:-1]
