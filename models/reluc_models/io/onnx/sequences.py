"""Sequences of tensors, which torch writes for chunk, split and stack. A sequence is a list."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.symbolic import Value
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

SEQUENCE_OPERATORS = {
    *("SequenceEmpty", "SequenceConstruct", "SplitToSequence"),
    *("SequenceInsert", "SequenceErase", "SequenceAt", "SequenceLength", "ConcatFromSequence"),
}


class Apply(Protocol):
    """Gives the outputs of an ordinary operator of opset 13."""

    def __call__(self, op: str, *inputs: Value, outputs: int = 1, **attributes: int) -> Sequence[Value]: ...


def make_sequence(op: str, attributes: Attributes, inputs: list[Value], apply: Apply) -> list[Value]:
    """The result of an operator that starts from tensors."""
    if op != "SplitToSequence":
        return inputs
    x, *given = inputs
    axis = attributes.integer("axis", 0)
    sizes = _sizes(x.shape[axis], _constant(given[0]) if given else np.array(1))
    parts = apply("Split", x, sizes, outputs=len(sizes), axis=axis)
    if given or attributes.flag("keepdims", default=True):
        return list(parts)
    return [apply("Squeeze", part, np.array([axis]))[0] for part in parts]


def use_sequence(
    op: str, attributes: Attributes, sequence: list[Value], inputs: list[Value], apply: Apply
) -> Value | list[Value]:
    """The result of an operator whose first input is a sequence. `inputs` are its others."""
    if op == "SequenceLength":
        return np.array(len(sequence))
    if op == "SequenceAt":
        return sequence[_constant(inputs[0]).item()]
    if op == "ConcatFromSequence":
        axis = attributes.integer("axis")
        if attributes.flag("new_axis"):
            sequence = [apply("Unsqueeze", part, np.array([axis]))[0] for part in sequence]
        return apply("Concat", *sequence, axis=axis)[0]
    changed = list(sequence)
    if op == "SequenceInsert":
        changed.insert(_constant(inputs[1]).item() if inputs[1:] else len(sequence), inputs[0])
    elif op == "SequenceErase":
        del changed[_constant(inputs[0]).item() if inputs else -1]
    else:
        raise Error("it takes no sequence")
    return changed


def _sizes(length: int, split: Array) -> Array:
    """The size of each part. `split` lists them, or gives one size for all but the last."""
    if split.ndim:
        return split.astype(np.int64)
    return np.diff([*range(0, length, split.item()), length])


def _constant(value: Value) -> Array:
    if not isinstance(value, np.ndarray):
        raise Error("its positions and sizes must not depend on the model's input")
    return value
