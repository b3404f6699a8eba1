"""The cell index inside an ONNX graph: find the point's cell, gather its few pieces, and take their max."""

import numpy as np
from onnx import TensorProto

from reluc.backends.ops import OnnxOps, Tensor
from reluc_runtime.base.box import SLACK, Box
from reluc_runtime.base.ragged import padded
from reluc_runtime.plan import Head
from reluc_runtime.staged.ops import Result, Want

MOST_BYTES = 24 << 20
LEAST_GAIN = 40  # Gathering a piece costs about this many times what scanning one does.


class Lookup:
    """One group's grid as a rectangular table, a row of piece numbers for each cell."""

    def __init__(self, head: Head, group: int, box: Box, dtype: np.dtype) -> None:
        from reluc_runtime.cpu.grid import Grid

        rows, d = slice(*head.offsets[group : group + 2]), len(box.lo)
        grid = best = Grid.whole(head.A[rows].astype(dtype), head.b[rows], box.lo - 2 * SLACK, box.hi + 2 * SLACK)
        self.longest = len(grid.members)
        while grid.can_refine(MOST_BYTES):
            grid = grid.refined()
            longest = int(np.diff(grid.offsets).max())
            if longest < 0.9 * self.longest and 4 * grid.cells * longest <= MOST_BYTES // head.groups:
                best, self.longest = grid, longest
        self.table = (rows.start + best.members[padded(best.offsets, np.arange(best.cells))[0].T]).astype(np.int32)
        self.lo, self.scale, self.shape = best.lo[:d], best.scale[:d], best.shape[:d]
        self.strides = np.append(np.cumprod(self.shape[:0:-1])[::-1], 1.0)[:, None]


class Lookups:
    """The head by lookup. Its values are NaN outside the box."""

    def __init__(self, head: Head, box: Box, dtype: np.dtype) -> None:
        self.groups = [Lookup(head, group, box, dtype) for group in range(head.groups)]
        self.pieces = np.column_stack([head.A, head.b])
        self.longest = sum(group.longest for group in self.groups)
        self.pays = self.longest * LEAST_GAIN <= len(head.b)

    def head(self, ops: OnnxOps, X: Tensor, want: Want) -> Result:
        graph, values, winners = ops.graph, [], []
        x = ops.homogeneous or X.then("Pad", graph.integers([0, 0, 0, 1]), graph.constant(1.0))
        zero, x = graph.constant(0.0), x.reshape((-1, graph.inputs + 1, 1))
        for group in self.groups:
            position = ((X - ops.constant(group.lo)) * ops.constant(group.scale)).then("Floor")
            inside = position.then("GreaterOrEqual", zero).then("And", position.then("Less", ops.constant(group.shape)))
            cell = inside.then("Where", position, zero).then("MatMul", ops.constant(group.strides))
            rows = ops.apply("take", ops.constant(group.table), cell.then("Cast", to=TensorProto.INT64).reshape((-1,)))
            table = ops.apply("take", ops.constant(self.pieces), rows).then("MatMul", x).reshape((-1, group.longest))
            outside = ops.apply("sum", inside.then("Where", zero, graph.constant(np.nan)), axis=1)
            values.append((ops.apply("max", table, axis=1) + outside).reshape((1, -1)))
            if any(want):
                row = rows.then("GatherElements", ops.apply("argmax", table, axis=1, keepdims=True), axis=1)
                winners.append(row.then("Cast", to=TensorProto.INT64).reshape((1, -1)))
        return Result(*(ops.apply("concat", parts, axis=0) if parts else None for parts in (values, winners)))
