"""The part of a plan that one of its outputs needs."""

from dataclasses import replace

import numpy as np

from reluc_runtime.base.ragged import offsets_of, spans
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head, Plan


def subplan(plan: Plan, output: int) -> Plan:
    """A plan with only this output, and the same values, winners and gradients.

    >>> print(subplan(reluc.stack([reluc.parse("abs(x) + y"), reluc.parse("max(x, y, 1)")]).plan, 1))
    s0 = x
    s1 = y
    s2 = max(x, y, 1)  (head)  -> output 0
    """
    is_kept = _is_needed(plan, plan.outputs[output])
    kept = np.flatnonzero(is_kept)
    new_slot = offsets_of(is_kept)
    links, fan_in = plan.links_of(kept)
    return replace(
        plan,
        head=_some_groups(plan.head, np.flatnonzero(is_kept[plan.inputs : plan.steps[0]])),
        steps=np.unique(new_slot[plan.steps]),
        is_max=plan.is_max[kept],
        tau=plan.tau[kept],
        bias=plan.bias[kept],
        follows=new_slot[plan.follows[kept]],
        offsets=offsets_of(fan_in),
        source=new_slot[plan.source[links]],
        coefficient=plan.coefficient[links],
        number=plan.number[links],
        outputs=new_slot[plan.outputs[[output]]],
    )


def _is_needed(plan: Plan, slot: int) -> Array:
    """For each slot, whether this one depends on it. The inputs always count."""
    is_needed = np.arange(plan.slots) < plan.inputs
    is_needed[slot] = True
    for start, stop in zip(plan.steps[-2::-1], plan.steps[:0:-1]):
        slots = start + np.flatnonzero(is_needed[start:stop])
        links, _ = plan.links_of(slots)
        is_needed[plan.source[links]] = True
    return is_needed


def _some_groups(head: Head, groups: Array) -> Head:
    sizes = np.diff(head.offsets)[groups]
    rows = spans(head.offsets[groups], sizes)
    return Head(
        A=head.A[rows],
        b=head.b[rows],
        offsets=offsets_of(sizes),
        numbers=head.numbers[rows],
        tau=head.tau[groups] if head.tau is not None and len(groups) else None,
    )
