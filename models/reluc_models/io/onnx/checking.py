"""Holding an import to onnxruntime, first node by node and then as a whole.

A node is read with inputs of its own, and compared at random points. No dead ReLU can hide a misreading
there, and only that node's rounding has to be allowed for. The whole model is then compared at a few points. Its
rounding is bounded along the way, node by node, since the envelope has merged weights that may cancel.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Groups, Input, Node, walk
from reluc_models.expr.reference import reference
from reluc_models.io.onnx.one_node import Operation
from reluc_models.io.onnx.running import CannotRun, Runner
from reluc_models.io.onnx.symbolic import MINUS_INFINITY, PLUS_INFINITY, SymbolicTensor, Value, renumbered
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array

Reading: TypeAlias = Callable[[Operation, Sequence[Value | None]], Sequence[SymbolicTensor]]

# Small points show a node's constants, and large ones its slopes and limits. Each is also tried with its signs turned.
NODE_SCALES = np.array([1e-12, 1.0, 1e12])
MODEL_SCALES = np.array([0.03, 1.0, 30.0])
EXTRA_ROUNDINGS = 8  # Those of a sum's factors: a scale, a square root, a division and so on.
# These are costly to read. On a whole node, reading them anew would give just what composing gives.
READ_ONCE = ("Conv", "ConvTranspose", "Gemm", "MatMul", "AveragePool", "MaxPool")
ADDING_CONSTANTS = ("BatchNormalization", "Gemm", "Mean", "Sum")


class Sample(NamedTuple):
    """Values at a few points, which are the last axis, and how far onnxruntime's rounding may move each."""

    value: Array
    error: Array

    def at(self, index: Array) -> "Sample":
        """An infinity gets the first entry. It loses wherever it is used, so that is never looked at."""
        return Sample(self.value.take(index, axis=0, mode="clip"), self.error.take(index, axis=0, mode="clip"))


class Rounding(NamedTuple):
    """How onnxruntime rounds a sum."""

    limits: np.finfo
    signs_are_random: bool  # Then the errors of n terms add up like sqrt(n), and otherwise like n.

    def of_sum(self, magnitude: Array, terms: int) -> Array:
        """For terms whose absolute values add up to `magnitude`. Past the type's range, anything may happen."""
        count = (4 * np.sqrt(terms) if self.signs_are_random else terms) + EXTRA_ROUNDINGS
        error = count * (float(self.limits.eps) * magnitude + float(self.limits.tiny))
        return np.where(magnitude < float(self.limits.max), error, np.inf)


