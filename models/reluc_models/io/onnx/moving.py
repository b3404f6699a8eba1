"""The ONNX operators that move elements. On a symbolic tensor they move its indices."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from reluc_models.expr import algebra
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.folding import work_out
from reluc_models.io.onnx.one_node import Operation
from reluc_models.io.onnx.symbolic import (
    SymbolicTensor,
    Value,
    constants,
    over_one_node,
    require_no_infinity,
    require_size,
)
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.ragged import offsets_of

FILLING = {"CenterCropPad", "MaxUnpool", "Trilu"}  # These also bring in zeros.
MOVING = {
    *("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"),
    *("Transpose", "DepthToSpace", "SpaceToDepth", "ReverseSequence"),
    *("Compress", "Gather", "GatherElements", "GatherND", "Slice", "Split"),
    *("Concat", "Expand", "Pad", "Tile", "Where"),
    *FILLING,
}

PadMode = Literal["constant", "reflect", "edge", "wrap"]  # numpy has these and more, which would mix up the indices.


def required(value: Value | None) -> Value:
    """An input that its operator cannot do without."""
    if value is None:
        raise Error("an input that it needs is left out")
    return value


def move(operation: Operation, inputs: Sequence[Value | None]) -> list[SymbolicTensor]:
    """The outputs of a MOVING node, found by running it on the indices."""
    op = operation.op
    if op == "Pad":
        return [_pad(operation.attributes, required(inputs[0]), *inputs[1:])]
    if op == "Where":
        return [_where(*map(required, inputs))]
    # Concat moves the elements of all its inputs. The others move those of their first, as the rest direct.
    moved = len(inputs) if op == "Concat" else 1
    directions = constants(inputs[moved:])
    data = [required(value) for value in inputs[:moved]]
    if op == "Concat":
        data = [value for value in data if isinstance(value, SymbolicTensor) or value.size]
    tensors = over_one_node([*data, np.zeros(())] if op in FILLING else data)
    # The indices go as floats, which every opset accepts. They count from the entry that is 0, if there is one.
    origin = tensors[-1].index.item() if op in FILLING else 0
    filled = [tensor for tensor in tensors[: len(data)] if tensor.index.size] or tensors[:1]
    outputs = work_out(operation, [*(np.asarray(tensor.index - origin, np.float64) for tensor in filled), *directions])
    return [SymbolicTensor(tensors[0].node, np.asarray(index + origin, np.int64)) for index in outputs]


def _where(condition: Value, if_true: Value, if_false: Value) -> SymbolicTensor:
    assert isinstance(condition, np.ndarray)  # A symbolic tensor is never boolean.
    require_size(np.broadcast_shapes(condition.shape, if_true.shape, if_false.shape))
    first, second = over_one_node([if_true, if_false])
    return SymbolicTensor(first.node, np.where(condition, first.index, second.index))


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


def scatter(gather: str, attributes: Attributes, data: Value, places: Value, updates: Value) -> SymbolicTensor:
    """The updates go to the places that the operator `gather` would take elements from."""
    old, new = over_one_node([data, updates])
    positions = np.arange(old.index.size)
    axis = {name: value for name, value in attributes.values.items() if name == "axis"}
    finding = Operation(gather, Attributes(axis, opset=13))
    assert isinstance(places, np.ndarray)  # A symbolic tensor never holds integers.
    targets = work_out(finding, [positions.reshape(old.shape), places.astype(np.int64)])[0].ravel()

    reduction = choose("reduction", attributes.text("reduction", "none"), ("none", "add", "mean", "max", "min"))
    if reduction == "none":
        index = old.index.copy()
        index.flat[targets] = new.index.ravel()
        return SymbolicTensor(old.node, index)
    members = np.concatenate([old.index, new.index], axis=None)
    groups = np.concatenate([positions, targets])
    if reduction in ("add", "mean"):
        require_no_infinity(members)
        weights = 1.0 if reduction == "add" else 1 / np.bincount(groups)[groups]
        sums = algebra.matrix(weights, groups, members, (len(positions), old.node.size))
        return SymbolicTensor.of(algebra.linear(sums, old.node), old.shape)
    sign = algebra.MAX if reduction == "max" else algebra.MIN
    order = groups.argsort()
    return SymbolicTensor.of(old.group_extremes(sign, members[order], offsets_of(np.bincount(groups))), old.shape)
