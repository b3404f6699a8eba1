"""The cell index: for few inputs, a grid whose every cell lists the pieces that can win in it.

The grid is refined by halving all cells along one axis. A half drops only those of its parent's pieces that are beaten
throughout it by more than rounding, so a lookup gives the same bits as the full scan.
"""

from dataclasses import dataclass, replace

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.halving import Halves, halve
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    TALLY,
    Counters,
    Float64Vector,
    Int32Vector,
    Int64Vector,
    Matrix,
    Vector,
    Written,
    compiled,
    share,
)
from reluc_runtime.cpu.limits import AXES, INTERCEPT, MISSED
from reluc_runtime.cpu.simd import claim, fma, inline

FEW_ENOUGH = 2.5  # Pieces in an average cell.
MOST_CELLS_PER_PIECE = 64
ROUNDING = 8  # A piece's computed value errs by at most so many epsilons of the sum of its terms' sizes.
SAMPLE = 1021  # Members that choose the axis to halve. A prime keeps out of step with the grid's shape.

BLOCK = 64  # Points that a thread claims at once.
THREAD_POINTS = 1 << 13  # Those that repay waking a thread.


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell c, in row-major order, lists the pieces `members[offsets[c]:offsets[c + 1]]`, in rising order.

    Along each axis, a point x is in the cell number `floor((x - lo) * scale)`. There are always `AXES` axes.
    """

    pieces: Array  # A row for each: its slopes, then its intercept.
    lo: Array  # The lowest corner.
    scale: Array  # Cells for each unit of length, along each axis.
    shape: Array  # Cells along each axis, as floats.
    offsets: Array
    members: Array

    @staticmethod
    def whole(A: Array, b: Array, lo: Array, hi: Array) -> "Grid":
        """One cell that holds every piece. A and b are in the type that points will have."""
        count, inputs = A.shape
        pieces = np.zeros((count, AXES + 1), A.dtype)
        pieces[:, :inputs] = A
        pieces[:, INTERCEPT] = b

        margin = 1e-6 * np.maximum(abs(lo), abs(hi)) + 1e-30  # So that hi is inside, and no side has length 0.
        corner = np.zeros(AXES)
        corner[:inputs] = lo - margin
        scale = np.ones(AXES)
        scale[:inputs] = 1 / (hi - lo + 2 * margin)
        return Grid(
            pieces=pieces,
            lo=corner,
            scale=scale,
            shape=np.ones(AXES),
            offsets=np.array([0, count], np.int32),
            members=np.arange(count, dtype=np.int32),
        )

    @property
    def cells(self) -> int:
        return len(self.offsets) - 1

    @property
    def crowding(self) -> float:
        """The pieces in an average cell."""
        return len(self.members) / self.cells

    def holds(self, X: Array) -> Array:
        """Whether each point is inside the grid."""
        inputs = X.shape[1]
        hi = self.lo + self.shape / self.scale
        return np.asarray(((self.lo[:inputs] <= X) & (hi[:inputs] > X)).all(axis=1))

    def can_refine(self, most_bytes: int) -> bool:
        """Whether halving may help, and is sure to fit in so many bytes."""
        doubled_bytes = 2 * (self.offsets.nbytes + self.members.nbytes)
        has_room = doubled_bytes <= most_bytes and self.cells < MOST_CELLS_PER_PIECE * len(self.pieces)
        return has_room and self.crowding > FEW_ENOUGH

    def refined(self) -> "Grid":
        """The grid with its cells halved along one axis."""
        pieces = self.pieces.astype(np.float64)
        axis = self._axis_to_halve(pieces)
        factor = np.ones(AXES)
        factor[axis] = 2
        scale = self.scale * factor

        hi = self.lo + 1 / self.scale * self.shape
        extent = np.maximum(abs(self.lo), abs(hi))  # No coordinate in the grid is larger.
        relative_error = ROUNDING * np.finfo(self.pieces.dtype).eps
        rounding = relative_error * (abs(pieces) @ np.append(extent, 1))
        reach = 0.5 / scale + relative_error * extent  # Also covers a point that rounding puts in the next cell.

        halves = Halves(axis=axis, parent_shape=self.shape.astype(np.int64), lo=self.lo, width=1 / scale, reach=reach)
        offsets, members = halve(halves, pieces, rounding, self.offsets, self.members)
        return replace(self, scale=scale, shape=self.shape * factor, offsets=offsets, members=members)

    def _axis_to_halve(self, pieces: Array) -> int:
        """The axis along which the pieces of one cell drift furthest apart across it."""
        stride = max(1, len(self.members) // SAMPLE)
        slopes = pieces[self.members[::stride], :AXES]
        spread = abs(slopes - np.median(slopes, axis=0)).mean(axis=0)  # Over the whole grid.
        width = 1 / self.scale
        return int((spread * width / self.shape).argmax())  # A cell sees about 1 / shape of that spread.

    def look_up(self, X: Array, longest: int, values: Array, winners: Array) -> bool:
        """Fill in each point's value and winning piece, and return whether any point was missed.

        A point is missed if it is outside the grid, or its cell has more than `longest` pieces. Its winner is `MISSED`.
        """
        function = compiled(_look_up, X.dtype)
        threads = len(X) // THREAD_POINTS
        missing_blocks = share(
            function,
            threads,
            self.pieces,
            self.lo,
            self.scale,
            self.shape,
            self.offsets,
            self.members,
            longest,
            X,
            values,
            winners,
        )
        return missing_blocks > 0


def _look_up(
    counters: Counters,
    pieces: Matrix,
    lo: Float64Vector,
    scale: Float64Vector,
    shape: Float64Vector,
    offsets: Int32Vector,
    members: Int32Vector,
    longest: int,
    X: Matrix,
    values: Written[Vector],
    winners: Written[Int64Vector],
) -> None:
    """Tallies the blocks in which a point was missed. An unsigned index spares numba's test for a negative one."""
    # For each point of a block: its candidates are members[start:stop], which is empty if the point is missed.
    starts = np.empty(BLOCK, np.uint32)
    stops = np.empty(BLOCK, np.uint32)
    first_members = np.empty(BLOCK, np.uint32)
    while True:
        first = claim(counters, NEXT_BLOCK) * BLOCK
        if first >= len(X):
            return
        count = min(BLOCK, len(X) - first)

        # A pass for each level of indirection lets the points' cache misses overlap.
        for i in range(count):
            cell, inside = _cell_of(X, np.uint64(first + i), lo, scale, shape)
            start = offsets[np.uint64(cell)]
            stop = offsets[np.uint64(cell + 1)]
            starts[i] = start
            stops[i] = stop if inside & (stop - start <= longest) else start
        for i in range(count):
            first_members[i] = members[starts[i]]
        any_missed = False
        for i in range(count):
            point = np.uint64(first + i)
            value, winner = _best_member(X, point, pieces, members, starts[i], stops[i], first_members[i])
            missed = starts[i] == stops[i]
            values[point] = value
            winners[point] = MISSED if missed else winner
            any_missed |= missed
        if any_missed:
            claim(counters, TALLY)


