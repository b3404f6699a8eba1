"""What the cell index can hold. Asking does not load numba."""

import numpy as np

from reluc_runtime.plan import Head

AXES = 4  # The most inputs. Fewer are padded with zeros, which changes no result.

LEAST_PIECES = 512
MOST_GROUPS = 16


def can_index(head: Head) -> bool:
    sizes = np.diff(head.offsets)
    return (
        head.tau is None and head.A.shape[1] <= AXES and 0 < len(sizes) <= MOST_GROUPS and sizes.mean() >= LEAST_PIECES
    )
