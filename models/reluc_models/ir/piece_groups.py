"""The pieces of a program's maxima, and two questions about them: which wins at a point, and where can each lead?"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc_models.ir.program import Program
from reluc_models.lp.problems import FAR, maximise
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches, ceil_log2, owners, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.best_pieces import best_pieces

LARGE_GROUP = 128  # Such a group is worth a call of the kernel. Smaller ones are handled together.
BATCH_VALUES = 1 << 22
NO_PIECE = -1


class Leads(NamedTuple):
    """For each piece that was asked about: how far it can rise above its rivals, and what holds it there."""

    lead: Array  # Negative if it always loses, and NaN if the LP was undecided.
    points: Array  # Where it leads by that much.
    rivals: Array  # Those that are highest there, filled out with NO_PIECE.
    weights: Array  # Their multipliers in the LP.


class Coordinates(NamedTuple):
    """Variables z of about unit size, within lo <= z <= hi, for which (1, x) = basis @ (1, z)."""

    basis: Array
    lo: Array
    hi: Array


def coordinates(box: Box, reach: float) -> Coordinates:
    """Variables for an LP on a domain. `reach` stands in for the width of an open one."""
    d = len(box.lo)
    if box.simplex:  # z is all the inputs but the last, which is 1 less their sum.
        last_input = np.append(1.0, -np.ones(d - 1))
        return Coordinates(np.vstack([np.eye(d), last_input]), np.zeros(d - 1), np.ones(d - 1))
    near = box.within(reach)
    centre = (near.lo + near.hi) / 2
    half_width = (near.hi - near.lo) / 2
    return Coordinates(
        basis=np.vstack([np.eye(1, d + 1), np.column_stack([centre, np.diag(half_width)])]),
        lo=np.where(np.isinf(box.lo), -FAR, -1.0),
        hi=np.where(np.isinf(box.hi), FAR, 1.0),
    )


@dataclass(frozen=True, eq=False)
class PieceGroups:
    """Groups of pieces on a domain. A piece goes by its position in `rows`."""

    rows: Array  # Over (1, x).
    offsets: Array
    places: Array  # The position of each piece's link in the program.
    box: Box

    @staticmethod
    def of(program: Program, box: Box) -> "PieceGroups":
        """A group for every max that has two or more pieces among its members."""
        links = program.links
        is_piece_of_max = program.is_hard_max[links.target] & program.is_piece[links.source]
        count = np.bincount(links.target[is_piece_of_max], minlength=program.size)
        places = (is_piece_of_max & (count[links.target] > 1)).nonzero()[0]
        return PieceGroups(program.leaf[links.source[places]].toarray(), runs(links.target[places]), places, box)

    def __len__(self) -> int:
        """The number of pieces."""
        return len(self.rows)

    @functools.cached_property
    def group(self) -> Array:
        """The group of each piece."""
        return owners(self.offsets)

    @functools.cached_property
    def reach(self) -> float:
        """The scale at which pieces cross, which stands in for the width of an open domain."""
        steepness = abs(self.rows[:, 1:]).sum(axis=1)
        sloped = steepness > 0
        if not sloped.any():
            return 1.0
        return float(np.median(abs(self.rows[sloped, 0]) / steepness[sloped]).clip(1, 1e9))

    def winners(self, groups: Array, points: Array) -> Array:
        """The highest piece of `groups[i]` at `points[i]`."""
        winners = np.empty(len(groups), np.int64)
        sizes = np.diff(self.offsets)[groups]
        is_large = sizes > LARGE_GROUP
        for group in np.unique(groups[is_large]):
            rows = self.rows[self.offsets[group] : self.offsets[group + 1]]
            asked = groups == group
            _, best = best_pieces(rows[:, 1:], rows[:, 0], points[asked])
            winners[asked] = self.offsets[group] + best
        # Small groups of about one size are padded to one table.
        size_class = ceil_log2(sizes)
        for log_size in np.unique(size_class[~is_large]):
            alike = (size_class == log_size).nonzero()[0]
            for part in batches(len(alike), BATCH_VALUES // self.rows.shape[1] // 2**log_size):
                asked = alike[part]
                pieces, _ = padded(self.offsets, groups[asked])
                values = self.rows[pieces, 0] + np.einsum("knd,nd->kn", self.rows[pieces, 1:], points[asked])
                winners[asked] = pieces[values.argmax(axis=0), np.arange(len(asked))]
        return winners

    def leads(self, asked: Array, rivals: Array) -> Leads:
        """How far each asked piece can lead the other `rivals` of its group. They are sorted, and no group lacks one.

        For each piece this is an LP over the point z and a height t:

            maximise  piece(z) - t   subject to   rival(z) <= t  for each rival other than the piece
        """
        basis, lo, hi = coordinates(self.box, self.reach)
        first_rival = np.searchsorted(self.group[rivals], np.arange(len(self.offsets)))  # For each group.
        rows, unit = self._rescaled(basis, origins=rivals[first_rival[:-1]])
        bias = rows[:, 0]
        slopes = rows[:, 1:]
        group = self.group[asked]

        # All the LPs share one table G @ (z, t) <= h. It has a row for each rival, and a last one for sum(z) <= 1.
        lengths = 1 + abs(slopes[rivals]).sum(axis=1)
        rival_rows = np.column_stack([slopes[rivals], -np.ones(len(rivals))]) / lengths[:, None]
        G = np.vstack([rival_rows, np.append(np.ones(len(lo)), 0.0)])
        h = np.append(-bias[rivals] / lengths, 1.0)

        # Each LP takes its own group's rows, before and after its own piece; and on the simplex, the last row.
        place = np.searchsorted(rivals, asked)
        is_rival = np.isin(asked, rivals)
        before = (first_rival[group], place)
        after = (place + is_rival, first_rival[group + 1])
        sum_row = (len(rivals), len(rivals) + self.box.simplex)

        # The solver needs bounds on t too. These lie beyond any rival's reach.
        peak = abs(slopes[rivals]) @ np.maximum(-lo, hi) + bias[rivals].clip(0)
        top = 1 + 2 * np.maximum.reduceat(peak, first_rival[:-1])[group]
        lower = np.column_stack([np.tile(lo, (len(asked), 1)), -top])
        upper = np.column_stack([np.tile(hi, (len(asked), 1)), top])

        objectives = np.column_stack([slopes[asked], -np.ones(len(asked))])
        solutions = maximise(objectives, G, h, [before, after, sum_row], lower, upper)

        z = solutions.points[:, :-1]
        x = (np.column_stack([np.ones(len(z)), z]) @ basis.T)[:, 1:]
        # The solver names the last row by len(rivals), and a bound by -1. Neither is a piece.
        return Leads(
            lead=(solutions.values + bias[asked]) * unit[group],
            points=x.clip(self.box.lo, self.box.hi),
            rivals=np.append(rivals, NO_PIECE)[solutions.rows],
            weights=solutions.multipliers / np.append(lengths, 1)[solutions.rows],
        )

    def _rescaled(self, basis: Array, origins: Array) -> tuple[Array, Array]:
        """The pieces over (1, z), less one piece of their group and in that group's unit; and the units.

        Subtracting one function from a whole group changes no lead. The unit is the geometric mean steepness.
        """
        rows = self.rows @ basis
        rows -= rows[origins][self.group]
        steepness = abs(rows[:, 1:]).sum(axis=1)
        sloped = steepness > 0
        log_total = np.bincount(self.group, np.log(np.where(sloped, steepness, 1)))
        unit = np.exp(log_total / np.bincount(self.group, sloped).clip(1))
        return rows / unit[self.group, None], unit
