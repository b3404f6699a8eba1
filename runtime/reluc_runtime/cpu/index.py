"""Deciding when a cell index pays, and keeping it up.

Each point earns what a full scan of it costs. The index is refined only out of a share of those earnings, so
evaluation is never much slower than scanning would have been, even where the index turns out to be of no use.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.limits import MISSED
from reluc_runtime.plan import Head

if TYPE_CHECKING:
    from reluc_runtime.cpu.grid import Grid

# From points to each group's values, and its winning rows of the head. Both are [groups, n].
FindMaxima: TypeAlias = Callable[[Array], tuple[Array, Array]]

MOST_BYTES = 128 << 20

# Costs, in the time that the scan takes for one multiply-add in float32.
LOOKING_COST = 100  # For each member of a point's cell.
REFINING_COST = 800  # For each member of each cell.
CELL_COST = 8 * REFINING_COST  # And for each cell,
GRID_COST = 1000 * REFINING_COST  # and for each grid.

# The share of the earnings that refining may spend. It is promising once a cell lists few of the pieces.
SHARE_ON_TRIAL = 0.2
SHARE_IF_PROMISING = 0.4
PROMISING_CROWDING = 1 / 4

LEAST_POINTS = 64  # Fewer say too little about where the points lie.
SAMPLE = 4096  # About so many of them choose the box.


class Index:
    """A grid for each of the head's groups. `scan` serves the points that they miss."""

    def __init__(self, head: Head, dtype: np.dtype, scan: FindMaxima) -> None:
        self.head = head
        self.dtype = dtype
        self.scan = scan
        self.scan_cost = (head.A.size + len(head.b)) * dtype.itemsize / 4  # Of one point.
        self.longest = int(self.scan_cost / head.groups / LOOKING_COST)  # A fuller cell is slower than the scan.

        self.grids: list[Grid] = []
        self.useful = False  # A lookup beats the scan.
        self.complete = False  # No grid can be refined further.
        self.earned = 0.0
        self.spent = 0.0
        self.lost = 0.0  # On scanning points that have moved out of the grids.
        self._lock = threading.Lock()

    def prepare(self, X: Array) -> bool:
        """Count these points towards the index, and say whether to look them up in it."""
        if not self.complete or self.lost > self.spent:
            self._improve(X, len(X))
        return self.useful

    def prepare_for_one_group(self, X: Array) -> bool:
        """The same, for points that each need only one group. Looking up all the groups must beat scanning that one."""
        return self.prepare(X[:: self.head.groups]) and sum(grid.crowding for grid in self.grids) < self.longest / 2

    def review(self, sample: Array, points: float) -> None:
        """Count points that a GPU served, and that are known only by a sample. They earn what so many would here."""
        if self.grids and _have_moved(sample, len(sample), self.grids[0]):
            self.lost += points * self.scan_cost
        self._improve(sample, points)

    def _improve(self, X: Array, points: float) -> None:
        if not self._lock.acquire(blocking=False):  # While one thread works on the index, the others use it as it is.
            return
        try:
            earnings = points * self.scan_cost
            self.earned += earnings
            is_misplaced = self.lost > max(self.spent, SAMPLE * self.scan_cost)
            if len(X) >= LEAST_POINTS and (is_misplaced or not self.grids):
                lo, hi = _box_around(X)
                self.build(lo, hi, earned=earnings + self.lost)
            elif self.grids:
                self._refine()
        finally:
            self._lock.release()

    def build(self, lo: Array, hi: Array, earned: float = np.inf) -> None:
        """Start again on this box."""
        from reluc_runtime.cpu.grid import Grid

        head = self.head
        self.useful = False
        self.earned = earned
        self.spent = 0.0
        self.lost = 0.0
        self.grids = [
            Grid.whole(head.A[start:stop].astype(self.dtype), head.b[start:stop], lo, hi)
            for start, stop in zip(head.offsets[:-1], head.offsets[1:])
        ]
        self._refine()

    def _refine(self) -> None:
        """Halve the grids' cells, round by round, while the earnings last."""
        while True:
            growing = [grid for grid in self.grids if grid.can_refine(MOST_BYTES // len(self.grids))]
            if not growing:
                self.complete = True
                return
            cost = sum(REFINING_COST * len(grid.members) + CELL_COST * grid.cells + GRID_COST for grid in growing)
            promising = all(grid.crowding < PROMISING_CROWDING * len(grid.pieces) for grid in growing)
            allowance = self.earned * (SHARE_IF_PROMISING if promising else SHARE_ON_TRIAL)
            if self.spent + cost > allowance:
                self.complete = False
                return
            self.spent += cost
            self.grids = [grid.refined() if grid in growing else grid for grid in self.grids]
            # Useful is twice as quick as the scan, in an average cell.
            self.useful = sum(grid.crowding for grid in self.grids) < self.longest * len(self.grids) / 2

    def look_up(self, X: Array) -> tuple[Array, Array]:
        """Each group's values, and its winning rows of the head, both as [groups, n]."""
        grids = self.grids  # Another thread may replace them meanwhile.
        shape = (len(grids), len(X))
        values = np.empty(shape, self.dtype)
        rows = np.empty(shape, np.int64)
        any_missed = False
        for group, grid in enumerate(grids):
            any_missed |= grid.look_up(X, self.longest, values[group], rows[group])
        missed = np.flatnonzero(rows.min(axis=0) == MISSED) if any_missed else None
        if len(grids) > 1:
            rows += self.head.offsets[:-1, None]  # A grid counts from its own group's first row.
        if missed is not None:
            values[:, missed], rows[:, missed] = self.scan(X[missed])
            if _have_moved(X, len(missed), grids[0]):
                self.lost += len(missed) * self.scan_cost
        return values, rows


def _have_moved(X: Array, missed: int, grid: "Grid") -> bool:
    """Whether over a quarter of the points were missed for lying outside the grid, and not in its crowded cells."""
    if 4 * missed <= len(X):
        return False
    sample = X[:: 1 + len(X) // 256]
    return bool(grid.holds(sample).mean() < 0.75)


def _box_around(X: Array) -> tuple[Array, Array]:
    """A box a little wider than the points, less far outliers."""
    sample = X[:: max(1, len(X) // SAMPLE)].astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) == 0:
        sample = np.zeros((1, X.shape[1]))
    least, low, high, most = np.quantile(sample, [0, 0.02, 0.98, 1], axis=0)
    spread = high - low
    margin = spread / 32
    lo = np.maximum(least, low - spread) - margin
    hi = np.minimum(most, high + spread) + margin
    return lo, hi
