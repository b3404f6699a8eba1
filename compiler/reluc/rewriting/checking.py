"""Running a rewritten model against the original, in onnxruntime.

Each replacement is run by itself, on values of both signs and many sizes, against the node that it stands for. So no
other node can hide an error, and the tolerance is a few roundings. Then the two whole models are compared.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reluc.lower.pair import MODEST
from reluc.rewriting.linear import broadcast_shape, shape_of
from reluc.rewriting.replacing import Replacement, name_of
from reluc.rewriting.running import LeanRunner
from reluc.rewriting.survey import BATCH, OPEN, Tensor
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.file import data_inputs
from reluc_models.io.onnx.folding import RANDOM
from reluc_models.io.onnx.plain import graphs_in
from reluc_models.io.onnx.running import CannotRun, Runner
from reluc_runtime.base.errors import CheckFailed, show
from reluc_runtime.base.types import Array

NODE_SCALES = (1 / 256, 1.0, 256.0)
NODE_ROUNDINGS = 16  # What a replacement may be off by, in roundings of its operands.
MODEL_SCALES = (1.0, 1 / 8, 8.0)
MODEL_ROUNDINGS = 64
NUDGE_ROUNDINGS = 64
MOST_NUDGES = 16
OPEN_SIZES = (64, 224, 256, 1)  # To try for the open axes of a model's inputs, after the first.


@dataclass(frozen=True)
class Sample:
    """Some points, and a model's outputs at each. It has none if the model could not be run."""

    points: list[dict[str, Array]]
    outputs: list[list[Array]]
    not_run: str | None = None
    nudged: list[list[Array]] = field(default_factory=list)  # The outputs a few roundings away from each point.


class Checked(NamedTuple):
    difference: float | None = 0.0  # The largest that was seen in an output.
    not_run: str | None = None  # Why the whole models were not compared.


def require_same(model: onnx.ModelProto, sample: Sample, replacements: Sequence[Replacement]) -> Checked:
    """Check a rewritten model against the nodes that it had, and against the sample that was taken of it then."""
    _require_same_nodes(model, replacements)
    if sample.not_run:
        return Checked(None, sample.not_run)
    return Checked(_require_same_outputs(model, sample, replacements))


def take_sample(model: onnx.ModelProto, scales: Sequence[float] = MODEL_SCALES) -> Sample:
    if any(node.op_type in RANDOM for graph in graphs_in(model.graph) for node in graph.node):
        return Sample([], [], "the model draws random numbers")
    if not all(value.type.HasField("tensor_type") for value in (*data_inputs(model), *model.graph.output)):
        return Sample([], [], "an input or an output is not a tensor")
    try:
        runner = LeanRunner(model)
    except CannotRun as cause:
        return Sample([], [], str(cause))
    for open_size in OPEN_SIZES:
        points = list(_points([_input(value, open_size) for value in runner.inputs], scales))
        try:
            outputs = [runner.run(point) for point in points]
            return Sample(points, outputs, nudged=[runner.run(_nudged(point)) for point in points])
        except CannotRun as cause:
            reason = str(cause)
    return Sample([], [], reason)


def _input(value: onnx.ValueInfoProto, open_size: int) -> Tensor:
    kind = value.type.tensor_type
    sizes = [axis.dim_value for axis in kind.shape.dim]
    shape = tuple(size if size > 0 else open_size if position else 1 for position, size in enumerate(sizes))
    return Tensor(value.name, helper.tensor_dtype_to_np_dtype(kind.elem_type), shape)


def _points(inputs: Sequence[Tensor], scales: Sequence[float]) -> Iterator[dict[str, Array]]:
    """One at each scale; and one that is all negative, where zeros for padding would win."""
    rng = np.random.default_rng(0)

    def draw(x: Tensor, low: float, high: float) -> Array:
        if x.dtype.kind != "f":
            return np.asarray(rng.integers(0, 2, x.shape)).astype(x.dtype)
        return np.asarray(low + (high - low) * rng.random(shape_of(x), np.float32), x.dtype)

    for scale in scales:
        yield {x.name: draw(x, -2 * scale, 2 * scale) for x in inputs}
    yield {x.name: draw(x, -2, 0) for x in inputs}


