"""A running bound on the rounding error of the ReLU forms, at given points.

It evaluates the trees step by step, and keeps three numbers for each value at each point:

    value       what it is, in float64
    magnitude   the sum of the absolute values of the terms that the file adds up to get it
    error       how far the file's result may be from it

Errors are counted in *roundoffs*: one roundoff is the largest relative error of one operation in the file's type.
There are two assumptions, which make this far tighter than the worst case, and no proof.

1. Separate roundings are independent. So errors a and b combine to sqrt(a^2 + b^2).
2. A sum of n terms rounds by  2 * magnitude + sqrt(n) * |value|.  The first part is for rounding each term's weight
   and product. The second is for the n additions, each of which rounds at about the size of the result.

That describes the `relu` form. The `dense` form borrows the same figure, with its shifts of x added. Its layers group
the terms in other ways, so that is a third assumption. Nothing derives it, and the tests only see it hold.
"""

from typing import NamedTuple

import numpy as np

from reluc.lower.trees import Trees
from reluc_models.ir.program import Program, Step
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 23
ROUNDINGS_PER_TERM = 2  # That of its weight, and that of its product.


class _Running(NamedTuple):
    """The three numbers, each of shape (values, points). Each step fills in its own rows."""

    value: Array
    magnitude: Array
    error: Array


@np.errstate(over="ignore", invalid="ignore")
def rounding_bound(trees: Trees, points: Array, dtype: str, shifted: Box | None = None) -> Array:
    """The bound at each of n points, as (n, outputs).

    Args:
        trees: The comparisons that the file computes.
        points: Of shape (n, inputs).
        dtype: The file's type.
        shifted: For a layered form, the box whose sides x is measured from while it is carried across layers.
    """
    program = trees.program
    x = np.vstack([np.ones(len(points)), points.T])  # A column (1, x) for each point, as the leaves take it.
    x_magnitude = abs(x)
    if shifted is not None:  # There x is lo + relu(x - lo), or the like with hi, so the side is one more term.
        x_magnitude[1:] += _largest_finite_side(shifted)[:, None]
    roundoff = float(np.finfo(dtype).eps) / 2
    errors = [
        _output_errors(program, x[:, batch], x_magnitude[:, batch], roundoff)
        for batch in batches(len(points), BATCH_VALUES // program.size)
    ]
    return roundoff * np.hstack(errors).T


def _largest_finite_side(box: Box) -> Array:
    """For each input, the larger of |lo| and |hi|, leaving out an open side."""
    sides = abs(np.array([box.lo, box.hi]))
    return np.where(np.isfinite(sides), sides, 0).max(axis=0)


def _output_errors(program: Program, x: Array, x_magnitude: Array, roundoff: float) -> Array:
    """The outputs' errors in roundoffs, as (outputs, points)."""
    leaves = program.leaf @ x  # Every value starts as its leaf.
    running = _Running(value=leaves, magnitude=abs(program.leaf) @ x_magnitude, error=np.empty_like(leaves))
    terms = program.leaf_entries + program.fan_in
    for step in program.steps:
        if step.is_max:
            _run_comparisons(running, step, roundoff)
        else:
            _run_sums(running, step, program, terms[step.values])
    return running.error[program.outputs]


def _run_comparisons(running: _Running, step: Step, roundoff: float) -> None:
    """A step of comparisons, each `v + relu(u - v)`.

    If the unit relu(u - v) is surely 0, the result is the computed v, with v's error and nothing more.

    Otherwise the result is the max of the computed u and v, plus the rounding of this one step. A max is off by no more
    than its worse operand. So the errors of the operands do not add up through a tree.
    """
    value, magnitude, error = running
    u = step.links.source[0::2]
    v = step.links.source[1::2]
    results = step.values

    # Each result starts as its v.
    value[results] = value[v]
    magnitude[results] = magnitude[v]
    error[results] = error[v]

    difference = value[u] - value[results]
    own_rounding = ROUNDINGS_PER_TERM * (magnitude[u] + magnitude[results])  # u - v has the terms of both.
    error_of_u = error[u]
    error_of_v = error[results]
    # The unit is surely 0 only if u - v is below 0 by more than all the errors in it.
    may_be_on = difference > -roundoff * (error_of_u + error_of_v + own_rounding)
    error_if_on = _combined(np.maximum(error_of_u, error_of_v), own_rounding)
    np.copyto(error[results], error_if_on, where=may_be_on)

    np.maximum(value[results], value[u], out=value[results])
    magnitude[results] += difference.clip(0)  # The unit is one more term.


def _run_sums(running: _Running, step: Step, program: Program, terms: Array) -> None:
    """A step of sums, each `leaf + weights @ sources`, with so many `terms` in all."""
    value, magnitude, error = running
    sums = step.values
    if not len(step.links):  # They are pieces, so they inherit no error.
        error[sums] = _rounding_of_sums(value[sums], magnitude[sums], terms)
        return

    sources, weights = program.link_matrix(sums)
    value[sums] += weights @ value[sources]
    weights.data = abs(weights.data)
    magnitude[sums] += weights @ abs(value[sources])
    weights.data **= 2
    inherited = np.sqrt(weights @ error[sources] ** 2)  # Each source's error times its weight, all combined.
    error[sums] = _combined(inherited, _rounding_of_sums(value[sums], magnitude[sums], terms))


def _rounding_of_sums(value: Array, magnitude: Array, terms: Array) -> Array:
    """The second assumption."""
    return ROUNDINGS_PER_TERM * magnitude + np.sqrt(terms)[:, None] * abs(value)


def _combined(a: Array, b: Array) -> Array:
    """The first assumption."""
    return np.sqrt(a * a + b * b)
