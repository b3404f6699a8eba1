"""The fused CPU kernel: a whole plan on one tile of points at a time, with a point in each SIMD lane.

Each thread keeps the slots of one tile in a flat array, which is small enough to stay in its cache:

    the plan's slots | 3 spare | the extra slots

A dense step writes whole quads, so it may run over into the spare slots. The extra slots depend on the mode. For
`WINNERS` they hold the winner of each slot before them. For `SOFT_GRADIENTS` they hold each head group's gradient.
"""

import math

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import NEXT_BLOCK, TALLY, Counters, Fields, Int64Vector, Matrix, Written, compiled, share
from reluc_runtime.cpu.packing import DENSE_SUMS, MAXIMA, PackedHead, PackedTail, Step, pack_head, pack_tail
from reluc_runtime.cpu.simd import (
    TILE_BYTES,
    Lanes,
    add,
    claim,
    divide,
    exp2,
    fma,
    full,
    if_greater,
    inline,
    larger,
    load,
    log,
    multiply,
    splat,
    store,
    subtract,
)
from reluc_runtime.cpu.tiles import BLOCK_WORK, QUAD, THREAD_WORK, aligned_empty, ceil_divide, quad_values
from reluc_runtime.plan import Plan

# The modes.
VALUES = 0
WINNERS = 1
SOFT_GRADIENTS = 2

SPARE_SLOTS = QUAD - 1
NO_GRADIENT = -1  # In place of the slot that a gradient starts at.
LOG2_E = 1 / math.log(2)


