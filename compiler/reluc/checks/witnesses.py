"""A *witness* for each piece that can win its max: the point at which it leads the other pieces the most.

A model that lacks the piece is off there by that lead, however small the piece's cell is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reluc_models.ir.piece_groups import PieceGroups
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 20
# An LP takes a few scans of its rivals for each variable, and a few pivots. A pivot's arithmetic is this much slower.
PIVOT_WORK = 8


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Points at which some piece leads, and by how much."""

    points: Array
    leads: Array

    def __len__(self) -> int:
        return len(self.leads)

    def times(self, gains: Array) -> "Witnesses":
        """The same points, with each lead as an output sees it."""
        return Witnesses(self.points, self.leads * gains)

    @staticmethod
    def none(inputs: int) -> "Witnesses":
        return Witnesses(np.zeros((0, inputs)), np.zeros(0))

    @staticmethod
    def joined(parts: Sequence["Witnesses"]) -> "Witnesses":
        return Witnesses(np.vstack([part.points for part in parts]), np.concatenate([part.leads for part in parts]))


def lp_work(rows: Array, inputs: int) -> Array:
    """About how many operations an LP takes that has so many rows."""
    variables = inputs + 1.0
    return variables**2 * (rows + PIVOT_WORK * variables)


def affordable(groups: PieceGroups, pieces: Array, work: float) -> Array:
    """As many of the pieces, from the first on, as so many operations can seek witnesses for. At least one."""
    rivals = np.diff(groups.offsets)[groups.group[pieces]]
    spent = lp_work(rivals, len(groups.box.lo)).cumsum()
    return pieces[: max(1, spent.searchsorted(work, "right"))]


def find_witnesses(groups: PieceGroups, pieces: Array, boxes: Sequence[Box]) -> tuple[Array, Witnesses]:
    """Those of the pieces that can lead, and their witnesses.

    The boxes are bounded and grow. A piece is sought in each until it is found, as rounding is smallest nearby.
    """
    everyone = np.arange(len(groups))
    inputs = len(groups.box.lo)
    found = [pieces[:0]]
    parts = [Witnesses.none(inputs)]
    for box in boxes:
        in_box = replace(groups, box=box)
        for batch in batches(len(pieces), BATCH_VALUES // inputs):
            best = in_box.leads(pieces[batch], rivals=everyone)
            wins = best.lead > 0
            found.append(pieces[batch][wins])
            parts.append(Witnesses(best.points[wins], best.lead[wins]))
        pieces = pieces[~np.isin(pieces, np.concatenate(found))]
    return np.concatenate(found), Witnesses.joined(parts)
