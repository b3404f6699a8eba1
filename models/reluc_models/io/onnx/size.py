"""How large a model is once it is written out, told from its shapes alone.

An envelope has a weight for each term of each sum, so a convolution's filter is repeated at every position.
"""

import itertools
import math
from collections.abc import Mapping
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

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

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
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    varying = {value.name for value in data_inputs(model)}
    stored = sum(math.prod(tensor.dims) for tensor in weights.values())
    written = 0
    for node in graph.node:
        if node.op_type == "Constant":
            stored += sum(math.prod(attribute.t.dims) for attribute in node.attribute)
        if varying.isdisjoint(node.input) or node.op_type in ("Shape", "Size"):
            continue
        varying.update(node.output)
        count = terms(node, shapes)
        factor = next((weights[name] for name in node.input[:2] if name in weights), None)
        if node.op_type in WEIGHTED and factor is not None and count > math.prod(factor.dims) > 0:
            count = count * int(np.count_nonzero(to_array(factor, folder))) // math.prod(factor.dims)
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


def terms(node: onnx.NodeProto, shapes: Shapes) -> int:
    """How many terms there are in all of a node's sums or maxima; 0 if its shapes do not tell."""
    try:
        outputs = math.prod(shapes[node.output[0]])
        attributes = Attributes.of(node, opset=0)
        if node.op_type in POOLS:
            return outputs * math.prod(attributes.integers("kernel_shape"))
        if node.op_type not in WEIGHTED:
            return outputs
        first = shapes[node.input[0]]
        if node.op_type in ("Gemm", "MatMul"):
            return outputs * first[0 if attributes.flag("transA") else -1]
        places = outputs if node.op_type == "Conv" else math.prod(first)
        return places * math.prod(shapes[node.input[1]][1:])
    except (LookupError, TypeError, ValueError):  # The importer says what is wrong with a malformed node.
        return 0


def shape_of(kind: onnx.TypeProto) -> tuple[int, ...]:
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
