"""Keeping Marabou from merging two linear layers where it would do so wrongly.

Marabou sorts the nodes into layers: all the linear nodes whose inputs are ready, or else some activations. It merges a
linear layer into the next if that reads nothing else, and is its only reader. In doing so it adds the first layer's
bias once for each layer that the first reads. So after a skip connection, two linear nodes in a row give false proofs.

We sort the nodes in the same way. Where a merge would go wrong, the second layer reads t + 0 * t in place of t.
The first layer then has two readers, and stays.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import onnx

from reluc.rewriting.editor import Editor
from reluc.rewriting.linear import Linear, can_convolve
from reluc.rewriting.shifts import VIEWS
from reluc.rewriting.sums import ZERO
from reluc.rewriting.survey import CannotReplace, Survey

# The linear operators that Marabou reads, and the inputs that give each a bias.
BIASES = {
    "Add": slice(2),
    "Sub": slice(2),
    "MatMul": slice(0),
    "Gemm": slice(2, 3),
    "Conv": slice(2, 3),
    "BatchNormalization": slice(2, 4),
}
READ_BY_MARABOU = {*BIASES, *VIEWS, "Constant", "Cast", "Relu", "Sigmoid", "Tanh", "Softmax"}


@dataclass(eq=False)
class _Step:
    """A node that makes new values, or an input of the model."""

    is_linear: bool
    has_bias: bool = False
    position: int = -1  # Of its node in the graph.
    operands: dict[str, "_Step"] = field(default_factory=dict)  # By the name under which it reads each.
    readers: list["_Step"] = field(default_factory=list)
    layer: "_Layer | None" = None

    def read(self, name: str, operand: "_Step") -> None:
        self.operands[name] = operand
        operand.readers.append(self)


@dataclass(eq=False)
class _Layer:
    """With the layers that were merged into it."""

    steps: list[_Step]
    reads_several: bool
    has_bias: bool


def prevent_wrong_merges(model: onnx.ModelProto) -> None:
    """Change the model in place, if Marabou can read it at all. No tensor changes its value."""
    graph = model.graph
    if any(node.op_type not in READ_BY_MARABOU for node in graph.node):
        return
    survey = Survey(model)
    linear = Linear(Editor(model))
    for position, name in sorted(_places_to_part(_inputs_with_readers(graph, survey)), reverse=True):
        try:
            tensor = survey.tensor(name)
        except CannotReplace:  # It is not of a known type, so Marabou does not read the model either.
            continue
        if can_convolve(tensor):
            same = linear.add(tensor, linear.scaled(tensor, ZERO, ZERO))
            reader = graph.node[position]
            reader.input[:] = [same.name if other == name else other for other in reader.input]
            for node in reversed(linear.editor.take_nodes()):
                graph.node.insert(position, node)


def _inputs_with_readers(graph: onnx.GraphProto, survey: Survey) -> list[_Step]:
    step_of = {value.name: _Step(is_linear=False) for value in graph.input if value.name in survey.varying}
    inputs = list(step_of.values())
    for position, node in enumerate(graph.node):
        operands = {name: step_of[name] for name in node.input if name in step_of}
        if not operands:
            continue
        constants = map(survey.constant, node.input[BIASES.get(node.op_type, slice(0))])
        has_bias = any(constant is not None and constant.any() for constant in constants)
        step = next(iter(operands.values()))
        is_folded = node.op_type in ("Add", "Sub") and len(operands) == 1 and step.is_linear
        if is_folded or node.op_type in (*VIEWS, "Cast"):
            step.has_bias |= has_bias
        else:
            step = _Step(node.op_type in BIASES, has_bias, position)
            for name, operand in operands.items():
                step.read(name, operand)
        step_of[node.output[0]] = step
    return inputs


def _places_to_part(inputs: list[_Step]) -> list[tuple[int, str]]:
    """Each is the position of a node, and the tensor t that it should read as t + 0 * t."""
    places = []
    activations: dict[_Layer, list[_Step]] = defaultdict(list)  # Those that are ready, by the layer that they read.
    layer = _placed(inputs, reads_several=False, has_bias=False)
    while True:
        readers = _readers(layer)
        if _would_merge(layer, readers) and layer.reads_several and layer.has_bias:
            name = next(iter(readers[0].operands))
            places.append((readers[0].position, name))
            _part(readers[0], name)
            readers = _readers(layer)

        ready = [step for step in readers if all(operand.layer for operand in step.operands.values())]
        for step in ready:
            if not step.is_linear:
                activations[layer].append(step)
        if steps := [step for step in ready if step.is_linear]:
            reads_several = any(operand.layer is not layer for step in steps for operand in step.operands.values())
            has_bias = any(step.has_bias for step in steps)
            if _would_merge(layer, readers):
                reads_several = layer.reads_several
                has_bias |= layer.has_bias
            layer = _placed(steps, reads_several, has_bias)
        elif activations:
            layer = _placed(activations.pop(next(iter(activations))), reads_several=False, has_bias=False)
        else:
            return places


def _placed(steps: list[_Step], reads_several: bool, has_bias: bool) -> _Layer:
    layer = _Layer(steps, reads_several, has_bias)
    for step in steps:
        step.layer = layer
    return layer


def _readers(layer: _Layer) -> list[_Step]:
    return list(dict.fromkeys(reader for step in layer.steps for reader in step.readers))


def _would_merge(layer: _Layer, readers: list[_Step]) -> bool:
    read_only_it = all(operand.layer is layer for reader in readers for operand in reader.operands.values())
    return bool(readers) and read_only_it and all(step.is_linear for step in (*layer.steps, *readers))


def _part(reader: _Step, name: str) -> None:
    """Put the steps of t + 0 * t before a reader of t."""
    operand = reader.operands[name]
    operand.readers.remove(reader)
    zero = _Step(is_linear=True)
    zero.read(name, operand)
    same = _Step(is_linear=True)
    same.read(name, operand)
    same.read("", zero)
    reader.read(name, same)
