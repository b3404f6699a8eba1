"""The pieces of a program's maxima, and two questions about them: which wins at a point, and where can each lead?"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reluc_models.ir.frames import Frames
from reluc_models.ir.piece_tree import piece_tree
from reluc_models.ir.program import Program
from reluc_models.lp.problems import RowRange, maximise
from reluc_models.lp.terms import NO_TREE, RowTree
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches, ceil_log2, owners, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.best_pieces import best_pieces

LARGE_GROUP = 128  # Such a group is worth a call of the kernel. Smaller ones are handled together.
TREE_SIZES = {1: 2048, 2: 2048, 3: 12_000, 4: 12_000}  # In so many variables, a group of this size is worth a tree.
NEARBY = 96  # An LP first tries so many rivals on each side of its piece, in the tree's order.
BATCH_VALUES = 1 << 22
CALL_WORK = 1 << 30  # The multiply-adds in one call of the kernel, during which Ctrl-C has to wait.
CLEAR_LOSS = 1e-6  # In a group's unit: more than an LP's rounding, even at the stand-in for an open side.
NO_PIECE = -1


class Leads(NamedTuple):
    """For each piece that was asked about: how far it can rise above its rivals, and what holds it there."""

    lead: Array  # Negative if it always loses, and NaN if the LP was undecided.
    points: Array  # Where it leads by that much.
    rivals: Array  # Those that are highest there, filled out with NO_PIECE.
    weights: Array  # Their multipliers in the LP.


class _Table(NamedTuple):
    """The rows `G @ (z, t) <= h` that all LPs draw on: `piece(z) <= t` for each piece, and last `sum(z) <= 1`."""

    pieces: Array  # Of each row but the last. A group's pieces have that group's range of rows, in some order.
    row_of: Array  # For each piece.
    tree: RowTree
    G: Array
    h: Array
    lengths: Array  # What each row was divided by.
    lo: Array  # The bounds on (z, t), for each group.
    hi: Array

    @staticmethod
    def of(frames: Frames, offsets: Array) -> "_Table":
        has_tree = _is_worth_a_tree(frames, offsets)
        pieces, tree = piece_tree(frames, offsets) if has_tree else (np.arange(offsets[-1]), NO_TREE)
        slopes = frames.slopes[pieces]
        bias = frames.bias[pieces]
        lengths = 1 + abs(slopes).sum(axis=1)
        piece_rows = np.column_stack([slopes, -np.ones(len(slopes))]) / lengths[:, None]
        # The solver needs bounds on t too. These lie beyond any piece's reach.
        furthest = np.maximum(-frames.lo, frames.hi)[owners(offsets)]
        peak = (abs(slopes) * furthest).sum(axis=1) + abs(bias)
        top = 1 + 2 * np.maximum.reduceat(peak, offsets[:-1])
        return _Table(
            pieces=pieces,
            row_of=pieces.argsort(),
            tree=tree,
            G=np.vstack([piece_rows, np.append(np.ones(slopes.shape[1]), 0.0)]),
            h=np.append(-bias / lengths, 1.0),
            lengths=np.append(lengths, 1.0),
            lo=np.column_stack([frames.lo, -top]),
            hi=np.column_stack([frames.hi, top]),
        )


def _nearby_first(before: tuple[Array, Array], after: tuple[Array, Array]) -> list[RowRange]:
    """The same rows, as the near part of each range and then the far part of each."""
    near_start = np.maximum(before[0], before[1] - NEARBY)
    near_stop = np.minimum(after[1], after[0] + NEARBY)
    return [(near_start, before[1]), (after[0], near_stop), (before[0], near_start), (near_stop, after[1])]


def _is_worth_a_tree(frames: Frames, offsets: Array) -> bool:
    return bool(np.diff(offsets).max(initial=0) >= TREE_SIZES.get(frames.slopes.shape[1], np.inf))


@dataclass(frozen=True, eq=False)
class PieceGroups:
    """Groups of pieces on a domain. A piece goes by its position in `rows`."""

    rows: Array  # Over (1, x).
    offsets: Array
    places: Array  # The position of each piece's link in the program.
    box: Box
    is_coarse: bool = False  # Of its frames.

    @staticmethod
    def of(program: Program, box: Box) -> "PieceGroups":
        """A group for every max that has two or more pieces among its members."""
        links = program.links
        is_piece_of_max = program.is_hard_max[links.target] & program.is_piece[links.source]
        count = np.bincount(links.target[is_piece_of_max], minlength=program.size)
        places = (is_piece_of_max & (count[links.target] > 1)).nonzero()[0]
        return PieceGroups(program.leaf[links.source[places]].toarray(), runs(links.target[places]), places, box)

    def only(self, stays: Array) -> "PieceGroups":
        """The pieces that are marked. Each group must have one."""
        return replace(self, rows=self.rows[stays], offsets=runs(self.group[stays]), places=self.places[stays])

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
        return Frames.of(self.rows, self.offsets, self.box, self.is_coarse)

    @functools.cached_property
    def _table(self) -> _Table:
        return _Table.of(self.frames, self.offsets)

    def winners(self, groups: Array, points: Array) -> Array:
        """The highest piece of `groups[i]` at `points[i]`, which lies in the domain."""
        z = self.frames.to_z(groups, points)
        if _is_worth_a_tree(self.frames, self.offsets):
            return self._winners_by_tree(groups, z)
        return self._winners_by_reading(groups, z)

    def _winners_by_tree(self, groups: Array, z: Array) -> Array:
        """With z fixed, the LP for the least height t ends on the row of the highest piece."""
        table = self._table
        objectives = np.column_stack([np.zeros_like(z), -np.ones(len(z))])
        lo = np.column_stack([z, table.lo[groups, -1]])
        hi = np.column_stack([z, table.hi[groups, -1]])
        ranges = [(self.offsets[groups], self.offsets[groups + 1])]
        solutions = maximise(objectives, table.G, table.h, ranges, lo, hi, table.tree)
        rows = solutions.rows[np.arange(len(z)), np.where(solutions.rows < 0, -1, solutions.multipliers).argmax(axis=1)]
        winners = table.pieces[rows]
        is_undecided = ~np.isfinite(solutions.values) | (rows < 0)
        winners[is_undecided] = self._winners_by_reading(groups[is_undecided], z[is_undecided])
        return winners

    def _winners_by_reading(self, groups: Array, z: Array) -> Array:
        slopes = self.frames.slopes
        bias = self.frames.bias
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

    @np.errstate(over="ignore")
    def leads(self, asked: Array, rivals: Array, stops_at_loss: bool = False) -> Leads:
        """How far each asked piece can lead the other `rivals` of its group. Without one, its lead means nothing.

        For each piece this is an LP over the point z and a height t:

            maximise  piece(z) - t   subject to   rival(z) <= t  for each rival other than the piece

        With `stops_at_loss`, a negative lead may be only an upper bound, and its point then means nothing.
        """
        frames = self.frames
        table = self._table
        group = self.group[asked]
        rival_rows = np.sort(table.row_of[rivals])
        first_rival = rival_rows.searchsorted(self.offsets)  # For each group.

        # Each LP takes its own group's rows, before and after its own piece; and on the simplex, the last row.
        own_row = table.row_of[asked]
        before = (first_rival[group], rival_rows.searchsorted(own_row))
        after = (rival_rows.searchsorted(own_row, "right"), first_rival[group + 1])
        sum_row = (len(rivals), len(rivals) + self.box.simplex)

        tree = table.tree.of_rows(rival_rows)
        rows = np.append(rival_rows, len(self))
        objectives = np.column_stack([frames.slopes[asked], -np.ones(len(asked))])
        ranges = [sum_row, *(_nearby_first(before, after) if len(tree.starts) else [before, after])]
        floors = -frames.bias[asked] - CLEAR_LOSS if stops_at_loss else -np.inf
        sides = (table.lo[group], table.hi[group])
        solutions = maximise(objectives, table.G[rows], table.h[rows], ranges, *sides, tree, floors)

        # The solver names the last row by len(rivals), and a bound by -1. Neither is a piece.
        return Leads(
            lead=(solutions.values + frames.bias[asked]) * frames.unit[group],
            points=frames.to_x(group, solutions.points[:, :-1]),
            rivals=np.append(table.pieces[rival_rows], NO_PIECE)[solutions.rows],
            weights=solutions.multipliers / table.lengths[rows[solutions.rows]],
        )
