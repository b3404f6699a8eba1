"""The pieces of a program's maxima, and two questions about them: which wins at a point, and where can each lead?"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc_models.ir.frames import Frames
from reluc_models.ir.program import Program
from reluc_models.lp.problems import FAR, maximise
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches, ceil_log2, owners, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.best_pieces import best_pieces

LARGE_GROUP = 128  # Such a group is worth a call of the kernel. Smaller ones are handled together.
BATCH_VALUES = 1 << 22
CALL_WORK = 1 << 30  # The multiply-adds in one call of the kernel, during which Ctrl-C has to wait.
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


class _Table(NamedTuple):
    """The rows `G @ (z, t) <= h` that all LPs draw on: `piece(z) <= t` for each piece, and last `sum(z) <= 1`."""

    G: Array
    h: Array
    lengths: Array  # What each row was divided by.
    lo: Array  # The bounds on (z, t), for each group.
    hi: Array

    @staticmethod
    def of(frames: Frames, offsets: Array) -> "_Table":
        slopes = frames.slopes
        lengths = 1 + abs(slopes).sum(axis=1)
        piece_rows = np.column_stack([slopes, -np.ones(len(slopes))]) / lengths[:, None]
        # The solver needs bounds on t too. These lie beyond any piece's reach.
        furthest = np.maximum(-frames.lo, frames.hi)[owners(offsets)]
        peak = (abs(slopes) * furthest).sum(axis=1) + abs(frames.bias)
        top = 1 + 2 * np.maximum.reduceat(peak, offsets[:-1])
        return _Table(
            G=np.vstack([piece_rows, np.append(np.ones(slopes.shape[1]), 0.0)]),
            h=np.append(-frames.bias / lengths, 1.0),
            lengths=np.append(lengths, 1.0),
            lo=np.column_stack([frames.lo, -top]),
            hi=np.column_stack([frames.hi, top]),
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
    def frames(self) -> Frames:
        """The pieces as the LPs see them."""
        return Frames.of(self.rows, self.offsets, self.box)

    @functools.cached_property
    def _table(self) -> _Table:
        return _Table.of(self.frames, self.offsets)

    def winners(self, groups: Array, points: Array) -> Array:
        """The highest piece of `groups[i]` at `points[i]`, which lies in the domain."""
        slopes = self.frames.slopes
        bias = self.frames.bias
        z = self.frames.to_z(groups, points)
        winners = np.empty(len(groups), np.int64)
        sizes = np.diff(self.offsets)[groups]
        is_large = (sizes > LARGE_GROUP) & (z.size > 0)
        for group in np.unique(groups[is_large]):
            own = slice(self.offsets[group], self.offsets[group + 1])
            alike = (groups == group).nonzero()[0]
            for part in batches(len(alike), CALL_WORK // slopes[own].size):
                _, best = best_pieces(slopes[own], bias[own], z[alike[part]])
                winners[alike[part]] = own.start + best
        # Small groups of about one size are padded to one table.
        size_class = ceil_log2(sizes)
        for log_size in np.unique(size_class[~is_large]):
            alike = ((size_class == log_size) & ~is_large).nonzero()[0]
            for part in batches(len(alike), BATCH_VALUES // self.rows.shape[1] // 2**log_size):
                asked = alike[part]
                pieces, _ = padded(self.offsets, groups[asked])
                values = bias[pieces] + np.einsum("knd,nd->kn", slopes[pieces], z[asked])
                winners[asked] = pieces[values.argmax(axis=0), np.arange(len(asked))]
        return winners

    def leads(self, asked: Array, rivals: Array) -> Leads:
        """How far each asked piece can lead the other `rivals` of its group. They are sorted, and no group lacks one.

        For each piece this is an LP over the point z and a height t:

            maximise  piece(z) - t   subject to   rival(z) <= t  for each rival other than the piece
        """
        frames = self.frames
        table = self._table
        group = self.group[asked]
        first_rival = np.searchsorted(rivals, self.offsets)  # For each group.

        # Each LP takes its own group's rows, before and after its own piece; and on the simplex, the last row.
        place = np.searchsorted(rivals, asked)
        before = (first_rival[group], place)
        after = (np.searchsorted(rivals, asked, "right"), first_rival[group + 1])
        sum_row = (len(rivals), len(rivals) + self.box.simplex)

        rows = np.append(rivals, len(self))
        objectives = np.column_stack([frames.slopes[asked], -np.ones(len(asked))])
        ranges = [before, after, sum_row]
        solutions = maximise(objectives, table.G[rows], table.h[rows], ranges, table.lo[group], table.hi[group])

        # The solver names the last row by len(rivals), and a bound by -1. Neither is a piece.
        return Leads(
            lead=(solutions.values + frames.bias[asked]) * frames.unit[group],
            points=frames.to_x(group, solutions.points[:, :-1]),
            rivals=np.append(rivals, NO_PIECE)[solutions.rows],
            weights=solutions.multipliers / table.lengths[rows[solutions.rows]],
        )
