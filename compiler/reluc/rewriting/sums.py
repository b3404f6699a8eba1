"""Formulas over whole tensors, and the maximum of some of them.

A formula stays a sum of tensors with constant weights until a Relu needs its value. So a max of k members takes
k - 1 Relu nodes, and what they carry past one another takes none.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from reluc.lower.trees import Trees, operands
from reluc.pipeline import compile
from reluc.rewriting.linear import Linear
from reluc.rewriting.survey import Tensor
from reluc_models.builders import max_affine
from reluc_runtime.base.types import Array

# The windows along a tensor's rows. Given a kernel, it adds the nodes that take its product with each window.
Windows: TypeAlias = Callable[[Array], Tensor]

ZERO = np.zeros(())
ONE = np.ones(())


@dataclass(frozen=True)
class Sum:
    """A constant plus weighted terms. A tensor's weight broadcasts against it, and that of windows is a kernel."""

    terms: dict[Tensor | Windows, Array]
    constant: Array

    @staticmethod
    def of(value: Tensor | Array) -> "Sum":
        if isinstance(value, Tensor):
            return Sum({value: ONE}, ZERO)
        return Sum({}, value.astype(np.float64))

    def __add__(self, other: "Sum") -> "Sum":
        terms = {term: self.terms.get(term, ZERO) + other.terms.get(term, ZERO) for term in self.terms | other.terms}
        return Sum(terms, self.constant + other.constant)

    def __mul__(self, factor: Array | float) -> "Sum":
        return Sum({term: weight * factor for term, weight in self.terms.items()}, self.constant * factor)

    def __neg__(self) -> "Sum":
        return self * -1.0

    def __sub__(self, other: "Sum") -> "Sum":
        return self + -other

    def written(self, linear: Linear) -> Tensor:
        """Add the nodes that compute it."""
        terms = [(term, weight) for term, weight in self.terms.items() if weight.any()] or list(self.terms.items())
        # The constant goes with the first term, and is free there if that one is scaled anyway.
        terms.sort(key=lambda pair: bool((pair[1] == 1).all()))
        shifts = [self.constant] + [ZERO] * (len(terms) - 1)
        parts = [
            linear.scaled(term, weight, shift) if isinstance(term, Tensor) else linear.scaled(term(weight), ONE, shift)
            for (term, weight), shift in zip(terms, shifts)
        ]
        return functools.reduce(linear.add, parts)


def maximum(linear: Linear, members: Sequence[Sum]) -> Sum:
    """The largest member, entry by entry. The last one is carried by every comparison that it takes part in."""
    program = _trees(len(members)).program
    _, inputs = program.leaf[:, 1:].nonzero()
    values = {value: members[i] for value, i in zip(np.flatnonzero(~program.is_max), inputs)}
    comparisons = np.flatnonzero(program.is_max)
    for comparison, u, v in zip(comparisons, *operands(program, comparisons)):
        unit = linear.relu((values[u] - values[v]).written(linear))
        values[comparison] = values[v] + Sum.of(unit)
    return values[program.outputs[0]]


@functools.cache
def _trees(members: int) -> Trees:
    """Those of the max of so many inputs. They hold everywhere: the box only says which operands to carry."""
    rising = np.arange(members) - members
    return compile(max_affine(np.eye(members), np.zeros(members)), domain=(rising, np.ones(members))).trees
