"""Many small linear programs at once, by the dual simplex method.

A problem may have very many rows, or very many variables z:

    maximise  c @ z   subject to   lo <= z <= hi   and   G[r] @ z <= h[r]  for each row r in its ranges

A constraint is a row or a side of the box, and has the form `normal @ z <= limit`. A basis is n constraints, for n
variables. With their normals as the rows of a matrix B:

    the vertex z        solves  B @ z = limits,   so that all n hold with equality;
    the multipliers y   solve   B.T @ y = c,      so that they mix the normals into the objective.

The method keeps y >= 0, which makes z optimal for the basis's own constraints. It starts at the box's best corner.
Each step brings in the constraint that z violates most, and drops the one that the ratio test names. If nothing is
violated, z is optimal. If nothing can be dropped, the problem is infeasible.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.lp.basis import (
    Basis,
    Exchange,
    express,
    find_vertex,
    pivot,
    ratio_test,
    refine_multipliers,
    shift_multipliers,
    start_at_corner,
)
from reluc_models.lp.parts import NONE, Problem, dot
from reluc_models.lp.terms import RowTree
from reluc_models.lp.violations import DEEPEST, ROOM, STRETCH, WorkingSet, fetch, is_found, most_violated, search
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    Counters,
    Fields,
    Float64Matrix,
    Float64Vector,
    Int64Matrix,
    Int64Vector,
    Written,
)
from reluc_runtime.cpu.simd import claim, inline


class _Scratch(NamedTuple):
    """The memory that a thread uses again for each of its problems."""

    basis: Basis
    exchange: Exchange
    working: WorkingSet
    normal: Array  # Of an entering side.


def solve(
    counters: Counters,
    is_cancelled: Written[Int64Vector],
    tree_fields: Fields[RowTree],
    columns: Float64Matrix,
    h: Float64Vector,
    starts: Int64Matrix,
    stops: Int64Matrix,
    C: Float64Matrix,
    lo: Float64Matrix,
    hi: Float64Matrix,
    floors: Float64Vector,
    values: Written[Float64Vector],
    points: Written[Float64Matrix],
    rows: Written[Int64Matrix],
    multipliers: Written[Float64Matrix],
) -> None:
    """Solve problems until none is left, or another thread sets `is_cancelled[0]`. See `problems.maximise`.

    `columns` is G transposed. The arrays from `starts` on have a row for each problem, but `lo` and `hi` may have one
    for all.
    """
    count, n = C.shape
    tree = RowTree(*tree_fields)
    room = min(ROOM, len(h) + 1)
    basis = Basis(
        rows=np.empty(n, np.int64),
        axes=np.empty(n, np.int64),
        signs=np.empty(n),
        limits=np.empty(n),
        multipliers=np.empty(n),
        free_axes=np.empty(n + 1, np.int64),
        moves=np.empty((min(n, len(h)) + 1, n)),
        vertex=np.empty(n),
    )
    exchange = Exchange(weights=np.empty(n), ratios=np.empty(n), reliefs=np.empty(n), candidates=np.empty(n, np.int64))
    working = WorkingSet(
        rows=np.empty(room, np.int64),
        normals=np.empty((room, n)),
        limits=np.empty(room),
        excesses=np.empty(STRETCH),
        stack=np.empty(DEEPEST, np.int64),
        turned=np.empty(n),
    )
    scratch = _Scratch(basis, exchange, working, normal=np.empty(n))
    while not is_cancelled[0]:
        p = claim(counters, NEXT_BLOCK)
        if p >= count:
            return
        box = p % len(lo)
        problem = Problem(columns, h, starts[p], stops[p], C[p], lo[box], hi[box], floors[p])
        values[p] = _solve_one(problem, tree, scratch, is_cancelled)
        for k in range(n):
            points[p, k] = basis.vertex[k]
            rows[p, k] = basis.rows[k]
            multipliers[p, k] = basis.multipliers[k]


@inline
def _solve_one(problem: Problem, tree: RowTree, scratch: _Scratch, is_cancelled: Array) -> float:
    """The problem's value. The rest of the answer is left in the basis."""
    basis, exchange, working, normal = scratch
    size = 0
    free = 0

    start_at_corner(problem, basis)
    most_steps = 100 + 50 * len(problem.c)
    for _ in range(most_steps):
        find_vertex(basis, free)
        worst = most_violated(problem, basis, free, working, size)
        is_low_enough = problem.floor > -np.inf and dot(problem.c, basis.vertex) < problem.floor
        if not is_found(worst) and not is_low_enough:
            worst, size = search(problem, tree, working, size, basis.vertex, worst.excess)
        if not is_found(worst) or is_low_enough:
            refine_multipliers(problem, basis, free)
            return dot(problem.c, basis.vertex)

        entering = fetch(problem, working, worst, basis.vertex, normal)
        express(basis, free, entering.normal, exchange.weights)
        leaving = ratio_test(problem, basis, free, exchange, entering.excess)
        if leaving == NONE:
            return -np.inf
        # Only rounding can bring in a row twice, and so call for more free axes than there are rows.
        if is_cancelled[0] or free == len(basis.moves):
            break
        shift_multipliers(problem, basis, free, exchange, leaving)
        free = pivot(problem, basis, free, exchange.weights, leaving, entering)
    return np.nan
