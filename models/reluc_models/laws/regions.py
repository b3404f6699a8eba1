"""A partition into polyhedral regions, and the questions about it that LPs answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reluc_models.lp.polytopes import Extents, deepest, unit_rows
from reluc_models.lp.problems import FAR, RowRange, Solutions, maximise, ranges_of
from reluc_runtime.base.errors import Error, show_point
from reluc_runtime.base.ragged import batches, offsets_of, spans
from reluc_runtime.base.types import Array

THIN = 1e-10  # A region with no larger ball in it has no interior.
TOUCHING = 1e-9  # Regions meet if they do once every facet has moved out by this much.
BOX_MARGIN = 1e-6  # Around a region's bounding box, so that rounding cuts nothing off the region.
NEAR = 4.0  # A deep point is first sought this close to 0, where numbers lose few digits.
BATCH_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Regions:
    """Region r is `H @ u <= h` over the rows `offsets[r]:offsets[r + 1]`, where `x = centre + half_width * u`.

    In u the finite extent of the whole is about [-1, 1]^d, and the normals have length 1.
    """

    H: Array
    h: Array
    offsets: Array
    lo: Array  # Each region's bounding box, closed at FAR.
    hi: Array
    inside: Array  # A point deep in each region.
    numbers: Array  # Each region's place in the user's list.
    centre: Array
    half_width: Array

    @staticmethod
    def of(H: Array, h: Array, offsets: Array, boxes: Extents) -> "Regions":
        """From the rows over x and each region's bounding box. Leaves out the regions that have no interior."""
        centre, half_width = _finite_extent(boxes)
        H, h = unit_rows(H * half_width, h - H @ centre)
        lo = (boxes.lo - centre) / half_width - BOX_MARGIN
        hi = (boxes.hi - centre) / half_width + BOX_MARGIN
        inside, radii = interior(H, h, [(offsets[:-1], offsets[1:])])
        kept = np.flatnonzero(radii > THIN)
        if not len(kept):
            raise Error("no region has an interior")
        sizes = np.diff(offsets)[kept]
        rows = spans(offsets[kept], sizes)
        return Regions(
            H=H[rows],
            h=h[rows],
            offsets=offsets_of(sizes),
            lo=lo[kept].clip(-FAR, FAR),
            hi=hi[kept].clip(-FAR, FAR),
            inside=inside[kept],
            numbers=kept,
            centre=centre,
            half_width=half_width,
        )

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def inputs(self) -> int:
        return len(self.centre)

    def to_x(self, u: Array) -> Array:
        return self.centre + self.half_width * u

    def to_u(self, x: Array) -> Array:
        return (x - self.centre) / self.half_width

    def show(self, u: Array) -> str:
        """A point in the user's coordinates, for a message."""
        return show_point(self.to_x(u))

    def rows_of(self, chosen: Array) -> RowRange:
        return self.offsets[chosen], self.offsets[chosen + 1]

    def near_pairs(self) -> Iterator[tuple[Array, Array]]:
        """The pairs of regions `first < second` whose boxes meet, a batch at a time."""
        for part in batches(len(self), BATCH_VALUES // self.lo.size):
            meet = ((self.lo[part, None] <= self.hi) & (self.lo <= self.hi[part, None])).all(axis=2)
            first, second = np.triu(meet, part.start + 1).nonzero()
            yield first + part.start, second

    def highest(self, functions: Array, chosen: Array) -> Solutions:
        """The max of the affine function `functions[i]`, a row over (u, 1), on the region `chosen[i]`."""
        ranges = [self.rows_of(chosen)]
        solutions = maximise(functions[:, :-1], self.H, self.h, ranges, self.lo[chosen], self.hi[chosen])
        return solutions._replace(values=solutions.values + functions[:, -1])

    def highest_on_both(self, functions: Array, first: Array, second: Array) -> Solutions:
        """As `highest`, where the regions `first[i]` and `second[i]` meet; -inf if they do not."""
        ranges = [self.rows_of(first), self.rows_of(second)]
        lo = np.maximum(self.lo[first], self.lo[second])
        hi = np.minimum(self.hi[first], self.hi[second])
        solutions = maximise(functions[:, :-1], self.H, self.h + TOUCHING, ranges, lo, hi)
        return solutions._replace(values=solutions.values + functions[:, -1])


def _finite_extent(boxes: Extents) -> tuple[Array, Array]:
    """The centre and the half-width of the range of the boxes' finite sides. An axis without a range gets 1."""
    sides = np.ma.masked_invalid(np.vstack([boxes.lo, boxes.hi]))
    least = sides.min(axis=0).filled(0.0)
    most = sides.max(axis=0).filled(0.0)
    has_range = most - least > 1e-9 * (abs(most) + abs(least)) + 1e-12
    return (least + most) / 2, np.where(has_range, (most - least) / 2, 1.0)


def interior(H: Array, h: Array, ranges: Sequence[RowRange], may_cross: Array | bool = False) -> tuple[Array, Array]:
    """A deep point of each polytope, and the radius of the ball around it. As `deepest`, but near 0 if it can be."""
    points, radii = deepest(H, h, ranges, NEAR, may_cross)
    missed = np.flatnonzero(~(radii > THIN))  # With those that are NaN.
    if len(missed):
        points[missed], radii[missed] = deepest(H, h, ranges_of(missed, ranges), FAR, may_cross)
    return points, radii


def magnitudes(points: Array) -> Array:
    """Each point's largest coordinate, or 1 if that is more. An error in a law's slopes grows by this factor there."""
    return abs(points).max(axis=1, initial=1)