class Check:
    """The check of one import. It follows the model's tensors at a few points."""

    def __init__(self, x: Input, inputs: Sequence[SymbolicTensor], has_float16: bool) -> None:
        self.rng = np.random.default_rng(0)
        # A float64 model gets float32's slack too, as ONNX stores attributes in float32.
        self.rounding = Rounding(np.finfo(np.float16 if has_float16 else np.float32), signs_are_random=False)
        points = self.rng.normal(size=(x.size, len(MODEL_SCALES))) * MODEL_SCALES
        self.points = points.astype(self.rounding.limits.dtype)
        exact = Sample(self.points.astype(np.float64), np.zeros(self.points.shape))
        self.samples = {tensor: exact.at(tensor.index) for tensor in inputs}

    def read_node(
        self, operation: Operation, inputs: Sequence[Value | None], read: Reading
    ) -> Sequence[SymbolicTensor]:
        """The outputs that `read` makes of a node. Refuses the node if they are wrong."""
        own_inputs = _apart(inputs)
        own_outputs = read(operation, own_inputs)
        if operation.op != "Cast":  # It is read as no change, which holds only up to its type's rounding.
            self._compare_node(operation, own_inputs, own_outputs)

        symbolic = [value for value in inputs if isinstance(value, SymbolicTensor)]
        if operation.op in READ_ONCE and len(symbolic) == 1 and symbolic[0].is_whole_node:
            outputs = [SymbolicTensor(algebra.compose(own.node, symbolic[0].node), own.index) for own in own_outputs]
        else:
            outputs = list(read(operation, inputs))

        given = _joined([self.samples[value] for value in symbolic])
        # This allows for a Cast, and for weights within a node that cancel. It may be loose: each node is judged above.
        largest = abs(given.value).max(axis=0, initial=0)
        start = Sample(given.value, given.error + self.rounding.of_sum(largest, terms=0))
        merged = _merged_size(operation, inputs, largest)
        for output, sample in zip(outputs, _evaluate(own_outputs, start, self.rounding)):
            self.samples[output] = Sample(sample.value, sample.error + self.rounding.of_sum(merged, terms=0))
        return outputs

    def finish(self, model: onnx.ModelProto, folder: Path | None, root: Node, outputs: Sequence[Value]) -> None:
        """Refuse an envelope that differs from the model. If onnxruntime cannot run it, the nodes' checks stand."""
        with contextlib.suppress(CannotRun):
            runner = Runner(model, folder)
            errors = _joined([self._sample(output) for output in outputs]).error
            _require_close(Sample(reference(root, self.points.T).T, errors), runner(self.points.T).T, "the model")
            _require_separate_rows(runner, self.points.T)

    def _sample(self, value: Value) -> Sample:
        if isinstance(value, SymbolicTensor):
            return self.samples[value]
        values = value.astype(np.float64)[..., None].repeat(len(MODEL_SCALES), axis=-1)
        return Sample(values, self.rounding.of_sum(abs(values), terms=1))

    def _compare_node(
        self, operation: Operation, inputs: Sequence[Value | None], outputs: Sequence[SymbolicTensor]
    ) -> None:
        size = sum(value.index.size for value in inputs if isinstance(value, SymbolicTensor))
        shape = (size, len(NODE_SCALES))
        points = self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape) * NODE_SCALES
        points = np.hstack([points, -points]).astype(np.float32).astype(np.float64)
        at_points = [[_at_point(value, point) for value in inputs] for point in points.T]
        try:
            run = operation._replace(outputs=len(outputs)).in_widest_type(at_points[0])
        except CannotRun:  # Such as a pool with more padding than window. The operator's definition has to do.
            return
        results = [run(arrays) for arrays in at_points]

        rounding = Rounding(np.finfo(np.float32), signs_are_random=True)
        largest = abs(points).max(axis=0, initial=0)
        underflow = size * float(rounding.limits.tiny) * largest  # Of weights, in float32.
        for position, ours in enumerate(_evaluate(outputs, Sample(points, np.zeros(points.shape)), rounding)):
            theirs = np.stack([result[position] for result in results], axis=-1)
            cancelled = EXTRA_ROUNDINGS * float(np.finfo(theirs.dtype).eps) * _merged_size(operation, inputs, largest)
            _require_close(Sample(ours.value, ours.error + underflow + cancelled), theirs, "it")


def _apart(inputs: Sequence[Value | None]) -> list[Value | None]:
    """The inputs, with each symbolic one as a stretch of a new input node."""
    offsets = offsets_of([value.index.size if isinstance(value, SymbolicTensor) else 0 for value in inputs])
    x = Input(int(offsets[-1]))
    return [
        SymbolicTensor(x, renumbered(value.index, np.arange(first, end).reshape(value.shape)))
        if isinstance(value, SymbolicTensor)
        else value
        for value, first, end in zip(inputs, offsets, offsets[1:])
    ]


def _at_point(value: Value | None, point: Array) -> Array | None:
    """An input that `_apart` made, as an array."""
    if not isinstance(value, SymbolicTensor):
        return value
    is_infinite = [value.index == MINUS_INFINITY, value.index == PLUS_INFINITY]
    return np.select(is_infinite, [-np.inf, np.inf], point[value.index.clip(0)])


def _merged_size(operation: Operation, inputs: Sequence[Value | None], largest_input: Array) -> Array:
    """How large the terms may be that a node's reading merges into one weight or bias. They may cancel."""
    op = operation.op
    if op == "Einsum":
        return _product_size(inputs) * largest_input
    if op == "Gemm" and all(isinstance(factor, np.ndarray) for factor in inputs[:2]):
        return np.array(abs(operation.attributes.number("alpha", 1.0)) * _product_size(inputs))
    added = [value for value in inputs if isinstance(value, np.ndarray) and op in ADDING_CONSTANTS]
    return np.array(sum(float(abs(array).max(initial=0)) for array in added))


def _product_size(inputs: Sequence[Value | None]) -> float:
    """No sum of products of the constants' elements is larger."""
    return math.prod(float(abs(value).sum(dtype=np.float64)) for value in inputs if isinstance(value, np.ndarray))


