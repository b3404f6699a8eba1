"""The fused kernel's tile with the roles swapped: a piece in each lane, and a quad of points.

It serves a plain max when there are too few points to fill the lanes, or too many pieces to read for every tile.

The swap works because `a @ x + b` is also an affine function of the piece (b, a), with bias 0 and weights (1, x).
"""

import math

import numpy as np

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import NEXT_BLOCK, TALLY, THREADS, Counters, Matrix, Vector, Written, compiled, share
from reluc_runtime.cpu.simd import TILE_BYTES, claim, full, inline, larger, load, store
from reluc_runtime.cpu.tiles import (
    BLOCK_WORK,
    QUAD,
    THREAD_WORK,
    aligned_empty,
    ceil_divide,
    interleaved,
    quad_values,
)
from reluc_runtime.plan import Head

MOST_POINTS = 128  # In one pass over the pieces. The points and their maxima must stay in the cache.


class FewPointsKernel:
    """A head of one group, as tiles of pieces. A tile has a slot for its intercepts, then one for each slope."""

    def __init__(self, head: Head, dtype: np.dtype) -> None:
        self._function = compiled(_run_tiles, dtype)
        lanes = TILE_BYTES // dtype.itemsize
        rows = np.column_stack([head.b, head.A]).astype(dtype)
        rows = np.pad(rows, ((0, -len(rows) % lanes), (0, 0)), mode="edge")  # A repeated piece changes no max.
        self._pieces = aligned_empty(rows.size, dtype)
        self._pieces[:] = interleaved(rows, lanes)

    def maxima(self, X: Array) -> Array | None:
        """The max at each point, as (n, 1); or None, if a point is not finite."""
        points = len(X)
        if points > MOST_POINTS:
            return self._maxima_in_batches(X)
        by_thread = np.empty((THREADS, points), X.dtype)
        threads = 1 + points * len(self._pieces) // THREAD_WORK
        filled = share(self._function, threads, self._pieces, X, by_thread)
        if math.isnan(by_thread[0, 0]):
            return None
        maxima = by_thread[0] if filled == 1 else by_thread[:filled].max(axis=0)
        return maxima[:, None]

    def _maxima_in_batches(self, X: Array) -> Array | None:
        parts = []
        for rows in batches(len(X), MOST_POINTS):
            part = self.maxima(X[rows])
            if part is None:
                return None
            parts.append(part)
        return np.concatenate(parts)


def _run_tiles(counters: Counters, pieces: Vector, X: Matrix, by_thread: Written[Matrix]) -> None:
    """Each thread claims tiles of pieces, and writes its maxima to a row of `by_thread`. Tallies the rows filled.

    If a point is not finite, every such row starts with NaN.
    """
    points, inputs = X.shape
    lanes = TILE_BYTES // X.itemsize
    width = 1 + inputs  # The slots of a tile.
    tiles = len(pieces) // (lanes * width)
    filled_points = QUAD * ceil_divide(points, QUAD)
    block = 1 + BLOCK_WORK // (filled_points * lanes * width)

    quads = np.zeros(filled_points * (1 + width), X.dtype)
    _pack_points(X, filled_points, quads)
    tops = aligned_empty(
        filled_points * lanes, X.dtype
    )  # A slot for each point: the largest piece so far in each lane.
    for point in range(filled_points):
        store(tops, point, full(tops, -np.inf))

    while True:
        start = claim(counters, NEXT_BLOCK) * block
        if start >= tiles:
            break
        for tile in range(start, min(start + block, tiles)):
            for point in range(0, filled_points, QUAD):
                p, q, r, s = quad_values(quads, point * (1 + width), pieces, tile * width, width)
                store(tops, point, larger(p, load(tops, point)))
                store(tops, point + 1, larger(q, load(tops, point + 1)))
                store(tops, point + 2, larger(r, load(tops, point + 2)))
                store(tops, point + 3, larger(s, load(tops, point + 3)))

    thread = claim(counters, TALLY)
    for point in range(points):
        by_thread[thread, point] = tops[point * lanes : (point + 1) * lanes].max()
    if not np.isfinite(X).all():
        by_thread[thread, 0] = np.nan


@inline
def _pack_points(X: Array, filled_points: int, quads: Array) -> None:
    """Interleave the rows (0, 1, x) into `quads`, which holds zeros. The last point fills the last quad."""
    points, inputs = X.shape
    for point in range(filled_points):
        quad, place = divmod(point, QUAD)
        bias_at = quad * QUAD * (2 + inputs) + place
        quads[bias_at + QUAD] = 1
        row = np.uint64(min(point, points - 1))
        for k in range(inputs):
            quads[np.uint64(bias_at + QUAD * (2 + k))] = X[row, np.uint64(k)]
