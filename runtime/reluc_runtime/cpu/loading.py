"""When the kernels are worth loading. Loading imports numba, which takes longer than a small job does in numpy.

Work is counted in numpy's multiply-adds, of which it does about ten in a nanosecond.
"""

import numpy as np
from numpy.typing import DTypeLike

LOADING_WORK = 1 << 26  # A job of fewer multiply-adds is done in numpy before a kernel could be loaded.
VALUE_WORK = 8  # What numpy spends on storing a value and reading it again, in multiply-adds.
STEP_WORK = 1 << 16  # What calling numpy for one step of a plan costs, however few the points.
PATIENCE = 1 << 30  # Small jobs that add up to this have taken about half as long as loading does, and may well go on.

_loaded: set[np.dtype] = set()


def load_kernels(dtype: DTypeLike = np.float64) -> None:
    """Use the kernels for this type from now on, even for small jobs."""
    _loaded.add(np.dtype(dtype))


def uses_kernels(dtype: np.dtype, work: int) -> bool:
    """Whether a job goes to the kernels: it is large enough to repay loading them, or an earlier one was."""
    if work >= LOADING_WORK:
        _loaded.add(dtype)
    return dtype in _loaded


class SmallJobs:
    """One function's jobs in numpy. Many small ones repay loading the kernels as well as one large one does."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._work = 0

    def add(self, work: int) -> None:
        self._work += work
        if self._work >= PATIENCE:
            _loaded.add(self._dtype)
