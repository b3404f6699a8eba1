"""What the kernels compute of a plan: all of it if it has a simple shape, and else its head."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head, Plan
from reluc_runtime.staged.ops import WINNER, Want

MOST_NUMBERS = 2**31 - 1  # The kernels count in int32.
MOST_SLOPES = 1 << 26  # Pieces from the tail are written out in full only up to so many slopes.


@dataclass(frozen=True, eq=False)
class Job:
    """Groups of pieces, and what to make of them.

    | `is_whole` | `is_nested` | the result                                                                   |
    |------------|-------------|------------------------------------------------------------------------------|
    | no         | no          | each group's value, for the tail to read                                     |
    | yes        | no          | `sign` times the only group: a plain max or min, or a log-sum-exp            |
    | yes        | yes         | `sign` times the max of the negated groups: a max of mins, or a min of maxima |
    """

    head: Head
    is_whole: bool = False
    is_nested: bool = False
    sign: int = 1

    def labels(self, want: Want) -> Array:
        """What a kernel calls each piece when it wins. Of a tie, it gives the lowest.

        That is the piece's row of the head for the tail, its number for a winner, and its row of `slopes` otherwise.
        """
        if not self.is_whole:
            return np.arange(len(self.head.b))
        return self.head.numbers if want == WINNER else self._by_number().argsort()

    def slopes(self) -> Array:
        """The gradients that a whole job can have."""
        sign = -self.sign if self.is_nested else self.sign
        return sign * self.head.A[self._by_number()]

    def _by_number(self) -> Array:
        return self.head.numbers.argsort(kind="stable")


def whole_job(plan: Plan) -> Job | None:
    """The job that gives the plan's output, if there is one."""
    if len(plan.outputs) != 1 or plan.highest_number >= MOST_NUMBERS:
        return None
    (sign,), (slot,) = _without_negations(plan, plan.outputs)
    if plan.head.groups == 1 and slot == plan.inputs:
        return Job(plan.head, is_whole=True, sign=int(sign))
    if not plan.is_max[slot] or plan.tau.any() or plan.head.tau is not None:
        return None
    groups = _negated_members(plan, slot)
    return None if groups is None else Job(groups, is_whole=True, is_nested=True, sign=int(sign))


class _Signed(NamedTuple):
    signs: Array
    slots: Array


def _without_negations(plan: Plan, slots: Array) -> _Signed:
    """Each slot as plus or minus one that is more than a copy, or a negation, of another."""
    signs = np.ones(len(slots))
    slots = slots.copy()
    is_copy = (np.diff(plan.offsets) == 1) & ~plan.is_max & (plan.bias == 0)
    is_copy[is_copy] = abs(plan.coefficient[plan.offsets[:-1][is_copy]]) == 1
    while (copies := is_copy[slots]).any():
        links = plan.offsets[slots[copies]]
        signs[copies] *= plan.coefficient[links]
        slots[copies] = plan.source[links]
    return _Signed(signs, slots)


def _negated_members(plan: Plan, slot: int) -> Head | None:
    """A group for each member of this max, such that the member is minus the group; or None if one is no min of pieces.

    A member may be a group of the head, a max in the tail, or a lone piece.
    """
    head = plan.head
    links = np.arange(plan.offsets[slot], plan.offsets[slot + 1])
    signs, members = _without_negations(plan, plan.source[links])
    in_head = (members >= plan.inputs) & (members < plan.steps[0])
    in_tail = plan.is_max[members]
    is_lone = ~in_head & ~in_tail
    if (signs[~is_lone] > 0).any():
        return None

    groups = members[in_head] - plan.inputs
    head_sizes = np.diff(head.offsets)[groups]
    rows = spans(head.offsets[groups], head_sizes)
    inner_links, tail_sizes = plan.links_of(members[in_tail])
    inner = _without_negations(plan, plan.source[inner_links])
    pieces = _as_pieces(
        plan, _Signed(np.append(inner.signs, -signs[is_lone]), np.append(inner.slots, members[is_lone]))
    )
    if pieces is None:
        return None

    # The groups come in three runs: the head's, the tail's, and the lone pieces.
    sizes = np.concatenate([head_sizes, tail_sizes, np.ones(is_lone.sum(), np.int64)])
    own_numbers = np.concatenate([head.numbers[rows], plan.number[inner_links], np.zeros(is_lone.sum())])
    outer_numbers = plan.number[np.concatenate([links[in_head], links[in_tail], links[is_lone]])]
    numbers = (own_numbers + outer_numbers.repeat(sizes)).astype(np.int64)
    offsets = offsets_of(sizes)
    order = np.lexsort((numbers, owners(offsets)))  # Numbers must rise within a group.
    A = np.vstack([head.A[rows], pieces[:, :-1]])
    b = np.append(head.b[rows], pieces[:, -1])
    return Head(A=A[order], b=b[order], offsets=offsets, numbers=numbers[order], tau=None)


def _as_pieces(plan: Plan, signed: _Signed) -> Array | None:
    """A row of slopes and an intercept for each slot; or None unless all are inputs, or sums of inputs."""
    slots = signed.slots
    is_input = slots < plan.inputs
    is_sum = (slots >= plan.steps[0]) & ~plan.is_max[slots]
    if not (is_input | is_sum).all() or len(slots) * plan.inputs > MOST_SLOPES:
        return None
    links, _ = plan.links_of(slots)
    if (plan.source[links] >= plan.inputs).any():
        return None
    return signed.signs[:, None] * np.column_stack([plan.slopes_of(slots), plan.bias[slots]])
