"""A partition into polyhedral regions, and the questions about it that LPs answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reluc_models.lp.polytopes import deepest, unit_rows
from reluc_models.lp.problems import FAR, Solutions, maximise
from reluc_runtime.base.errors import Error, show_point
from reluc_runtime.base.ragged import batches, offsets_of, owners, spans
from reluc_runtime.base.types import Array

THIN = 1e-10  # A region with no larger ball in it has no interior.
TOUCHING = 1e-9
BATCH_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Regions:
    """Region r is `H @ u <= h` over the rows `offsets[r]:offsets[r + 1]`, where `x = centre + half * u`.

    In u the finite extent of the whole is about [-1, 1]^d. `lo` and `hi` bound each region, `inside` is a point deep
    in it, and `numbers` is its place in the user's list.
    """

    H: Array
    h: Array
    offsets: Array
    lo: Array
    hi: Array
    inside: Array
    numbers: Array
    centre: Array
    half: Array

    @staticmethod
    def of(H: Array, h: Array, offsets: Array, lo: Array, hi: Array) -> "Regions":
        """From the rows over x and each region's bounding box. Leaves out the regions that have no interior."""
        ends = np.ma.masked_invalid(np.vstack([lo, hi]))
        least, most = ends.min(axis=0).filled(0.0), ends.max(axis=0).filled(0.0)
        centre, half = (
            (least + most) / 2,
            np.where(most - least > 1e-9 * (abs(most) + abs(least)) + 1e-12, (most - least) / 2, 1.0),
        )
        H, h = unit_rows(H * half, h - H @ centre)
        lo, hi = ((lo - centre) / half - 1e-6).clip(-FAR, FAR), ((hi - centre) / half + 1e-6).clip(-FAR, FAR)
        inside, radius = interior(H, h, (offsets[:-1], offsets[1:]))
        kept = np.flatnonzero(radius > THIN)
        if not len(kept):
            raise Error("no region has an interior")
        rows = spans(offsets[kept], np.diff(offsets)[kept])
        return Regions(
            H[rows], h[rows], offsets_of(np.diff(offsets)[kept]), lo[kept], hi[kept], inside[kept], kept, centre, half
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def ranges(self, regions: Array) -> tuple[Array, Array]:
        return self.offsets[regions], self.offsets[regions + 1]

    def words(self, u: Array) -> str:
        return show_point(self.centre + self.half * u)

    def highest(self, rows: Array, regions: Array) -> Solutions:
        """The max over each region of its affine function, given as a row over (u, 1)."""
        solutions = maximise(rows[:, :-1], self.H, self.h, self.ranges(regions), self.lo[regions], self.hi[regions])
        return solutions._replace(values=solutions.values + rows[:, -1])

    def near_pairs(self) -> Iterator[tuple[Array, Array]]:
        """The pairs of regions whose boxes meet, a batch at a time."""
        for rows in batches(len(self), BATCH_VALUES // self.lo.size):
            meet = ((self.lo[rows, None] <= self.hi) & (self.lo <= self.hi[rows, None])).all(axis=2)
            first, second = np.triu(meet, rows.start + 1).nonzero()
            yield first + rows.start, second

    def on_both(self, rows: Array, first: Array, second: Array) -> Solutions:
        """As `highest`, where two regions meet; -inf if they do not."""
        box = np.maximum(self.lo[first], self.lo[second]), np.minimum(self.hi[first], self.hi[second])
        solutions = maximise(rows[:, :-1], self.H, self.h + TOUCHING, (*self.ranges(first), *self.ranges(second)), *box)
        return solutions._replace(values=solutions.values + rows[:, -1])

    def outer_rows(self) -> Array:
        """The rows that every region obeys, each once. They bound the regions' union if that is convex."""
        rows = np.column_stack([self.H, -self.h])
        candidates = np.sort(np.unique(rows.round(9) + 0.0, axis=0, return_index=True)[1])
        parts = batches(len(candidates), BATCH_VALUES // len(self))
        tops = [(self.H[candidates[part]] @ self.inside.T).max(axis=1) for part in parts]
        candidates = candidates[np.concatenate([np.zeros(0), *tops]) <= self.h[candidates]]
        obeyed = np.zeros(len(candidates), bool)
        for part in batches(len(candidates), BATCH_VALUES // 16 // len(self)):
            tried = rows[candidates[part]]
            excess = self.highest(tried.repeat(len(self), axis=0), np.tile(np.arange(len(self)), len(tried))).values
            obeyed[part] = (np.reshape(excess, (len(tried), -1)) <= 100 * TOUCHING).all(axis=1)
        return candidates[obeyed]

    def beyond_facets(self, step: float) -> Array:
        """A point just across the middle of each facet."""
        rows, region = np.arange(len(self.h)), owners(self.offsets)
        H = np.vstack([self.H, np.stack([self.H, -self.H], axis=1).reshape(-1, self.H.shape[1])])
        h = np.append(self.h, np.column_stack([self.h + 1.01 * step, -self.h - step]))
        ranges = (
            self.offsets[region],
            rows,
            rows + 1,
            self.offsets[region + 1],
            len(rows) + 2 * rows,
            len(rows) + 2 * rows + 2,
        )
        points, radius = interior(H, h, ranges, flat=np.arange(len(h)) >= len(rows))
        return points[radius > step]


def interior(H: Array, h: Array, ranges: tuple[Array, ...], flat: Array | bool = False) -> tuple[Array, Array]:
    """A deep point of each polytope and its depth; one near the origin if there is any."""
    points, radius = deepest(H, h, ranges, -4.0, 4.0, flat)
    if len(far := np.flatnonzero(~(radius > THIN))):
        points[far], radius[far] = deepest(H, h, [ends[far] for ends in ranges], -FAR, FAR, flat)
    return points, radius
