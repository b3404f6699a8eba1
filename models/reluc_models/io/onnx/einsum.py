"""Einsum, with one operand that depends on the model's input."""

import math
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.symbolic import NOT_LINEAR, SymbolicTensor, Value, require_size
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array


class Equation(NamedTuple):
    """An equation with a letter for every axis: it has no ellipsis, and states its output."""

    operands: list[str]
    output: str
    sizes: dict[str, int]

    @staticmethod
    def of(attributes: Attributes, shapes: Sequence[tuple[int, ...]]) -> "Equation":
        """
        >>> Equation.of(Attributes({"equation": "...j, kj"}, opset=13), [(5, 2), (3, 2)])
        Equation(operands=['Zj', 'kj'], output='Zk', sizes={'Z': 5, 'j': 2, 'k': 3})
        """
        text = attributes.text("equation", "").replace(" ", "")
        left, arrow, output = text.partition("->")
        written = left.split(",")
        if not arrow:
            output = "..." + "".join(sorted(letter for letter in string.ascii_letters if left.count(letter) == 1))

        spare = "".join(letter for letter in string.ascii_letters if letter not in text)
        hidden = [len(shape) - len(operand.replace("...", "")) for operand, shape in zip(written, shapes)]
        operands = [operand.replace("...", spare[len(spare) - count :]) for operand, count in zip(written, hidden)]
        if len(written) != len(shapes) or any(len(operand) != len(shape) for operand, shape in zip(operands, shapes)):
            raise Error(f"the equation {show(text)} does not fit its inputs")

        sizes: dict[str, int] = {}
        for operand, shape in zip(operands, shapes):
            for letter, size in zip(operand, shape):
                sizes[letter] = max(size, sizes.get(letter, 0))  # An axis of size 1 is broadcast.
        return Equation(operands, output.replace("...", spare[len(spare) - max(hidden) :]), sizes)

    @property
    def steps(self) -> int:
        return math.prod(self.sizes.values())


def einsum(attributes: Attributes, *values: Value) -> SymbolicTensor:
    equation = Equation.of(attributes, [value.shape for value in values])
    operands = list(zip(equation.operands, values))
    symbolic = [(letters, value) for letters, value in operands if isinstance(value, SymbolicTensor)]
    if len(symbolic) > 1:
        raise Error(NOT_LINEAR)
    own_letters, x = symbolic[0]
    factors = [(letters, value.astype(np.float64)) for letters, value in operands if isinstance(value, np.ndarray)]

    # Each output is a sum over those axes of x that the output lacks.
    summed = "".join(dict.fromkeys(letter for letter in own_letters if letter not in equation.output))
    order = equation.output + summed
    shape = [equation.sizes[letter] for letter in order]
    require_size(shape, "a linear map")
    index = np.broadcast_to(_product([(own_letters, x.index)], order), shape)
    weights = np.broadcast_to(_product(factors or [("", np.ones(()))], order), shape)
    as_sums = (*shape[: len(equation.output)], -1)
    return x.weighted_sum(index.reshape(as_sums), weights.reshape(as_sums))


def _product(factors: list[tuple[str, Array]], order: str) -> Array:
    """The product, with an axis for each letter of `order` and summed over the others. An axis that none has is 1."""
    left = ",".join(letters for letters, _ in factors)
    kept = "".join(letter for letter in order if letter in left)
    product = np.einsum(f"{left}->{kept}", *(array for _, array in factors), optimize=True)
    return np.expand_dims(product, [axis for axis, letter in enumerate(order) if letter not in kept])
