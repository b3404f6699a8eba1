"""Dropping the members of a max that never win.

A piece goes only on a certificate: a convex combination of kept pieces that is nowhere below it on the domain. The LP
proposes the weights, and plain arithmetic on the original pieces checks them.
"""

from dataclasses import dataclass, replace

import numpy as np

from reluc_models.ir.analysis import intervals
from reluc_models.ir.program import Program
from reluc_models.lp.problems import FAR, Solutions, maximise
from reluc_runtime.base.box import Box
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.ragged import batches, ceil_log2, owners, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.evaluator import best_pieces

ROUNDING = 1e-12  # What a certificate may miss by, as a share of the pieces' magnitude.
LARGE_GROUP = 128
BATCH_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Contest:
    """Groups of pieces on a domain. `rows` are over (1, x); `links` are their places in the program."""

    rows: Array
    offsets: Array
    links: Array
    box: Box

    @staticmethod
    def of(program: Program, box: Box) -> "Contest":
        """The pieces of every max that has two or more."""
        among = (program.is_max & (program.tau == 0))[program.target] & program.is_piece[program.source]
        links = (among & (np.bincount(program.target[among], minlength=program.size) > 1)[program.target]).nonzero()[0]
        return Contest(program.leaf[program.source[links]].toarray(), runs(program.target[links]), links, box)

    @property
    def reach(self) -> float:
        """The scale at which pieces cross, which stands in for the width of an open domain."""
        slopes = abs(self.rows[:, 1:]).sum(axis=1)
        return (
            float(np.median(abs(self.rows[slopes > 0, 0]) / slopes[slopes > 0]).clip(1, 1e9)) if slopes.any() else 1.0
        )

    def best(self, groups: Array, points: Array) -> Array:
        """The winning row of each group at its point."""
        winners, sizes = np.empty(len(groups), np.int64), np.diff(self.offsets)[groups]
        for group in np.unique(groups[sizes > LARGE_GROUP]):
            rows, asked = self.rows[self.offsets[group] : self.offsets[group + 1]], groups == group
            winners[asked] = self.offsets[group] + best_pieces(rows[:, 1:], rows[:, 0], points[asked])[1]
        kinds = np.where(sizes > LARGE_GROUP, -1, ceil_log2(sizes))
        for kind in np.unique(kinds[kinds >= 0]):
            alike = (kinds == kind).nonzero()[0]
            for asked in (alike[part] for part in batches(len(alike), BATCH_VALUES // self.rows.shape[1] >> kind)):
                rows = padded(self.offsets, groups[asked])[0]
                values = self.rows[rows, 0] + np.einsum("knd,nd->kn", self.rows[rows, 1:], points[asked])
                winners[asked] = rows[values.argmax(axis=0), np.arange(len(asked))]
        return winners

    def leads(self, asked: Array, rivals: Array) -> tuple[Solutions, Array]:
        """How far each asked piece can lead the others of its group among `rivals` (sorted), and the points where.

        The solutions' rows are given as the contest's, or -1.
        """
        box, group, near = self.box, owners(self.offsets), self.box.within(self.reach)
        centre, half = (near.lo + near.hi) / 2, (near.hi - near.lo) / 2
        basis = np.vstack([np.append(1.0, 0 * centre), np.column_stack([centre, np.diag(half)])])
        lo, hi = np.where(np.isinf(box.lo), -FAR, -1.0), np.where(np.isinf(box.hi), FAR, 1.0)
        if box.simplex:  # The last input is 1 less the others.
            basis, lo, hi = np.vstack([np.eye(len(lo)), np.append(1.0, -np.ones(len(lo) - 1))]), 0 * lo[1:], hi[1:]
        # In these variables and one more for the rivals' max, measured from a rival and in units of their slopes.
        first = np.searchsorted(group[rivals], np.arange(len(self.offsets)))
        rows = self.rows @ basis
        rows -= rows[rivals[first[:-1]]][group]
        sizes = abs(rows[:, 1:]).sum(axis=1)
        unit = np.exp(np.bincount(group, np.log(np.where(sizes > 0, sizes, 1))) / np.bincount(group, sizes > 0).clip(1))
        rows /= unit[group, None]
        lengths = 1 + abs(rows[rivals, 1:]).sum(axis=1)
        G = np.column_stack([rows[rivals, 1:], -np.ones(len(rivals))]) / lengths[:, None]
        G, h = np.vstack([G, np.append(np.ones(len(lo)), 0.0)]), np.append(-rows[rivals, 0] / lengths, 1.0)
        start, stop, place = first[group[asked]], first[group[asked] + 1], np.searchsorted(rivals, asked)
        own = np.append(rivals, -1)[place] == asked
        ranges = start, place, place + own, stop, len(rivals), len(rivals) + box.simplex
        highest = np.maximum.reduceat(abs(rows[rivals, 1:]) @ np.maximum(-lo, hi) + rows[rivals, 0].clip(0), first[:-1])
        top = 1 + 2 * highest[group[asked], None]
        sides = (np.hstack([np.tile(side, (len(asked), 1)), end]) for side, end in ((lo, -top), (hi, top)))
        values, z, held, weights = maximise(
            np.column_stack([rows[asked, 1:], -np.ones(len(asked))]), G, h, ranges, *sides
        )
        points = (np.column_stack([np.ones(len(z)), z[:, :-1]]) @ basis.T)[:, 1:].clip(box.lo, box.hi)
        held, weights = np.append(rivals, [-1, -1])[held], weights / np.append(lengths, [1, 1])[held]
        return Solutions((values + rows[asked, 0]) * unit[group[asked]], z, held, weights), points

    @np.errstate(invalid="ignore", over="ignore")
    def certified(self, asked: Array, solutions: Solutions) -> Array:
        """Whether the LP's combination of rivals is nowhere on the domain below the piece."""
        weights = np.where((solutions.rows >= 0) & (solutions.multipliers > 1e-15), solutions.multipliers, 0.0)
        weights /= weights.sum(axis=1, keepdims=True)
        rivals, box = self.rows[solutions.rows], self.box
        excess = self.rows[asked] - np.einsum("nk,nkd->nd", weights, rivals)
        # At each x the excess may be what rounding is there: `slack @ (1, |x|)`.
        slack = ROUNDING * (abs(self.rows[asked]) + np.einsum("nk,nkd->nd", weights, abs(rivals)))
        constant, slopes, slack = excess[:, 0] - slack[:, 0], excess[:, 1:], slack[:, 1:]
        if box.simplex:
            return constant + (slopes - slack).max(axis=1) <= 0
        ends = np.array([box.lo, box.hi, np.zeros_like(box.lo).clip(box.lo, box.hi)])[:, None]
        rates = slopes * np.sign(ends) - slack
        return constant + np.where(rates == 0, 0.0, rates * abs(ends)).max(axis=0).sum(axis=1) <= 0

    def kept(self) -> Array:
        """Test the undecided against those known to win. Where one leads them, the true winner joins them."""
        rng, group, near = np.random.default_rng(0), owners(self.offsets), self.box.within(self.reach)

        def sample(count: int) -> Array:
            d = len(near.lo)
            return rng.dirichlet(np.full(d, 0.5), count) if near.simplex else rng.uniform(near.lo, near.hi, (count, d))

        kept, undecided = np.zeros(len(group), bool), np.ones(len(group), bool)
        kept[self.best(group, sample(len(group)))] = True
        while (asked := (undecided & ~kept).nonzero()[0]).size:
            reached(1 - len(asked) / len(group))
            asked = asked[: BATCH_VALUES // self.rows.shape[1] ** 2 + 1]
            solutions, points = self.leads(asked, kept.nonzero()[0])
            beaten = self.certified(asked, solutions)
            undecided[asked[beaten]] = False
            asked, points = asked[~beaten], np.nan_to_num(points[~beaten])
            # A step off the vertex breaks its ties in favour of a piece with a real cell.
            winners = self.best(group[asked], points + 1e-9 * (sample(len(points)) - points))
            kept[np.where(kept[winners] | ~undecided[winners], asked, winners)] = True
        return kept


def _outranked(program: Program, box: Box) -> Array:
    """The links from members of a max whose upper bound is below another member's lower bound."""
    lo, hi = intervals(program, box)
    floor, top = lo[program.target], hi[program.source]
    with np.errstate(invalid="ignore"):
        return (program.is_max & (program.tau == 0))[program.target] & (top < floor - 1e-9 * (abs(top) + abs(floor)))


def prune(program: Program, box: Box) -> tuple[Program, Box]:
    """The smaller program, and where it holds."""
    with working("pruning"):
        kept = program.without(_outranked(program, box))
        contest, dropped = Contest.of(kept, box), np.zeros(len(kept.target), bool)
        if len(contest.links):
            dropped[contest.links[~contest.kept()]] = True
    # Without intercepts, what loses on the simplex loses on its whole cone, and so on the box that stands for it.
    return kept.without(dropped), replace(box, strict=box.strict or (box.simplex and bool(program.bias.any())))
