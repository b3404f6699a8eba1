"""A subset of each group's pieces, and the moves that make it small while no other piece leads it by too much.

A piece's *lead* is how far it rises above the kept pieces of its group, anywhere on the domain. The largest lead is
the group's error. Every dropped piece has a certified bound on its lead, which rests on a few kept ones: its *support*.
Keeping more pieces leaves all the bounds true. Dropping one voids only those that it supports.
"""

import copy

import numpy as np

from reluc_models.ir.certificates import certify
from reluc_models.ir.piece_groups import BATCH_VALUES, NO_PIECE, PieceGroups
from reluc_models.thinning.cover import greedy_cover
from reluc_runtime.base.ragged import batches, ranks, runs
from reluc_runtime.base.types import Array

# How many of a group's pieces are tried in one round. Few kept pieces have few corners, so more would tell nothing new.
FIRST_TRIED = 64
TRIED_PER_KEPT = 8
MOST_TRIED = 2000
SWAPPED_SHARE = 0.3
CALL_VALUES = BATCH_VALUES // 4  # Of the pieces in one call of the solver, which copies all the kept ones each time.
MOST_ONE_BY_ONE = 65  # Keeping pieces one at a time takes a round of LPs for each.


def largest_in_groups(groups: PieceGroups, scores: Array) -> Array:
    """The piece of each group that has the largest score."""
    return np.lexsort((-scores, groups.group))[groups.offsets[:-1]]


