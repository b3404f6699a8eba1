"""Dropping the members of a max that never win.

A piece goes only on a certificate: a convex combination of kept pieces that is nowhere below it on the domain. The LP
proposes the weights, and plain arithmetic on the original pieces checks them.
"""

from dataclasses import replace

import numpy as np

from reluc_models.ir.analysis import intervals
from reluc_models.ir.piece_groups import BATCH_VALUES, NO_PIECE, Leads, PieceGroups
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.types import Array

ROUNDING = 1e-12  # What a certificate may miss by, as a share of the pieces' magnitude.


def prune(program: Program, box: Box) -> tuple[Program, Box]:
    """The smaller program, and where it holds."""
    with working("pruning"):
        smaller = program.without(_outranked(program, box))
        groups = PieceGroups.of(smaller, box)
        dropped = np.zeros(len(smaller.links), bool)
        if len(groups):
            dropped[groups.places] = ~_can_win(groups)
    # Without intercepts, what loses on the simplex loses on its whole cone, and so on the box that stands for it.
    only_on_simplex = box.simplex and bool(program.bias.any())
    return smaller.without(dropped), replace(box, strict=box.strict or only_on_simplex)


@np.errstate(invalid="ignore")
def _outranked(program: Program, box: Box) -> Array:
    """The links from members of a max whose upper bound is below another member's lower bound."""
    lo, hi = intervals(program, box)
    links = program.links
    floor = lo[links.target]
    top = hi[links.source]
    return program.is_hard_max[links.target] & (top < floor - 1e-9 * (abs(top) + abs(floor)))


def _can_win(groups: PieceGroups) -> Array:
    """Which pieces to keep. Each LP is against the pieces known to win, which are usually far fewer than all.

    A piece that cannot lead those is beaten. Where it can, the true winner at that point joins them.
    """
    rng = np.random.default_rng(0)
    near = groups.box.within(groups.reach)
    d = len(near.lo)

    def sample(count: int) -> Array:
        if near.simplex:
            return rng.dirichlet(np.full(d, 0.5), count)
        return rng.uniform(near.lo, near.hi, (count, d))

    kept = np.zeros(len(groups), bool)
    beaten = np.zeros(len(groups), bool)
    kept[groups.winners(groups.group, sample(len(groups)))] = True
    while len(undecided := (~kept & ~beaten).nonzero()[0]):
        reached(1 - len(undecided) / len(groups))
        asked = undecided[: BATCH_VALUES // (d + 1) ** 2 + 1]
        leads = groups.leads(asked, rivals=kept.nonzero()[0])
        certified = _is_certified(groups, asked, leads)
        beaten[asked[certified]] = True

        leaders = asked[~certified]
        points = np.nan_to_num(leads.points[~certified])
        # A step off the vertex breaks its ties in favour of a piece with a real cell.
        points += 1e-9 * (sample(len(points)) - points)
        winners = groups.winners(groups.group[leaders], points)
        # If the winner there is no news, rounding is to blame. Keeping the piece itself is always safe.
        is_news = ~kept[winners] & ~beaten[winners]
        kept[np.where(is_news, winners, leaders)] = True
    return kept


@np.errstate(invalid="ignore", over="ignore")
def _is_certified(groups: PieceGroups, asked: Array, leads: Leads) -> Array:
    """Whether the LP's combination of rivals is nowhere on the domain below the piece."""
    weights = np.where((leads.rivals != NO_PIECE) & (leads.weights > 1e-15), leads.weights, 0.0)
    weights /= weights.sum(axis=1, keepdims=True)
    piece = groups.rows[asked]
    rivals = groups.rows[leads.rivals]
    excess = piece - np.einsum("nk,nkd->nd", weights, rivals)
    slack = ROUNDING * (abs(piece) + np.einsum("nk,nkd->nd", weights, abs(rivals)))

    # The claim to check: excess @ (1, x) - slack @ (1, |x|) <= 0 at every x of the domain.
    constant = excess[:, 0] - slack[:, 0]
    box = groups.box
    if box.simplex:  # It is largest at a corner, where one input is 1.
        return constant + (excess[:, 1:] - slack[:, 1:]).max(axis=1) <= 0
    # Each input's term is largest at an end of its range, or at its kink.
    candidates = np.array([box.lo, box.hi, box.nearest])[:, None]
    rates = excess[:, 1:] * np.sign(candidates) - slack[:, 1:]
    terms = np.where(rates == 0, 0.0, rates * abs(candidates))  # 0 times an open end is 0, not NaN.
    return constant + terms.max(axis=0).sum(axis=1) <= 0
