"""From a program to the plan that the runtime evaluates. The pieces of large maxima go into the plan's head."""

from typing import NamedTuple

import numpy as np

from reluc_models.ir.program import Links, Program
from reluc_runtime.base.ragged import ceil_log2, offsets_of, owners, ranks, runs, spans
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head, Plan

NO_VALUE = -1


class HeadRule(NamedTuple):
    """Which pieces go into the head. The defaults suit the CPU's kernels."""

    # The kernel pads each group to a multiple of four pieces. With one or two, half or more would be padding.
    shortest: int = 3
    longest: int = 1 << 62  # A max of more pieces becomes several groups, which the tail then reduces.
    free_padding: int = 0  # Groups keep their order if padding them all to one size adds no more pieces.
    # A piece costs the head one multiply-add for each input. In the same units, it costs the tail about this much.
    tail_cost_per_entry: int = 4
    tail_cost_per_piece: int = 8


FOR_KERNELS = HeadRule()


def to_plan(program: Program, rule: HeadRule = FOR_KERNELS) -> Plan:
    groups = _head_groups(program, rule)
    in_head = program.links[groups.places]
    group_slots = program.inputs + np.arange(len(groups.sizes))
    first_of_tail = program.inputs + len(groups.sizes)

    # A piece that only the head uses gets no slot. A max that is one whole group is that group's slot.
    is_whole = groups.sizes == program.fan_in[groups.owner]
    in_tail = np.bincount(in_head.source, minlength=program.size) < program.uses
    in_tail[groups.owner[is_whole]] = False
    tail = in_tail.nonzero()[0]
    slot = np.zeros(program.size, np.int64)
    slot[tail] = first_of_tail + np.arange(len(tail))
    slot[groups.owner[is_whole]] = group_slots[is_whole]

    # Inputs have slots, so the slopes of a leaf are links like any other.
    slopes = program.leaf[tail][:, 1:]
    from_inputs = Links.terms(first_of_tail + owners(slopes.indptr), slopes.indices, slopes.data)
    from_groups = Links.members(slot[groups.owner[~is_whole]], group_slots[~is_whole])
    stays = np.ones(len(program.links), bool)
    stays[groups.places] = False
    links = Links.joined([from_inputs, from_groups, program.links[stays].renumbered(slot)]).by_target()

    def by_slot(per_value: Array) -> Array:
        return np.concatenate([np.zeros(first_of_tail, per_value.dtype), per_value[tail]])

    winners = _winners(program)
    return Plan(
        head=_head(program, groups, in_head),
        steps=first_of_tail + runs(program.step[tail]),
        is_max=by_slot(program.is_max),
        tau=by_slot(program.tau),
        bias=by_slot(program.bias),
        follows=by_slot(np.where(winners.follows == NO_VALUE, 0, slot[winners.follows])),  # An input's winner is 0.
        offsets=offsets_of(np.bincount(links.target, minlength=first_of_tail + len(tail))),
        source=links.source,
        coefficient=links.coefficient,
        number=links.number,
        outputs=slot[program.outputs],
        no_winner=winners.why_none,
        highest_number=winners.highest,
        input_names=program.input_names,
    )


class _Groups(NamedTuple):
    """The head's groups, as parts of the program."""

    places: Array  # The positions of their pieces' links, group after group.
    sizes: Array
    owner: Array  # The max that each group belongs to.


def _head_links(program: Program, rule: HeadRule) -> Array:
    """The positions of the links that go into the head, sorted by max and then by number."""
    links = program.links
    # The head works out a shared piece again for each use. With few inputs, that costs less than reading it would.
    is_worth_it = (program.uses == 1) | (program.inputs <= rule.tail_cost_per_piece)
    may_go = program.is_member & (program.is_piece & is_worth_it)[links.source]
    pieces = np.bincount(links.target[may_go], minlength=program.size)
    entries = np.bincount(links.target[may_go], program.leaf_entries[links.source[may_go]], program.size)
    # The head stores every slope, so pieces whose slopes are nearly all 0 are quicker in the tail.
    is_dense = pieces * program.inputs <= rule.tail_cost_per_entry * entries + rule.tail_cost_per_piece * pieces
    constants = np.bincount(links.target, program.is_constant[links.source], program.size)
    is_relu = (program.fan_in == 2) & (constants > 0)  # The tail has a quicker way for these.
    goes_to_head = (pieces >= rule.shortest) & is_dense & ~is_relu

    # A head is all maxima or all log-sum-exps: whichever have more pieces.
    is_smooth = program.tau > 0
    head_is_smooth = pieces[goes_to_head & is_smooth].sum() > pieces[goes_to_head & ~is_smooth].sum()
    goes_to_head &= is_smooth == head_is_smooth

    places = (may_go & goes_to_head[links.target]).nonzero()[0]
    return places[np.lexsort((links.number[places], links.target[places]))]


def _head_groups(program: Program, rule: HeadRule) -> _Groups:
    places = _head_links(program, rule)
    target = program.links.target[places]
    rank_in_max = ranks(np.diff(runs(target)))
    starts = (rank_in_max % rule.longest == 0).nonzero()[0]
    sizes = np.diff(np.append(starts, len(places)))
    order = np.arange(len(sizes))
    if len(sizes) * sizes.max(initial=0) - len(places) > rule.free_padding:
        order = ceil_log2(sizes).argsort(kind="stable")  # Groups of about one size stand together, to share a product.
    return _Groups(places=places[spans(starts[order], sizes[order])], sizes=sizes[order], owner=target[starts[order]])


def _head(program: Program, groups: _Groups, members: Links) -> Head:
    rows = program.leaf[members.source].toarray()
    tau = program.tau[groups.owner]
    return Head(
        A=np.ascontiguousarray(rows[:, 1:]),
        b=rows[:, 0].copy(),
        offsets=offsets_of(groups.sizes),
        numbers=members.number.clip(0, 2.0**62).astype(np.int64),
        tau=tau if tau.any() else None,
    )


class _Winners(NamedTuple):
    follows: Array  # For each sum, the term whose winner it passes on, or NO_VALUE.
    highest: float
    why_none: str | None


def _winners(program: Program) -> _Winners:
    """How winners pass through the sums. A sum has one only if at most one of its terms holds a max."""
    follows = np.full(program.size, NO_VALUE)
    holds_max = program.is_max.copy()
    highest = np.zeros(program.size)
    sums_maxima = False
    for step in program.linked_steps:
        source = step.links.source
        highest[step.linked] = step.largest(step.links.number + highest[source])
        if not step.is_max:
            terms_with_max = step.total(holds_max[source])
            sums_maxima |= terms_with_max.max() > 1
            holds_max[step.linked] = terms_with_max > 0
            follows[step.linked] = step.largest(np.where(holds_max[source], source, NO_VALUE))

    why_none = None
    if program.tau.any():
        why_none = "a log-sum-exp has no winner: every piece counts in it"
    elif sums_maxima:
        why_none = "a sum of maxima has no single winning piece; ask each term for its own winner"
    elif highest.max() >= 2**53:
        why_none = "the envelope, written out, has too many pieces to number"
    return _Winners(follows, float(highest.max()), why_none)
