"""A *witness* for each piece that can win its max: the point at which it leads the other pieces the most.

A model that lacks the piece is off there by that lead, however small the piece's cell is.
"""

from dataclasses import dataclass, replace

import numpy as np

from reluc_models.ir.piece_groups import PieceGroups
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Witnesses:
    """The pieces that can win, each with its witness."""

    pieces: Array  # Rows over (1, x).
    points: Array
    leads: Array  # How far each piece is above the next highest, at its point.
    nearby: Box  # Where they were sought first: the domain, with its open sides closed a little past most crossings.

    def __len__(self) -> int:
        return len(self.pieces)


def find_witnesses(groups: PieceGroups) -> Witnesses:
    """Solve an LP for each piece. On an open domain it looks nearby first, where rounding is smallest."""
    nearby = groups.box.within(2 * groups.reach)
    boxes = [nearby] if groups.box.bounded else [nearby, groups.box]

    everyone = np.arange(len(groups))
    points = np.empty((len(groups), len(nearby.lo)))
    leads = np.empty(len(groups))
    found = everyone[:0]
    sought = everyone
    for box in boxes:
        if not len(sought):
            break
        best = replace(groups, box=box).leads(sought, rivals=everyone)
        points[sought] = best.points
        leads[sought] = best.lead
        wins = best.lead > 0
        found = np.append(found, sought[wins])
        sought = sought[~wins]
    return Witnesses(pieces=groups.rows[found], points=points[found], leads=leads[found], nearby=nearby)
