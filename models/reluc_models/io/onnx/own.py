"""Cutting one of our own files down to the nodes that give its values."""

from collections.abc import Iterable, Iterator, Sequence

import onnx
from onnx import helper

from reluc_models.io.onnx.file import recorded
from reluc_runtime.base.errors import Error

# How the names start in the guard of one of our files, which gives NaN outside its domain.
GUARD_PREFIX = "guard/"  # Those of the nodes and constants that tell where a point is.
GUARDED_PREFIX = "guarded/"  # That of the node that puts in the NaN. Its second input has the values.


def keep_only_values(model: onnx.ModelProto) -> None:
    """Leave the plainest graph that gives `y`. Anyone else's model stays as it is."""
    report = recorded(model).get("report")
    if isinstance(report, dict) and report.get("form") == "fast":
        graph = model.graph
        outputs = [output for output in graph.output if output.name not in ("winner", "gradient")]
        nodes = needed_nodes(_with_maxima(_for_few_points(graph.node)), [output.name for output in outputs])
        if any(node.op_type == "Floor" for node in nodes):  # Only the cell index has one.
            raise Error('it finds its pieces by a cell index, so it cannot be read back; export with form="relu"')
        graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, outputs, graph.initializer))
    remove_guard(model)


def _for_few_points(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, with a `fast` file's If replaced by its first branch, which has no blocks."""
    plain = []
    for node in nodes:
        if node.op_type != "If":
            plain.append(node)
            continue
        branch = helper.get_node_attr_value(node, "then_branch")
        plain += branch.node
        plain += [
            helper.make_node("Identity", [inner.name], [outer]) for inner, outer in zip(branch.output, node.output)
        ]
    return plain


def _with_maxima(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, with each GatherElements(t, ArgMax(t)) as the ReduceMax that it is."""
    searched = {node.output[0]: node.input[0] for node in nodes if node.op_type == "ArgMax"}

    def plainly(node: onnx.NodeProto) -> onnx.NodeProto:
        if node.op_type != "GatherElements" or searched.get(node.input[1]) != node.input[0]:
            return node
        axis = helper.get_node_attr_value(node, "axis")
        return helper.make_node("ReduceMax", node.input[:1], node.output, node.name, axes=[axis])

    return [plainly(node) for node in nodes]


def remove_guard(model: onnx.ModelProto) -> None:
    """Leave only the nodes that give the values. The metadata states the domain that the guard stands for."""
    if recorded(model).get("domain") is None:
        return
    graph = model.graph
    for node in graph.node:
        if node.name.startswith(GUARDED_PREFIX):
            node.op_type = "Identity"
            node.input[:] = node.input[1:2]
    for entries in (graph.node, graph.initializer):
        for position in reversed(range(len(entries))):
            if entries[position].name.startswith(GUARD_PREFIX):
                del entries[position]


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that these outputs depend on, in order. A subgraph may read any earlier tensor."""
    needed = set(outputs)
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(tensors_read(node))
            kept.append(node)
    return kept[::-1]


def tensors_read(node: onnx.NodeProto) -> Iterator[str]:
    """The inputs of a node, and of the nodes in its subgraphs."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from tensors_read(inner)
