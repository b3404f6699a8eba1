"""One output of a continuous piecewise-affine law f, as a max over terms of the min over each term's laws.

A term is valid if its min is nowhere above f, and it covers a cell if its min equals f there. The laws that lie above
f throughout a region always cover it, but need not be valid; then the region is split into cells and tried again.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_models.laws.regions import BATCH_VALUES, THIN, Regions, interior
from reluc_models.lp.problems import FAR, maximise
from reluc_runtime.base.errors import Error
from reluc_runtime.base.progress import reached
from reluc_runtime.base.ragged import batches, offsets_of
from reluc_runtime.base.types import Array


def merged(laws: Array, tolerance: float) -> tuple[Array, Array]:
    """The positions of the laws that differ by more than the tolerance, and which of them each law is."""
    key = laws @ np.random.default_rng(0).uniform(0.5, 1, laws.shape[1])
    order = key.argsort(kind="stable")
    same = np.arange(len(laws))
    open_ = np.ones(len(laws), bool)
    while open_.any():  # Each pass settles the first law of every run of near keys, with those that equal it.
        left = order[open_[order]]
        starts = np.diff(key[left], prepend=-np.inf) > tolerance
        leaders = left[starts][starts.cumsum() - 1]
        close = abs(laws[left] - laws[leaders]).sum(axis=1) <= tolerance
        same[left[close]], open_[left[close]] = leaders[close], False
    distinct, which = np.unique(same, return_inverse=True)
    return distinct, which


@dataclass(frozen=True, eq=False)
class _Cell:
    """A part of a region: `cuts` are further rows over (u, 1) that are <= 0 on it."""

    region: int
    cuts: Array


class Lattice:
    def __init__(self, regions: Regions, laws: Array, tolerance: float) -> None:
        self.regions, self.tolerance = regions, tolerance
        self.representatives, self.active = merged(laws, tolerance)
        self.laws = laws[self.representatives]
        self.whole = [_Cell(region, np.zeros((0, laws.shape[1]))) for region in range(len(regions))]
        self.below = np.ascontiguousarray(self._one_sided(self.whole, regions.inside, -1.0).T)  # (laws, regions)

    def _slack(self, points: Array) -> Array:
        return 4 * self.tolerance * abs(points).max(axis=1).clip(1)

    def _rows(self, cells: list[_Cell]) -> tuple[Array, Array, tuple[Array, ...]]:
        """The cells as rows `H @ u <= h`, and each one's two ranges of them."""
        regions, cuts = self.regions, np.vstack([cell.cuts for cell in cells])
        ends = len(regions.h) + offsets_of([len(cell.cuts) for cell in cells])
        ranges = (*regions.ranges(np.array([cell.region for cell in cells])), ends[:-1], ends[1:])
        return np.vstack([regions.H, cuts[:, :-1]]), np.append(regions.h, -cuts[:, -1]), ranges

    def _one_sided(self, cells: list[_Cell], inside: Array, side: float) -> Array:
        """For each cell, which laws lie above f (side 1) or below it (side -1) throughout."""
        (H, h, ranges), region = self._rows(cells), np.array([cell.region for cell in cells])
        result = np.zeros((len(cells), len(self.laws)), bool)
        for part in batches(len(cells), BATCH_VALUES // self.laws.size):
            wrong = side * (self.laws[self.active[region[part]], None] - self.laws)  # Positive on the wrong side.
            lo, hi = self.regions.lo[region[part]], self.regions.hi[region[part]]
            on_box = (
                np.maximum(wrong[..., :-1] * lo[:, None], wrong[..., :-1] * hi[:, None]).sum(axis=2) + wrong[..., -1]
            )
            at_centre = (wrong[..., :-1] * inside[part, None]).sum(axis=2) + wrong[..., -1]
            result[part] = on_box <= self.tolerance
            cell, law = (~result[part] & (at_centre <= self._slack(inside[part])[:, None])).nonzero()
            worst = maximise(wrong[cell, law, :-1], H, h, [ends[part][cell] for ends in ranges], lo[cell], hi[cell])
            result[part.start + cell, law] = worst.values + wrong[cell, law, -1] <= self._slack(worst.points)
        return result

    def _tested(self, terms: Array, term: Array, region: Array) -> tuple[Array, Array, Array]:
        """For pairs of a term and a region: whether the term's min stays at or below f there, the point at which it is
        highest above f, and the laws that hold it down (or -1)."""
        regions, d = self.regions, self.laws.shape[1] - 1
        members, offsets = terms.nonzero()[1], len(regions.h) + offsets_of(terms.sum(axis=1))
        lengths = 1 + np.linalg.norm(self.laws[members, :-1], axis=1)
        G = np.column_stack([-self.laws[members, :-1], np.ones(len(members))]) / lengths[:, None]
        G, h = (
            np.vstack([np.pad(regions.H, ((0, 0), (0, 1))), G]),
            np.append(regions.h, self.laws[members, -1] / lengths),
        )
        own, lo, hi = self.laws[self.active[region]], regions.lo[region], regions.hi[region]
        top = 2 * abs(self.laws).sum(axis=1).max() * np.maximum(-lo, hi).max(axis=1, keepdims=True).clip(1, FAR)
        ranges, box = (
            (*regions.ranges(region), offsets[term], offsets[term + 1]),
            (np.hstack([lo, -top]), np.hstack([hi, top])),
        )
        values, points, rows, _ = maximise(np.column_stack([-own[:, :-1], np.ones(len(own))]), G, h, ranges, *box)
        held = np.append(members, -1)[np.where(rows >= len(regions.h), rows - len(regions.h), -1)]
        return values - own[:, -1] <= 4 * self._slack(points[:, :d]), points[:, :d], held

    def _uncovered(self, terms: Array) -> tuple[Array, Array]:
        """The pairs of a term and a region on which no single law of the term is below f."""
        below = self.below.astype(np.float32)
        parts = batches(len(terms), BATCH_VALUES // len(self.regions))
        pairs = [
            (terms[part].astype(np.float32) @ below == 0).nonzero() + np.array([[part.start], [0]]) for part in parts
        ]
        term, region = np.hstack(pairs)
        return term, region

    def _split(self, cell: _Cell, inside: Array, above: Array, region: int, witness: Array) -> list[_Cell]:
        """On a convex domain, some law is above f at the cell's centre and not at the witness. Cut along it."""
        gains = (self.laws - self.laws[self.active[cell.region]]) @ np.append(inside, 1)
        gains[
            above
            | ((self.laws - self.laws[self.active[region]]) @ np.append(witness, 1) > 4 * self._slack(witness[None]))
        ] = -np.inf
        if not gains.max() >= -self.tolerance:
            first, second = self.regions.numbers[[cell.region, region]]
            raise Error(
                f"no max of mins of the laws fits both regions {first} and {second} "
                f"(see x = {self.regions.words(witness)}): "
                "the regions' union is not convex, or the law is not continuous within the tolerance"
            )
        cut = self.laws[gains.argmax()] - self.laws[self.active[cell.region]]
        return [_Cell(cell.region, np.vstack([cell.cuts, side * cut / np.linalg.norm(cut[:-1])])) for side in (1, -1)]

    def cells(self) -> tuple[Array, Array, Array]:
        """For each cell of a fine enough partition: its own law, the laws above f on it, and those of them that its
        term needs for regions on which none is enough alone."""
        cells, inside, done = self.whole, self.regions.inside, []
        while cells:
            above = self._one_sided(cells, inside, 1.0)
            term, region = self._uncovered(above)
            valid, witnesses, held = self._tested(above, term, region)
            needed = np.zeros((len(cells), len(self.laws) + 1), bool)
            needed[term[:, None], held] = True
            failed, first = np.unique(term[~valid], return_index=True)
            own = self.active[[cell.region for cell in cells]]
            done.append([np.delete(array, failed, axis=0) for array in (own, above, needed[:, :-1])])
            failures = zip(failed, region[~valid][first], witnesses[~valid][first])
            cells = [part for i, *where in failures for part in self._split(cells[i], inside[i], above[i], *where)]
            if cells:
                inside, radius = interior(*self._rows(cells))
                cells, inside = [cell for cell, room in zip(cells, radius) if room > THIN], inside[radius > THIN]
        own, above, needed = map(np.concatenate, zip(*done))
        return own, above, needed

    def _shortened(self, own: int, above: Array, needed: Array, popular: Array) -> Array:
        """Few of the laws above a cell that still keep the min down on every region, by greedy set cover."""
        candidates = above.nonzero()[0]
        covers = self.below[candidates]
        chosen = list(np.flatnonzero(needed[candidates] | (candidates == own)))
        fixed, open_ = len(chosen), ~covers[chosen].any(axis=0)
        left = covers[:, open_].astype(np.float32)
        while (gains := left.sum(axis=1) * popular[candidates]).max() > 0:
            chosen.append(gains.argmax())
            left = left[:, left[chosen[-1]] == 0]
        for law in chosen[fixed:]:
            others = [other for other in chosen if other != law]
            chosen = others if covers[others][:, covers[law]].any(axis=0).all() else chosen
        return np.sort(candidates[chosen])

    def terms(self) -> list[Array]:
        """An irredundant list of terms: each covers a cell that no other does."""
        own, above, needed = self.cells()
        terms, covers = [], []
        for count, law in enumerate(np.unique(own)):
            reached(count / len(self.laws))
            cells = np.flatnonzero(own == law)
            covered = np.zeros(len(cells), bool)
            for i in np.argsort(above[cells].sum(axis=1), kind="stable"):
                if not covered[i]:  # Prefer laws that are above f on the other open cells too.
                    popular = 0.05 + above[cells[~covered]].mean(axis=0)
                    terms.append(self._shortened(law, above[cells[i]], needed[cells[i]], popular))
                    covered |= above[cells[:, None], terms[-1]].all(axis=1)
                    covers.append(np.flatnonzero(np.isin(own, terms[-1]) & above[:, terms[-1]].all(axis=1)))
        times, kept = np.bincount(np.concatenate(covers), minlength=len(own)), []
        for i in np.argsort([len(cells) / len(term) for cells, term in zip(covers, terms)], kind="stable"):
            if (times[covers[i]] > 1).all():
                times[covers[i]] -= 1
            else:
                kept.append(terms[i])
        return kept


def factored(terms: list[Array], count: int) -> tuple[list[Array], list[Array]]:
    """Share sub-minima: while some pair of members is in several terms, it becomes a new member, numbered from `count`.

    Returns the pairs, round by round, and the terms over all the members.
    """
    sizes, rounds = np.array([len(term) for term in terms]), list[Array]()
    term, member = np.arange(len(terms)).repeat(sizes), np.concatenate(terms)
    height = np.zeros(count, np.int64)
    while True:
        table = sparse.csc_array((np.ones(len(term), np.int32), (term, member)), (len(terms), len(height)))
        together = sparse.triu(table.T @ table, 1, format="coo")
        worth = together.data * (height[together.row] == height[together.col])  # So that sharing adds no depth.
        order = np.argsort(-worth, kind="stable")[: np.count_nonzero(worth >= max(2, 0.7 * worth.max(initial=0)))]
        pairs = np.column_stack([together.row, together.col])[order]
        first = np.full(len(height), len(pairs))
        np.minimum.at(first, pairs, np.arange(len(pairs))[:, None])
        pairs = pairs[(first[pairs] == np.arange(len(pairs))[:, None]).all(axis=1)]
        if not len(pairs):
            order = np.lexsort((member, term))
            return rounds, np.split(member[order], offsets_of(np.bincount(term))[1:-1])
        both = (table[:, pairs[:, 0]] * table[:, pairs[:, 1]]).tocoo()
        gone = np.isin(term * len(height) + member, both.row[:, None].astype(np.int64) * len(height) + pairs[both.col])
        term, member = np.append(term[~gone], both.row), np.append(member[~gone], len(height) + both.col)
        height = np.append(height, height[pairs[:, 0]] + 1)
        rounds.append(pairs)
