"""The cell index inside an ONNX graph: find the point's cell, gather its few pieces, and take their max.

The runtime's grid (cpu/grid.py) lists, for each cell of a box, the pieces that can win in it. A graph cannot loop over
lists of different lengths, so here each list is padded to the longest.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reluc.backends.builder import INT32, MOST_IN_FLOAT, Tensor
from reluc.backends.guard import accepted
from reluc.backends.ops import OnnxOps
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import padded
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.limits import can_index
from reluc_runtime.plan import Head
from reluc_runtime.staged.ops import Result, Want
from reluc_runtime.staged.routing import joined

if TYPE_CHECKING:
    from reluc_runtime.cpu.grid import Grid

MOST_BYTES = 24 << 20  # For the lists of all the groups.
LEAST_GAIN = 40  # Gathering a piece costs about this many times what scanning one does.
WORTHWHILE = 0.9  # A finer grid is worth its size if it cuts the longest list to less than this share.


@dataclass(frozen=True, eq=False)
class Cells:
    """The grid of one group. A point's position in it is `floor((x - lo) * scale)`, and its cell that `@ strides`."""

    lo: Array
    scale: Array
    strides: Array
    candidates: Array  # [cells, length]: the rows of the head that can win in each cell.

    @property
    def length(self) -> int:
        return self.candidates.shape[1]


@dataclass(frozen=True, eq=False)
class HeadLookup:
    """A head by lookup. Its values are NaN outside the box."""

    groups: list[Cells]
    pieces: Array  # For each row of the head, the bias and then the slopes.
    box: Box  # With its slack. Every group's grid covers it.

    @property
    def candidates(self) -> int:
        """How many pieces are gathered for each point."""
        return sum(cells.length for cells in self.groups)

    @property
    def width(self) -> int:
        """The values held for each point: each candidate's slopes and bias, its row and its value."""
        return self.candidates * (self.pieces.shape[1] + 2)

    def head(self, ops: OnnxOps, X: Tensor, want: Want) -> Result[Tensor]:
        """What `Stages.head` gives."""
        graph = ops.graph
        as_columns = ops.one_and(X).reshape((-1, 1 + graph.inputs, 1))

        is_past_lo = graph.op("GreaterOrEqual", X, ops.constant(self.box.lo))
        is_before_hi = graph.op("LessOrEqual", X, ops.constant(self.box.hi))
        is_inside = graph.op("And", is_past_lo, is_before_hi)  # [N, inputs]
        zero_or_nan = ops.sum(ops.where(is_inside, graph.constant(0.0), graph.constant(np.nan)), axis=1)

        values = []
        winners = []
        for cells in self.groups:
            rows = _find_candidates(ops, cells, X, is_inside)
            pieces = graph.op("Gather", ops.constant(self.pieces), rows)  # [N, length, inputs + 1]
            table = (pieces @ as_columns).reshape((-1, cells.length))
            values.append((ops.max(table, axis=1) + zero_or_nan).reshape((1, -1)))
            if not want.only_values:
                best = graph.op("ArgMax", table, axis=1)
                winning_row = graph.op("GatherElements", rows.cast(graph.dtype), best, axis=1)  # WebGPU needs floats.
                winners.append(winning_row.cast(INT32).reshape((1, -1)))
        return Result(value=joined(ops, values), winner=joined(ops, winners) if winners else None)


def _find_candidates(ops: OnnxOps, cells: Cells, X: Tensor, is_inside: Tensor) -> Tensor:
    """The rows that can win at each point, as [N, length]."""
    graph = ops.graph
    position = graph.op("Floor", (X - ops.constant(cells.lo)) * ops.constant(cells.scale))
    # A point outside gets some cell all the same, since Gather fails on an index that is out of range.
    position = ops.where(is_inside, position, graph.constant(0.0))
    if ops.target == "gpu":  # There a product may round its factors to TF32, and so find another cell.
        cell = ops.sum(position * graph.constant(cells.strides), axis=1)
    else:
        cell = (position @ graph.constant(cells.strides[:, None])).reshape((-1,))
    return graph.op("Gather", ops.constant(cells.candidates), cell.cast(INT32))


def head_lookup(head: Head, box: Box, dtype: np.dtype) -> HeadLookup | None:
    """The lookup for a head on a box; or None, if there is none that beats a scan of all the pieces."""
    if not (box.bounded and can_index(head) and len(head.b) <= MOST_IN_FLOAT):  # A winner's row passes through a float.
        return None
    box = accepted(box, dtype)
    if not box.bounded:  # A side is beyond what the type holds.
        return None
    groups = [_cells(head, group, box, dtype) for group in range(head.groups)]
    lookup = HeadLookup(groups, pieces=np.column_stack([head.b, head.A]), box=box)
    return lookup if lookup.candidates * LEAST_GAIN <= len(head.b) else None


def _cells(head: Head, group: int, box: Box, dtype: np.dtype) -> Cells:
    from reluc_runtime.cpu.grid import Grid  # It loads numba, which takes a while.

    inputs = len(box.lo)
    rows = slice(head.offsets[group], head.offsets[group + 1])
    # The grid adds a margin that is wider than rounding, so a point of the box never gets a position outside it.
    one_cell = Grid.whole(head.A[rows].astype(dtype), head.b[rows], box.lo, box.hi)
    grid = _best_refinement(one_cell, most_table_bytes=MOST_BYTES // head.groups)

    entries, _ = padded(grid.offsets, np.arange(grid.cells))
    # A grid always has four axes, so that one kernel serves any number of inputs up to that. The spare ones go.
    shape = grid.shape[:inputs]
    strides = [shape[axis + 1 :].prod() for axis in range(inputs)]  # The cells are in row-major order.
    return Cells(
        lo=grid.lo[:inputs],
        scale=grid.scale[:inputs],
        strides=np.array(strides),
        candidates=(rows.start + grid.members[entries.T]).astype(INT32),
    )


def _best_refinement(grid: "Grid", most_table_bytes: int) -> "Grid":
    """Refine a grid as far as it goes, and keep the last step that was worthwhile and whose padded lists fit."""
    best = grid
    while grid.can_refine(MOST_BYTES):
        grid = grid.refined()
        longest = _longest_list(grid)
        fits = grid.cells * longest * INT32.itemsize <= most_table_bytes
        if fits and longest < WORTHWHILE * _longest_list(best):
            best = grid
    return best


def _longest_list(grid: "Grid") -> int:
    return int(np.diff(grid.offsets).max())
