"""A law's regions in its frame, and what is quick to know of each: a box, a tighter enclosure and some corners."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reluc_models.laws.cells import Cells, split
from reluc_models.laws.frame import Frame
from reluc_models.laws.law import Law
from reluc_models.laws.margins import EXACT, Digits, Inexact, at, noise_in
from reluc_models.lp.polytopes import Extents, extents, unit_rows
from reluc_models.lp.problems import maximise
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array

OPEN = 1e9  # An open side is closed this many times further out than any corner.
PADDING = 1e-7  # Around a box or an enclosure, as a share of its numbers, so that rounding cuts nothing off.
LEAST_ANGLE = 1e-3  # Between the faces of an enclosure.
NO_REGION = "no region has an interior, or none within the domain"


class Shapes(NamedTuple):
    """For each region, points in it and a parallelotope around it. They settle most questions without an LP."""

    corners: Array  # (regions, points, d)
    enclosures: Array  # (regions, d + 1, d + 1). It holds the (u, 1) = enclosure @ (v, 1) with v in [-1, 1]^d.


@dataclass(frozen=True, eq=False)
class Regions:
    """The regions that have an interior. Region r is where the facets `offsets[r]:offsets[r + 1]` are at most 0."""

    frame: Frame
    facets: Inexact  # Their normals have length 1. Every region has one at least.
    offsets: Array
    lo: Array  # Each region's bounding box, with an open side closed far out.
    hi: Array
    reach: float  # The largest coordinate of any corner, or 1.
    numbers: Array  # Each region's place in the user's list.
    step: float  # How far each number of a usual facet may be off, once its normal has length 1 in x.

    @staticmethod
    def of(law: Law, digits: Digits) -> "Regions":
        law.check_sizes()
        law = law.without_noisy_rows()
        # A region without rows is everywhere. It gets the row 0 <= 1, so that no list of rows is empty.
        bare = law.offsets[:-1][np.diff(law.offsets) == 0]
        H = np.insert(law.H, bare, 0.0, axis=0)
        h = np.insert(law.h, bare, 1.0)
        offsets = offsets_of(np.diff(law.offsets).clip(1))

        boxes = extents(H, h, offsets)
        has_width = np.logical_and.reduce(boxes.lo < boxes.hi, axis=1)
        if not has_width.any():
            raise Error(NO_REGION)
        frame = Frame.of(H, h, Extents(*(field[has_width] for field in boxes)), abs(law.slopes).max(axis=(0, 1)))
        sides = frame.to_u(np.where(has_width[:, None], [boxes.lo, boxes.hi], frame.centre))
        reach = abs(sides[np.isfinite(sides)]).max(initial=1)
        lo, hi = sides.clip(-OPEN * reach, OPEN * reach)
        lo = lo - PADDING * (abs(lo) + 1)
        hi = hi + PADDING * (abs(hi) + 1)

        steps = _steps(H, h, frame, digits)
        facets = _facets(H, h, frame, digits, steps)
        everyone = Regions(frame, facets, offsets, lo, hi, reach, np.arange(len(lo)), float(np.median(steps)))
        kept = np.flatnonzero(has_width & ~everyone.cores(EXACT).balls().is_empty)
        if not len(kept):
            raise Error(NO_REGION)
        return everyone._only(kept)

    def _only(self, kept: Array) -> "Regions":
        sizes = np.diff(self.offsets)[kept]
        rows = spans(self.offsets[kept], sizes)
        facets = self.facets.only(rows)
        return replace(self, facets=facets, offsets=offsets_of(sizes), lo=self.lo[kept], hi=self.hi[kept], numbers=kept)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def inputs(self) -> int:
        return self.lo.shape[1]

    def cores(self, share: float) -> Cells:
        """What is surely in each region, if its numbers are off by this share. Cores do not overlap."""
        return Cells.whole(split(self.facets.rows, self.facets.margins(share)), self.offsets, self.lo, self.hi)

    def outside(self, region: Array, points: Array, share: float, inward: float) -> Array:
        """How far each point is outside its region, once the facets have moved `inward` by so many margins."""
        if not len(region):
            return np.zeros(0)
        sizes = np.diff(self.offsets)[region]
        facets = self.facets.only(spans(self.offsets[region], sizes))
        points = points.repeat(sizes, axis=0)
        heights = at(facets.rows, points) + inward * at(facets.margins(share), abs(points))
        return np.maximum.reduceat(heights, offsets_of(sizes)[:-1])

    def shapes(self) -> Shapes:
        d = self.inputs
        on_axes, _ = self._extremes(np.broadcast_to(np.eye(d), (len(self), d, d)))
        normals = self._thinnest_normals(on_axes)
        on_normals, reaches = self._extremes(normals)

        # The enclosure is  -reaches[1] <= normals @ u <= reaches[0].
        middles = (reaches[:, 0] - reaches[:, 1]) / 2
        half_widths = reaches.mean(axis=1) + PADDING * (abs(reaches).max(axis=(1, 2))[:, None] + 1)
        inverses = np.linalg.inv(normals)
        enclosures = np.zeros((len(self), d + 1, d + 1))
        enclosures[:, :d, :d] = inverses * half_widths[:, None]
        enclosures[:, :d, d] = np.vecdot(inverses, middles[:, None])
        enclosures[:, d, d] = 1
        return Shapes(np.hstack([on_axes, on_normals]), enclosures)

    def _extremes(self, directions: Array) -> tuple[Array, Array]:
        """Where each region ends in its d directions and their opposites; and how far, as (regions, 2, d)."""
        d = self.inputs
        region = np.arange(len(self)).repeat(2 * d)
        rows = self.facets.rows
        ranges = [(self.offsets[region], self.offsets[region + 1])]
        objectives = np.hstack([directions, -directions]).reshape(-1, d)
        found = maximise(objectives, rows[:, :-1], -rows[:, -1], ranges, self.lo[region], self.hi[region])
        # An LP without an answer leaves the box as the bound.
        on_box = np.maximum(objectives * self.lo[region], objectives * self.hi[region]).sum(axis=1)
        reaches = np.where(np.isfinite(found.values), found.values, on_box)
        return found.points.reshape(-1, 2 * d, d), reaches.reshape(-1, 2, d)

    def _thinnest_normals(self, corners: Array) -> Array:
        """For each region, d independent directions across which it is thin, from among its normals and the axes.

        This is Gram-Schmidt for all the regions at once. Each step takes the direction that cuts the volume most.
        """
        d = self.inputs
        axes = np.tile(np.eye(d), (len(self), 1))
        normals = np.insert(self.facets.rows[:, :-1], self.offsets[1:].repeat(d), axes, axis=0)
        offsets = self.offsets + d * np.arange(len(self) + 1)
        region = owners(offsets)
        heights = np.array([np.vecdot(normals, corners[region, k]) for k in range(2 * d)])
        widths = np.nan_to_num(np.ptp(heights, axis=0)) + PADDING

        chosen = []
        residuals = normals
        for _ in range(d):
            lengths = np.linalg.norm(residuals, axis=1)
            worth = np.where(lengths > LEAST_ANGLE, lengths / widths, 0)
            best = np.lexsort((-worth, region))[offsets[:-1]]
            chosen.append(normals[best])
            taken = (residuals[best] / lengths[best, None])[region]
            residuals = residuals - np.vecdot(residuals, taken)[:, None] * taken
        return np.stack(chosen, axis=1)


def _steps(H: Array, h: Array, frame: Frame, digits: Digits) -> Array:
    """For each row, how far fixed decimals or noise may have moved its numbers, as a share of its normal's length."""
    normals, _ = unit_rows(H, h)
    noise = noise_in(normals, frame.unit, abs(normals * frame.unit).max(axis=1, keepdims=True))
    lengths = np.linalg.norm(H, axis=1)
    return np.maximum(noise, digits.last_place_of_facets / np.where(lengths > 0, lengths, np.inf))


def _facets(H: Array, h: Array, frame: Frame, digits: Digits, steps: Array) -> Inexact:
    rows = frame.rows(H, -h)
    lengths = np.linalg.norm(rows[:, :-1], axis=1)
    has_normal = lengths > 0
    lengths[~has_normal] = 1
    rows /= lengths[:, None]
    rows[~has_normal, -1] = np.where(h[~has_normal] < 0, np.finfo(np.float32).max, -np.finfo(np.float32).max)
    floors = frame.floors(steps * np.linalg.norm(H, axis=1) / lengths)
    return Inexact(rows, frame.sizes_at_centre(H, h) / lengths, floors, digits.of_shifts)
