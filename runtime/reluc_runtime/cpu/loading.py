"""When the kernels are worth loading. Loading imports numba, which takes longer than a small job does in numpy."""

import numpy as np
from numpy.typing import DTypeLike

LOADING_WORK = 1 << 26  # A job of fewer multiply-adds is done in numpy before a kernel could be loaded.
VALUE_WORK = 8  # What numpy spends on storing a value and reading it again, in multiply-adds.

_loaded: set[np.dtype] = set()


def load_kernels(dtype: DTypeLike = np.float64) -> None:
    """Use the kernels for this type from now on, even for small jobs."""
    _loaded.add(np.dtype(dtype))


def uses_kernels(dtype: np.dtype, work: int) -> bool:
    """Whether a job goes to the kernels: it is large enough to repay loading them, or an earlier one was."""
    if work >= LOADING_WORK:
        _loaded.add(dtype)
    return dtype in _loaded
