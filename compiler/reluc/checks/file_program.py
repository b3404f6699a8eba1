"""What a file computes, as a program, so that `check` can look for its pieces too."""

import math

import onnx

from reluc_models.io.onnx.file import needed_nodes, remove_guard
from reluc_models.io.onnx.importer import from_model
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.errors import Error
from reluc_runtime.sessions import Model

MOST_BYTES = 32 << 20
MOST_WEIGHTS = 8 << 20


def file_program(model: Model) -> Program | None:
    """None if the file is large, or has an operator that reluc does not read. It is then only run."""
    if len(model.content) > MOST_BYTES:
        return None
    proto = onnx.load_model_from_string(model.content)
    if sum(math.prod(tensor.dims) for tensor in proto.graph.initializer) > MOST_WEIGHTS:  # Some may be external.
        return None
    if model.metadata:
        _keep_values_for_few_points(proto.graph)
        remove_guard(proto)
    try:
        f = from_model(proto, model.folder)
    except Error:
        return None
    return simplify(f.program) if (f.inputs, f.size) == (model.inputs, model.size) else None


def _keep_values_for_few_points(graph: onnx.GraphProto) -> None:
    """Cut one of our own graphs down to what gives `y`. A `fast` file's If becomes its branch without blocks."""
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        nodes.extend(_first_branch(node) if node.op_type == "If" else [node])
    outputs = [output for output in graph.output if output.name == "y"]
    graph.CopyFrom(
        onnx.helper.make_graph(needed_nodes(nodes, ["y"]), graph.name, graph.input, outputs, graph.initializer)
    )


def _first_branch(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    branch = onnx.helper.get_node_attr_value(node, "then_branch")
    copies = [
        onnx.helper.make_node("Identity", [inner.name], [outer]) for inner, outer in zip(branch.output, node.output)
    ]
    return [*branch.node, *copies]
