"""Error budgets: how far an envelope may be from the function that it stands for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from reluc_models.expr import algebra
from reluc_models.expr.nodes import Node, the_input
from reluc_models.ir.analysis import output_range
from reluc_models.ir.flatten import flatten
from reluc_models.ir.program import Program
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Box, BoxJson, intersection
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array


class BudgetJson(TypedDict):
    """A budget as it is stored. None stands for an infinite side."""

    below: list[float | None]
    above: list[float | None]
    domain: BoxJson
    halfspaces: list[list[float]]
    certified: bool


@dataclass(frozen=True, eq=False)
class Budget:
    """Each output is at most `below` under the true function and `above` over it; inf where the bound is lost.

    That holds for the x in `box` that also satisfy `halfspaces @ (x, 1) <= 0`. It is an estimate unless `certified`.
    """

    below: Array
    above: Array
    box: Box
    halfspaces: Array
    certified: bool = True

    @staticmethod
    def on(box: Box, below: Array | float, above: Array | float, size: int = 1) -> "Budget":
        """A budget for `size` outputs, throughout a box."""
        no_halfspaces = np.zeros((0, len(box.lo) + 1))
        return Budget(np.zeros(size) + below, np.zeros(size) + above, box, no_halfspaces)

    @staticmethod
    def exact(inputs: int, size: int) -> "Budget":
        return Budget.on(Box.of(None, inputs), 0.0, 0.0, size)

    @property
    def bound(self) -> float:
        return float(max(self.below.max(), self.above.max()))

    def lost(self) -> "Budget":
        """A budget for the same outputs that claims nothing."""
        return Budget.on(Box.of(None, len(self.box.lo)), np.inf, np.inf, len(self.below))

    def plus(self, other: "Budget") -> "Budget":
        """The budget with both errors, where both hold."""
        both = stacked([self, other])
        size = len(self.below)
        below = both.below[:size] + both.below[size:]
        above = both.above[:size] + both.above[size:]
        return replace(both, below=below, above=above)

    def covers(self, lo: Array, hi: Array) -> bool:
        """Whether the budget holds throughout a box."""
        normals = self.halfspaces[:, :-1]
        farthest_corner = np.where(normals > 0, hi, np.where(normals < 0, lo, 0))
        within_halfspaces = ((normals * farthest_corner).sum(axis=1) <= -self.halfspaces[:, -1]).all()
        return bool(self.box.contains(Box(lo, hi)) and within_halfspaces)

    def permuted(self, order: Array) -> "Budget":
        """The budget with input `order[i]` as input i."""
        return replace(self, box=self.box.permuted(order), halfspaces=self.halfspaces[:, np.append(order, -1)])

    def to_json(self) -> BudgetJson:
        def side(errors: Array) -> list[float | None]:
            return [float(error) if error < np.inf else None for error in errors]

        return BudgetJson(
            below=side(self.below),
            above=side(self.above),
            domain=self.box.to_json(),
            halfspaces=self.halfspaces.tolist(),
            certified=self.certified,
        )

    @staticmethod
    def from_json(data: BudgetJson, inputs: int, size: int) -> "Budget":
        def side(errors: list[float | None]) -> Array:
            return np.array([np.inf if error is None else error for error in errors], float).reshape(size)

        return Budget(
            below=side(data["below"]),
            above=side(data["above"]),
            halfspaces=finite(data["halfspaces"], "halfspaces").reshape(-1, inputs + 1),
            box=Box.from_json(data["domain"], inputs),
            certified=data["certified"] is True,
        )


def stacked(budgets: Sequence[Budget]) -> Budget:
    """The budget of several functions side by side: it holds where all of theirs do."""
    boxes = [budget.box for budget in budgets]
    box = intersection(boxes)
    halfspaces = [budget.halfspaces for budget in budgets]
    if simplex := next((each for each in boxes if each.strict), None):  # An intersection forgets that.
        if box.contains(simplex):
            box = simplex
        else:
            sum_less_one = np.append(np.ones(len(box.lo)), -1.0)
            halfspaces.append(np.array([sum_less_one, -sum_less_one]))
    result = Budget(
        below=np.concatenate([budget.below for budget in budgets]),
        above=np.concatenate([budget.above for budget in budgets]),
        box=box,
        halfspaces=np.unique(np.concatenate(halfspaces), axis=0),
        certified=all(budget.certified for budget in budgets),
    )
    return result.lost() if result.box.empty else result


def propagated(program: Program, budget: Budget, gaps: Array | None = None) -> Budget:
    """The budget of a program's outputs, given that of its inputs. `gaps` is how far each max may exceed its own."""
    below, above = errors_of_values(program, budget, gaps)
    return replace(budget, below=below[program.outputs], above=above[program.outputs])


def errors_of_values(
    program: Program, budget: Budget, gaps: Array | None = None, shortfalls: Array | None = None
) -> tuple[Array, Array]:
    """How far each value may be below and above the true one. `shortfalls` is what dropped members added to each max.

    A max is off by no more than its worst member, not by their sum. A negative coefficient swaps the two sides.
    """
    slopes = program.leaf[:, 1:]
    rising = slopes.maximum(0)
    falling = (-slopes).maximum(0)
    for part in (rising, falling):
        part.eliminate_zeros()  # An older scipy stores them, and 0 times a lost bound would be NaN.
    below = rising @ budget.below + falling @ budget.above
    above = rising @ budget.above + falling @ budget.below
    for step in program.linked_steps:
        source_below = below[step.links.source]
        source_above = above[step.links.source]
        if step.is_max:
            shortfall = 0 if shortfalls is None else shortfalls[step.values]
            below[step.values] = np.maximum(step.largest(source_below), shortfall)
            above[step.values] = step.largest(source_above) + (0 if gaps is None else gaps[step.values])
        else:
            factor = abs(step.links.coefficient)
            keeps_sides = step.links.coefficient > 0
            below[step.linked] += step.total(factor * np.where(keeps_sides, source_below, source_above))
            above[step.linked] += step.total(factor * np.where(keeps_sides, source_above, source_below))
    return below, above


def through_operation(build: Callable[..., Node], budgets: Sequence[Budget]) -> Budget:
    """The budget of `build(*operands)`, given the operands'.

    Run on slices of a new input, `build` gives a graph of the operation alone, whose inputs have those errors.
    """
    offsets = offsets_of([len(budget.below) for budget in budgets])
    x = the_input(int(offsets[-1]))
    if len(budgets) == 1:
        return propagated(flatten(build(x)), budgets[0])
    stand_ins = [algebra.select(x, np.arange(start, stop)) for start, stop in zip(offsets[:-1], offsets[1:])]
    return propagated(flatten(build(*stand_ins)), stacked(budgets))


def with_outer_error(passed_on: Budget, outer: Budget, inner: Program, inner_budget: Budget) -> Budget:
    """The budget of a composition: the inner error as the outer function has `passed_on`, plus the `outer` error.

    The outer budget applies at the true inner value, which must stay where that budget holds.
    """
    lo, hi = output_range(inner, inner_budget.box)
    if not outer.covers(lo - inner_budget.above, hi + inner_budget.below):
        return passed_on.lost()
    return replace(
        passed_on,
        below=passed_on.below + outer.below,
        above=passed_on.above + outer.above,
        certified=passed_on.certified and outer.certified,
    )
