"""A point for each piece at which it wins."""

from dataclasses import replace

import numpy as np

from reluc_models.ir.prune import Contest
from reluc_runtime.base.types import Array


def _witnesses(contest: Contest) -> tuple[Array, Array, Array]:
    """For each piece that can win in its own max: its row, the point at which it leads the most, and that lead.

    On an open domain they are sought nearby first, where rounding is smallest.
    """
    everyone = asked = np.arange(len(contest.links))
    found = []
    for box in [contest.box.within(2 * contest.reach), contest.box][: 1 if contest.box.bounded else 2]:
        solutions, points = replace(contest, box=box).leads(asked, everyone)
        wins = solutions.values > 0
        found.append((contest.rows[asked[wins]], points[wins], solutions.values[wins]))
        if not len(asked := asked[~wins]):
            break
    rows, points, leads = map(np.concatenate, zip(*found))
    return rows, points, leads
