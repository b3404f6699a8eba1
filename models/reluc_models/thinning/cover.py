"""Greedy set cover, in a compiled loop: few pieces that together come close to the top at some points."""

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import Counters, Float64Matrix, Float64Vector, Int64Vector, Written, compiled, share


def greedy_cover(rows: Array, points: Array, offsets: Array, slack: Array) -> Array:
    """Which of the pieces to take. Piece i comes with point i, and both are in groups by `offsets`.

    A piece *covers* a point of its group if it is within `slack` of the group's highest there. Each step takes the
    piece that covers the most points which are not yet covered. Here the middle one of three tangents covers all:

    >>> rows = np.array([[-0.5, -1], [0, 0], [-0.5, 1]])
    >>> greedy_cover(rows, np.array([[-1.0], [0], [1]]), np.array([0, 3]), np.array([0.5]))
    array([False,  True, False])
    """
    taken = np.zeros(len(rows), np.int64)
    one_and_points = np.column_stack([np.ones(len(points)), points])
    share(compiled(_cover), 1, np.ascontiguousarray(rows.T), one_and_points, offsets, slack, taken)
    return taken > 0


def _cover(
    counters: Counters,
    columns: Float64Matrix,
    points: Float64Matrix,
    offsets: Int64Vector,
    slack: Float64Vector,
    taken: Written[Int64Vector],
) -> None:
    for group in range(len(slack)):
        first = offsets[group]
        count = offsets[group + 1] - first
        covers = np.empty((count, count), np.bool_)  # [point, piece]
        gains = np.zeros(count, np.int64)  # For each piece, the points that it would newly cover.
        values = np.empty(count)
        for point in range(count):
            values[:] = 0.0
            for k in range(len(columns)):
                coordinate = points[first + point, k]
                for piece in range(count):
                    values[piece] += columns[k, np.uint64(first + piece)] * coordinate
            enough = -np.inf
            for piece in range(count):
                enough = max(enough, values[piece] - slack[group])
            for piece in range(count):
                covers[point, piece] = values[piece] >= enough or not np.isfinite(values[point])  # Overflow.
                gains[piece] += covers[point, piece]

        is_open = np.ones(count, np.bool_)
        while True:
            best = 0
            for piece in range(count):
                if gains[piece] > gains[best]:
                    best = piece
            if gains[best] == 0:
                break
            taken[first + best] = 1
            for point in range(count):
                if is_open[point] and covers[point, best]:
                    is_open[point] = False
                    for piece in range(count):
                        gains[piece] -= covers[point, piece]
