"""The cell index: for few inputs, a grid whose every cell lists the pieces that can win in it.

The grid is refined by halving all cells along one axis. A half keeps those of its parent's pieces that none of its
best few beats throughout it by more than rounding, so a lookup gives the same bits as the full scan.
"""

from dataclasses import dataclass

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    TALLY,
    Counters,
    Float64Matrix,
    Float64Vector,
    Int32Matrix,
    Int32Vector,
    Int64Vector,
    Matrix,
    Vector,
    Written,
    compiled,
    share,
)
from reluc_runtime.cpu.limits import AXES
from reluc_runtime.cpu.simd import claim, fma

BEST_FEW = 3
BLOCK = 64
THREAD_POINTS = 1 << 13
FEW_ENOUGH = 2.5  # Pieces in an average cell.


def _halve(
    counters: Counters,
    pieces: Float64Matrix,
    rounding: Float64Vector,
    lo: Float64Vector,
    width: Float64Vector,
    reach: Float64Vector,
    shape: Int64Vector,
    axis: int,
    offsets: Int32Vector,
    members: Int32Vector,
    kept: Written[Int32Matrix],
    counts: Written[Int32Matrix],
) -> None:
    """Filter each cell's members for both its halves, into the two rows of `kept`. `shape` is the parents'."""
    values, centre = np.empty(len(pieces)), np.empty(AXES)
    best, rivals = np.empty(BEST_FEW, np.int64), np.empty((BEST_FEW, AXES + 1))
    for _ in range(0, len(offsets) - 1, BLOCK):
        first = claim(counters, NEXT_BLOCK) * BLOCK
        for cell in range(first, min(first + BLOCK, len(offsets) - 1)):
            start, size = offsets[cell], offsets[cell + 1] - offsets[cell]
            for half in range(2):
                rest = cell
                for k in range(AXES - 1, -1, -1):
                    rest, position = divmod(rest, shape[k])
                    centre[k] = lo[k] + width[k] * ((2 * position + half if k == axis else position) + 0.5)
                best[:] = -1
                for i in range(size):
                    piece, value = np.uint32(members[start + i]), 0.0
                    for k in range(AXES):
                        value += pieces[piece, k] * centre[k]
                    values[i] = value = value + pieces[piece, AXES]
                    if best[-1] < 0 or value > values[best[-1]]:
                        place = BEST_FEW - 1
                        while place and (best[place - 1] < 0 or value > values[best[place - 1]]):
                            best[place], place = best[place - 1], place - 1
                        best[place] = i
                for place in range(BEST_FEW):
                    i = max(best[place], 0)
                    for k in range(AXES):
                        rivals[place, k] = pieces[members[start + i], k]
                    rivals[place, AXES] = values[i] - rounding[members[start + i]]
                count = 0
                for i in range(size):
                    piece, beaten = np.uint32(members[start + i]), False
                    for place in range(BEST_FEW):
                        lead = values[i] + rounding[piece] - rivals[place, AXES]
                        for k in range(AXES):
                            lead += abs(pieces[piece, k] - rivals[place, k]) * reach[k]
                        beaten |= lead < 0
                    kept[half, start + count] = piece
                    count += not beaten
                counts[half, cell] = count


def _gather(kept: Int32Vector, starts: Int64Vector, offsets: Int32Vector, members: Written[Int32Vector]) -> None:
    for cell in range(len(starts)):
        for i in range(offsets[cell + 1] - offsets[cell]):
            members[offsets[cell] + i] = kept[starts[cell] + i]