def _nudged(point: dict[str, Array]) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    moved = dict(point)
    for name, values in point.items():
        if values.dtype.kind == "f":
            roundings = rng.integers(-NUDGE_ROUNDINGS, NUDGE_ROUNDINGS + 1, values.shape)
            moved[name] = np.asarray(values + roundings * np.spacing(values), values.dtype)
    return moved


def _require_same_outputs(model: onnx.ModelProto, sample: Sample, replacements: Sequence[Replacement]) -> float:
    """Returns the largest difference. Later layers magnify rounding, so only half the digits of an output must agree.

    Where a steep function makes it more sensitive than that, a nudge to the original's input shows it.
    """
    try:
        runner = LeanRunner(model)
        results = [runner.run(point) for point in sample.points]
    except CannotRun as cause:
        raise CheckFailed(f"the rewritten model fails where the original runs: {cause}") from None
    rounding = max(float(np.finfo(_dtype(replacement)).eps) for replacement in replacements)
    largest = 0.0
    by_output = (zip(*side) for side in (sample.outputs, sample.nudged, results))
    for output, expected, nudged, found in zip(model.graph.output, *by_output):
        if expected[0].dtype.kind not in "fiub":
            continue
        sizes = [finite_size(values) for values in expected]
        if len({size.shape for size in sizes}) == 1:  # An entry may be near 0 at one point by chance.
            sizes = [np.max(sizes, axis=0)] * len(sizes)
        for right, near, ours, size in zip(expected, nudged, found, sizes):
            allowed = 4 * math.sqrt(rounding) * size + MODEL_ROUNDINGS * rounding * size.max(initial=0)
            if near.shape == right.shape:
                with np.errstate(invalid="ignore", over="ignore"):
                    allowed = allowed + MOST_NUDGES * finite_size(_widened(near) - right)
            advice = "; a ReLU loses a value beside a far larger one, so look for a mask of -inf or -1e9, or an Equal"
            largest = max(largest, require_close(ours, right, allowed, f"the output {show(output.name)}", advice))
    return largest


def _require_same_nodes(model: onnx.ModelProto, replacements: Sequence[Replacement]) -> None:
    """Compare each replacement with its node. `model` has the constants that they use."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for replacement in replacements:
        node = replacement.node
        what = f"the {node.op_type} node {show(name_of(node))}"
        try:
            for inputs in _trial_inputs(replacement):
                _require_same_node(replacement, inputs, _pair(model, replacement, inputs, constants), what)
        except CannotRun as cause:
            raise CheckFailed(f"cannot check the replacement of {what}: {cause}") from None


def _require_same_node(replacement: Replacement, inputs: Sequence[Tensor], pair: Runner, what: str) -> None:
    attributes = Attributes.of(replacement.node, opset=0)
    number = np.finfo(np.float16 if _dtype(replacement) == np.float16 else np.float32)
    constants = [operand for operand in replacement.operands.values() if not isinstance(operand, Tensor)]
    settings = [value for value in attributes.values.values() if isinstance(value, float)]
    sizes = [float(finite_size(np.asarray(values)).max(initial=0)) for values in (*constants, *settings)]
    slope = max([1.0, *sizes]) if replacement.node.op_type in ("HardSigmoid", "LeakyRelu", "PRelu") else 1.0
    carried = max((size for size in sizes if size <= MODEST), default=0)  # A limit this small may round the result.
    # Values the size of each constant reach both sides of a limit. None may overflow.
    scales = [scale for scale in sorted({*NODE_SCALES, *sizes}) if 0 < scale * slope < float(number.max) / 16]
    for point in _points(inputs, scales):
        right, ours = pair.run(point)
        largest_input = max(float(abs(values).max(initial=0)) for values in point.values())
        size = finite_size(right) + carried + slope * largest_input
        allowed = NODE_ROUNDINGS * (float(number.eps) * size + float(number.smallest_subnormal))
        require_close(ours, right, allowed, what)


def _trial_inputs(replacement: Replacement) -> Iterator[list[Tensor]]:
    """The node's inputs that vary, with sizes for their open axes: once even and once odd, and larger than a window."""
    attributes = Attributes.of(replacement.node, opset=0)
    span = max(attributes.integers("kernel_shape", [1])) * max(attributes.integers("dilations", [1]))
    room = span + 2 * max(attributes.integers("strides", [1]))

    operands = replacement.operands.values()
    varying = [operand for operand in operands if isinstance(operand, Tensor)]
    are_broadcast = replacement.node.op_type in ("Max", "Min", "PRelu", "Add", "Sub")
    shapes = [operand.shape or () for operand in (operands if are_broadcast else varying)]
    common = functools.reduce(lambda first, second: broadcast_shape(first, second) or (), shapes)

    def sized(x: Tensor, open_size: int) -> Tensor:
        if x.shape is None:
            is_limit = not are_broadcast and x.name != replacement.node.input[0]
            x = replace(x, shape=() if is_limit else common or (OPEN,))
        sizes = [other if own < 0 else own for own, other in zip(shape_of(x)[::-1], (*common[::-1], OPEN))]
        return replace(x, shape=tuple({BATCH: 2, OPEN: open_size}.get(size, size) for size in sizes[::-1]))

    for open_size in (room, room + 1) if OPEN in common else (room,):
        yield [sized(x, open_size) for x in varying]


