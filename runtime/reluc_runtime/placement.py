"""Which of a model's nodes must run on the GPU.

*Data* are the tensors that depend on the graph's inputs other than through Shape or Size. A node that makes data must
run on the GPU. Shape arithmetic and control flow may stay on the CPU, and so may turning an output to int64.

    n = Shape(x)        may stay
    m = Div(n, two)     may stay
    y = Reshape(x, m)   must not
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

import onnx
import onnx.inliner
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

SHAPE_READERS = ("Shape", "Size")
CONTROL_FLOW = ("If", "Loop", "Scan")


class CpuNode(NamedTuple):
    """A node that onnxruntime has put on the CPU. It tells no more of one than this."""

    name: str
    operator: str


class Placement:
    """A model whose nodes have been named apart, so that onnxruntime's report of where they run can be judged."""

    def __init__(self, content: bytes) -> None:
        model = onnx.load_model_from_string(content)
        self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
        graph = self.model.graph
        self._nodes: dict[str, NodeProto] = {}
        for number, node in enumerate(_all_nodes(graph)):
            node.name = f"{node.name}#{number}"
            self._nodes[node.name] = node

        weights = {tensor.name for tensor in graph.initializer}  # Old files list these among the inputs too.
        self.inputs = [tensor for tensor in graph.input if tensor.name not in weights]
        self._data_of: dict[str, list[str]] = {}  # For each node that makes data, those that it reads and makes.
        self._follow(graph, {tensor.name for tensor in self.inputs})
        self._may_stay = (self._nodes.keys() - self._data_of.keys()) | _last_conversions(graph)

    def misplaced(self, on_cpu: Iterable[CpuNode]) -> list[CpuNode]:
        """Those that may not stay. A node that onnxruntime made itself is among them, as what it reads is unknown."""
        return [node for node in on_cpu if node.name not in self._may_stay]

    def describe(self, nodes: Iterable[CpuNode]) -> list[str]:
        """Each kind of node once, with the types of its data, as in "Where (bool, int64)"."""
        types = _types(onnx.shape_inference.infer_shapes(self.model).graph)
        kinds = set()
        for node in nodes:
            known = sorted({types[tensor] for tensor in self._data_of.get(node.name, ()) if tensor in types})
            kinds.add(f"{node.operator} ({', '.join(known)})" if known else node.operator)
        return sorted(kinds)

    def _follow(self, graph: GraphProto, given: Set[str]) -> list[bool]:
        """Note the nodes that make data out of the `given` data. Returns whether each output of the graph is data."""
        data = set(given)
        for node in graph.node:
            if node.op_type in CONTROL_FLOW:
                makes_data = self._follow_if(node, data) if node.op_type == "If" else self._follow_loop(node, data)
                data.update(name for name, is_data in zip(node.output, makes_data) if name and is_data)
                continue
            read = [name for name in node.input if name in data]
            if node.op_type not in SHAPE_READERS and (read or _subgraphs(node)):
                made = [name for name in node.output if name]
                self._data_of[node.name] = read + made
                data.update(made)
            for body in _subgraphs(node):  # Nothing is known of how other operators feed theirs.
                self._follow(body, data | {tensor.name for tensor in body.input})
        return [tensor.name in data for tensor in graph.output]

    def _follow_if(self, node: NodeProto, data: Set[str]) -> list[bool]:
        """Whether each output of an If is data."""
        branches = [self._follow(branch, data) for branch in _subgraphs(node)]
        return [node.input[0] in data or any(in_branches) for in_branches in zip(*branches)]

    def _follow_loop(self, node: NodeProto, data: Set[str]) -> list[bool]:
        """Whether each output of a Loop or a Scan is data."""
        (body,) = _subgraphs(node)
        inputs = [tensor.name for tensor in body.input]
        # The two lists are matched from the end, as the first version of Scan has one more input at the start.
        fed = {inner for inner, outer in zip(reversed(inputs), reversed(node.input)) if outer in data}
        while True:  # What one round makes is fed to the next, so data may take several rounds to reach an input.
            outputs = self._follow(body, (data - set(inputs)) | fed)
            fed_back = {inner for inner, is_data in zip(_carried(node, inputs), outputs) if is_data}
            if fed_back <= fed:
                break
            fed |= fed_back
        if node.op_type == "Scan":
            return outputs
        data_ends_it = not fed.isdisjoint(inputs[:2])  # The count of rounds, and the condition.
        return [data_ends_it or is_data for is_data in outputs[1:]]


def _carried(node: NodeProto, inputs: Sequence[str]) -> Sequence[str]:
    """The inputs of a loop's body that take its first outputs in the next round."""
    if node.op_type == "Loop":
        return inputs[1:]
    scanned = onnx.helper.get_node_attr_value(node, "num_scan_inputs")
    return inputs[: len(inputs) - scanned]


def _last_conversions(graph: GraphProto) -> set[str]:
    """The nodes that only turn a result into an int64 output. WebGPU has no such type, but a winner must have it.

    Such a node is a Cast, or a Gather from a Range.
    """
    read = {name for node in _all_nodes(graph) for name in node.input}
    outputs = {tensor.name for tensor in graph.output if tensor.type.tensor_type.elem_type == TensorProto.INT64} - read
    ranges = {node.output[0] for node in graph.node if node.op_type == "Range"}

    def converts(node: NodeProto) -> bool:
        return node.op_type == "Cast" or (node.op_type == "Gather" and node.input[0] in ranges)

    return {node.name for node in graph.node if converts(node) and node.output[0] in outputs}


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in _subgraphs(node):
            yield from _all_graphs(body)


def _all_nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for each in _all_graphs(graph) for node in each.node]


def _types(graph: GraphProto) -> dict[str, str]:
    """numpy's name for the type of each tensor, where the graph states it."""
    tensors: list[ValueInfoProto] = []
    for each in _all_graphs(graph):
        tensors += [*each.input, *each.value_info, *each.output]
    codes = {tensor.name: tensor.type.tensor_type.elem_type for tensor in tensors}
    return {name: onnx.helper.tensor_dtype_to_np_dtype(code).name for name, code in codes.items() if code}