def _look_up(
    counters: Counters,
    X: Matrix,
    pieces: Matrix,
    lo: Float64Vector,
    scale: Float64Vector,
    shape: Float64Vector,
    offsets: Int32Vector,
    members: Int32Vector,
    longest: int,
    values: Written[Vector],
    winners: Written[Int64Vector],
) -> None:
    """The winner is -1 for a point outside the grid or in a crowded cell; `counters[1]` says if there was one."""
    (n, d), zero = X.shape, X.dtype.type(0)
    starts, stops, firsts = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint32)
    for _ in range(0, n, BLOCK):
        first = claim(counters, NEXT_BLOCK) * BLOCK
        if first >= n:
            break
        count, missed = min(BLOCK, n - first), False
        # A pass for each level of indirection lets the points' cache misses overlap.
        for i in range(count):
            cell, inside = 0, True
            for k in range(d):
                position = (X[np.uint64(first + i), k] - lo[k]) * scale[k]
                inside &= (position >= 0) & (position < shape[k])
                cell = cell * int(shape[k]) + int(position if inside else 0.0)
            start, stop = offsets[np.uint64(cell)], offsets[np.uint64(cell + 1)]
            starts[i], stops[i] = start, stop if inside & (stop - start <= longest) else start
        for i in range(count):
            firsts[i] = members[starts[i]]
        for i in range(count):
            point = np.uint64(first + i)
            x, y = X[point, 0], X[point, 1] if d > 1 else zero
            z, w = X[point, 2] if d > 2 else zero, X[point, 3] if d > 3 else zero
            top, won = X.dtype.type(-np.inf), np.int64(firsts[i])
            for entry in range(starts[i], stops[i]):
                j = np.uint32(members[np.uint32(entry)])
                value = fma(pieces[j, 1], y, fma(pieces[j, 0], x, pieces[j, AXES]))
                value = fma(pieces[j, 3], w, fma(pieces[j, 2], z, value))
                won = np.int64(j) if value > top else won
                top = max(top, value)
            missed |= starts[i] == stops[i]
            values[point], winners[point] = top, won if starts[i] < stops[i] else -1
        if missed:
            claim(counters, TALLY)


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell c, in row-major order, lists the pieces `members[offsets[c]:offsets[c + 1]]`, in rising order.

    `pieces` holds four slopes and the intercept in each row.
    """

    pieces: Array
    lo: Array  # The lowest corner.
    scale: Array  # Cells for each unit of length, along each axis.
    shape: Array  # Cells along each axis, as floats.
    offsets: Array
    members: Array

    @staticmethod
    def whole(A: Array, b: Array, lo: Array, hi: Array) -> "Grid":
        """One cell that holds every piece. A and b are in the type that points will have."""
        (m, d), frame = A.shape, np.array([[0.0], [1.0], [1.0]]).repeat(AXES, axis=1)
        pieces = np.zeros((m, AXES + 1), A.dtype)
        pieces[:, :d], pieces[:, AXES] = A, b
        pad = 1e-6 * np.maximum(abs(lo), abs(hi)) + 1e-30  # So that hi is inside, and no side has length 0.
        frame[0, :d], frame[1, :d] = lo - pad, 1 / (hi - lo + 2 * pad)
        return Grid(pieces, frame[0], frame[1], frame[2], np.array([0, m], np.int32), np.arange(m, dtype=np.int32))

    @property
    def cells(self) -> int:
        return len(self.offsets) - 1

    @property
    def crowding(self) -> float:
        return len(self.members) / self.cells

    def holds(self, X: Array) -> Array:
        lo, scale, shape = np.array([self.lo, self.scale, self.shape])[:, : X.shape[1]]
        return np.asarray(((lo <= X) & (lo + shape / scale > X)).all(axis=1))

    def can_refine(self, most_bytes: int) -> bool:
        size = self.offsets.nbytes + self.members.nbytes
        return self.crowding > FEW_ENOUGH and 2 * size <= most_bytes and self.cells < 64 * len(self.pieces)

    def refined(self) -> "Grid":
        """The grid with its cells halved along the axis on which the pieces differ most across a cell."""
        pieces, frame, eps = (
            self.pieces.astype(np.float64),
            np.array([self.lo, self.scale, self.shape]),
            np.finfo(self.pieces.dtype).eps,
        )
        shape, width = frame[2].astype(np.int64), 1 / frame[1]
        sample = pieces[self.members[:: max(1, len(self.members) // 1021)], :AXES]
        axis = int((abs(sample - np.median(sample, axis=0)).mean(axis=0) * width / shape).argmax())
        extent = np.maximum(abs(frame[0]), abs(frame[0] + width * shape))
        frame[1:, axis] *= 2
        rounding = 8 * eps * (abs(pieces) @ np.append(extent, 1))
        reach = 0.5 / frame[1] + 8 * eps * extent  # Also covers a point that rounding puts in the next cell.
        kept, counts = np.empty((2, len(self.members)), np.int32), np.empty((2, self.cells), np.int32)
        halve = compiled(_halve)
        box = frame[0], 1 / frame[1], reach, shape, axis
        share(
            halve, len(self.members) // THREAD_POINTS, pieces, rounding, *box, self.offsets, self.members, kept, counts
        )

        def in_order(halves: Array) -> Array:
            return np.moveaxis(halves.reshape(2, *shape), 0, axis + 1).ravel()

        offsets = np.zeros(2 * self.cells + 1, np.int32)
        np.cumsum(in_order(counts), out=offsets[1:])
        members, starts = np.empty(offsets[-1], np.int32), self.offsets[:-1] + np.array([[0], [len(self.members)]])
        compiled(_gather)(kept.ravel(), in_order(starts), offsets, members)
        return Grid(self.pieces, frame[0], frame[1], frame[2], offsets, members)

    def look_up(self, X: Array, longest: int, values: Array, winners: Array) -> bool:
        """Fill in each point's value and winning piece. Returns whether any was left to the full scan."""
        function = compiled(_look_up, X.dtype)
        arrays = self.pieces, self.lo, self.scale, self.shape, self.offsets, self.members
        return share(function, len(X) // THREAD_POINTS, X, *arrays, longest, values, winners) > 0
