"""Reading an ONNX graph as an envelope. Inputs and outputs are flattened and joined in order."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from reluc_models.budget import Budget, stacked
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Input, Node, the_input
from reluc_models.io.onnx.checking import Check
from reluc_models.io.onnx.file import data_inputs, input_ports, input_shape, open_model, opset_of, recorded
from reluc_models.io.onnx.interpreter import Interpreter, Result
from reluc_models.io.onnx.own import keep_only_values
from reluc_models.io.onnx.plain import plain_copy
from reluc_models.io.onnx.size import estimate
from reluc_models.io.onnx.softmax import drop_final_softmax, naming_the_option
from reluc_models.io.onnx.symbolic import SymbolicTensor, Value, require_size
from reluc_models.io.options import Options
from reluc_models.metadata import Metadata
from reluc_models.ports import Port, Ports
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import PathLike, Precision


def read(path: PathLike, options: Options) -> Envelope:
    model = open_model(path)
    keep_only_values(model)
    folder = Path(path).resolve().parent
    dropped = drop_final_softmax(model, folder) if options.drop_softmax else {}
    with naming_the_option(model):
        f = from_model(model, folder)
    ports = f.metadata.ports and f.metadata.ports.without_softmax(dropped)
    return replace(f, metadata=f.metadata._replace(ports=ports))


@np.errstate(all="ignore")
def from_model(model: onnx.ModelProto, folder: Path | None = None, checked: bool = True) -> Envelope:
    """The function that a model computes. Its external data, if any, lies in `folder`.

    It is checked against onnxruntime, unless the caller is to compare the two itself.
    """
    size = estimate(model, folder)
    size.require_fair()
    plain = plain_copy(model, folder)
    feeds = data_inputs(plain)
    x, tensors = _inputs(feeds)
    types = [feed.type.tensor_type.elem_type for feed in feeds]
    check = Check(x, tensors, has_float16=onnx.TensorProto.FLOAT16 in types) if checked else None

    interpreter = Interpreter(opset_of(plain), folder, size.stored, check)
    interpreter.values.update((feed.name, tensor) for feed, tensor in zip(feeds, tensors))
    interpreter.types.update(zip(tensors, types))
    interpreter.run_graph(plain.graph)

    outputs = [_output(value.name, interpreter.values.get(value.name), plain.graph) for value in plain.graph.output]
    root = algebra.concatenate([_as_node(output, x) for output in outputs])
    if check:
        check.finish(plain, folder, root, outputs)
    output_ports = tuple(Port(value.name, output.shape) for value, output in zip(plain.graph.output, outputs))
    metadata = Metadata(_precision(feeds), ports=Ports(input_ports(plain), output_ports))
    return _as_recorded(Envelope(root, x.size, metadata), model)


def _inputs(feeds: list[onnx.ValueInfoProto]) -> tuple[Input, list[SymbolicTensor]]:
    """The envelope's input, and each of the graph's inputs as a stretch of it."""
    shapes = [input_shape(feed) for feed in feeds]
    for feed, shape in zip(feeds, shapes):
        require_size(shape, f"input {show(feed.name)}")
    offsets = offsets_of([math.prod(shape) for shape in shapes])
    require_size(offsets[-1:].tolist(), "the joined input")
    x = the_input(int(offsets[-1]))
    stretches = zip(offsets, offsets[1:], shapes)
    return x, [SymbolicTensor(x, np.arange(first, end).reshape(shape)) for first, end, shape in stretches]


def _output(name: str, value: Result | None, graph: onnx.GraphProto) -> Value:
    if not isinstance(value, SymbolicTensor | np.ndarray) or not math.prod(value.shape):
        makers = [node.op_type for node in graph.node if name in node.output]
        origin = f" of {makers[0]}" if makers else ""
        raise Error(f"the output {show(name)}{origin} is empty, or not a piecewise-linear function of the input")
    return value


def _as_node(output: Value, x: Input) -> Node:
    if isinstance(output, SymbolicTensor):
        return output.flat()
    return algebra.constant(finite(output, "an output").ravel(), x)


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