def _pair(
    model: onnx.ModelProto, replacement: Replacement, inputs: Sequence[Tensor], stored: Mapping[str, onnx.TensorProto]
) -> Runner:
    """A model whose two outputs are the node's and its replacement's.

    A node of doubles runs in float32, as onnxruntime lacks many of these operators for doubles.
    """
    operands = replacement.operands
    is_double = _dtype(replacement) == np.float64
    node = onnx.NodeProto()
    node.CopyFrom(replacement.node)
    node.name = ""
    node.output[:] = [f"{node.output[0]}/expected"]
    read = {name for inner in replacement.nodes for name in inner.input}.difference(operands)
    constants = [stored[name] for name in sorted(read) if name in stored]
    constants += [numpy_helper.from_array(x, name) for name, x in operands.items() if not isinstance(x, Tensor)]
    casts = []
    for name, operand in operands.items():
        if is_double and operand.dtype == np.float64:
            casts.append(helper.make_node("Cast", [name], [f"{name}/single"], to=onnx.TensorProto.FLOAT))
            node.input[:] = [f"{name}/single" if other == name else other for other in node.input]
    graph = helper.make_graph(
        [*casts, node, *replacement.nodes],
        "pair",
        [helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for x in inputs],
        [onnx.ValueInfoProto(name=name) for name in (node.output[0], replacement.node.output[0])],
        constants,
    )
    return Runner(helper.make_model(graph, opset_imports=model.opset_import))


def _dtype(replacement: Replacement) -> np.dtype:
    return replacement.operands[replacement.node.input[0]].dtype


def _widened(values: Array) -> Array:
    """In a type that they can be subtracted in. Tensors may be large, so float32 stays as it is."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def finite_size(values: Array) -> Array:
    return np.where(np.isfinite(values), abs(_widened(values)), 0)


@np.errstate(invalid="ignore", over="ignore")
def require_close(ours: Array, right: Array, allowed: Array, what: str, advice: str = "") -> float:
    """Returns the largest difference. Nothing is asked where the original is not finite."""
    if ours.shape != right.shape:
        raise CheckFailed(f"once rewritten, {what} has shape {ours.shape} instead of {right.shape}")
    difference = np.where(np.isfinite(right), abs(_widened(ours) - right), 0)
    is_wrong = ~(difference <= allowed)
    if is_wrong.any():
        raise CheckFailed(f"once rewritten, {what} gives {ours[is_wrong][0]:g} for {right[is_wrong][0]:g}{advice}")
    return float(difference.max(initial=0))
