"""What can be known of a model's tensors without running it: their types, their shapes, and which are constant.

The shapes are inferred node by node, and shape arithmetic is worked out on the way. ONNX's inference for a whole
model gives up at a `x.view(x.size(0), -1)` in most opsets.
"""

import contextlib
import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import FLOATS, STANDARD_DOMAINS, data_inputs, opset_of, to_array
from reluc_models.io.onnx.folding import RANDOM, fold
from reluc_models.io.onnx.own import tensors_read
from reluc_models.io.onnx.plain import plain_copy, subgraphs
from reluc_models.io.onnx.windows import sliding_axes
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array
from reluc_runtime.devices import raise_outside_cause

Shape: TypeAlias = tuple[int, ...]

# In a shape, in place of a size that is not fixed.
BATCH = -1  # The size of the inputs' open first axis.
OPEN = -2  # Any other.

LARGE_BATCH = 1009  # An axis is fixed if it has the same size at this batch as at a batch of 1.
MOST_SHAPE_ENTRIES = 64  # A longer constant is no shape, so inference does not need its values.


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype
    shape: Shape | None  # None if not even the number of axes is known.


class CannotReplace(Error):
    """A node has to stay. The message is the reason, for the report."""


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself; or a copy with its local functions written out, as shapes differ from one call to the next."""
    return plain_copy(model, None) if model.functions else model


class Survey:
    """The tensors that the nodes of one graph can read."""

    def __init__(self, model: onnx.ModelProto) -> None:
        inputs = data_inputs(model)
        is_batched = any(_shape(value.type, ())[:1] == (OPEN,) for value in inputs)
        self.opset = opset_of(model)
        self._batches = [_AtBatch(model, batch) for batch in ((1, LARGE_BATCH) if is_batched else (1,))]
        self.varying = {value.name for value in inputs}  # The tensors that depend on the inputs' values.
        self._add(model.graph)

    def inside(self, graph: onnx.GraphProto) -> "Survey":
        """The survey of a subgraph of one of the nodes."""
        inner = copy.copy(self)
        inner._batches = [batch.inside(graph) for batch in self._batches]
        inner.varying = self.varying | {value.name for value in graph.input}
        inner._add(graph)
        return inner

    def _add(self, graph: onnx.GraphProto) -> None:
        for batch in self._batches:
            batch.add(graph)
        for node in graph.node:
            if self.varies(node):
                self.varying.update(filter(None, node.output))

    def varies(self, node: onnx.NodeProto) -> bool:
        """Whether a node's result depends on the inputs' values, and not just on their shapes."""
        if node.op_type in ("Shape", "Size"):
            return False
        if node.op_type == "CastLike":  # It takes only the type of its second input.
            return not self.varying.isdisjoint(node.input[:1])
        return node.op_type in RANDOM or not self.varying.isdisjoint(tensors_read(node))

    def tensor(self, name: str) -> Tensor:
        kinds = [batch.types.get(name, onnx.TypeProto()) for batch in self._batches]
        if not kinds[0].tensor_type.elem_type:
            raise CannotReplace("the type of its input is not known")
        dtype = helper.tensor_dtype_to_np_dtype(kinds[0].tensor_type.elem_type)
        if not all(kind.tensor_type.HasField("shape") for kind in kinds):
            return Tensor(name, dtype, None)
        small = _shape(kinds[0], ())
        large = _shape(kinds[-1], ())
        if len(small) != len(large):  # A Squeeze without axes drops a batch of 1.
            return Tensor(name, dtype, None)
        sizes = (a if a == b else BATCH if (a, b) == (1, LARGE_BATCH) else OPEN for a, b in zip(small, large))
        return Tensor(name, dtype, tuple(sizes))

    def is_float(self, name: str) -> bool:
        return self._batches[0].types.get(name, onnx.TypeProto()).tensor_type.elem_type in FLOATS

    def constant(self, name: str) -> Array | None:
        """A tensor's value, if it is always the same."""
        small = self._batches[0].value(name)
        large = self._batches[-1].value(name)
        if small is None or large is None or small.tobytes() != large.tobytes() or small.shape != large.shape:
            return None
        return small

    def shape_at_one_point(self, name: str) -> Shape | None:
        """With an open batch as 1. None if it is still not fixed."""
        return self._batches[0].fixed_shape(name)


def _shape(kind: onnx.TypeProto, unknown: Shape) -> Shape:
    """An open axis has no size, or -1 in some files."""
    if not kind.tensor_type.HasField("shape"):
        return unknown
    axes = kind.tensor_type.shape.dim
    return tuple(axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else OPEN for axis in axes)


