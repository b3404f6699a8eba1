"""The quickest test that points lie between two corners. It runs on every call of a function with a domain."""

import numpy as np

from reluc_runtime.base.types import Array

MOST_IN_PYTHON = 32  # So few numbers are compared sooner than numpy can be called.
ROW_VALUES = 1 << 14  # With more, it pays to find the extremes first.
BLOCK_ROWS = 8  # So many long rows stay in the cache between the pass for the least and that for the largest.


class Fence:
    """The sides `lo` and `hi`, each laid out for every size of batch, for points of the type `dtype`."""

    def __init__(self, lo: Array, hi: Array, dtype: np.dtype) -> None:
        if dtype == np.float32:  # numpy compares sooner within one type.
            lo = _float32_from(lo)
            hi = -_float32_from(-hi)
        self.lo = lo
        self.hi = hi
        self._few_lo = lo.tolist() * (MOST_IN_PYTHON // len(lo))
        self._few_hi = hi.tolist() * (MOST_IN_PYTHON // len(lo))
        self._points_per_row = max(ROW_VALUES // len(lo), 1)
        self._row_lo = np.tile(lo, self._points_per_row)
        self._row_hi = np.tile(hi, self._points_per_row)

    def holds(self, points: Array) -> bool:
        """Whether each entry of one point, or of (n, inputs) points, is between its sides. A NaN is not."""
        size = points.size
        if size <= len(self._few_lo):
            for i, x in enumerate(points.ravel().tolist()):  # noqa: SIM110 (`all` is slower.)
                if not self._few_lo[i] <= x <= self._few_hi[i]:
                    return False
            return True
        if size <= len(self._row_lo):
            entries = points.ravel()
            return _all_inside(entries, entries, self._row_lo[:size], self._row_hi[:size])
        if not points.flags.c_contiguous:
            return _all_inside(points.min(axis=0), points.max(axis=0), self.lo, self.hi)
        return self._holds_in_long_rows(points)

    def _holds_in_long_rows(self, points: Array) -> bool:
        """numpy is slow along short rows. So many points are laid end to end as one row, beside as many corners."""
        in_rows = len(points) - len(points) % self._points_per_row
        rows = points[:in_rows].reshape(-1, len(self._row_lo))
        for start in range(0, len(rows), BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS]
            if not _all_inside(block.min(axis=0), block.max(axis=0), self._row_lo, self._row_hi):
                return False
        return self.holds(points[in_rows:])


def _all_inside(least: Array, largest: Array, lo: Array, hi: Array) -> bool:
    return np.count_nonzero(least >= lo) == len(lo) and np.count_nonzero(largest <= hi) == len(hi)


def _float32_from(sides: Array) -> Array:
    """The least float32 that is not below each side."""
    with np.errstate(over="ignore"):
        nearest = sides.astype(np.float32)
        return np.where(nearest < sides, np.nextafter(nearest, np.inf), nearest)
