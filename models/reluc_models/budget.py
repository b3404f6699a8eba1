"""Error budgets: how far an envelope may be from the function that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array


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
    def on(box: Box, below: Any, above: Any, size: int = 1) -> "Budget":
        return Budget(np.zeros(size) + below, np.zeros(size) + above, box, np.zeros((0, len(box.lo) + 1)))

    @property
    def bound(self) -> float:
        return float(max(self.below.max(), self.above.max()))

    def lost(self) -> "Budget":
        return Budget.on(Box.of(None, len(self.box.lo)), np.inf, np.inf, len(self.below))

    def covers(self, lo: Array, hi: Array) -> bool:
        """Whether the budget holds throughout a box."""
        normals = self.halfspaces[:, :-1]
        farthest = (normals * np.where(normals > 0, hi, np.where(normals < 0, lo, 0))).sum(axis=1)
        return bool(
            (lo >= self.box.lo).all() and (hi <= self.box.hi).all() and (farthest <= -self.halfspaces[:, -1]).all()
        )

    def permuted(self, order: Array) -> "Budget":
        """The budget with input `order[i]` as input i."""
        return replace(self, box=self.box.permuted(order), halfspaces=self.halfspaces[:, np.append(order, -1)])

    def to_json(self) -> dict[str, Any]:
        sides = {name: [float(v) if v < np.inf else None for v in getattr(self, name)] for name in ("below", "above")}
        return sides | {
            "domain": self.box.to_json(),
            "halfspaces": self.halfspaces.tolist(),
            "certified": self.certified,
        }

    @staticmethod
    def from_json(data: dict[str, Any], inputs: int, size: int) -> "Budget":
        below, above = (
            np.array([np.inf if v is None else v for v in data[name]], float).reshape(size)
            for name in ("below", "above")
        )
        halfspaces = finite(data["halfspaces"], "halfspaces").reshape(-1, inputs + 1)
        return Budget(below, above, Box.from_json(data["domain"], inputs), halfspaces, data["certified"] is True)


def stacked(budgets: Sequence[Budget]) -> Budget:
    """The budget of several functions side by side: it holds where all of theirs do."""
    box = Box(np.max([b.box.lo for b in budgets], axis=0), np.min([b.box.hi for b in budgets], axis=0))
    below, above, halfspaces = (
        np.concatenate([getattr(b, name) for b in budgets]) for name in ("below", "above", "halfspaces")
    )
    result = Budget(below, above, box, np.unique(halfspaces, axis=0), all(b.certified for b in budgets))
    return result if (box.lo <= box.hi).all() else result.lost()


def carried(program: Program, budget: Budget, gaps: Array | None = None) -> Budget:
    """The budget of a program's outputs, given that of its inputs.

    A max is off by no more than its worst member, not by their sum. `gaps` is how far each value may exceed its own.
    """
    slopes = program.leaf[:, 1:]
    rising, falling = slopes.maximum(0), (-slopes).maximum(0)
    below = rising @ budget.below + falling @ budget.above
    above = rising @ budget.above + falling @ budget.below
    for step, values, starts in program.linked_steps():
        source, weight = program.source[step.links], program.weight[step.links]
        if step.is_max:
            below[values] = np.maximum.reduceat(below[source], starts)
            above[values] = np.maximum.reduceat(above[source], starts) + (0 if gaps is None else gaps[values])
        else:
            below[values] += np.add.reduceat(abs(weight) * np.where(weight > 0, below[source], above[source]), starts)
            above[values] += np.add.reduceat(abs(weight) * np.where(weight > 0, above[source], below[source]), starts)
    return replace(budget, below=below[program.outputs], above=above[program.outputs])
