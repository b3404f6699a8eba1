"""Dropping the Softmax or LogSoftmax that ends a classifier. The outputs are then its scores, in the same order."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import STANDARD_DOMAINS, opset_of
from reluc_models.io.onnx.size import tensor_shapes
from reluc_models.ports import SoftmaxAxis
from reluc_runtime.base.errors import Error

SOFTMAXES = ("Softmax", "LogSoftmax")
RESHAPES = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")  # These may follow, as they move no entry.
FIRST_OPSET_OF_ONE_AXIS = 13  # Before it, a Softmax sums over its axis and all the later ones.


def final_softmaxes(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """Each Softmax that gives an output and nothing else, by that output's name."""
    graph = model.graph
    maker_of = {node.output[0]: node for node in graph.node if node.output and node.domain in STANDARD_DOMAINS}
    uses = Counter(name for node in graph.node if node.op_type != "Shape" for name in node.input)
    uses.update(output.name for output in graph.output)
    found = {}
    for output in graph.output:
        name = output.name
        while uses[name] == 1 and name in maker_of:
            node = maker_of.pop(name)
            if node.op_type in SOFTMAXES and node.input:
                found[output.name] = node
            elif node.op_type in RESHAPES and node.input:
                name = node.input[0]
    return found


def drop_final_softmax(model: onnx.ModelProto, folder: Path | None) -> dict[str, SoftmaxAxis]:
    """Turn each final Softmax into an Identity. Returns what it summed over, by the name of its output."""
    nodes = final_softmaxes(model)
    if not nodes:
        raise Error("the model does not end in a Softmax or a LogSoftmax; leave --drop-softmax (drop_softmax) out")
    shapes = tensor_shapes(model, folder)
    axes = {}
    for name, node in nodes.items():
        axes[name] = _summed(Attributes.of(node, opset_of(model)), shapes.get(node.input[0], ()))
        node.op_type = "Identity"
        node.ClearField("attribute")
    return axes


@contextlib.contextmanager
def naming_the_option(model: onnx.ModelProto) -> Iterator[None]:
    """Where a final Softmax stops an import, say how to drop it."""
    try:
        yield
    except Error as cause:
        if "Softmax" not in str(cause) or not final_softmaxes(model):
            raise
        advice = "--drop-softmax (drop_softmax=True) drops a final Softmax, which keeps the order of the outputs"
        raise Error(f"{cause}; {advice}") from None


def _summed(attributes: Attributes, shape: tuple[int, ...]) -> SoftmaxAxis:
    has_one_axis = attributes.opset >= FIRST_OPSET_OF_ONE_AXIS
    axis = attributes.integer("axis", -1 if has_one_axis else 1)
    if not -len(shape) <= axis < len(shape) or not all(shape[axis:]):
        raise Error("cannot tell which outputs the final Softmax sums over; export the model without it")
    length, *later = shape[axis:]
    return SoftmaxAxis(length, math.prod(later)) if has_one_axis else SoftmaxAxis(length * math.prod(later), 1)
