"""The quickest test that points lie between two corners. It runs on every call of a function with a domain."""

import numpy as np

from reluc_runtime.base.types import Array

MOST_IN_PYTHON = 16  # So few numbers are compared sooner than numpy can be called.
MOST_COMPARED = 1 << 12  # With more, it pays to find the extremes first.
ROW_VALUES = 1 << 10
BLOCK_ROWS = 64  # So many long rows stay in the cache between the pass for the least and that for the largest.


class Fence:
    """The sides `lo` and `hi`, each laid out for every size of batch."""

    def __init__(self, lo: Array, hi: Array) -> None:
        self.lo = lo
        self.hi = hi
        self._few_lo = lo.tolist() * (MOST_IN_PYTHON // len(lo))
        self._few_hi = hi.tolist() * (MOST_IN_PYTHON // len(lo))
        self._points_per_row = max(ROW_VALUES // len(lo), 1)
        self._row_lo = np.tile(lo, self._points_per_row)
        self._row_hi = np.tile(hi, self._points_per_row)

    def is_crossed(self, points: Array) -> bool:
        """Whether any entry of one point, or of (n, inputs) points, is past its side. A NaN is not."""
        size = points.size
        if size <= len(self._few_lo):
            for i, x in enumerate(points.ravel().tolist()):  # noqa: SIM110 (`any` is slower.)
                if x < self._few_lo[i] or x > self._few_hi[i]:
                    return True
            return False
        if size <= len(self._row_lo):
            entries = points.ravel()
            return _any_outside(entries, entries, self._row_lo[:size], self._row_hi[:size])
        if size <= MOST_COMPARED or points.ndim == 1:
            return _any_outside(points, points, self.lo, self.hi)
        if not points.flags.c_contiguous:
            return _any_outside(np.fmin.reduce(points), np.fmax.reduce(points), self.lo, self.hi)
        return self._is_crossed_in_long_rows(points)

    def _is_crossed_in_long_rows(self, points: Array) -> bool:
        """numpy is slow along short rows. So many points are laid end to end as one row, beside as many corners."""
        in_rows = len(points) - len(points) % self._points_per_row
        rows = points[:in_rows].reshape(-1, len(self._row_lo))
        for start in range(0, len(rows), BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS]
            if _any_outside(np.fmin.reduce(block), np.fmax.reduce(block), self._row_lo, self._row_hi):
                return True
        return self.is_crossed(points[in_rows:])


def _any_outside(least: Array, largest: Array, lo: Array, hi: Array) -> bool:
    return bool(np.count_nonzero(least < lo) or np.count_nonzero(largest > hi))
