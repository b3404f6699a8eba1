"""How large a model is once it is written out, told from its shapes alone.

An envelope has a weight for each term of each sum, so a convolution's filter is repeated at every position.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import data_inputs, input_shape, to_array
from reluc_models.io.onnx.plain import plain_copy
from reluc_models.io.onnx.symbolic import TooLarge
from reluc_runtime.devices import raise_outside_cause

Shape: TypeAlias = tuple[int, ...]
Shapes: TypeAlias = Mapping[str, Shape]
Stored: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto

MOST_ADDED = 1 << 25  # Entries beyond those that the file holds. Each takes about 25 bytes while it is read.
# Shape inference needs the values of inputs such as shapes and axes. Those are short, so longer ones are not copied.
MOST_SHAPE_ENTRIES = 4096
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
BENDING = ("Relu", "LeakyRelu", "PRelu", "Abs", "Clip", "HardSigmoid", "MaxPool", "Max", "Min")
POOLS = ("AveragePool", "MaxPool", "LpPool")


class Size(NamedTuple):
    """Counts of weights. The members of a max count as weights too."""

    stored: int  # In the file.
    written: int  # In the envelope. A node whose shapes cannot be inferred counts as nothing.

    def require_fair(self) -> None:
        if self.written - self.stored > MOST_ADDED:
            raise TooLarge.of(f"written out with {self.written:,} weights or more, the model", MOST_ADDED)


def estimate(model: onnx.ModelProto, folder: Path | None) -> Size:
    """The model's size, as it is stored and as `read` would write it out. No more than one weight tensor is copied."""
    graph = _with_shapes(model, folder).graph
    shapes = _shapes_in(graph)
    weights: dict[str, Stored] = {tensor.name: tensor for tensor in model.graph.initializer}
    weights.update((tensor.values.name, tensor) for tensor in model.graph.sparse_initializer)
    varying = {value.name for value in data_inputs(model)}
    stored = sum(math.prod(tensor.dims) for tensor in weights.values())
    written = 0
    for node in graph.node:
        if node.op_type == "Constant":
            stored += sum(math.prod(attribute.t.dims) for attribute in node.attribute)
        if varying.isdisjoint(node.input) or node.op_type in ("Shape", "Size"):
            continue
        varying.update(node.output)
        count = _node_terms(node, shapes)
        for name in node.input[:2] if node.op_type in WEIGHTED else []:
            if name in weights and count > math.prod(weights[name].dims) > 0:  # Its zeros will be left out.
                count = count * _nonzeros(weights[name], folder) // math.prod(weights[name].dims)
        written += count
    return Size(stored, written)


def layered_weights(model: onnx.ModelProto, folder: Path | None) -> int:
    """About how many weights the model takes with a full matrix from each layer that bends to the next."""
    shapes = tensor_shapes(model, folder)
    widths = [sum(math.prod(input_shape(value)) for value in data_inputs(model))]
    widths += [math.prod(shapes.get(node.output[0], ())) for node in model.graph.node if node.op_type in BENDING]
    widths.append(1)
    return sum(before * after for before, after in itertools.pairwise(widths))


def tensor_shapes(model: onnx.ModelProto, folder: Path | None) -> Shapes:
    """The shapes for one point, as far as ONNX can infer them."""
    return _shapes_in(_with_shapes(model, folder).graph)


def _shapes_in(graph: onnx.GraphProto) -> Shapes:
    shapes = {value.name: shape_of(value.type) for value in (*graph.input, *graph.value_info, *graph.output)}
    shapes.update((tensor.name, tuple(tensor.dims)) for tensor in graph.initializer)
    return shapes


def terms(op: str, attributes: Attributes, inputs: Sequence[Shape], output: Shape) -> int:
    """How many terms there are in all of a node's sums or maxima."""
    if op in POOLS:
        return math.prod(output) * math.prod(attributes.integers("kernel_shape"))
    if op in ("Gemm", "MatMul"):
        return math.prod(output) * inputs[0][0 if attributes.flag("transA") else -1]
    if op in WEIGHTED:
        return math.prod(output if op == "Conv" else inputs[0]) * math.prod(inputs[1][1:])
    return math.prod(output)


def _node_terms(node: onnx.NodeProto, shapes: Shapes) -> int:
    try:
        inputs = [shapes.get(name, ()) for name in node.input]
        return terms(node.op_type, Attributes.of(node, opset=0), inputs, shapes[node.output[0]])
    except (LookupError, TypeError, ValueError):  # A shape is unknown, or the importer will say what is wrong.
        return 0


def _nonzeros(tensor: Stored, folder: Path | None) -> int:
    values = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor
    return int(np.count_nonzero(to_array(values, folder)))


def shape_of(kind: onnx.TypeProto) -> Shape:
    """An axis whose size is not known has 0."""
    return tuple(max(axis.dim_value, 0) for axis in kind.tensor_type.shape.dim)


def _with_shapes(model: onnx.ModelProto, folder: Path | None) -> onnx.ModelProto:
    """The model with the shapes of its tensors for one point, and with its large weights as inputs."""
    graph = model.graph
    inputs = [
        helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, input_shape(value))
        for value in data_inputs(model)
    ]
    short = []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= MOST_SHAPE_ENTRIES:
            short.append(tensor)
        else:
            inputs.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    for sparse in graph.sparse_initializer:
        inputs.append(helper.make_tensor_value_info(sparse.values.name, sparse.values.data_type, sparse.dims))
    outputs = [onnx.ValueInfoProto(name=value.name) for value in graph.output]
    outline = helper.make_model(
        helper.make_graph(graph.node, "outline", inputs, outputs, short),
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    outline = plain_copy(outline, folder)
    try:
        return onnx.shape_inference.infer_shapes(outline, data_prop=True)
    except Exception as cause:  # The importer says what is wrong with a malformed model.
        raise_outside_cause(cause)
        return outline
