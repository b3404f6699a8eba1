"""The one way in to the LP solver."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import compiled, share

FAR = 1e6  # Stands for an open side, in units of the problem's own scale.
PROBLEMS_PER_THREAD = 64  # Fewer are not worth waking a thread for.

# The rows `start:stop` of a table that many problems share. Each end is a number, or has an entry for each problem.
RowRange: TypeAlias = tuple[Array | int, Array | int]


class Solutions(NamedTuple):
    """What was found for each problem, of n variables."""

    values: Array  # -inf if it is infeasible, and NaN if it is undecided.
    points: Array
    rows: Array  # The n rows that hold the point where it is. -1 is a side of the box.
    multipliers: Array  # Of those rows.


def maximise(
    C: Array, G: Array, h: Array, ranges: Sequence[RowRange], lo: Array | float, hi: Array | float
) -> Solutions:
    """For each row c of C, maximise `c @ z` subject to `lo <= z <= hi` and the rows of `G @ z <= h` in its `ranges`.

    The box is finite, and common or one for each problem. Rows and variables should be scaled to about 1.

    Here both problems maximise z. The first has the row z <= 3, and the second has z <= 2 as well:

    >>> maximise(np.ones((2, 1)), np.ones((2, 1)), np.array([3.0, 2.0]), [(0, np.array([1, 2]))], -5, 5).values
    array([3., 2.])
    """
    from reluc_models.lp.simplex import solve  # It loads numba, which takes a while.

    count, n = C.shape
    starts = np.empty((count, len(ranges)), np.int64)
    stops = np.empty_like(starts)
    for i, (start, stop) in enumerate(ranges):
        starts[:, i] = start
        stops[:, i] = stop
    _, lower, upper = np.broadcast_arrays(np.zeros((1, n)), lo, hi)
    solutions = Solutions(
        values=np.empty(count),
        points=np.empty((count, n)),
        rows=np.empty((count, n), np.int64),
        multipliers=np.empty((count, n)),
    )
    problems = (_packed(G.T), _packed(h), starts, stops, _packed(C), _packed(lower), _packed(upper))
    share(compiled(solve), count // PROBLEMS_PER_THREAD, *problems, *solutions)
    return solutions


def ranges_of(problems: Array, ranges: Sequence[RowRange]) -> list[RowRange]:
    """The ranges of some of the problems. Every end must have an entry for each problem."""
    return [(np.take(start, problems), np.take(stop, problems)) for start, stop in ranges]


def _packed(array: Array) -> Array:
    """A copy in the type and the order that the solver is compiled for."""
    return np.array(array, np.float64, order="C")
