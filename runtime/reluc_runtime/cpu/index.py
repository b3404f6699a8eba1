"""Deciding when a cell index pays, and keeping it up.

Each point earns what a full scan of it costs. The index is refined only out of a share of those earnings, so
evaluation is never much slower than scanning would have been, even where the index turns out to be of no use.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head

if TYPE_CHECKING:
    from reluc_runtime.cpu.grid import Grid

MOST_BYTES = 128 << 20
# Costs, in the time that the scan takes for one multiply-add.
REFINING_COST = 800  # For each member of each cell.
LOOKING_COST = 100  # For each member of a point's cell.
SHARE_ON_TRIAL, SHARE_ONCE_USEFUL = 0.2, 0.4
SAMPLE = 4096


def _box_around(X: Array) -> tuple[Array, Array]:
    """A box a little wider than the points, less far outliers."""
    sample = X[:: max(1, len(X) // SAMPLE)].astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    least, low, high, most = (
        np.quantile(sample, [0, 0.02, 0.98, 1], axis=0) if len(sample) else np.zeros((4, X.shape[1]))
    )
    spread = high - low
    return np.maximum(least, low - spread) - spread / 32, np.minimum(most, high + spread) + spread / 32


class Index:
    """A grid for each of the head's groups. `scan` gives the values and winning rows, as [groups, n], without one."""

    def __init__(self, head: Head, dtype: np.dtype, scan: Callable[[Array], tuple[Array, Array]]) -> None:
        self.head, self.dtype, self.scan = head, dtype, scan
        self.scan_cost = (head.A.size + len(head.b)) * dtype.itemsize / 4
        self.longest = int(self.scan_cost / head.groups / LOOKING_COST)
        self.grids: list[Grid] = []
        self.useful = self.complete = False
        self.earned = self.spent = self.missed = 0.0
        self._lock = threading.Lock()

    def build(self, lo: Array, hi: Array, budget: float = np.inf) -> None:
        """Start again on this box."""
        from reluc_runtime.cpu.grid import Grid

        head, bounds = self.head, zip(self.head.offsets[:-1], self.head.offsets[1:])
        parts = [(head.A[start:stop].astype(self.dtype), head.b[start:stop]) for start, stop in bounds]
        self.useful, self.earned, self.spent, self.missed = False, budget, 0.0, 0.0
        self.grids = [Grid.whole(A, b, lo, hi) for A, b in parts]
        self._refine()

    def _refine(self) -> None:
        while growing := [grid for grid in self.grids if grid.can_refine(MOST_BYTES // len(self.grids))]:
            cost = REFINING_COST * sum(len(grid.members) + 8 * grid.cells + 1000 for grid in growing)
            promising = all(grid.crowding < len(grid.pieces) / 4 for grid in growing)
            if self.spent + cost > self.earned * (SHARE_ONCE_USEFUL if promising else SHARE_ON_TRIAL):
                break
            self.spent += cost
            self.grids = [grid.refined() if grid in growing else grid for grid in self.grids]
            self.useful = sum(grid.crowding for grid in self.grids) < self.longest * len(self.grids) / 2
        self.complete = not growing

    def prepare(self, X: Array) -> bool:
        """Count these points towards the index, and say whether to look them up in it."""
        if not (self.complete and self.missed <= self.spent) and self._lock.acquire(blocking=False):
            try:
                self.earned += len(X) * self.scan_cost
                if len(X) >= 64 and (not self.grids or self.missed > max(self.spent, SAMPLE * self.scan_cost)):
                    self.build(*_box_around(X), budget=len(X) * self.scan_cost + self.missed)
                elif self.grids:
                    self._refine()
            finally:
                self._lock.release()
        return self.useful

    def __call__(self, X: Array) -> tuple[Array, Array]:
        grids, missed = self.grids, False
        values, rows = np.empty((len(grids), len(X)), self.dtype), np.empty((len(grids), len(X)), np.int64)
        for group, grid in enumerate(grids):
            missed |= grid.look_up(X, self.longest, values[group], rows[group])
        left = np.flatnonzero(rows.min(axis=0) < 0) if missed else None
        if len(grids) > 1:
            rows += self.head.offsets[:-1, None]
        if left is not None:
            values[:, left], rows[:, left] = self.scan(X[left])
            if 4 * len(left) > len(X) and grids[0].holds(X[:: 1 + len(X) // 256]).mean() < 0.75:
                self.missed += len(left) * self.scan_cost  # The points have moved elsewhere.
        return values, rows
