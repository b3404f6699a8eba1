"""The few linear nodes that Marabou would misread once a replacement comes before them.

It folds the Add or Sub of a constant into the linear node that gives the other operand. That is silently wrong if the
operand has another use, or is subtracted. A node that chooses was safe from it, but a replacement ends in a linear
node. So such an Add or Sub is spelled again, in the way that replacements shift.
"""

from collections import Counter

import onnx

from reluc.rewriting.entrywise import Operand
from reluc.rewriting.linear import Linear
from reluc.rewriting.sums import Sum
from reluc.rewriting.survey import Survey, Tensor
from reluc_models.io.onnx.attributes import Attributes

VIEWS = ("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")  # They make no new values.


def add(linear: Linear, attributes: Attributes, first: Operand, second: Operand) -> Tensor:
    return (Sum.of(first) + Sum.of(second)).written(linear)


def subtract(linear: Linear, attributes: Attributes, first: Operand, second: Operand) -> Tensor:
    return (Sum.of(first) - Sum.of(second)).written(linear)


def misread_shifts(graph: onnx.GraphProto, survey: Survey, replaced: set[str]) -> list[int]:
    """The positions of those nodes in a graph. `replaced` has the outputs of the replacements."""
    origin = {name: name for name in replaced}
    uses = Counter[str]()
    shifts = {}
    subtracted = set()
    for position, node in enumerate(graph.node):
        sources = [origin[name] for name in node.input if name in origin]
        if not sources or not survey.varies(node):
            continue
        if node.op_type in VIEWS:
            origin[node.output[0]] = sources[0]
            continue
        uses.update(sources)
        is_plain = node.op_type in ("Add", "Sub") and "axis" not in Attributes.of(node, survey.opset)
        if is_plain and any(survey.constant(name) is not None for name in node.input):
            shifts[position] = sources[0]
            origin[node.output[0]] = node.output[0]  # Folded or spelled again, it too ends in a linear node.
            if node.op_type == "Sub" and node.input[1] in origin:
                subtracted.add(position)
    uses.update(origin[output.name] for output in graph.output if output.name in origin)
    return [position for position, source in shifts.items() if uses[source] > 1 or position in subtracted]
