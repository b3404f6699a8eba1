"""Cells, which are parts of regions, and the two questions about them that LPs answer.

A cell is where some rows are at most 0 even with their margins added. That has |u| in it, so the LPs are over u's
positive and negative parts, in which it is affine:

    row @ (u, 1) + margin @ (|u|, 1)  =  (row + margin) @ p + (margin - row) @ q + ...,   for u = p - q and p, q >= 0

A margin only ever counts against a point, so an optimum has p or q at 0 on each axis. Such a row is called *split*.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reluc_models.laws.margins import LP_ROUNDING
from reluc_models.lp.problems import maximise
from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array

DEEP = 16.0  # A ball this many times its region's distance from 0, or 1, is large enough. So it stays near 0.
NEARER = 1e-16  # Among equally deep points, the nearest to 0 wins by this much.
NO_CUT = -1


def split(rows: Array, margins: Array) -> Array:
    """Rows over (u, 1), plus margins over (|u|, 1), as rows over (p, q, 1)."""
    slopes = rows[..., :-1]
    spread = margins[..., :-1]
    return np.concatenate([spread + slopes, spread - slopes, rows[..., -1:] + margins[..., -1:]], axis=-1)


def split_points(points: Array) -> Array:
    """(p, q, 1) for each point u."""
    return np.concatenate([points.clip(0), (-points).clip(0), np.ones((*points.shape[:-1], 1))], axis=-1)


class Dips(NamedTuple):
    depths: Array  # 0 if there is no dip, and infinite if the LP gave no answer.
    points: Array  # Where a dip is deepest.


class Balls(NamedTuple):
    """For each cell, the largest ball in it."""

    is_empty: Array  # Whether it is known to have no interior.
    points: Array  # The centre.
    cuts: Array  # The cuts that hold the ball, by their place in `Cells.cuts`, filled out with NO_CUT.


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell i is the part of region `region[i]` that obeys the cuts `cut_offsets[i]:cut_offsets[i + 1]`."""

    # For each region.
    facets: Array  # Split rows.
    facet_offsets: Array
    lo: Array  # Its bounding box, which is finite.
    hi: Array

    # For each cell.
    region: Array
    cuts: Array  # Split rows.
    cut_offsets: Array

    @staticmethod
    def whole(facets: Array, offsets: Array, lo: Array, hi: Array) -> "Cells":
        """A cell for each region."""
        return Cells(facets, offsets, lo, hi, np.arange(len(lo)), facets[:0], np.zeros(len(lo) + 1, np.int64))

    def __len__(self) -> int:
        return len(self.region)

    def __getitem__(self, chosen: Array) -> "Cells":
        sizes = np.diff(self.cut_offsets)[chosen]
        cuts = self.cuts[spans(self.cut_offsets[:-1][chosen], sizes)]
        return replace(self, region=self.region[chosen], cuts=cuts, cut_offsets=offsets_of(sizes))

    def cut(self, rows: Array, counts: Array | None = None) -> "Cells":
        """The cells with these split rows as further cuts: `counts` of them for each in turn, by default one."""
        added = np.arange(len(self) + 1) if counts is None else offsets_of(counts)
        cell = owners(added)
        reach = np.maximum(-self.lo, self.hi).max(axis=1).clip(1)[self.region[cell]]
        # A row with next to no slope is scaled by its constant, so that it never lies much further out than the box.
        lengths = np.maximum(abs(rows[:, :-1]).max(axis=1), abs(rows[:, -1]) / reach)
        scaled = rows / np.where(lengths > 0, lengths, 1)[:, None] + LP_ROUNDING
        cuts = np.insert(self.cuts, self.cut_offsets[1:][cell], scaled, axis=0) if len(self.cuts) else scaled
        return replace(self, cuts=cuts, cut_offsets=self.cut_offsets + added)

    def dips(self, rows: Array, cell: Array) -> Dips:
        """How far the split row `rows[i]` goes below 0 on `cell[i]`."""
        lengths = abs(rows[:, :-1]).max(axis=1)
        lengths[lengths == 0] = 1
        objectives = rows[:, :-1] / -lengths[:, None]
        constants = rows[:, -1] / lengths
        table = np.vstack([self.facets, self.cuts])
        lo, hi = self._bounds(cell)
        # An LP may stop as soon as it knows that there is no dip.
        found = maximise(objectives, table[:, :-1], -table[:, -1], self._ranges(cell), lo, hi, floors=constants)
        p, q = np.hsplit(found.points, 2)
        depths = np.where(np.isnan(found.values), np.inf, (found.values - constants).clip(0) * lengths)
        return Dips(depths, p - q)

    def balls(self) -> Balls:
        """The LP is over (p, q, radius): maximise the radius, subject to row + radius <= 0 for every row."""
        everyone = np.arange(len(self))
        table = np.vstack([self.facets, self.cuts])
        G = np.column_stack([table[:, :-1], np.ones(len(table))])
        lo, hi = self._bounds(everyone)
        least = -4 * hi.shape[1] * hi.max(axis=1, initial=1)  # No cut asks for less, so every LP is feasible.
        most = DEEP * lo.max(axis=1, initial=1)
        objectives = np.full((len(self), G.shape[1]), -NEARER)
        objectives[:, -1] = 1
        box = np.column_stack([lo, least]), np.column_stack([hi, most])
        found = maximise(objectives, G, -table[:, -1], self._ranges(everyone), *box)

        p, q = np.hsplit(found.points[:, :-1], 2)
        has_no_radius = ~np.isnan(found.values) & (found.points[:, -1] <= 0)
        cuts = (found.rows - len(self.facets)).clip(NO_CUT)
        return Balls(is_empty=has_no_radius | (found.values == -np.inf), points=p - q, cuts=cuts)

    def hold(self, points: Array) -> Array:
        """Whether each of `points[i]`, an array of (cells, points, d), is in cell i."""
        in_box = (self.lo[self.region, None] <= points) & (points <= self.hi[self.region, None])
        is_inside = np.logical_and.reduce(in_box, axis=2)
        table = np.vstack([self.facets, self.cuts])
        parts = split_points(points)
        for starts, stops in self._ranges(np.arange(len(self))):
            # The first row of every cell, then the second of those that have one, and so on.
            for rank in range(np.max(stops - starts, initial=0)):
                cell = np.flatnonzero(starts + rank < stops)
                is_inside[cell] &= np.vecdot(parts[cell], table[starts[cell] + rank, None]) <= 0
        return is_inside

    def _ranges(self, cell: Array) -> list[tuple[Array, Array]]:
        """Each cell's rows, in a table of the facets and then the cuts."""
        region = self.region[cell]
        cut_offsets = len(self.facets) + self.cut_offsets
        facets = (self.facet_offsets[region], self.facet_offsets[region + 1])
        return [facets, (cut_offsets[cell], cut_offsets[cell + 1])]

    def _bounds(self, cell: Array) -> tuple[Array, Array]:
        """The least and the most of (p, q)."""
        region = self.region[cell]
        return np.hstack([self.lo, -self.hi]).clip(0)[region], np.hstack([self.hi, -self.lo]).clip(0)[region]
