"""How far a max of mins is from the law, at most, on the whole of every region.

The terms were chosen on the regions' cores, with margins, and from merged laws. This trusts none of that. For a trial
bound, LPs look for a part of a region where the result is off by more. A point that they find raises the bound to
twice its own error, so the bound that stands at the end is about twice the true one at most.

The margins that remain are those of float64 arithmetic, so an exact law gets the bound 0.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_models.laws.cells import Cells
from reluc_models.laws.lattice import Lattice
from reluc_models.laws.margins import SOLVED, at, with_one
from reluc_models.laws.output import ABOVE, BATCH_VALUES, BELOW, Output
from reluc_runtime.base.ragged import batches, offsets_of, owners, spans
from reluc_runtime.base.types import Array

PATIENCE = 16  # Rounds of a search.
BATCH_PAIRS = 1 << 21
MOST_POINTS = 1024  # At which the error is worked out, in one round.
MOST_CELLS = 50_000  # Besides 10 for each region. A search that has more gives up, and there is no bound.


@dataclass(frozen=True, eq=False)
class Certifier:
    """For the max, over the terms, of the min of each one's laws. Term t has `members[offsets[t]:offsets[t + 1]]`."""

    output: Output
    members: Array
    offsets: Array

    # What was found on the cores. It only guides the search.
    covers: sparse.csr_array  # (regions, terms): the terms that were made for each region.
    below: Array  # (regions, laws)

    @staticmethod
    def of(output: Output, lattice: Lattice, below: Array) -> "Certifier":
        region = np.concatenate(lattice.regions)
        term = owners(offsets_of([len(regions) for regions in lattice.regions]))
        covers = sparse.csr_array((np.ones(len(term), bool), (region, term)), (len(output.own), len(lattice.terms)))
        offsets = offsets_of([len(laws) for laws in lattice.terms])
        return Certifier(output, np.concatenate(lattice.terms), offsets, covers, below)

    def errors(self, region: Array, points: Array) -> Array:
        """How far the result is above each region's own law, at a point of that region."""
        values = [self._terms_at(points[part]).max(axis=1) for part in self._batches(len(region))]
        return np.concatenate(values) - at(self.output.own[region], points)

    def bounds(self, whole: Cells) -> tuple[float, float]:
        """How far the result may be below and above the law, on these cells."""
        below = self._most_below(whole)
        above = 0.0
        for part in batches(len(whole), BATCH_PAIRS // len(self.members)):
            above = self._most_above(whole[np.arange(len(whole))[part]], above)

        margins = 2 * self.output.own_margins.max(axis=0)
        if max(below, above) <= margins.sum():  # That is float64's own rounding, even among the finest detail.
            return 0.0, 0.0
        rounding = float(at(margins, np.maximum(-whole.lo, whole.hi).max(axis=0)))
        return below + rounding, above + rounding

    def _most_above(self, whole: Cells, bound: float) -> float:
        """It is too high where one term is, and so where all of that term's laws are."""
        # Most terms have a law that is surely below the region's own.
        is_sure = self.output.sure_leads(whole.region, BELOW) >= 0
        cell, term = (~np.logical_or.reduceat(is_sure[:, self.members], self.offsets[:-1], axis=1)).nonzero()

        # Most others have one that is below it on the core. Taking the first such law lets terms share an LP.
        count = len(self.output.origins)
        candidates = np.where(self.below[whole.region][:, self.members], self.members, count)
        law = np.minimum.reduceat(candidates, self.offsets[:-1], axis=1)[cell, term]
        has_law = law < count
        pairs, pair = np.unique(cell[has_law] * count + law[has_law], return_inverse=True)
        depths, bound = self._dips(whole, *np.divmod(pairs, count), BELOW, bound)
        is_open = ~has_law
        is_open[has_law] = depths[pair] > bound

        # The rest take an LP over all the term's laws.
        term = term[is_open]
        cells = whole[cell[is_open]]
        for attempt in itertools.count():
            law, counts = self._laws_of(term)
            balls = cells.cut(self._leads(law, cells.region.repeat(counts), BELOW, bound), counts).balls()
            if balls.is_empty.all():
                break
            term = term[~balls.is_empty]
            cells = cells[~balls.is_empty]
            points = balls.points[~balls.is_empty]
            bound = max(self._raised(bound, cells.region, points, BELOW), self._forced(bound, points, attempt))
        return bound

    def _most_below(self, whole: Cells) -> float:
        """It is too low where every term is. A cell is given to one term, and what that one misses to others."""
        bound = 0.0
        cells = whole
        for attempt in itertools.count():
            balls = cells.balls()
            cells = cells[~balls.is_empty]
            inside = balls.points[~balls.is_empty]
            if not len(cells):
                break
            if len(cells) > MOST_CELLS + 10 * len(whole):
                return np.inf
            bound = max(self._raised(bound, cells.region, inside, ABOVE), self._forced(bound, inside, attempt))

            terms = [self._best_terms(cells.region[part], inside[part], bound) for part in self._batches(len(cells))]
            law, counts = self._laws_of(np.concatenate(terms))
            cell = np.arange(len(cells)).repeat(counts)
            depths, bound = self._dips(cells, cell, law, ABOVE, bound)
            cells = cells[cell[depths > bound]]
            cells = cells.cut(self._leads(law[depths > bound], cells.region, ABOVE, bound))
        return bound

    def _dips(self, cells: Cells, cell: Array, law: Array, side: float, bound: float) -> tuple[Array, float]:
        """How far each law gets to the wrong side on its cell; and the bound, raised for the worst such points."""
        region = cells.region[cell]
        dips = cells.dips(self.output.leads(law, region, side), cell)
        past = np.flatnonzero((dips.depths > bound) & np.isfinite(dips.depths))
        worst = past[np.argsort(-dips.depths[past])[:MOST_POINTS]]
        return dips.depths, self._raised(bound, region[worst], dips.points[worst], side)

    def _best_terms(self, region: Array, points: Array, bound: float) -> Array:
        """For each point, a term that is within the bound there: one that was made for its region, if there is one."""
        values = self._terms_at(points)
        least = at(self.output.own[region], points) - bound - at(self.output.own_margins[region], abs(points))
        is_made_for_it = self.covers[region].toarray() & (values >= least[:, None])
        return np.where(is_made_for_it, np.inf, values).argmax(axis=1)

    def _raised(self, bound: float, region: Array, points: Array, side: float) -> float:
        """The bound, or twice the largest error at these points if that is more. The result should be on `side`."""
        if not len(region):
            return bound
        errors = -side * self.errors(region, points)
        is_past = errors > np.maximum(bound, at(self.output.own_margins[region], abs(points)))
        # In a sliver, an LP can end at a point that is not in the region. The law does not hold there.
        is_past &= self.output.regions.outside(region, points, SOLVED, -1.0) <= 0
        return float(2 * errors[is_past].max()) if is_past.any() else bound

    def _forced(self, bound: float, points: Array, attempt: int) -> float:
        """A search that drags on is about rounding. A bound that keeps doubling ends it."""
        rounding = at(self.output.own_margins.max(axis=0), abs(points)).max()
        return float(2 * bound + rounding) if attempt >= PATIENCE else bound

    def _leads(self, law: Array, region: Array, side: float, bound: float) -> Array:
        """Rows that are negative where a law is on the wrong side by more than the bound."""
        leads = self.output.leads(law, region, side)
        leads[:, -1] += bound
        return leads

    def _laws_of(self, term: Array) -> tuple[Array, Array]:
        """The laws of these terms, one term after another; and how many each has."""
        counts = np.diff(self.offsets)[term]
        return self.members[spans(self.offsets[term], counts)], counts

    def _terms_at(self, points: Array) -> Array:
        """A table of (points, terms)."""
        values = with_one(points) @ self.output.laws[self.members].T
        return np.minimum.reduceat(values, self.offsets[:-1], axis=1)

    def _batches(self, count: int) -> list[slice]:
        return list(batches(count, BATCH_VALUES // max(len(self.members), len(self.output.origins))))
