"""The outputs of a plan that are a plain max or min, each with its own pieces, so that one can be evaluated alone.

A plan scatters such an output. Many pieces are a group of the head, while a few, or sparse ones, are sums in the tail.
"""

from typing import NamedTuple

import numpy as np

from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head, Plan

NOT_PLAIN = -1
FREE_ENTRIES = 1 << 24  # So many slopes may be stored, however sparse they were in the plan.
MOST_GROWTH = 8  # Past that, how many times the plan's own size they may take.


class PlainOutputs(NamedTuple):
    """Output i is `scale[i] * (the max of group[i] of the pieces) + shift[i]`, unless its group is `NOT_PLAIN`."""

    pieces: Head
    group: Array
    scale: Array
    shift: Array


def plain_outputs(plan: Plan) -> PlainOutputs | None:
    """None if no output is plain, or if the pieces are too sparse to be written out.

    >>> plain = plain_outputs(reluc.stack([reluc.parse("1 + min(x, 2*y)"), reluc.parse("abs(x) + abs(y)")]).plan)
    >>> plain.group.tolist(), plain.scale.tolist()
    ([0, -1], [-1.0, 1.0])
    """
    core, scale, shift = _without_scaling(plan)
    is_plain = _is_plain(plan)[core]
    if not is_plain.any():
        return None
    cores, group_of_plain = np.unique(core[is_plain], return_inverse=True)
    pieces = _pieces(plan, _members(plan, cores))
    if pieces is None:
        return None
    group = np.full(len(core), NOT_PLAIN)
    group[is_plain] = group_of_plain
    return PlainOutputs(pieces=pieces, group=group, scale=scale, shift=shift)


def _without_scaling(plan: Plan) -> tuple[Array, Array, Array]:
    """Each output as `scale * slot + shift`: the slots, the scales and the shifts."""
    core = plan.outputs.copy()
    scale = np.ones(len(core))
    shift = np.zeros(len(core))
    only_scales = ~plan.is_max & (np.diff(plan.offsets) == 1)
    while (scaled := np.flatnonzero(only_scales[core])).size:
        link = plan.offsets[core[scaled]]
        shift[scaled] += scale[scaled] * plan.bias[core[scaled]]
        scale[scaled] *= plan.coefficient[link]
        core[scaled] = plan.source[link]
    return core, scale, shift


def _is_plain(plan: Plan) -> Array:
    """For each slot, whether it is a piece, a max in the head, or a max of such slots."""
    target = owners(plan.offsets)

    def reads_only(is_allowed: Array) -> Array:
        return np.bincount(target[~is_allowed[plan.source]], minlength=plan.slots) == 0

    is_member = ~plan.is_max & reads_only(np.arange(plan.slots) < plan.inputs)
    is_member[plan.inputs : plan.steps[0]] = plan.head.tau is None
    return is_member | (plan.is_max & (plan.tau == 0) & reads_only(is_member))


class _Members(NamedTuple):
    """What some maxima choose among: pieces, and groups of the head."""

    owner: Array  # Which of the maxima it belongs to.
    slot: Array
    number: Array


def _members(plan: Plan, cores: Array) -> _Members:
    """The members of these plain slots. One that is no max of the tail is its own only member."""
    in_tail = np.flatnonzero(plan.is_max[cores])
    alone = np.flatnonzero(~plan.is_max[cores])
    links, fan_in = plan.links_of(cores[in_tail])
    return _Members(
        owner=np.concatenate([in_tail.repeat(fan_in), alone]),
        slot=np.concatenate([plan.source[links], cores[alone]]),
        number=np.concatenate([plan.number[links], np.zeros(len(alone))]),
    )


def _pieces(plan: Plan, members: _Members) -> Head | None:
    """A group for each owner, with its members' pieces in the order of their numbers."""
    head = plan.head
    is_group = (members.slot >= plan.inputs) & (members.slot < plan.steps[0])
    groups = members.slot[is_group] - plan.inputs
    sizes = np.diff(head.offsets)[groups]
    rows = spans(head.offsets[groups], sizes)
    slots = members.slot[~is_group]
    if (len(rows) + len(slots)) * plan.inputs > max(FREE_ENTRIES, MOST_GROWTH * (head.A.size + len(plan.source))):
        return None

    owner = np.concatenate([members.owner[is_group].repeat(sizes), members.owner[~is_group]])
    numbers = np.concatenate([members.number[is_group].repeat(sizes) + head.numbers[rows], members.number[~is_group]])
    order = np.lexsort((numbers, owner))
    return Head(
        A=np.concatenate([head.A[rows], plan.slopes_of(slots)])[order],
        b=np.concatenate([head.b[rows], plan.bias[slots]])[order],
        offsets=offsets_of(np.bincount(owner)),
        numbers=numbers[order].clip(0, 2.0**62).astype(np.int64),
        tau=None,
    )
