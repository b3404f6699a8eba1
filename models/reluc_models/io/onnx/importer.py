"""Reading an ONNX graph as an envelope. Inputs and outputs are flattened and joined in order."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from reluc_models.budget import Budget, stacked
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, the_input
from reluc_models.io.onnx.file import data_inputs, open_model, recorded, to_array
from reluc_models.io.onnx.operators import OPERATORS
from reluc_models.io.onnx.tensor import MOST_ENTRIES, Tensor, require_size, shared
from reluc_models.metadata import Metadata
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, PathLike, Precision

# These only move their first input's elements, so ONNX's own implementation can run them on the indices.
MOVING = {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad"}
MOVING |= {"Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
# These may compute weights or shapes, at a cost that their output's size bounds.
FOLDED = MOVING | set(OPERATORS) - {"Conv", "MaxPool", "AveragePool"} | {"CastLike", "ConstantOfShape", "Range"}
FOLDED |= {"Ceil", "Equal", "Exp", "Floor", "Greater", "Less", "Log", "Mod", "Not", "Pow", "Reciprocal", "ReduceProd"}
FOLDED |= {"Sqrt", "Where", "Constant"}
MOST_IN_ALL = 4 * MOST_ENTRIES
FLOATS: dict[int, Precision] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.FLOAT16: "float32",
    onnx.TensorProto.DOUBLE: "float64",
}


def _input_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """An input's shape, with an open first axis taken as a batch of 1."""
    kind = value.type.tensor_type
    shape = tuple(max(size.dim_value, int(axis == 0)) for axis, size in enumerate(kind.shape.dim))
    if kind.elem_type not in FLOATS or not kind.HasField("shape") or min(shape, default=1) < 1:
        raise Error(f"input {show(value.name)} must be a floating-point tensor in which only the first axis is open")
    require_size(shape, f"input {show(value.name)}")
    return shape


class _Importer:
    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.folder = folder
        self.opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
        self.values: dict[str, Any] = {tensor.name: to_array(tensor, folder) for tensor in model.graph.initializer}
        self.entries = 0

    def fold(self, node: onnx.NodeProto, arrays: list[Array | None]) -> list[Array]:
        """Run a node on arrays, once its outputs are known to be of a fair size."""
        names = [f"in{i}" if array is not None else "" for i, array in enumerate(arrays)]
        feeds = {name: array for name, array in zip(names, arrays) if array is not None}
        single = helper.make_node(node.op_type, names, [f"out{i}" for i in range(len(node.output))])
        single.attribute.extend(node.attribute)
        kinds = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        }
        small = {name: numpy_helper.from_array(array, name) for name, array in feeds.items() if array.size <= 4096}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        for kind in onnx.shape_inference.infer_node_outputs(schema, single, kinds, small).values():
            require_size([size.dim_value for size in kind.tensor_type.shape.dim])
        return [np.asarray(array) for array in ReferenceEvaluator(single, opsets={"": self.opset}).run(None, feeds)]

    def move(self, node: onnx.NodeProto, options: dict[str, Any], inputs: list[Any]) -> list[Tensor]:
        if node.op_type == "Pad":
            return [_pad(options, *inputs)]
        data = inputs if node.op_type == "Concat" else inputs[:1]
        _require_constants(inputs[len(data) :])
        tensors = shared([value for value in data if math.prod(value.shape)])
        # As floats, which every opset accepts.
        indices = self.fold(node, [tensor.index.astype(np.float64) for tensor in tensors] + inputs[len(data) :])
        return [Tensor(tensors[0].node, index.astype(np.int64)) for index in indices]

    def run(self, node: onnx.NodeProto) -> list[Any]:
        op = node.op_type
        if node.domain not in ("", "ai.onnx") or op not in FOLDED | set(OPERATORS) | {
            "Shape",
            "Size",
            "SplitToSequence",
            "SequenceAt",
        }:
            raise Error("this operator is not one of the piecewise-linear ones that reluc reads")
        inputs: list[Any] = [self.values[name] if name else None for name in node.input]
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        options = {name: value.decode() if isinstance(value, bytes) else value for name, value in options.items()}
        for value in options.values():
            if isinstance(value, onnx.SparseTensorProto):
                raise Error("sparse tensors are not supported")
            if isinstance(value, onnx.TensorProto):
                array = to_array(value, self.folder)
                if op == "Constant":
                    return [array]
        if op == "SplitToSequence":  # Torch writes chunk and split so.
            return [_pieces_of(options, *inputs)]
        if op == "SequenceAt":
            return [inputs[0].items[int(inputs[1])]]
        if op in ("Shape", "Size"):
            shape = np.array(inputs[0].shape[options.get("start", 0) : options.get("end")], np.int64)
            return [shape if op == "Shape" else np.array(shape.prod())]
        if op == "CastLike" and any(isinstance(value, Tensor) for value in inputs):
            return [inputs[0] if isinstance(inputs[0], Tensor) else inputs[0].astype(np.float64)]
        if not any(isinstance(value, Tensor) for value in inputs):
            if op not in FOLDED:
                raise Error("none of its inputs depends on the model's input; store its result as a weight")
            return self.fold(node, inputs)
        if op in MOVING:
            return self.move(node, options, inputs)
        if op not in OPERATORS:
            raise Error("this operator is not piecewise linear in the model's input")
        function, variable = OPERATORS[op]
        _require_constants(inputs[variable:])
        return [function(options | {"opset": self.opset}, *inputs)]

    def add(self, node: onnx.NodeProto) -> None:
        results = self.run(node)
        self.values.update(zip(node.output, results))
        for result in results:
            made = result.node if isinstance(result, Tensor) and node.op_type not in MOVING else None
            self.entries += math.prod(result.shape) + _stored(made)
        if self.entries > MOST_IN_ALL:
            raise Error(f"written out, the model is past the limit of {MOST_IN_ALL:,} weights and values")