class Kernel:
    """A plan, ready for the kernel in one type.

    Each method takes C-ordered (n, inputs) points of that type. It returns a row for each point, and whether all the
    points were finite. The row of a point that is not finite is undefined.
    """

    def __init__(self, plan: Plan, dtype: np.dtype) -> None:
        self.plan = plan
        self.dtype = dtype
        self._function = compiled(_run_plan, dtype)
        head = pack_head(plan.head, dtype)
        self._head = tuple(head)
        self._tail = tuple(pack_tail(plan, dtype))
        self._first_extra = plan.slots + SPARE_SLOTS
        self._lanes = TILE_BYTES // dtype.itemsize
        # For each point, in the time of a quad's multiply-add. Links and slots take longer, as they go through memory.
        self._work = len(head.quads) + 4 * len(plan.source) + 8 * plan.slots
        self._block = self._lanes * max(1, BLOCK_WORK // (self._work * self._lanes))

    def values(self, X: Array) -> tuple[Array, bool]:
        """The outputs."""
        return self._run(X, VALUES, self.plan.outputs)

    def winners(self, X: Array) -> tuple[Array, bool]:
        """The outputs' winners, as floats."""
        return self._run(X, WINNERS, self._first_extra + self.plan.outputs)

    def values_and_winners(self, X: Array) -> tuple[Array, bool]:
        """The outputs, then their winners."""
        outputs = self.plan.outputs
        return self._run(X, WINNERS, np.append(outputs, self._first_extra + outputs))

    def values_and_soft_gradients(self, X: Array) -> tuple[Array, bool]:
        """The outputs, then the gradient of each of the head's log-sum-exps."""
        gradients = self._first_extra + np.arange(self.plan.head.groups * self.plan.inputs)
        return self._run(X, SOFT_GRADIENTS, np.append(self.plan.outputs, gradients))

    def _run(self, X: Array, mode: int, wanted: Array) -> tuple[Array, bool]:
        points = len(X)
        out = np.empty((points, len(wanted)), self.dtype)
        threads = 1 + points * self._work // THREAD_WORK
        if threads > 1:
            threads = min(threads, ceil_divide(points, self._lanes))  # No more than there are tiles.
        bad_tiles = share(self._function, threads, self._head, self._tail, mode, self._block, X, wanted, out)
        return out, bad_tiles == 0


def _run_plan(
    counters: Counters,
    head_fields: Fields[PackedHead],
    tail_fields: Fields[PackedTail],
    mode: int,
    block: int,
    X: Matrix,
    wanted: Int64Vector,
    out: Written[Matrix],
) -> None:
    """Fill `out` from the `wanted` slots, claiming `block` points at a time. Tallies the tiles that are not finite."""
    head = PackedHead(*head_fields)
    tail = PackedTail(*tail_fields)
    points, inputs = X.shape
    lanes = TILE_BYTES // X.itemsize
    first_extra = len(tail.bias) + SPARE_SLOTS
    winner_slots = first_extra if mode == WINNERS else 0
    gradient_slots = len(head.tau) * inputs if mode == SOFT_GRADIENTS else 0
    slots = aligned_empty((first_extra + winner_slots + gradient_slots) * lanes, X.dtype)
    winners = slots[first_extra * lanes : (first_extra + winner_slots) * lanes]  # Empty unless they are wanted.
    gradients_at = first_extra if mode == SOFT_GRADIENTS else NO_GRADIENT
    if len(winners):
        for k in range(inputs):
            store(winners, k, full(winners, 0))

    while True:
        start = claim(counters, NEXT_BLOCK) * block
        if start >= points:
            return
        for first in range(start, min(start + block, points), lanes):
            count = min(lanes, points - first)
            _read_points(X, first, count, lanes, slots)
            if not _inputs_are_finite(slots, inputs, lanes):
                claim(counters, TALLY)
            _run_head(head, inputs, slots, winners, gradients_at)
            _run_tail(tail, slots, winners)
            _write_results(slots, wanted, first, count, lanes, out)


# Points in and results out. An unsigned index spares numba's test for a negative one.


@inline
def _read_points(X: Array, first: int, count: int, lanes: int, slots: Array) -> None:
    """Put `count` points in the inputs' slots. The last one also fills the lanes that are left over."""
    for lane in range(lanes):
        point = np.uint64(first + min(lane, count - 1))
        for k in range(X.shape[1]):
            slots[np.uint64(k * lanes + lane)] = X[point, np.uint64(k)]


@inline
def _inputs_are_finite(slots: Array, inputs: int, lanes: int) -> bool:
    """`0 * x` is 0 for a finite x, and NaN for any other. So one sum of them tests all the inputs."""
    zero = full(slots, 0)
    sums = zero
    for k in range(inputs):
        sums = fma(load(slots, k), zero, sums)
    store(slots, inputs, sums)  # The slot after the inputs is not in use yet.
    finite = True
    for lane in range(lanes):
        finite &= slots[np.uint64(inputs * lanes + lane)] == 0
    return finite


@inline
def _write_results(slots: Array, wanted: Array, first: int, count: int, lanes: int, out: Array) -> None:
    for column in range(len(wanted)):
        at = wanted[column] * lanes
        for lane in range(count):
            out[np.uint64(first + lane), np.uint64(column)] = slots[np.uint64(at + lane)]


# The head. A group is the quads `start:stop`.


@inline
def _run_head(head: PackedHead, inputs: int, slots: Array, winners: Array, gradients_at: int) -> None:
    for group in range(len(head.tau)):
        start = head.offsets[group]
        stop = head.offsets[group + 1]
        if len(winners):
            value, winner = group_max_and_winner(head, start, stop, inputs, slots)
            store(winners, inputs + group, winner)
        else:
            value = group_max(head, start, stop, inputs, slots)
        if head.tau[group] > 0:
            gradient_at = NO_GRADIENT if gradients_at == NO_GRADIENT else gradients_at + group * inputs
            value = _group_log_sum_exp(head, start, stop, inputs, slots, value, head.tau[group], gradient_at)
        store(slots, inputs + group, value)


@inline
def group_max(head: PackedHead, start: int, stop: int, inputs: int, slots: Array) -> Lanes:
    top = full(slots, -np.inf)
    for quad in range(start, stop):
        p, q, r, s = quad_values(head.quads, quad * QUAD * (1 + inputs), slots, 0, inputs)
        top = larger(larger(larger(p, q), larger(r, s)), top)
    return top


@inline
def group_max_and_winner(head: PackedHead, start: int, stop: int, inputs: int, slots: Array) -> tuple[Lanes, Lanes]:
    """Only a larger piece takes the lead, so the first of a tie wins."""
    top = full(slots, -np.inf)
    winner = splat(head.numbers, QUAD * start)
    for quad in range(start, stop):
        p, q, r, s = quad_values(head.quads, quad * QUAD * (1 + inputs), slots, 0, inputs)
        winner = if_greater(p, top, splat(head.numbers, QUAD * quad), winner)
        top = larger(p, top)
        winner = if_greater(q, top, splat(head.numbers, QUAD * quad + 1), winner)
        top = larger(q, top)
        winner = if_greater(r, top, splat(head.numbers, QUAD * quad + 2), winner)
        top = larger(r, top)
        winner = if_greater(s, top, splat(head.numbers, QUAD * quad + 3), winner)
        top = larger(s, top)
    return top, winner


@inline
def _group_log_sum_exp(
    head: PackedHead, start: int, stop: int, inputs: int, slots: Array, top: Lanes, tau: float, gradient_at: int
) -> Lanes:
    """`top + tau * log(total)`, where `top` is the max and each piece adds its share `exp((piece - top) / tau)`.

    The gradient is the mean of the slopes, weighted by those shares. It goes to the slots from `gradient_at` on.
    """
    gradient_size = 0 if gradient_at == NO_GRADIENT else inputs
    for k in range(gradient_size):
        store(slots, gradient_at + k, full(slots, 0))

    rate = full(slots, LOG2_E / tau)
    total = full(slots, 0)
    for quad in range(start, stop):
        at = quad * QUAD * (1 + inputs)
        p, q, r, s = quad_values(head.quads, at, slots, 0, inputs)
        p = _share(p, top, rate)
        q = _share(q, top, rate)
        r = _share(r, top, rate)
        s = _share(s, top, rate)
        total = add(total, add(add(p, q), add(r, s)))
        for k in range(gradient_size):
            at += QUAD
            slope = load(slots, gradient_at + k)
            slope = fma(splat(head.quads, at + 1), q, slope)
            slope = fma(splat(head.quads, at), p, slope)
            slope = fma(splat(head.quads, at + 3), s, slope)
            slope = fma(splat(head.quads, at + 2), r, slope)
            store(slots, gradient_at + k, slope)

    for k in range(gradient_size):
        store(slots, gradient_at + k, divide(load(slots, gradient_at + k), total))
    return fma(full(slots, tau), log(total), top)


@inline
def _share(value: Lanes, top: Lanes, rate: Lanes) -> Lanes:
    """`exp((value - top) / tau)`, where `rate` is `LOG2_E / tau`."""
    return exp2(multiply(subtract(value, top), rate))


# The tail.


@inline
def _run_tail(tail: PackedTail, slots: Array, winners: Array) -> None:
    for i in range(len(tail.steps)):
        step = tail.steps[i]
        if step.kind == MAXIMA:
            _run_maxima(tail, step, slots, winners)
            continue
        if step.kind == DENSE_SUMS:
            _run_dense_sums(tail, step, slots)
        else:
            _run_sparse_sums(tail, step, slots)
        if len(winners):
            for slot in range(step.start, step.stop):
                store(winners, slot, load(winners, tail.follows[slot]))


@inline
def _run_dense_sums(tail: PackedTail, step: Step, slots: Array) -> None:
    for slot in range(step.start, step.stop, QUAD):
        at = step.quads_at + (slot - step.start) * (1 + step.sources)
        p, q, r, s = quad_values(tail.quads, at, slots, step.first_source, step.sources)
        store(slots, slot, p)
        store(slots, slot + 1, q)
        store(slots, slot + 2, r)
        store(slots, slot + 3, s)


@inline
def _run_sparse_sums(tail: PackedTail, step: Step, slots: Array) -> None:
    for slot in range(step.start, step.stop):
        total = splat(tail.bias, slot)
        for link in range(tail.offsets[slot], tail.offsets[slot + 1]):
            total = fma(splat(tail.coefficient, link), load(slots, tail.source[link]), total)
        store(slots, slot, total)


@inline
def _run_maxima(tail: PackedTail, step: Step, slots: Array, winners: Array) -> None:
    for slot in range(step.start, step.stop):
        start = tail.offsets[slot]
        stop = tail.offsets[slot + 1]
        if len(winners):
            value, winner = _links_max_and_winner(tail, start, stop, slots, winners)
            store(winners, slot, winner)
        else:
            value = _links_max(tail, start, stop, slots)
        if tail.tau[slot] > 0:
            value = _links_log_sum_exp(tail, start, stop, slots, value, tail.tau[slot])
        store(slots, slot, value)


@inline
def _links_max(tail: PackedTail, start: int, stop: int, slots: Array) -> Lanes:
    top = load(slots, tail.source[start])
    for link in range(start + 1, stop):
        top = larger(load(slots, tail.source[link]), top)
    return top


@inline
def _links_max_and_winner(tail: PackedTail, start: int, stop: int, slots: Array, winners: Array) -> tuple[Lanes, Lanes]:
    """The members' numbers come in any order, so a tie must look for the lower one."""
    top = load(slots, tail.source[start])
    winner = add(splat(tail.number, start), load(winners, tail.source[start]))
    for link in range(start + 1, stop):
        value = load(slots, tail.source[link])
        number = add(splat(tail.number, link), load(winners, tail.source[link]))
        if_tied = if_greater(winner, number, number, winner)
        if_not_above = if_greater(top, value, winner, if_tied)
        winner = if_greater(value, top, number, if_not_above)
        top = larger(value, top)
    return top, winner


@inline
def _links_log_sum_exp(tail: PackedTail, start: int, stop: int, slots: Array, top: Lanes, tau: float) -> Lanes:
    rate = full(slots, LOG2_E / tau)
    total = full(slots, 0)
    for link in range(start, stop):
        total = add(total, _share(load(slots, tail.source[link]), top, rate))
    return fma(full(slots, tau), log(total), top)
