"""Reading an ONNX graph as an envelope. Inputs and outputs are flattened and joined in order.

The graph is run once, node by node, with symbolic tensors as its inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx

from reluc_models.budget import Budget, stacked
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Groups, Input, Node, the_input
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import (
    STANDARD_DOMAINS,
    data_inputs,
    input_ports,
    input_shape,
    open_model,
    opset_of,
    recorded,
    to_array,
)
from reluc_models.io.onnx.folding import fold
from reluc_models.io.onnx.moving import MOVING, move, required, split_to_sequence
from reluc_models.io.onnx.operators import OPERATORS
from reluc_models.io.onnx.own import keep_only_values
from reluc_models.io.onnx.size import estimate
from reluc_models.io.onnx.softmax import drop_final_softmax, naming_the_option
from reluc_models.io.onnx.symbolic import MOST_ENTRIES, SymbolicTensor, TooLarge, Value, constants, require_size
from reluc_models.io.options import Options
from reluc_models.metadata import Metadata
from reluc_models.ports import Port, Ports
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, PathLike, Precision
from reluc_runtime.devices import raise_outside_cause

Result: TypeAlias = Value | list[Value]  # What a name in the graph stands for: a tensor, or a sequence of them.

MOST_IN_ALL = 4 * MOST_ENTRIES

# Operators that are read only for the weights and shapes that they compute.
ON_CONSTANTS = {
    *("Constant", "ConstantOfShape", "Range", "CastLike"),
    *("Ceil", "Exp", "Floor", "Log", "Mod", "Pow", "Reciprocal", "ReduceProd", "Sqrt"),
    *("Equal", "Greater", "Less", "Not", "Where"),
}
# These are never run on constants, as the size of their output does not bound their cost.
NEVER_FOLDED = {"Conv", "MaxPool", "AveragePool"}
READABLE = {*OPERATORS, *MOVING, *ON_CONSTANTS, "Shape", "Size", "SplitToSequence", "SequenceAt"}


def read(path: PathLike, options: Options) -> Envelope:
    model = open_model(path)
    keep_only_values(model)
    folder = Path(path).resolve().parent
    dropped = drop_final_softmax(model, folder) if options.drop_softmax else {}
    with naming_the_option(model):
        f = from_model(model, folder)
    ports = f.metadata.ports and f.metadata.ports.without_softmax(dropped)
    return replace(f, metadata=f.metadata._replace(ports=ports))


def from_model(model: onnx.ModelProto, folder: Path | None = None) -> Envelope:
    """The function that a model computes. Its external data, if any, lies in `folder`."""
    estimate(model, folder).require_fair()
    importer = _Importer(model, folder)
    feeds = data_inputs(model)
    x = importer.add_inputs(feeds)
    for position, node in enumerate(model.graph.node):
        try:
            with np.errstate(all="ignore"):
                importer.add_node(node)
        except Exception as cause:  # A malformed node can fail anywhere in numpy or in ONNX's own operators.
            raise_outside_cause(cause)
            raise _unreadable(node, position, cause) from None
    outputs = [importer.output(output.name, x) for output in model.graph.output]
    ports = Ports(input_ports(model), importer.output_ports())
    f = Envelope(algebra.concatenate(outputs), x.size, Metadata(_precision(feeds), ports=ports))
    return _as_recorded(f, model)


class _Importer:
    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.graph = model.graph
        self.folder = folder
        self.opset = opset_of(model)
        self.values: dict[str, Result] = {tensor.name: to_array(tensor, folder) for tensor in model.graph.initializer}
        self.entries = 0  # In all that the nodes have made so far.

    def add_inputs(self, feeds: list[onnx.ValueInfoProto]) -> Input:
        """The envelope's input. Each of the graph's inputs becomes a stretch of it."""
        shapes = [input_shape(feed) for feed in feeds]
        for feed, shape in zip(feeds, shapes):
            require_size(shape, f"input {show(feed.name)}")
        offsets = offsets_of([math.prod(shape) for shape in shapes])
        size = int(offsets[-1])
        require_size([size], "the joined input")
        x = the_input(size)
        for feed, shape, first in zip(feeds, shapes, offsets):
            self.values[feed.name] = SymbolicTensor(x, first + np.arange(math.prod(shape)).reshape(shape))
        return x

    def add_node(self, node: onnx.NodeProto) -> None:
        results = self.run(node)
        self.values.update(zip(node.output, results))
        for result in results:
            self.entries += 1 if isinstance(result, list) else math.prod(result.shape)
            if isinstance(result, SymbolicTensor) and node.op_type not in MOVING:
                self.entries += _stored_entries(result.node)
        if self.entries > MOST_IN_ALL:
            raise TooLarge.of("written out, the model", MOST_IN_ALL)

    def output(self, name: str, x: Input) -> Node:
        value = self.values.get(name)
        if not isinstance(value, SymbolicTensor | np.ndarray) or not math.prod(value.shape):
            makers = [node.op_type for node in self.graph.node if name in node.output]
            origin = f" of {makers[0]}" if makers else ""
            raise Error(f"the output {show(name)}{origin} is empty, or not a piecewise-linear function of the input")
        if isinstance(value, SymbolicTensor):
            return value.flat()
        return algebra.constant(finite(value, "an output").ravel(), x)

    def output_ports(self) -> tuple[Port, ...]:
        """The graph's outputs, once it has run."""
        names = [output.name for output in self.graph.output]
        tensors = _tensors([self.values[name] for name in names])
        return tuple(Port(name, required(tensor).shape) for name, tensor in zip(names, tensors))

    def run(self, node: onnx.NodeProto) -> Sequence[Result]:
        """The node's outputs."""
        op = node.op_type
        if node.domain not in STANDARD_DOMAINS or op not in READABLE:
            raise Error("this operator is not one of the piecewise-linear ones that reluc reads")
        inputs = [self.values[name] if name else None for name in node.input]  # An empty name leaves an input out.
        attributes = Attributes.of(node, self.opset)
        # Reading a stored tensor also checks it, which must come before ONNX's own code sees it.
        stored = [to_array(tensor, self.folder) for tensor in attributes.tensors()]
        if op == "Constant" and stored:
            return [stored[0]]
        if op == "SequenceAt":
            return [_sequence_at(inputs[0], inputs[1])]
        return _run_on_tensors(node, attributes, _tensors(inputs))


