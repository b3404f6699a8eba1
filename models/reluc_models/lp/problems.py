"""The one way in to the LP solver."""

import threading
from collections.abc import Sequence
from concurrent import futures  # Its executor is imported on first use, which fails once the main thread has ended.
from typing import NamedTuple, TypeAlias

import numpy as np

from reluc_models.lp.terms import NO_TREE, RowTree
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import Function, compiled, share

FAR = 1e6  # Stands for an open side, in units of the problem's own scale.
# Work is a rough count of multiply-adds.
STEP_WORK = 200  # Of a step, for each variable, besides its rows.
THREAD_WORK = 1e5  # Less is not worth waking a thread for.
BRIEF_WORK = 1e7  # Ctrl-C can wait for this much.
WAKING = 0.05  # Seconds between looks for Ctrl-C, which does not end a wait on every system.

# The rows `start:stop` of a table that many problems share. Each end is a number, or has an entry for each problem.
RowRange: TypeAlias = tuple[Array | int, Array | int]


class Solutions(NamedTuple):
    """What was found for each problem, of n variables."""

    values: Array  # -inf if it is infeasible, and NaN if it is undecided.
    points: Array
    rows: Array  # The n rows that hold the point where it is. -1 is a side of the box.
    multipliers: Array  # Of those rows.


def maximise(
    C: Array,
    G: Array,
    h: Array,
    ranges: Sequence[RowRange],
    lo: Array | float,
    hi: Array | float,
    tree: RowTree = NO_TREE,
    floors: Array | float = -np.inf,
) -> Solutions:
    """For each row c of C, maximise `c @ z` subject to `lo <= z <= hi` and the rows of `G @ z <= h` in its `ranges`.

    The box is finite, and common or one for each problem. Rows and variables should be scaled to about 1.
    A `tree` spares reading most of the rows of a long range. Then short ranges of likely rows should come first.
    A problem ends once its value is known to be below its floor, with an upper bound and multipliers that prove it.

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
    sizes = (stops - starts).sum(axis=1, dtype=float)
    steps = sizes.clip(1, n)
    work = float(n * steps @ (sizes + STEP_WORK))
    _run(compiled(solve), work, count, tuple(tree), *problems, np.full(count, floors), *solutions)
    return solutions


def _run(solve: Function, work: float, count: int, *args: object) -> None:
    """Compiled code cannot see Ctrl-C. So long work goes to other threads, and this one is free to call it off."""
    is_cancelled = np.zeros(1, np.int64)
    threads = min(count, int(work / THREAD_WORK))
    main = threading.main_thread()
    can_be_interrupted = threading.current_thread() is main and main.is_alive()
    if work <= BRIEF_WORK or not can_be_interrupted:
        share(solve, threads, is_cancelled, *args)
        return
    with futures.ThreadPoolExecutor(1) as executor:
        try:
            running = executor.submit(share, solve, threads, is_cancelled, *args)
            while not running.done():
                futures.wait([running], WAKING)
        finally:
            is_cancelled[0] = True
    running.result()


def ranges_of(problems: Array, ranges: Sequence[RowRange]) -> list[RowRange]:
    """The ranges of some of the problems. Every end must have an entry for each problem."""
    return [(np.take(start, problems), np.take(stop, problems)) for start, stop in ranges]


def _packed(array: Array) -> Array:
    """A copy in the type and the order that the solver is compiled for."""
    return np.array(array, np.float64, order="C")
