"""Going through a model, and putting linear nodes and Relu in place of each node that chooses."""

import contextlib
import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import onnx

from reluc.rewriting import entrywise, pooling, shifts
from reluc.rewriting.editor import Editor
from reluc.rewriting.entrywise import Operand
from reluc.rewriting.linear import Linear
from reluc.rewriting.linearity import why_not_linear
from reluc.rewriting.report import Left
from reluc.rewriting.survey import OPEN, CannotReplace, Survey, Tensor, without_functions
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import STANDARD_DOMAINS
from reluc_models.io.onnx.own import GUARD_PREFIX, GUARDED_PREFIX, needed_nodes, tensors_read
from reluc_models.io.onnx.plain import graphs_in, subgraphs
from reluc_runtime.base.errors import Error, one_line, show

OLDEST_OPSET = 6
FLOAT_NAMES = ("float16", "float32", "float64")

# A rule takes a `Linear`, the node's attributes and its operands. It adds nodes, and returns their result.
Rule: TypeAlias = Callable[..., Tensor]

SHIFTS: dict[str, Rule] = {"Add": shifts.add, "Sub": shifts.subtract}
RULES: dict[str, Rule] = {
    "Abs": entrywise.absolute,
    "Clip": entrywise.clip,
    "GlobalMaxPool": pooling.global_max_pool,
    "HardSigmoid": entrywise.hard_sigmoid,
    "LeakyRelu": entrywise.leaky_relu,
    "Max": entrywise.largest,
    "MaxPool": pooling.max_pool,
    "Min": entrywise.smallest,
    "PRelu": entrywise.prelu,
    "ReduceMax": functools.partial(pooling.reduce, pooling.LARGEST),
    "ReduceMin": functools.partial(pooling.reduce, pooling.SMALLEST),
}


@dataclass(frozen=True)
class Replacement:
    node: onnx.NodeProto
    operands: dict[str, Operand]  # The node's inputs, by name.
    nodes: list[onnx.NodeProto]  # The last one has the node's name, and gives its first output.


@dataclass
class Changes:
    replacements: list[Replacement] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)


def chooses(node: onnx.NodeProto) -> bool:
    return node.op_type in RULES and node.domain in STANDARD_DOMAINS


def may_change(model: onnx.ModelProto) -> bool:
    """False if there is surely nothing to replace."""
    return bool(model.functions) or any(chooses(node) for graph in graphs_in(model.graph) for node in graph.node)


def name_of(node: onnx.NodeProto) -> str:
    """A node need not have a name of its own."""
    return node.name or next(iter(node.output), "")


def replace_choices(model: onnx.ModelProto) -> Changes:
    """Change the model in place. Every tensor that it had and used keeps its name and its value."""
    plain = without_functions(model)
    replacer = _Replacer(plain)
    replacer.replace_in(plain.graph, Survey(plain))
    if replacer.changes.replacements and plain is not model:
        model.CopyFrom(plain)
    return replacer.changes


class _Replacer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.editor = Editor(model)
        self.changes = Changes()
        self.used = {name for node in model.graph.node for name in tensors_read(node) if name}
        self.used.update(output.name for graph in graphs_in(model.graph) for output in graph.output)

    def replace_in(self, graph: onnx.GraphProto, survey: Survey) -> None:
        replaced = {}
        for position, node in enumerate(graph.node):
            for inner in subgraphs(node):
                self.replace_in(inner, survey.inside(inner))
            if not survey.varies(node):
                continue
            reason = None
            if node.name.startswith((GUARD_PREFIX, GUARDED_PREFIX)):
                reason = "it guards the file's domain; export the dense form, which has no guard"
            elif chooses(node):
                try:
                    replaced[position] = self._replacement(node, survey, RULES[node.op_type])
                except CannotReplace as cause:
                    reason = str(cause)
            else:
                reason = why_not_linear(node, survey)
            if reason is not None:
                self.changes.left.append(Left(name_of(node), node.op_type, reason))

        ends = [replacement.nodes[-1] for replacement in replaced.values()]
        for position in shifts.misread_shifts(graph, survey, {end.output[0] for end in ends if end.op_type != "Relu"}):
            node = graph.node[position]
            with contextlib.suppress(CannotReplace):
                replaced[position] = self._replacement(node, survey, SHIFTS[node.op_type])

        self.changes.replacements += replaced.values()
        for position, replacement in sorted(replaced.items(), reverse=True):
            del graph.node[position]
            for node in reversed(replacement.nodes):
                graph.node.insert(position, node)

    def _replacement(self, node: onnx.NodeProto, survey: Survey, rule: Rule) -> Replacement:
        if survey.opset < OLDEST_OPSET:
            raise CannotReplace(f"the model is older than opset {OLDEST_OPSET}; convert it with onnx.version_converter")
        if self.used.intersection(node.output[1:]):
            raise CannotReplace("its indices are used, and they are not piecewise linear")
        operands = {name: _operand(name, node, survey) for name in node.input if name}
        dtype = survey.tensor(node.input[0]).dtype
        if dtype.name not in FLOAT_NAMES:
            raise CannotReplace(f"it chooses among values of type {dtype.name}")

        linear = Linear(self.editor)
        try:
            result = rule(linear, Attributes.of(node, survey.opset), *map(operands.get, node.input))
        except CannotReplace:
            self.editor.discard()
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as cause:
            raise Error(f"the {node.op_type} node {show(name_of(node))} is not valid: {one_line(cause)}") from None
        if result.name in operands:
            result = linear.op("Identity", result, shape=result.shape)
        nodes = needed_nodes(self.editor.take_nodes(), [result.name])
        nodes[-1].output[0] = node.output[0]
        nodes[-1].name = node.name or nodes[-1].name
        return Replacement(copy.deepcopy(node), operands, nodes)


def _operand(name: str, node: onnx.NodeProto, survey: Survey) -> Operand:
    constant = survey.constant(name)
    if constant is not None:
        return constant
    tensor = survey.tensor(name)
    kernel = Attributes.of(node, survey.opset).integers("kernel_shape", [])
    if tensor.shape is None and kernel:  # A pool's window tells how many axes there are.
        return replace(tensor, shape=(OPEN,) * (2 + len(kernel)))
    return tensor
