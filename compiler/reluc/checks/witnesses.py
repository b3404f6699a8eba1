"""A point for each piece at which it wins."""

from dataclasses import replace

import numpy as np

from reluc_models.ir.piece_groups import PieceGroups
from reluc_runtime.base.types import Array


def _witnesses(groups: PieceGroups) -> tuple[Array, Array, Array]:
    """For each piece that can win in its own max: its row, the point at which it leads the most, and that lead.

    On an open domain they are sought nearby first, where rounding is smallest.
    """
    everyone = asked = np.arange(len(groups))
    found = []
    for box in [groups.box.within(2 * groups.reach), groups.box][: 1 if groups.box.bounded else 2]:
        solutions = replace(groups, box=box).leads(asked, everyone)
        wins = solutions.lead > 0
        found.append((groups.rows[asked[wins]], solutions.points[wins], solutions.lead[wins]))
        if not len(asked := asked[~wins]):
            break
    rows, points, leads = map(np.concatenate, zip(*found))
    return rows, points, leads
