"""What the cell index can hold. Asking does not load numba."""

import numpy as np

from reluc_runtime.plan import Head

AXES = 4  # The most inputs. Fewer are padded with zeros, which changes no result.
INTERCEPT = AXES  # The column of a piece's intercept, after its slopes.
MISSED = -1  # The winner of a point that the index leaves to the full scan.

LEAST_PIECES = 512  # In an average group. With fewer, a scan is as quick as a lookup.
MOST_GROUPS = 16  # Each has a grid of its own.


def can_index(head: Head) -> bool:
    """Whether the head is a few large maxima of a few inputs."""
    if head.tau is not None or head.A.shape[1] > AXES:
        return False
    return 0 < head.groups <= MOST_GROUPS and bool(np.diff(head.offsets).mean() >= LEAST_PIECES)
