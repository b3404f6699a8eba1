"""The fused CPU kernel: a whole plan on one tile of points at a time, with a point in each SIMD lane."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    TALLY,
    Counters,
    Float64Vector,
    Int64Matrix,
    Int64Vector,
    Matrix,
    Vector,
    Written,
    compiled,
    share,
)
from reluc_runtime.cpu.simd import (
    TILE_BYTES,
    add,
    claim,
    divide,
    exp2,
    fma,
    full,
    if_greater,
    larger,
    load,
    log,
    multiply,
    splat,
    store,
    subtract,
)
from reluc_runtime.plan import Plan

VALUES, WINNERS, SOFT_GRADIENTS = range(3)
SPARSE, DENSE, MAXIMA = range(3)
CLAIM_WORK = 1 << 19  # Multiply-adds that a thread claims at once.
THREAD_WORK = 1 << 22  # Those that repay waking a thread.
LOG2_E = 1 / math.log(2)

inline = numba.njit(inline="always")


@register_jitable
def aligned(room: Array) -> Array:
    """The array from its first cache line on."""
    return room[-np.int64(room.ctypes.data) % 64 // room.itemsize :]


@inline
def tile(packed: Array, at: int, slots: Array, first: int, width: int) -> Any:
    """Four affine functions of `width` slots. They are packed as four biases, then four weights for each slot."""
    p, q, r, s = splat(packed, at), splat(packed, at + 1), splat(packed, at + 2), splat(packed, at + 3)
    for slot in range(first, first + width):
        x, at = load(slots, slot), at + 4
        p, q = fma(splat(packed, at), x, p), fma(splat(packed, at + 1), x, q)
        r, s = fma(splat(packed, at + 2), x, r), fma(splat(packed, at + 3), x, s)
    return p, q, r, s


@inline
def _largest(packed: Array, start: int, stop: int, slots: Array, d: int) -> Any:
    top = full(slots, -np.inf)
    for quad in range(start, stop):
        p, q, r, s = tile(packed, quad * 4 * (d + 1), slots, 0, d)
        top = larger(larger(larger(p, q), larger(r, s)), top)
    return top


@inline
def _winning(packed: Array, numbers: Array, start: int, stop: int, slots: Array, d: int) -> Any:
    top, won = full(slots, -np.inf), splat(numbers, 4 * start)
    for quad in range(start, stop):
        p, q, r, s = tile(packed, quad * 4 * (d + 1), slots, 0, d)
        top, won = larger(p, top), if_greater(p, top, splat(numbers, 4 * quad), won)
        top, won = larger(q, top), if_greater(q, top, splat(numbers, 4 * quad + 1), won)
        top, won = larger(r, top), if_greater(r, top, splat(numbers, 4 * quad + 2), won)
        top, won = larger(s, top), if_greater(s, top, splat(numbers, 4 * quad + 3), won)
    return top, won


@inline
def _soften(packed: Array, start: int, stop: int, slots: Array, d: int, top: Any, tau: float, gradient: int) -> Any:
    """The log-sum-exp, given the max. Its gradient goes to the d slots from `gradient`, unless that is 0."""
    total, rate = full(slots, 0), full(slots, LOG2_E / tau)
    wanted = d if gradient else 0
    for k in range(wanted):
        store(slots, gradient + k, total)
    for quad in range(start, stop):
        at = quad * 4 * (d + 1)
        p, q, r, s = tile(packed, at, slots, 0, d)
        p, q = exp2(multiply(subtract(p, top), rate)), exp2(multiply(subtract(q, top), rate))
        r, s = exp2(multiply(subtract(r, top), rate)), exp2(multiply(subtract(s, top), rate))
        total = add(total, add(add(p, q), add(r, s)))
        for k in range(wanted):
            at += 4
            slope = fma(splat(packed, at), p, fma(splat(packed, at + 1), q, load(slots, gradient + k)))
            store(slots, gradient + k, fma(splat(packed, at + 2), r, fma(splat(packed, at + 3), s, slope)))
    for k in range(wanted):
        store(slots, gradient + k, divide(load(slots, gradient + k), total))
    return fma(full(slots, tau), log(total), top)


@inline
def _reduce(
    slots: Array, wins: Array, slot: int, tau: float, start: int, stop: int, source: Array, weight: Array
) -> None:
    """A max or a log-sum-exp of earlier slots; and its winner, if there is room for winners."""
    top = load(slots, source[start])
    if len(wins):
        won = add(splat(weight, start), load(wins, source[start]))
        for link in range(start + 1, stop):
            value, number = load(slots, source[link]), add(splat(weight, link), load(wins, source[link]))
            won = if_greater(value, top, number, if_greater(top, value, won, if_greater(won, number, number, won)))
            top = larger(value, top)
        store(wins, slot, won)
    else:
        for link in range(start + 1, stop):
            top = larger(load(slots, source[link]), top)
    if tau > 0:
        total, rate = full(slots, 0), full(slots, LOG2_E / tau)
        for link in range(start, stop):
            total = add(total, exp2(multiply(subtract(load(slots, source[link]), top), rate)))
        top = fma(full(slots, tau), log(total), top)
    store(slots, slot, top)


def _run(
    counters: Counters,
    mode: int,
    tiles: int,
    X: Matrix,
    out: Written[Matrix],
    packed: Vector,
    numbers: Vector,
    quads: Int64Vector,
    steps: Int64Matrix,
    table: Int64Matrix,
    bias: Vector,
    tau: Float64Vector,
    source: Int64Vector,
    weight: Vector,
    outputs: Int64Vector,
) -> None:
    """Fill `out` from the `outputs` slots, and count the tiles that hold a point that is not finite.

    The plan's slots are followed by their winners, or by the gradients of the head's groups, if the mode has them.
    """
    (n, d), lanes, groups = X.shape, TILE_BYTES // X.itemsize, len(quads) - 1
    spare = len(bias) + 3  # A dense step writes four slots at a time.
    further = groups * d if mode == SOFT_GRADIENTS else spare if mode == WINNERS else 0
    slots = aligned(np.empty((spare + further + 2) * lanes, X.dtype))
    wins = slots[spare * lanes : (2 if mode == WINNERS else 1) * spare * lanes]
    wins[: d * lanes] = 0
    for _ in range(0, n, tiles * lanes):
        claimed = claim(counters, NEXT_BLOCK) * tiles * lanes
        if claimed >= n:
            break
        for first in range(claimed, min(claimed + tiles * lanes, n), lanes):
            count, poison = min(lanes, n - first), full(slots, 0)
            for lane in range(lanes):
                point = np.uint64(first + min(lane, count - 1))
                for k in range(d):
                    slots[np.uint64(k * lanes + lane)] = X[point, np.uint64(k)]
            for k in range(d):
                poison = fma(load(slots, k), full(slots, 0), poison)
            store(slots, d, poison)
            if np.isnan(slots[d * lanes : (d + 1) * lanes].sum()):
                claim(counters, TALLY)

            for group in range(groups):
                start, stop, slot = quads[group], quads[group + 1], d + group
                if mode == WINNERS:
                    top, won = _winning(packed, numbers, start, stop, slots, d)
                    store(wins, slot, won)
                else:
                    top = _largest(packed, start, stop, slots, d)
                if tau[slot] > 0:
                    gradient = spare + group * d if mode == SOFT_GRADIENTS else 0
                    top = _soften(packed, start, stop, slots, d, top, tau[slot], gradient)
                store(slots, slot, top)

            for step in range(len(steps)):
                kind, start, stop = steps[step, 0], steps[step, 1], steps[step, 2]
                if kind == DENSE:
                    lowest, width, at = steps[step, 3], steps[step, 4], steps[step, 5]
                    for slot in range(start, stop, 4):
                        p, q, r, s = tile(packed, at + (slot - start) * (width + 1), slots, lowest, width)
                        store(slots, slot, p), store(slots, slot + 1, q)
                        store(slots, slot + 2, r), store(slots, slot + 3, s)
                for slot in range(start, stop):
                    if kind == MAXIMA:
                        _reduce(slots, wins, slot, tau[slot], table[slot, 0], table[slot, 1], source, weight)
                        continue
                    if kind == SPARSE:
                        total = splat(bias, slot)
                        for link in range(table[slot, 0], table[slot, 1]):
                            total = fma(splat(weight, link), load(slots, source[link]), total)
                        store(slots, slot, total)
                    if mode == WINNERS:
                        store(wins, slot, load(wins, table[slot, 2]))

            for j in range(len(outputs)):
                at = outputs[j] * lanes
                for lane in range(count):
                    out[np.uint64(first + lane), np.uint64(j)] = slots[np.uint64(at + lane)]


def _packed(rows: Array) -> Array:
    """Rows (bias, weights), a multiple of four of them, in the order in which `tile` reads them."""
    return rows.reshape(-1, 4, rows.shape[1]).transpose(0, 2, 1).ravel()


class Kernel:
    """A plan, laid out for the kernel in one type."""

    def __init__(self, plan: Plan, dtype: np.dtype[Any]) -> None:
        head, self.plan, self.dtype = plan.head, plan, dtype
        self.run = compiled(_run, dtype)
        self.lanes = TILE_BYTES // dtype.itemsize
        sizes = np.diff(head.offsets)
        quads = offsets_of(-(-sizes // 4))
        rows, numbers = np.zeros((4 * quads[-1], 1 + plan.inputs), dtype), np.zeros(4 * quads[-1], dtype)
        places = spans(4 * quads[:-1], sizes)
        rows[:, 0] = -np.inf
        rows[places, 0], rows[places, 1:], numbers[places] = head.b, head.A, head.numbers
        packed, steps, filled = [_packed(rows)], [], rows.size
        for start, stop in zip(plan.steps[:-1].tolist(), plan.steps[1:].tolist()):
            steps.append([MAXIMA if plan.is_max[start] else SPARSE, start, stop, 0, 0, 0])
            if stop - start >= 4 and not plan.is_max[start] and (dense := self._dense(start, stop)):
                steps[-1] = [DENSE, start, stop, dense[0], dense[1].shape[1] - 1, filled]
                packed.append(_packed(dense[1]))
                filled += dense[1].size
        tau = plan.tau.copy()
        tau[plan.inputs : plan.inputs + head.groups] = 0 if head.tau is None else head.tau
        table = np.column_stack([plan.offsets[:-1], plan.offsets[1:], plan.follows])
        self.arrays = [np.concatenate(packed), numbers, quads, np.array(steps, np.int64).reshape(-1, 6), table]
        self.arrays += [
            plan.bias.astype(dtype),
            tau,
            plan.source,
            np.where(plan.is_max[owners(plan.offsets)], plan.number, plan.coefficient).astype(dtype),
        ]
        self.work = rows.size + 4 * len(plan.source) + 8 * plan.slots

    def _dense(self, start: int, stop: int) -> tuple[int, Array] | None:
        """A step's lowest source, and its rows over the slots from there on, if the tile would be quicker on them."""
        plan, offsets = self.plan, self.plan.offsets[start : stop + 1]
        links = slice(offsets[0], offsets[-1])
        source = plan.source[links]
        if not len(source) or (stop - start) * (np.ptp(source) + 1) > 3 * len(source):
            return None
        rows = np.zeros((-((start - stop) // 4) * 4, np.ptp(source) + 2), self.dtype)
        rows[: stop - start, 0] = plan.bias[start:stop]
        np.add.at(rows, (owners(offsets), 1 + source - source.min()), plan.coefficient[links])
        return int(source.min()), rows

    def values(self, X: Array) -> tuple[Array, bool]:
        """The outputs; and, here as below, whether some points were not finite, which leaves theirs undefined."""
        return self._run(X, VALUES, self.plan.outputs)

    def winners(self, X: Array, with_values: bool = False) -> tuple[Array, bool]:
        """The winners as floats, after the values if those are wanted."""
        outputs = self.plan.outputs + self.plan.slots + 3
        return self._run(X, WINNERS, np.append(self.plan.outputs, outputs) if with_values else outputs)

    def soft_gradients(self, X: Array) -> tuple[Array, bool]:
        """The outputs, then the gradient of each of the head's log-sum-exps."""
        plan = self.plan
        gradients = plan.slots + 3 + np.arange(plan.head.groups * plan.inputs)
        return self._run(X, SOFT_GRADIENTS, np.append(plan.outputs, gradients))

    def _run(self, X: Array, mode: int, outputs: Array) -> tuple[Array, bool]:
        out = np.empty((len(X), len(outputs)), self.dtype)
        tiles = max(1, CLAIM_WORK // (self.work * self.lanes))
        threads = min(1 + len(X) * self.work // THREAD_WORK, -(-len(X) // self.lanes))
        return out, share(self.run, threads, mode, tiles, X, out, *self.arrays, outputs) > 0
