"""A whole plan on one point at a time, for a closed loop. It does maxima, but no log-sum-exps.

The fused kernel would do a whole tile's work for one point. Here the head has a piece in each SIMD lane, and the tail
is plain numbers. Each max notes which member it chose, so the gradient only has to follow those choices back.
"""

from typing import NamedTuple

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import Fields, Int64Vector, Matrix, Vector, Written, compiled
from reluc_runtime.cpu.simd import TILE_BYTES, fma, inline, load, splat, store
from reluc_runtime.cpu.tiles import aligned_empty, interleaved
from reluc_runtime.plan import Plan
from reluc_runtime.staged.ops import VALUE, WINNER, Want
from reluc_runtime.staged.tail import link_numbers

# The modes.
VALUES = 0
WINNERS = 1
GRADIENTS = 2


class PackedPlan(NamedTuple):
    tiles: Vector  # The head's pieces. A tile has a slot for its intercepts, then one for each slope.
    group_offsets: Int64Vector
    piece_numbers: Int64Vector

    # As in a `Plan`.
    is_max: Int64Vector
    bias: Vector
    follows: Int64Vector
    offsets: Int64Vector
    source: Int64Vector
    coefficient: Vector
    number: Int64Vector
    outputs: Int64Vector


class Slots(NamedTuple):
    """What is known of each slot at one point."""

    values: Array
    winners: Array
    choices: Array  # The row that a group of the head chose, or the slot that a max of the tail chose.


def pack(plan: Plan, dtype: np.dtype) -> PackedPlan:
    head = plan.head
    lanes = TILE_BYTES // dtype.itemsize
    rows = np.pad(np.column_stack([head.b, head.A]), ((0, -len(head.b) % lanes), (0, 0)))
    tiles = aligned_empty(rows.size, dtype)
    tiles[:] = interleaved(rows, lanes)
    return PackedPlan(
        tiles=tiles,
        group_offsets=head.offsets.astype(np.int64),
        piece_numbers=head.numbers.astype(np.int64),
        is_max=plan.is_max.astype(np.int64),
        bias=plan.bias.astype(dtype),
        follows=plan.follows.astype(np.int64),
        offsets=plan.offsets.astype(np.int64),
        source=plan.source.astype(np.int64),
        coefficient=plan.coefficient.astype(dtype),
        number=link_numbers(plan).astype(np.int64),
        outputs=plan.outputs.astype(np.int64),
    )


class PointwiseKernel:
    """A plan, ready for the kernel in one type."""

    def __init__(self, plan: Plan, dtype: np.dtype) -> None:
        self._function = compiled(_run_points, dtype)
        self._dtype = dtype
        self._size = len(plan.outputs)
        self._has_winners = plan.no_winner is None
        self._packed = tuple(pack(plan, dtype))

    def run(self, X: Array, want: Want) -> Array | None:
        """What `Evaluator.run` gives; or None, if a point or a value is not finite."""
        if want is VALUE:
            mode = VALUES
            out = np.empty((len(X), self._size), self._dtype)
        elif want is WINNER:
            mode = WINNERS
            out = np.empty((len(X), self._size), self._dtype)
        else:
            mode = GRADIENTS
            out = np.zeros((len(X), self._size * X.shape[1]), self._dtype)
        follows_winners = mode != VALUES and self._has_winners
        if not self._function(self._packed, mode, follows_winners, X, out):
            return None
        if want is VALUE:
            return out
        return out.astype(np.int64) if want is WINNER else out.reshape(len(X), self._size, X.shape[1])


