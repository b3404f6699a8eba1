"""One output of a law, at given margins: its distinct affine laws, and how they stand to it on cells."""

from dataclasses import dataclass

import numpy as np

from reluc_models.laws.cells import Cells, split, split_points
from reluc_models.laws.margins import Inexact
from reluc_models.laws.regions import Regions, Shapes
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

ABOVE = 1.0
BELOW = -1.0
BATCH_VALUES = 1 << 19  # They stay in the cache.
BATCH_LPS = 1 << 17
INWARD = 1e-3  # A corner moves this share of the way to a deep point, which takes it into the core.


@dataclass(frozen=True, eq=False)
class Output:
    """The function f that is `own[r]` on region r, and some laws to build it from. All are rows over (u, 1).

    A law is *above* f if it is nowhere below it by more than both their margins. So it can be above and below at once.
    """

    regions: Regions
    shapes: Shapes
    own: Array
    own_margins: Array
    origins: Array  # For each law, the region that it is taken from.

    @property
    def laws(self) -> Array:
        return self.own[self.origins]

    def leads(self, law: Array, region: Array, side: float, room: float = 1.0) -> Array:
        """How far laws are on that side of f on regions, plus `room` times their margins, as split rows.

        The two arrays broadcast. A law fails to be on its side just where its row is negative.
        """
        origin = self.origins[law]
        margins = self.own_margins[origin] + self.own_margins[region]
        return split(side * (self.own[origin] - self.own[region]), room * margins)

    def samples(self, cells: Cells, inside: Array) -> Array:
        """Points of each cell, as (cells, points, d): the deep point `inside`, and the region's corners that it has."""
        corners = self.shapes.corners[cells.region]
        corners = corners + INWARD * (inside[:, None] - corners)
        corners = np.where(cells.hold(corners)[..., None], corners, inside[:, None])
        return np.hstack([inside[:, None], corners])

    def least_leads(self, region: Array, samples: Array, side: float) -> Array:
        """A table of (cells, laws): the least lead at each cell's samples."""
        laws = split(side * self.laws, self.own_margins[self.origins])
        own = split(-side * self.own[region], self.own_margins[region])
        points = split_points(samples)
        leads = points.reshape(-1, laws.shape[1]) @ laws.T
        leads = leads.reshape(*points.shape[:2], -1)
        leads += np.vecdot(points, own[:, None])[..., None]
        return leads.min(axis=1)

    def sure_leads(self, region: Array, side: float) -> Array:
        """A table of (regions, laws): a lead that the law has throughout the region, going by its enclosure."""
        differences = self.laws.T - self.own[region, :, None]
        terms = self.shapes.enclosures[region].mT @ differences
        return side * terms[:, -1] - abs(terms[:, :-1]).sum(axis=1)

    def one_sided(self, cells: Cells, samples: Array, side: float) -> Array:
        """A table of (cells, laws): whether the law lies on that side of f, ABOVE or BELOW, throughout the cell."""
        is_on_side = np.zeros((len(cells), len(self.origins)), bool)
        is_open = np.zeros_like(is_on_side)
        for part in batches(len(cells), BATCH_VALUES // (samples.shape[1] * len(self.origins))):
            region = cells.region[part]
            is_on_side[part] = self.sure_leads(region, side) >= 0
            is_open[part] = ~is_on_side[part] & (self.least_leads(region, samples[part], side) >= 0)

        cell, law = is_open.nonzero()
        for part in batches(len(cell), BATCH_LPS):
            leads = self.leads(law[part], cells.region[cell[part]], side)
            is_on_side[cell[part], law[part]] = cells.dips(leads, cell[part]).depths == 0
        return is_on_side


def merged(regions: Regions, shapes: Shapes, own: Inexact, share: float) -> tuple[Output, Array]:
    """The output with one law for those that are equal within their margins; and which is in force on each region."""
    margins = own.margins(share)
    origins, in_force = np.unique(representatives(own.rows, margins), return_inverse=True)
    return Output(regions, shapes, own.rows, margins, origins), in_force


def representatives(rows: Array, margins: Array) -> Array:
    """For each row, the position of an early one that stands for it. They differ by no more than their margins."""
    # Near rows have near keys, so sorting brings them together without comparing every pair.
    weights = np.random.default_rng(0).uniform(0.5, 1, rows.shape[1])
    keys = rows @ weights
    radii = margins @ weights
    found = np.arange(len(rows))
    unsettled = np.argsort(keys - radii, kind="stable")
    while len(unsettled):  # Each pass settles the earliest row of every run of near keys, with those that equal it.
        ends = np.maximum.accumulate((keys + radii)[unsettled])
        starts_run = np.append(True, (keys - radii)[unsettled[1:]] > ends[:-1])
        leaders = np.minimum.reduceat(unsettled, starts_run.nonzero()[0])[starts_run.cumsum() - 1]
        is_equal = (abs(rows[unsettled] - rows[leaders]) <= margins[unsettled] + margins[leaders]).all(axis=1)
        found[unsettled[is_equal]] = leaders[is_equal]
        unsettled = unsettled[~is_equal]
    return found