class _AtBatch:
    """The tensors when the inputs' open first axes have one given size."""

    def __init__(self, model: onnx.ModelProto, batch: int) -> None:
        self.opset = opset_of(model)
        self.types: dict[str, onnx.TypeProto] = {}
        # Each constant, or how to get it. Weights are large, so one is worked out only if it is asked for.
        self.constants: dict[str, Array | onnx.TensorProto | onnx.NodeProto] = {}
        for value in data_inputs(model):
            kind = self.types[value.name] = copy.deepcopy(value.type)
            for position, axis in enumerate(kind.tensor_type.shape.dim):
                if axis.dim_value < 1:
                    axis.Clear()
                    if position == 0:
                        axis.dim_value = batch

    def inside(self, graph: onnx.GraphProto) -> "_AtBatch":
        inner = copy.copy(self)
        inner.types = self.types | {value.name: value.type for value in graph.input}
        inner.constants = dict(self.constants)
        return inner

    def add(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self.types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            self.constants[tensor.name] = tensor
        for sparse in graph.sparse_initializer:
            self.types[sparse.values.name] = helper.make_tensor_type_proto(sparse.values.data_type, sparse.dims)
        declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            # A declared shape may be left from before the file was edited, so it counts only where inference fails.
            self.types.update({name: declared[name] for name in node.output if name in declared})
            if node.domain in STANDARD_DOMAINS:
                self._add_node(node)

    def _add_node(self, node: onnx.NodeProto) -> None:
        inputs = [name for name in node.input if name]
        try:
            self.types.update(self._inferred(node))
            if node.op_type in ("MaxPool", "AveragePool"):
                self._count_windows(node)
        except Exception as cause:  # onnx raises whatever its C++ does. The node's outputs then stay unknown.
            raise_outside_cause(cause)
            return
        if node.op_type in ("Shape", "Size"):
            shape = self.fixed_shape(inputs[0])
            if shape is not None:
                attributes = Attributes.of(node, self.opset)
                part = shape[attributes.integer("start", 0) : attributes.integer("end", len(shape))]
                self.constants[node.output[0]] = np.array(part if node.op_type == "Shape" else math.prod(shape), "i8")
        elif node.op_type == "CastLike" and inputs[0] in self.constants and inputs[1] in self.types:
            kind = self.types[inputs[1]].tensor_type.elem_type
            self.constants[node.output[0]] = helper.make_node("Cast", inputs[:1], node.output, to=kind)
        elif all(name in self.constants for name in inputs) and node.op_type not in RANDOM and not subgraphs(node):
            self.constants.update(dict.fromkeys(filter(None, node.output), node))

    def _inferred(self, node: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
        types = {name: self.types[name] for name in tensors_read(node) if name in self.types}
        values = {}
        for name in node.input:
            shape = self.fixed_shape(name)
            is_short = shape is not None and len(shape) <= 1 and math.prod(shape) <= MOST_SHAPE_ENTRIES
            if is_short and (value := self.value(name)) is not None:
                values[name] = numpy_helper.from_array(value, name)
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, values, opset_imports=opsets)
        return {name: kind for name, kind in inferred.items() if name and kind.WhichOneof("value")}

    def _count_windows(self, node: onnx.NodeProto) -> None:
        """With ceil_mode, inference before opset 22 counts a window that starts in the padding. Runtimes do not."""
        sizes = _shape(self.types[node.input[0]], ())[2:]
        attributes = Attributes.of(node, self.opset)
        if sizes and attributes.flag("ceil_mode"):
            axes = sliding_axes(sizes, attributes.integers("kernel_shape"), attributes)
            for axis, output in zip(axes, self.types[node.output[0]].tensor_type.shape.dim[2:]):
                if axis.size != OPEN:
                    output.dim_value = axis.count_windows(ceil_mode=True)

    def fixed_shape(self, name: str) -> Shape | None:
        shape = _shape(self.types.get(name, onnx.TypeProto()), unknown=(OPEN,))
        return None if OPEN in shape else shape

    def value(self, name: str) -> Array | None:
        source = self.constants.get(name)
        if isinstance(source, onnx.TensorProto):
            return to_array(source, None)
        if isinstance(source, onnx.NodeProto):
            inputs = [self.value(operand) if operand else None for operand in source.input]
            for output in source.output:
                self.constants.pop(output, None)
            if all(value is not None for operand, value in zip(source.input, inputs) if operand):
                self._fold(source, inputs)
            return self.value(name)
        return source

    def _fold(self, node: onnx.NodeProto, inputs: Sequence[Array | None]) -> None:
        """A node that ONNX's own code cannot run is treated like one that is not constant."""
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            results = fold(node, inputs, self.opset)
            self.constants.update((name, value) for name, value in zip(node.output, results) if name)