def _run_points(fields: Fields[PackedPlan], mode: int, follows_winners: bool, X: Matrix, out: Written[Matrix]) -> bool:
    """Fill a row of `out` for each point, and say whether all went well. Gradients are added to the zeros there."""
    plan = PackedPlan(*fields)
    inputs = X.shape[1]
    count = len(plan.bias)
    pieces = aligned_empty(len(plan.tiles) // (1 + inputs), X.dtype)
    slots = Slots(values=np.empty(count, X.dtype), winners=np.zeros(count, np.int64), choices=np.empty(count, np.int64))
    sensitivities = np.zeros(count if mode == GRADIENTS else 0, X.dtype)

    for point in range(len(X)):
        for k in range(inputs):
            if not np.isfinite(X[point, k]):
                return False
            slots.values[k] = X[point, k]
        _run_pieces(plan.tiles, slots.values, inputs, pieces)
        _run_groups(plan, pieces, inputs, slots, mode != VALUES, follows_winners)
        _run_tail(plan, inputs, slots, mode != VALUES, follows_winners)
        if not _are_finite(slots.values):  # Not only the outputs, as a max could hide a sum that has overflowed.
            return False

        for output in range(len(plan.outputs)):
            slot = plan.outputs[output]
            if mode == VALUES:
                out[point, output] = slots.values[slot]
            elif mode == WINNERS:
                out[point, output] = slots.winners[slot]
            else:
                gradient = out[point, output * inputs : (output + 1) * inputs]
                _add_gradient(plan, slots.choices, slot, sensitivities, gradient)
    return True


@inline
def _span(offsets: Array, owner: int) -> range:
    """An unsigned index spares numba's test for a negative one."""
    return range(np.uint64(offsets[np.uint64(owner)]), np.uint64(offsets[np.uint64(owner + 1)]))


@inline
def _are_finite(values: Array) -> bool:
    """It does not stop early, so that it can be vectorised."""
    are_finite = True
    for at in range(len(values)):
        are_finite &= np.isfinite(values[at])
    return are_finite


# Forward.


@inline
def _run_pieces(tiles: Array, x: Array, inputs: int, pieces: Array) -> None:
    for tile in range(len(pieces) * pieces.itemsize // TILE_BYTES):
        at = tile * (1 + inputs)
        total = load(tiles, at)
        for k in range(inputs):
            total = fma(load(tiles, at + 1 + k), splat(x, k), total)
        store(pieces, tile, total)


@inline
def _run_groups(
    plan: PackedPlan, pieces: Array, inputs: int, slots: Slots, chooses: bool, follows_winners: bool
) -> None:
    """Numbers rise within a group, so the first of a tie wins."""
    for group in range(len(plan.group_offsets) - 1):
        slot = np.uint64(inputs + group)
        top = pieces[np.uint64(plan.group_offsets[group])]
        for row in _span(plan.group_offsets, group):
            top = max(top, pieces[row])
        slots.values[slot] = top
        if not chooses:
            continue
        choice = plan.group_offsets[group]
        while pieces[np.uint64(choice)] < top:
            choice += 1
        slots.choices[slot] = choice
        if follows_winners:
            slots.winners[slot] = plan.piece_numbers[np.uint64(choice)]


@inline
def _run_tail(plan: PackedPlan, inputs: int, slots: Slots, chooses: bool, follows_winners: bool) -> None:
    values = slots.values
    for slot in range(inputs + len(plan.group_offsets) - 1, len(values)):
        at = np.uint64(slot)
        if plan.is_max[at]:
            top = values[np.uint64(plan.source[np.uint64(plan.offsets[at])])]
            for link in _span(plan.offsets, slot):
                top = max(top, values[np.uint64(plan.source[link])])
            values[at] = top
            if chooses:
                _choose_member(plan, slot, slots, follows_winners)
        else:
            total = plan.bias[at]
            for link in _span(plan.offsets, slot):
                total = fma(plan.coefficient[link], values[np.uint64(plan.source[link])], total)
            values[at] = total
            if follows_winners:
                slots.winners[at] = slots.winners[np.uint64(plan.follows[at])]


@inline
def _choose_member(plan: PackedPlan, slot: int, slots: Slots, follows_winners: bool) -> None:
    """Of the members that reach the max, the one with the lowest number wins."""
    top = slots.values[slot]
    lowest = np.iinfo(np.int64).max
    for link in _span(plan.offsets, slot):
        source = np.uint64(plan.source[link])
        number = plan.number[link] + slots.winners[source]
        if not slots.values[source] < top and number < lowest:
            lowest = number
            slots.choices[slot] = source
    if follows_winners:
        slots.winners[slot] = lowest


# Backward.


@inline
def _add_gradient(plan: PackedPlan, choices: Array, output: int, sensitivities: Array, gradient: Array) -> None:
    """`sensitivities` gets the output's derivative in each slot. It comes, and is left, all 0."""
    inputs = len(gradient)
    first_of_tail = inputs + len(plan.group_offsets) - 1
    lanes = TILE_BYTES // gradient.itemsize
    sensitivities[output] = 1
    for slot in range(output, -1, -1):
        sensitivity = sensitivities[np.uint64(slot)]
        if sensitivity == 0:
            continue
        sensitivities[slot] = 0
        if slot < inputs:
            gradient[slot] += sensitivity
        elif slot < first_of_tail:
            tile, lane = divmod(choices[slot], lanes)
            for k in range(inputs):
                gradient[k] += sensitivity * plan.tiles[(tile * (1 + inputs) + 1 + k) * lanes + lane]
        elif plan.is_max[slot]:
            sensitivities[choices[slot]] += sensitivity
        else:
            for link in _span(plan.offsets, slot):
                sensitivities[np.uint64(plan.source[link])] += sensitivity * plan.coefficient[link]
