"""The kernel for one output at each point. It sorts a block of points by output, so that a tile shares its pieces."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reluc_runtime.base.ragged import ranks
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    THREADS,
    Counters,
    Fields,
    Int64Vector,
    Matrix,
    Vector,
    Written,
    compiled,
    share,
)
from reluc_runtime.cpu.kernel import group_max, group_max_and_winner
from reluc_runtime.cpu.packing import PackedHead, pack_head
from reluc_runtime.cpu.simd import TILE_BYTES, claim, fma, inline, splat, store
from reluc_runtime.cpu.tiles import THREAD_WORK, aligned_empty, ceil_divide
from reluc_runtime.plain_outputs import PlainOutputs

BLOCK_POINTS = 1 << 15  # Enough to fill the tiles of many outputs, and few enough to be read out of order.
SORTED_SHARE = 8  # With fewer points than one for so many outputs, hardly any share one, so they are not sorted.


class _Outputs(NamedTuple):
    group: Int64Vector
    first_row: Int64Vector  # Of its group, among the pieces.
    scale: Vector
    shift: Vector


class ChosenKernel:
    """Plain outputs, ready for the kernel in one type."""

    def __init__(self, plain: PlainOutputs, dtype: np.dtype) -> None:
        self._function = compiled(_run_blocks, dtype)
        pieces = plain.pieces
        self._head = tuple(pack_head(replace(pieces, numbers=ranks(np.diff(pieces.offsets))), dtype))
        self._outputs = tuple(
            _Outputs(
                group=plain.group.astype(np.int64),
                first_row=pieces.offsets[plain.group],
                scale=plain.scale.astype(dtype),
                shift=plain.shift.astype(dtype),
            )
        )

    def run(self, X: Array, chosen: Array, wants_rows: bool, work: int) -> tuple[Array, Array]:
        """Each point's value, and if they are wanted the rows of the winning pieces. `work` is in multiply-adds.

        At a point that is not finite, the value is not finite either.
        """
        points = len(X)
        values = np.empty(points, X.dtype)
        rows = np.empty(points if wants_rows else 0, np.int64)
        threads = min(1 + work // THREAD_WORK, THREADS)
        blocks = threads * ceil_divide(points, threads * BLOCK_POINTS)
        share(self._function, threads, self._head, self._outputs, ceil_divide(points, blocks), X, chosen, values, rows)
        return values, rows


def _run_blocks(
    counters: Counters,
    head_fields: Fields[PackedHead],
    output_fields: Fields[_Outputs],
    block: int,
    X: Matrix,
    chosen: Int64Vector,
    values: Written[Vector],
    rows: Written[Int64Vector],
) -> None:
    """Fill `values`, and `rows` unless it is empty, claiming `block` points at a time."""
    head = PackedHead(*head_fields)
    outputs = _Outputs(*output_fields)
    points, inputs = X.shape
    lanes = TILE_BYTES // X.itemsize
    slots = aligned_empty((inputs + 2) * lanes, X.dtype)  # The inputs, the value and the winner.
    slots[:] = 0
    order = np.empty(block, np.int64)
    places = np.empty(len(outputs.group) + 1, np.int64)

    while True:
        start = claim(counters, NEXT_BLOCK) * block
        if start >= points:
            return
        size = min(block, points - start)
        _sort_by_output(chosen, start, size, places, order)
        first = 0
        while first < size:
            output = chosen[order[first]]
            count = _read_tile(X, chosen, order, first, min(lanes, size - first), lanes, slots)
            _run_tile(head, outputs, output, inputs, slots, len(rows) > 0)
            for lane in range(count):
                point = np.uint64(order[np.uint64(first + lane)])
                values[point] = slots[np.uint64(inputs * lanes + lane)]
                if len(rows):
                    rows[point] = outputs.first_row[output] + np.int64(slots[np.uint64((inputs + 1) * lanes + lane)])
            first += count


@inline
def _sort_by_output(chosen: Array, start: int, size: int, places: Array, order: Array) -> None:
    """Put `size` points from `start` on into `order`, by a counting sort. `places` is its scratch space."""
    if size * SORTED_SHARE < len(places):
        for i in range(size):
            order[i] = start + i
        return
    for output in range(len(places)):
        places[output] = 0
    for point in range(start, start + size):
        places[np.uint64(chosen[np.uint64(point)] + 1)] += 1
    for output in range(1, len(places)):
        places[output] += places[output - 1]
    for point in range(start, start + size):
        own = np.uint64(chosen[np.uint64(point)])
        order[np.uint64(places[own])] = point
        places[own] += 1


@inline
def _read_tile(X: Array, chosen: Array, order: Array, first: int, most: int, lanes: int, slots: Array) -> int:
    """Put the points from `order[first]` on in the inputs' slots, while they share an output. Returns how many."""
    output = chosen[order[first]]
    for lane in range(most):
        point = np.uint64(order[np.uint64(first + lane)])
        if chosen[point] != output:
            return lane
        for k in range(X.shape[1]):
            slots[np.uint64(k * lanes + lane)] = X[point, np.uint64(k)]
    return most


@inline
def _run_tile(head: PackedHead, outputs: _Outputs, output: int, inputs: int, slots: Array, wants_rows: bool) -> None:
    start = head.offsets[outputs.group[output]]
    stop = head.offsets[outputs.group[output] + 1]
    if wants_rows:
        top, winner = group_max_and_winner(head, start, stop, inputs, slots)
        store(slots, inputs + 1, winner)
    else:
        top = group_max(head, start, stop, inputs, slots)
    store(slots, inputs, fma(splat(outputs.scale, output), top, splat(outputs.shift, output)))
