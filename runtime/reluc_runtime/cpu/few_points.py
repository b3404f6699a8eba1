"""The kernel's tile with the roles swapped: a piece in each lane, and four points at a time.

It serves a plain max when there are too few points to fill the lanes, or too many pieces to read for every tile.
"""

from typing import Any

import numpy as np

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    TALLY,
    THREADS,
    Counters,
    Matrix,
    Vector,
    Written,
    compiled,
    share,
)
from reluc_runtime.cpu.kernel import CLAIM_WORK, THREAD_WORK, aligned, tile
from reluc_runtime.cpu.simd import TILE_BYTES, claim, full, larger, load, store
from reluc_runtime.plan import Head

MOST_POINTS = 128


def _run(counters: Counters, X: Matrix, pieces: Vector, out: Written[Matrix]) -> None:
    """Each thread takes blocks of pieces, and writes its maxima to a row of `out`; NaN for a point not finite."""
    (n, d), lanes = X.shape, TILE_BYTES // X.itemsize
    rows, blocks = -(-n // 4) * 4, len(pieces) // (lanes * (d + 1))
    points, tops = np.zeros(rows * (d + 2), X.dtype), aligned(np.empty((rows + 2) * lanes, X.dtype))
    for i in range(rows):
        at = i // 4 * 4 * (d + 2) + i % 4 + 4
        points[at] = 1  # It multiplies the intercepts.
        for k in range(d):
            points[np.uint64(at + 4 + 4 * k)] = X[np.uint64(min(i, n - 1)), np.uint64(k)]
        store(tops, i, full(tops, -np.inf))
    taken = 1 + CLAIM_WORK // (rows * lanes * (d + 1))
    for _ in range(0, blocks, taken):
        first = claim(counters, NEXT_BLOCK) * taken
        for block in range(first, min(first + taken, blocks)):
            for i in range(0, rows, 4):
                p, q, r, s = tile(points, i * (d + 2), pieces, block * (d + 1), d + 1)
                store(tops, i, larger(p, load(tops, i)))
                store(tops, i + 1, larger(q, load(tops, i + 1)))
                store(tops, i + 2, larger(r, load(tops, i + 2)))
                store(tops, i + 3, larger(s, load(tops, i + 3)))
    thread = claim(counters, TALLY)
    for i in range(n):
        out[thread, i] = tops[i * lanes : (i + 1) * lanes].max()
    if not np.isfinite(X).all():
        out[thread, 0] = np.nan


class Across:
    def __init__(self, head: Head, dtype: np.dtype[Any]) -> None:
        self.run, lanes = compiled(_run, dtype), TILE_BYTES // dtype.itemsize
        rows = np.column_stack([head.b, head.A]).astype(dtype)
        rows = np.pad(rows, ((0, -len(rows) % lanes), (0, 0)), mode="edge")
        self.pieces = aligned(np.empty(rows.size + 16, dtype))[: rows.size]
        self.pieces[:] = rows.reshape(-1, lanes, rows.shape[1]).transpose(0, 2, 1).ravel()

    def __call__(self, X: Array) -> Array | None:
        """The maxima, as (n, 1); None if a point is not finite."""
        if len(X) > MOST_POINTS:
            parts: list[Any] = [self(X[rows]) for rows in batches(len(X), MOST_POINTS)]
            return None if any(part is None for part in parts) else np.concatenate(parts)
        out = np.empty((THREADS, len(X)), X.dtype)
        threads = share(self.run, 1 + len(X) * len(self.pieces) // THREAD_WORK, X, self.pieces, out)
        if out[0, 0] != out[0, 0]:
            return None
        return (out[0] if threads == 1 else out[:threads].max(axis=0))[:, None]