@inline
def _cell_of(X: Array, point: np.uint64, lo: Array, scale: Array, shape: Array) -> tuple[int, bool]:
    """A point's cell, and whether it is inside the grid. If it is not, the cell is still one that exists."""
    cell = 0
    inside = True
    for k in range(X.shape[1]):
        position = (X[point, k] - lo[k]) * scale[k]
        inside &= (position >= 0) & (position < shape[k])
        cell = cell * int(shape[k]) + int(position if inside else 0.0)
    return cell, inside


@inline
def _best_member(
    X: Array, point: np.uint64, pieces: Array, members: Array, start: int, stop: int, first_member: int
) -> tuple[float, np.int64]:
    """The largest of the pieces `members[start:stop]` at a point, and which it is. It sums as the fused kernel does."""
    inputs = X.shape[1]
    zero = X.dtype.type(0)
    x0 = X[point, 0]
    x1 = X[point, 1] if inputs > 1 else zero
    x2 = X[point, 2] if inputs > 2 else zero
    x3 = X[point, 3] if inputs > 3 else zero

    top = X.dtype.type(-np.inf)
    winner = np.int64(first_member)
    for entry in range(start, stop):
        piece = np.uint32(members[np.uint32(entry)])
        value = fma(pieces[piece, 0], x0, pieces[piece, INTERCEPT])
        value = fma(pieces[piece, 1], x1, value)
        value = fma(pieces[piece, 2], x2, value)
        value = fma(pieces[piece, 3], x3, value)
        winner = np.int64(piece) if value > top else winner
        top = max(top, value)
    return top, winner