def _joined(samples: Sequence[Sample]) -> Sample:
    """The samples, flattened and joined: shape (entries, points)."""
    points = samples[0].value.shape[-1]
    if len(samples) == 1:  # Spare the copy.
        return Sample(samples[0].value.reshape(-1, points), samples[0].error.reshape(-1, points))
    values = np.concatenate([sample.value.reshape(-1, points) for sample in samples])
    errors = np.concatenate([sample.error.reshape(-1, points) for sample in samples])
    return Sample(values, errors)


def _evaluate(tensors: Sequence[SymbolicTensor], x: Sample, rounding: Rounding) -> list[Sample]:
    """The tensors at the points x. They are the outputs of one ONNX node, so they share their own node."""
    root = tensors[0].node
    known: dict[Node, Sample] = {}
    for node in walk(root):
        if isinstance(node, Input):
            known[node] = x
            continue
        arg = _joined([known[arg] for arg in node.args])
        if isinstance(node, Affine):
            sizes = abs(node.weights)
            magnitude = sizes @ (abs(arg.value) + arg.error) + abs(node.bias)[:, None]
            terms = sizes.shape[1] if isinstance(sizes, np.ndarray) else np.diff(sizes.indptr).max(initial=0)
            value = node.weights @ arg.value + node.bias[:, None]
            inherited = sizes @ arg.error if arg.error.any() else 0.0
            known[node] = Sample(value, inherited + rounding.of_sum(magnitude, terms))
        else:
            known[node] = _maxima(node, arg)
    return [known[root].at(tensor.index) for tensor in tensors]


def _maxima(node: Groups, arg: Sample) -> Sample:
    """It goes one point at a time, since a pool has many times more members than entries."""
    starts = node.offsets[:-1]
    sizes = np.diff(node.offsets)
    shape = (node.size, arg.value.shape[1])
    result = Sample(np.empty(shape), np.zeros(shape))
    for point in range(shape[1]):
        values = arg.value[node.members, point]
        result.value[:, point] = np.maximum.reduceat(values, starts)
        if arg.error[:, point].any():
            # A member's error counts only as far as it could lift that member above the winner.
            values -= result.value[:, point].repeat(sizes)
            values += arg.error[node.members, point]
            result.error[:, point] = np.maximum.reduceat(values, starts)
    return result


def _require_close(ours: Sample, theirs: Array, what: str) -> None:
    advice = "export the model again, with another opset and with explicit pads"
    if ours.value.shape != theirs.shape:
        shapes = f"shape {list(ours.value.shape[:-1])} where onnxruntime gives {list(theirs.shape[:-1])}"
        raise Error(f"as reluc reads {what}, it gives {shapes}; {advice}")
    is_off = (abs(ours.value - theirs) > ours.error) & np.isfinite(theirs)
    if is_off.any():
        values = f"{ours.value[is_off][0]:.9g} where onnxruntime gives {theirs[is_off][0]:.9g}"
        raise Error(f"as reluc reads {what}, it gives {values}; {advice}")


def _require_separate_rows(runner: Runner, points: Array) -> None:
    """Refuse a model that gives a row for each row of a batch, but makes it from the other rows too.

    One row stays while the other changes. It is the same arithmetic on the same memory, so not one bit may change.
    """
    batched = [value.name for value in runner.inputs if _has_open_axis(value)]
    if not batched:
        return
    singles = [runner.feeds(point) for point in (*points, *-points)]
    alone = runner.run(singles[0])
    for kept, changed in ((0, 1), (1, 0)):
        feeds = {name: array.repeat(2, axis=0) if name in batched else array for name, array in singles[1].items()}
        before = runner.run(feeds)
        for other in singles:
            for name in batched:
                feeds[name][changed] = other[name][0]
            for single, old, new in zip(alone, before, runner.run(feeds)):
                has_rows = single.shape[:1] == (1,) and new.shape == (2, *single.shape[1:])
                if has_rows and not np.array_equal(old[kept], new[kept], equal_nan=True):
                    raise Error(
                        "the model mixes the rows of its open first axis, so it is not a function of one point; "
                        "export it with a fixed size there"
                    )


def _has_open_axis(value: onnx.ValueInfoProto) -> bool:
    return any(axis.dim_value < 1 for axis in value.type.tensor_type.shape.dim[:1])
