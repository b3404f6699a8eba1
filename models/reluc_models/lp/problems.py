"""The one way in to the LP solver."""

from typing import Any, NamedTuple

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import compiled, share

FAR = 1e6  # Stands for an open side, in units of the problem's own scale.


class Solutions(NamedTuple):
    """For each problem: the value, which is -inf if it is infeasible and NaN if it is undecided; the point; and the
    rows that hold it there, with their multipliers. Row -1 is a side of the box."""

    values: Array
    points: Array
    rows: Array
    multipliers: Array


def maximise(C: Array, G: Array, h: Array, ranges: Any, lo: Any, hi: Any) -> Solutions:
    """For each row c of C, maximise `c @ z` subject to `lo <= z <= hi` and some of the rows of `G @ z <= h`.

    `ranges` says which: up to three pairs of a start and a stop, as numbers or with an entry for each problem.
    The box is finite, and common or one for each problem. Rows and variables should be scaled to about 1.
    """
    from reluc_models.lp.simplex import solve

    count, n = C.shape
    table = np.zeros((count, 6), np.int64)
    for i, end in enumerate(ranges):
        table[:, i] = end
    box = np.broadcast_arrays(np.zeros((1, n)), lo, hi)[1:]
    G, h, C, lo, hi = (np.array(array, np.float64, order="C") for array in (G.T, h, C, *box))
    results = Solutions(np.empty(count), np.empty((count, n)), np.empty((count, n), np.int64), np.empty((count, n)))
    share(compiled(solve), count // 64, G, h, table, C, lo, hi, *results)
    return results
