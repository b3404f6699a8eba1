"""Dropping the members of a max that never win.

A piece goes only on a certificate: a convex combination of kept pieces that is nowhere below it on the domain. The LP
proposes the weights, and plain arithmetic on the original pieces checks them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reluc_models.ir.analysis import intervals
from reluc_models.ir.certificates import Certificates, certify, most_loss
from reluc_models.ir.first_winners import first_winners, sample
from reluc_models.ir.piece_groups import BATCH_VALUES, Leads, PieceGroups
from reluc_models.ir.program import Program
from reluc_models.lp.terms import MANY_VARIABLES
from reluc_runtime.base.box import Box
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.types import Array

LEAST_ROUND = 256
ROUND_GROWTH = 3
TIE = 1e-12  # A lead below this, in its group's unit, may be the LP's rounding.
STEP_SHARE = 0.25  # How much of its lead a piece may lose on the step off its vertex.


class _Verdicts(NamedTuple):
    kept: Array
    never_leads: Array  # Those that were dropped without rounding for an excuse.


def prune(program: Program, box: Box) -> tuple[Program, Box]:
    """The smaller program, and where it holds."""
    with working("pruning"):
        smaller = program.without(_outranked(program, box))
        groups = PieceGroups.of(smaller, box)
        dropped = np.zeros(len(smaller.links), bool)
        if len(groups):
            dropped[groups.places] = ~_to_keep(_without_idle_inputs(groups))
    # Without intercepts, what loses on the simplex loses on its whole cone, and so on the box that stands for it.
    only_on_simplex = box.simplex and bool(program.bias.any())
    return smaller.without(dropped), replace(box, strict=box.strict or only_on_simplex)


@np.errstate(over="ignore", invalid="ignore")
def _outranked(program: Program, box: Box) -> Array:
    """The links from members of a max whose upper bound is below another member's lower bound."""
    lo, hi = intervals(program, box)
    links = program.links
    floor = lo[links.target]
    top = hi[links.source]
    return program.is_hard_max[links.target] & (top < floor - most_loss(program.inputs) * (abs(top) + abs(floor)))


def _without_idle_inputs(groups: PieceGroups) -> PieceGroups:
    """Of the inputs that no piece has a slope in, one stays: on the simplex, it takes up the share of them all."""
    stays = np.count_nonzero(groups.rows[:, 1:], axis=0) > 0
    stays[stays.argmin()] = True
    if stays.all():
        return groups
    box = replace(groups.box, lo=groups.box.lo[stays], hi=groups.box.hi[stays])
    return replace(groups, rows=groups.rows.compress(np.append(True, stays), axis=1), box=box)


def _to_keep(groups: PieceGroups) -> Array:
    """Where most pieces, or most that are left, nearly coincide, no one frame suits both them and the rest.

    Then coarse frames take out the clear losers, and fine ones choose among the others. Each group takes the
    shortest of the answers. To apply them all would add up their roundings.
    """
    kept = _can_win(groups).kept
    if not (groups.frames.is_outsized[kept].any() or groups.only(kept).frames.is_outsized.any()):
        return kept
    coarse = _can_win(replace(groups, is_coarse=True))
    refined = ~coarse.never_leads
    refined[refined.nonzero()] = _can_win(groups.only(refined)).kept
    answers = np.array([kept, coarse.kept, refined])
    shortest = np.add.reduceat(answers, groups.offsets[:-1], axis=1, dtype=np.int64).argmin(axis=0)
    return answers[shortest[groups.group], np.arange(len(groups))]


@np.errstate(over="ignore", invalid="ignore")
def _can_win(groups: PieceGroups) -> _Verdicts:
    """Which pieces to keep. Each LP is against the pieces known to win, which are usually far fewer than all.

    A piece that cannot lead those is beaten. Where it can, the true winner at that point joins them.
    """
    frames = groups.frames
    samples = sample(groups)
    kept = first_winners(groups, samples)
    beaten = np.zeros(len(groups), bool)
    never_leads = np.zeros(len(groups), bool)

    undecided = np.random.default_rng(0).permutation((~kept).nonzero()[0])
    decided_last = len(groups) - len(undecided)
    while len(undecided):
        reached(1 - len(undecided) / len(groups))
        asked = undecided[: _round_size(decided_last, groups)]
        leads, (certified, most_lead) = _ask(groups, asked, rivals=kept.nonzero()[0])
        beaten[asked[certified]] = True
        never_leads[asked] = certified & (most_lead <= 0)

        leaders = asked[~certified]
        group = groups.group[leaders]
        vertices = frames.to_z(group, np.nan_to_num(leads.points[~certified]))
        lead = leads.lead[~certified] / frames.unit[group]
        points = _stepped(vertices, lead, samples.z[leaders], samples.deficits[leaders])
        winners = groups.winners(group, frames.to_x(group, points))
        # If the winner there is no news, rounding is to blame. Keeping the piece itself is always safe.
        is_news = ~kept[winners] & ~beaten[winners]
        kept[np.where(is_news, winners, leaders)] = True

        is_decided = kept[undecided] | beaten[undecided]
        decided_last = int(is_decided.sum())
        undecided = undecided[~is_decided]
    return _Verdicts(kept, never_leads)


def _round_size(decided_last: int, groups: PieceGroups) -> int:
    """Pieces that lead at the same vertex bring the same news. So a round is only as large as the last one earned."""
    fitting = BATCH_VALUES // 4 // groups.rows.shape[1] + 1
    return min(LEAST_ROUND + ROUND_GROWTH * decided_last, fitting)


def _ask(groups: PieceGroups, asked: Array, rivals: Array) -> tuple[Leads, Certificates]:
    """The pieces' leads, and what is certified of them."""
    # In many inputs, most of a loser's LP comes after it is known to lose.
    is_hasty = groups.frames.slopes.shape[1] >= MANY_VARIABLES
    leads = groups.leads(asked, rivals, stops_at_loss=is_hasty)
    is_beaten, most_lead = certify(groups, asked, leads)
    # Such an LP has only shown a loss as far as the solver's stand-in for an open side.
    again = ~is_beaten & (leads.lead < 0)
    if is_hasty and again.any():
        thorough = groups.leads(asked[again], rivals)
        is_beaten[again], most_lead[again] = certify(groups, asked[again], thorough)
        for field, better in zip(leads, thorough):
            field[again] = better
    # Where many rivals tie, an ill-conditioned basis can spoil the weights. Those that it did use may do without it.
    again = ~is_beaten & (leads.lead <= TIE * groups.frames.unit[groups.group[asked]])
    if again.any():
        used = np.intersect1d(leads.rivals[again][leads.weights[again] > 0], rivals)
        is_beaten[again], most_lead[again] = certify(groups, asked[again], groups.leads(asked[again], used))
    return leads, Certificates(is_beaten, most_lead)


@np.errstate(invalid="ignore", divide="ignore")
def _stepped(vertices: Array, leads: Array, samples: Array, deficits: Array) -> Array:
    """Points on the way from where pieces lead to where they trail by their `deficits`, at which they still lead.

    A step off the vertex breaks its ties in favour of a piece with a real cell. A lead is concave along the way.
    """
    shares = np.nan_to_num(leads / (abs(leads) + deficits)).clip(0, 1)
    return vertices + STEP_SHARE * shares[:, None] * (samples - vertices)
