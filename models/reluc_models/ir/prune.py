"""Dropping the members of a max that never win.

A piece goes only on a certificate: a convex combination of kept pieces that is nowhere below it on the domain. The LP
proposes the weights, and plain arithmetic on the original pieces checks them.
"""

from dataclasses import replace

import numpy as np

from reluc_models.ir.analysis import intervals
from reluc_models.ir.certificates import ROUNDING, certify
from reluc_models.ir.piece_groups import BATCH_VALUES, PieceGroups
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.types import Array

SAMPLED_REACH = 3.0  # How far out the first points lie, in a group's own coordinates.
STEP_SHARE = 0.25  # How much of its lead a piece may lose on the step off its vertex.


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
    return program.is_hard_max[links.target] & (top < floor - ROUNDING * (abs(top) + abs(floor)))


def _can_win(groups: PieceGroups) -> Array:
    """Which pieces to keep. Each LP is against the pieces known to win, which are usually far fewer than all.

    A piece that cannot lead those is beaten. Where it can, the true winner at that point joins them.
    """
    frames = groups.frames
    samples = _samples(groups)
    sample_winners = groups.winners(groups.group, frames.to_x(groups.group, samples))
    deficits = frames.heights(sample_winners, samples) - frames.heights(np.arange(len(groups)), samples)

    kept = np.zeros(len(groups), bool)
    beaten = np.zeros(len(groups), bool)
    kept[sample_winners] = True
    while len(undecided := (~kept & ~beaten).nonzero()[0]):
        reached(1 - len(undecided) / len(groups))
        asked = undecided[: BATCH_VALUES // groups.rows.shape[1] ** 2 + 1]
        leads = groups.leads(asked, rivals=kept.nonzero()[0])
        certified = certify(groups, asked, leads).is_beaten
        beaten[asked[certified]] = True

        leaders = asked[~certified]
        group = groups.group[leaders]
        vertices = frames.to_z(group, np.nan_to_num(leads.points[~certified]))
        lead = leads.lead[~certified] / frames.unit[group]
        points = _stepped(vertices, lead, samples[leaders], deficits[leaders])
        winners = groups.winners(group, frames.to_x(group, points))
        # If the winner there is no news, rounding is to blame. Keeping the piece itself is always safe.
        is_news = ~kept[winners] & ~beaten[winners]
        kept[np.where(is_news, winners, leaders)] = True
    return kept


def _samples(groups: PieceGroups) -> Array:
    """A random point for each piece, in its group's coordinates."""
    rng = np.random.default_rng(0)
    if groups.box.simplex:
        return rng.dirichlet(np.full(len(groups.box.lo), 0.5), len(groups))[:, :-1]
    lo = groups.frames.lo.clip(min=-SAMPLED_REACH)
    hi = groups.frames.hi.clip(max=SAMPLED_REACH)
    return rng.uniform(lo[groups.group], hi[groups.group])


@np.errstate(invalid="ignore", divide="ignore")
def _stepped(vertices: Array, leads: Array, samples: Array, deficits: Array) -> Array:
    """Points on the way from where pieces lead to where they trail by their `deficits`, at which they still lead.

    A step off the vertex breaks its ties in favour of a piece with a real cell. A lead is concave along the way.
    """
    shares = np.nan_to_num(leads / (abs(leads) + deficits)).clip(0, 1)
    return vertices + STEP_SHARE * shares[:, None] * (samples - vertices)
