"""Dropping the members of a max that never win.

A piece goes only on a certificate: a convex combination of kept pieces that is nowhere below it on the domain. The LP
proposes the weights, and plain arithmetic on the original pieces checks them.
"""

from dataclasses import replace

import numpy as np

from reluc_models.ir.analysis import intervals
from reluc_models.ir.certificates import certify
from reluc_models.ir.piece_groups import BATCH_VALUES, PieceGroups
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.types import Array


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
        certified = certify(groups, asked, leads).is_beaten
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