def _stored(node: Any) -> int:
    return 0 if node is None else node.weights.size if isinstance(node, Affine) else len(getattr(node, "members", ()))


def _require_constants(values: list[Any]) -> None:
    if any(isinstance(value, Tensor) for value in values):
        raise Error("a weight, divisor or index of it depends on the model's input, which is not piecewise linear")


class _Sequence(NamedTuple):
    items: list[Any]
    shape: tuple[int, ...] = ()


def _pieces_of(options: dict[str, Any], x: Any, split: Any = None) -> _Sequence:
    _require_constants([split])
    array, axis = x.index if isinstance(x, Tensor) else x, options.get("axis", 0)
    cuts = split.cumsum()[:-1] if np.ndim(split) else np.arange(0, array.shape[axis], 1 if split is None else split)[1:]
    parts = [
        part.squeeze(axis) if split is None and not options.get("keepdims", 1) else part
        for part in np.split(array, cuts, axis)
    ]
    return _Sequence([Tensor(x.node, part) if isinstance(x, Tensor) else part for part in parts])


def _pad(options: dict[str, Any], x: Any, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    _require_constants([pads, axes])
    x, filler = shared([x, np.array(options.get("value", 0.0)) if value is None else value])
    widths, mode = np.zeros((len(x.shape), 2), np.int64), options.get("mode", "constant")
    widths[slice(None) if axes is None else axes] = np.reshape(options["pads"] if pads is None else pads, (2, -1)).T
    require_size(np.array(x.shape, object) + widths.clip(0).astype(object).sum(axis=1))
    index = x.index[
        tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(x.shape, widths))
    ]
    settings = {"constant_values": filler.index.item()} if mode == "constant" else {}
    return Tensor(x.node, np.pad(index, widths.clip(0), mode, **settings))


def from_model(model: onnx.ModelProto, folder: Path | None = None) -> Envelope:
    importer, feeds = _Importer(model, folder), data_inputs(model)
    shapes = [_input_shape(feed) for feed in feeds]
    offsets = offsets_of([math.prod(shape) for shape in shapes])
    require_size(offsets[-1:], "the joined input")
    x = the_input(int(offsets[-1]))
    for feed, shape, first in zip(feeds, shapes, offsets):
        importer.values[feed.name] = Tensor(x, first + np.arange(math.prod(shape)).reshape(shape))
    for position, node in enumerate(model.graph.node):
        try:
            with np.errstate(all="ignore"):
                importer.add(node)
        except Exception as cause:  # A malformed node can fail anywhere in numpy or in ONNX's own operators.
            missing = isinstance(cause, KeyError) and cause.args[0] in node.input
            reason = f"its input {cause} is not available" if missing else one_line(cause) or type(cause).__name__
            raise Error(
                f"cannot read node {show(node.name) if node.name else position} ({node.op_type}): {reason}"
            ) from None
    parts = []
    for output in model.graph.output:
        value = importer.values.get(output.name)
        if not isinstance(value, Tensor | np.ndarray) or not math.prod(value.shape):
            maker = next((f" of {node.op_type}" for node in model.graph.node if output.name in node.output), "")
            raise Error(
                f"the output {show(output.name)}{maker} is empty, or not a piecewise-linear function of the input"
            )
        parts.append(
            value.flat() if isinstance(value, Tensor) else algebra.constant(finite(value, "an output").ravel(), x)
        )
    precision = max(FLOATS[feed.type.tensor_type.elem_type] for feed in feeds)
    return _as_recorded(Envelope(algebra.concatenate(parts), x.size, Metadata(precision)), recorded(model))


def _as_recorded(f: Envelope, metadata: dict[str, Any]) -> Envelope:
    """One of our own files keeps its names and its error, and holds only on its domain."""
    try:
        domain = Box.from_json(metadata.get("domain"), f.inputs)
        budgets = [Budget.from_json(metadata["error"], f.inputs, f.size)] if metadata.get("error") else []
    except (KeyError, TypeError, ValueError):
        raise Error("the model's reluc metadata is damaged; export it again") from None
    f = f.named(metadata.get("input_names"), metadata.get("output_names"))
    if domain.everywhere:
        return replace(f, error=next(iter(budgets), None))
    return replace(
        f,
        error=stacked([*budgets, Budget.on(domain, 0.0, 0.0, 0 if budgets else f.size)]),
        metadata=f.metadata._replace(domain=domain),
    )


def read(path: PathLike) -> Envelope:
    return from_model(open_model(path), Path(path).resolve().parent)
