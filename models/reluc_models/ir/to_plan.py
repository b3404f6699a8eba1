"""From a program to the plan that the runtime evaluates."""

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.ragged import ceil_log2, offsets_of, owners, runs, spans
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head, Plan

LEAST_FUSED = 3  # The kernel takes pieces four at a time.


def _fused_links(program: Program) -> Array:
    """The links that go into the head: from a dense enough piece to the one max that uses it."""
    target, source = program.target, program.source
    own = program.is_max[target] & (program.is_piece & (program.uses == 1))[source]
    pieces = np.bincount(target[own], minlength=program.size)
    entries = np.bincount(target[own], np.diff(program.leaf.indptr)[source[own]], program.size)
    fused = (pieces >= LEAST_FUSED) & (pieces * program.inputs <= 4 * entries + 8 * pieces)
    soft = program.tau > 0
    fused &= soft == (pieces[fused & soft].sum() > pieces[fused & ~soft].sum())  # The head is of one kind.
    links = (own & fused[target]).nonzero()[0]
    return links[np.lexsort((program.weight[links], target[links]))]


def _winners(program: Program) -> tuple[Array, str | None, float]:
    """The value whose winner each sum passes on (or -1), why there is no winner, and the highest one."""
    follows, chooses, highest = np.full(program.size, -1), program.is_max.copy(), np.zeros(program.size)
    reason = "a log-sum-exp has no winner: every piece counts in it" if program.tau.any() else None
    for step, values, starts in program.linked_steps():
        source = program.source[step.links]
        if step.is_max:
            highest[values] = np.maximum.reduceat(highest[source] + program.weight[step.links], starts)
            continue
        if np.add.reduceat(chooses[source], starts).max() > 1:
            reason = reason or "a sum of maxima has no single winning piece; ask each term for its own winner"
        follows[values] = np.maximum.reduceat(np.where(chooses[source], source, -1), starts)
        chooses[values], highest[values] = follows[values] >= 0, highest[follows[values]] * (follows[values] >= 0)
    if highest.max() >= 2**53:
        reason = reason or "the envelope, written out, has too many pieces to number"
    return follows, reason, float(highest.max())


def make_plan(program: Program, longest: int = 1 << 62) -> Plan:
    """`longest` splits larger groups of pieces into several, whose results the tail then reduces."""
    d, fused = program.inputs, _fused_links(program)
    sizes = np.diff(runs(program.target[fused]))
    starts = np.append((spans(np.zeros_like(sizes), sizes) % longest == 0).nonzero()[0], len(fused))
    order = ceil_log2(np.diff(starts)).argsort(kind="stable")  # Groups of about one size stand together.
    sizes, owner = np.diff(starts)[order], program.target[fused[starts[:-1]]][order]
    fused = fused[spans(starts[:-1][order], sizes)]
    rows = program.leaf[program.source[fused]].toarray()
    numbers = program.weight[fused].clip(0, 2.0**62).astype(np.int64)
    tau = program.tau[owner] if program.tau[owner].any() else None
    head = Head(np.ascontiguousarray(rows[:, 1:]), rows[:, 0].copy(), offsets_of(sizes), numbers, tau)

    # A max that is one whole group of the head needs no slot of its own.
    whole = sizes == program.fan_in[owner]
    in_tail, linked = np.ones(program.size, bool), np.ones(len(program.target), bool)
    in_tail[program.source[fused]] = in_tail[owner[whole]] = linked[fused] = False
    tail, groups = in_tail.nonzero()[0], d + np.arange(head.groups)
    first, slot = d + head.groups, np.zeros(program.size + 1, np.int64)
    slot[tail], slot[owner[whole]] = first + np.arange(len(tail)), groups[whole]
    slopes = program.leaf[tail][:, 1:]
    target = np.concatenate([first + owners(slopes.indptr), slot[owner[~whole]], slot[program.target[linked]]])
    source = np.concatenate([slopes.indices, groups[~whole], slot[program.source[linked]]])
    weight = np.concatenate([slopes.data, np.zeros((~whole).sum()), program.weight[linked]])
    order = target.argsort(kind="stable")
    follows, reason, highest = _winners(program)

    def by_slot(values: Array) -> Array:
        return np.concatenate([np.zeros(first, values.dtype), values[tail]])

    return Plan(
        head,
        first + runs(program.step[tail]),
        by_slot(program.is_max),
        by_slot(program.tau),
        by_slot(program.bias),
        offsets_of(np.bincount(target, minlength=first + len(tail))),
        source[order].astype(np.int64),
        weight[order],
        by_slot(slot[follows]),
        slot[program.outputs],
        reason,
        highest,
    )