def _run_on_tensors(node: onnx.NodeProto, attributes: Attributes, inputs: list[Value | None]) -> Sequence[Result]:
    op = node.op_type
    # These three treat constants and symbolic tensors alike.
    if op == "SplitToSequence":  # Torch writes chunk and split so.
        return [split_to_sequence(attributes, required(inputs[0]), *inputs[1:])]
    if op == "Shape":
        return [_shape(attributes, required(inputs[0]))]
    if op == "Size":
        return [np.array(_shape(attributes, required(inputs[0])).prod())]

    if not any(isinstance(value, SymbolicTensor) for value in inputs):
        if op in NEVER_FOLDED:
            raise Error("none of its inputs depends on the model's input; store its result as a weight")
        return fold(node, constants(inputs), attributes.opset)

    if op == "CastLike":  # A symbolic tensor counts as float64.
        value = required(inputs[0])
        return [value if isinstance(value, SymbolicTensor) else value.astype(np.float64)]
    if op in MOVING:
        return move(node, attributes, inputs)
    if op not in OPERATORS:
        raise Error("this operator is not piecewise linear in the model's input")
    meaning, symbolic = OPERATORS[op]
    return [meaning(attributes, *inputs[:symbolic], *constants(inputs[symbolic:]))]


def _tensors(inputs: list[Result | None]) -> list[Value | None]:
    tensors = [value for value in inputs if not isinstance(value, list)]
    if len(tensors) < len(inputs):
        raise Error("one of its inputs is a sequence, which only SequenceAt can take")
    return tensors


def _sequence_at(sequence: Result | None, position: Result | None) -> Value:
    if not isinstance(sequence, list) or not isinstance(position, np.ndarray):
        raise Error("it needs a sequence, and a position that does not depend on the model's input")
    return sequence[int(position)]


def _shape(attributes: Attributes, x: Value) -> Array:
    start = attributes.integer("start", 0)
    end = attributes.integer("end", x.ndim)
    return np.array(x.shape[start:end], np.int64)


def _stored_entries(node: Node) -> int:
    if isinstance(node, Affine):
        return node.weights.size
    return len(node.members) if isinstance(node, Groups) else 0


def _unreadable(node: onnx.NodeProto, position: int, cause: Exception) -> Error:
    if isinstance(cause, KeyError) and cause.args[0] in node.input:
        reason = f"its input {cause} is not available"
    else:
        reason = one_line(cause) or type(cause).__name__
    label = show(node.name) if node.name else position
    kind = TooLarge if isinstance(cause, TooLarge) else Error
    return kind(f"cannot read node {label} ({node.op_type}): {reason}")


def _precision(feeds: list[onnx.ValueInfoProto]) -> Precision:
    has_double = any(feed.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for feed in feeds)
    return "float64" if has_double else "float32"


def _as_recorded(f: Envelope, model: onnx.ModelProto) -> Envelope:
    """One of our own files keeps its names and its error, and holds only on its domain."""
    record = recorded(model)
    try:
        domain = Box.from_json(record.get("domain"), f.inputs)
        error = Budget.from_json(record["error"], f.inputs, f.size) if record.get("error") else None
    except (KeyError, TypeError, ValueError):
        raise Error("the model's reluc metadata is damaged; export it again") from None
    f = f.named(record.get("input_names"), record.get("output_names"))
    if domain.everywhere:
        return replace(f, error=error)
    return replace(f, error=_error_within(domain, error, f.size), metadata=f.metadata._replace(domain=domain))


def _error_within(domain: Box, error: Budget | None, outputs: int) -> Budget | None:
    """The error, claimed only on the domain. A file that records none is exact there."""
    if error is None:
        return stacked([Budget.on(domain, 0.0, 0.0, outputs)])
    only_the_domain = Budget.on(domain, 0.0, 0.0, 0)  # It has no outputs, so it adds none to the stack.
    return stacked([error, only_the_domain])