class Subset:
    """It starts with the piece of each group that wins in the middle of the domain.

    Each move takes `allowed`: the largest error of each group. It changes the subset in place.
    """

    def __init__(self, groups: PieceGroups) -> None:
        self.groups = groups
        self.kept = np.zeros(len(groups), bool)
        self.most_lead = np.full(len(groups), np.inf)
        self.support = np.full(groups.rows.shape, NO_PIECE)
        self._rng = np.random.default_rng(0)

        near = groups.box.within(1.0)
        middle = np.full(len(near.lo), 1 / len(near.lo)) if near.simplex else near.lo / 2 + near.hi / 2
        every_group = np.arange(len(groups.offsets) - 1)
        self.kept[groups.winners(every_group, np.tile(middle, (len(every_group), 1)))] = True

    @property
    def sizes(self) -> Array:
        """How many pieces each group keeps."""
        return np.add.reduceat(self.kept, self.groups.offsets[:-1], dtype=np.int64)

    @property
    def errors(self) -> Array:
        """For each group, a bound on how far its kept pieces fall short of all of them."""
        return np.maximum.reduceat(np.where(self.kept, 0.0, self.most_lead.clip(0)), self.groups.offsets[:-1])

    def copy(self) -> "Subset":
        other = copy.copy(self)
        other.kept = self.kept.copy()
        other.most_lead = self.most_lead.copy()
        other.support = self.support.copy()
        return other

    def grow(self, allowed: Array) -> None:
        """Keep more pieces, until none leads by more than is allowed.

        Each round finds where some pieces lead the most, and keeps a few of them that close the gaps at those points.
        """
        group = self.groups.group
        while len(suspects := np.flatnonzero(~self.kept & (self.most_lead > allowed[group]))):
            suspects = self._shuffled_in_groups(suspects)
            most_tried = (FIRST_TRIED + TRIED_PER_KEPT * self.sizes).clip(max=MOST_TRIED)
            tried = suspects[ranks(np.diff(runs(group[suspects]))) < most_tried[group[suspects]]]
            points = self._certify(tried)
            leads_too_far = self.most_lead[tried] > allowed[group[tried]]
            leaders = tried[leads_too_far]
            if len(leaders):
                offsets = runs(group[leaders])
                slack = allowed[group[leaders[offsets[:-1]]]]
                is_taken = greedy_cover(self.groups.rows[leaders], points[leads_too_far], offsets, slack)
                self.kept[leaders[is_taken]] = True

    def try_worst_first(self, allowed: Array) -> None:
        """Start afresh, and keep the piece that leads the most each time. A group takes the result if it is smaller.

        That is usually worse than `grow`, but on evenly spaced pieces it can be the best there is.
        """
        most = np.where(self.sizes <= MOST_ONE_BY_ONE, self.sizes - 1, 0)
        other = Subset(self.groups)
        other.tighten()
        while (needs_more := (other.errors > allowed) & (other.sizes < most)).any():
            worst = largest_in_groups(self.groups, np.where(other.kept, -np.inf, other.most_lead))
            other.kept[worst[needs_more]] = True
            other.tighten()
        self._take(other, (other.errors <= allowed) & (other.sizes <= most))

    def shrink(self, allowed: Array) -> None:
        """Try once to drop each kept piece. Those that were kept early are often not needed beside the later ones."""
        group = self.groups.group
        untried = self.kept.copy()
        while len(pieces := np.flatnonzero(untried & (self.sizes > 1)[group])):
            self._certify(pieces)
            may_go = self.most_lead[pieces] <= allowed[group[pieces]]
            untried[pieces[~may_go]] = False
            going = self._apart(pieces[may_go])
            untried[going] = False
            self._drop_if_allowed(going, allowed)

    def swap(self, allowed: Array) -> None:
        """Drop some pieces at random, then grow and shrink again. A group takes the result unless it is larger."""
        group = self.groups.group
        other = self.copy()
        kept = self._shuffled_in_groups(self.kept.nonzero()[0])
        going_in_group = np.minimum(np.ceil(SWAPPED_SHARE * self.sizes), self.sizes - 1)
        going = kept[ranks(self.sizes) < going_in_group[group[kept]]]
        other.kept[going] = False
        other.most_lead[np.append(going, other._supported_by(going))] = np.inf
        other.grow(allowed)
        other.shrink(allowed)
        self._take(other, other.sizes <= self.sizes)

    def tighten(self) -> None:
        """Make each group's error exact, as a bound that was found against fewer pieces may be loose.

        The largest bounds are found again first. After that, only those that are still above them matter.
        """
        group = self.groups.group
        largest = np.flatnonzero(~self.kept & (self.most_lead >= 0.9 * self.errors[group]))
        self._certify_again(largest)
        reached = np.zeros(len(self.sizes))
        np.maximum.at(reached, group[largest], self.most_lead[largest])
        self._certify_again(np.flatnonzero(~self.kept & (self.most_lead > reached[group])))

    def _take(self, other: "Subset", is_better: Array) -> None:
        """Take over the other's choice in the marked groups."""
        pieces = is_better[self.groups.group]
        self.kept[pieces] = other.kept[pieces]
        self.most_lead[pieces] = other.most_lead[pieces]
        self.support[pieces] = other.support[pieces]

    def _certify(self, pieces: Array) -> Array:
        """Bound these pieces' leads over the other kept ones. Returns the points at which they lead the most."""
        groups = self.groups
        width = groups.rows.shape[1]
        points = np.empty((len(pieces), width - 1))
        kept = self.kept.nonzero()[0]
        for part in batches(len(pieces), CALL_VALUES // width):
            asked = pieces[part]
            leads = groups.leads(asked, rivals=kept)
            self.most_lead[asked] = certify(groups, asked, leads).most_lead
            self.support[asked] = NO_PIECE
            self.support[asked, : leads.rivals.shape[1]] = np.where(leads.weights > 0, leads.rivals, NO_PIECE)
            points[part] = np.nan_to_num(leads.points)
        return points

    def _certify_again(self, pieces: Array) -> None:
        """The same for dropped pieces whose bounds still hold. A new one replaces the old only if it is lower."""
        old_lead = self.most_lead[pieces]
        old_support = self.support[pieces]
        self._certify(pieces)
        is_worse = self.most_lead[pieces] > old_lead
        self.most_lead[pieces[is_worse]] = old_lead[is_worse]
        self.support[pieces[is_worse]] = old_support[is_worse]

    def _apart(self, pieces: Array) -> Array:
        """Those of the pieces that have none of the others with a smaller lead in their support."""
        pieces = pieces[self.most_lead[pieces].argsort(kind="stable")]
        turn = np.full(len(self.groups) + 1, len(pieces))  # The last entry is for NO_PIECE.
        turn[pieces] = np.arange(len(pieces))
        return pieces[(turn[self.support[pieces]] > turn[pieces, None]).all(axis=1)]

    def _drop_if_allowed(self, going: Array, allowed: Array) -> None:
        """Drop these pieces, but bring back the old support of any piece that then leads too far."""
        self.kept[going] = False
        affected = self._supported_by(going)
        old_lead = self.most_lead[affected]
        old_support = self.support[affected]
        self._certify(affected)
        too_far = self.most_lead[affected] > allowed[self.groups.group[affected]]
        self.most_lead[affected[too_far]] = old_lead[too_far]
        self.support[affected[too_far]] = old_support[too_far]
        self.kept[np.intersect1d(going, old_support[too_far])] = True

    def _supported_by(self, pieces: Array) -> Array:
        """The dropped pieces whose bounds rest on any of these."""
        is_among = np.zeros(len(self.groups) + 1, bool)  # The last entry is for NO_PIECE.
        is_among[pieces] = True
        return np.flatnonzero(~self.kept & is_among[self.support].any(axis=1))

    def _shuffled_in_groups(self, pieces: Array) -> Array:
        pieces = self._rng.permutation(pieces)
        return pieces[self.groups.group[pieces].argsort(kind="stable")]
