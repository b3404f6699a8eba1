"""Many small linear programs at once, by the dual simplex method on a dense basis inverse.

Each problem has a few variables z, and may have very many rows:

    maximise  c @ z   subject to   lo <= z <= hi   and   G[r] @ z <= h[r]  for each row r in its ranges

A constraint is a row or a side of the box, and has the form `normal @ z <= limit`. A basis is n constraints, for n
variables. With their normals as the rows of a matrix B:

    the vertex z        solves  B @ z = limits,   so that all n hold with equality;
    the multipliers y   solve   B.T @ y = c,      so that they mix the normals into the objective.

The method keeps y >= 0, which makes z optimal for the basis's own constraints. It starts at the box's best corner.
Each step brings in the constraint that z violates most, and drops the one that the ratio test names. If nothing is
violated, z is optimal. If nothing can be dropped, the problem is infeasible.

Reading all the rows is the costly part. So a step looks only at a working set of rows that have been violated before,
and the rest are scanned only when z obeys all of those.
"""

from typing import NamedTuple

import numba
import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import NEXT_BLOCK, Counters, Float64Matrix, Float64Vector, Int64Matrix, Written
from reluc_runtime.cpu.simd import claim, inline

FEASIBLE = 1e-13  # A violation below this, times the point's size, is rounding.
LEAST_PIVOT = 1e-11  # As a share of the largest weight. A smaller one may be only rounding.
STRETCH = 256  # A scan takes the worst row of each stretch of so many into the working set.
ROOM = 4096  # The most rows in the working set.
BLOCK = 16  # The problems that a thread claims at a time.

SIDE = -1  # In place of a row's number: a side of the box.
NONE = -1  # In place of a position: there is none.

# Marks a step whose source is pasted into `_solve_one`, which compiles sooner than an `inline` function for each. Like
# the function that it lands in, a step counts no references to its arrays, and cannot allocate one.
_step = numba.njit(inline="always")


class _Batch(NamedTuple):
    """The arguments of `solve`."""

    columns: Array
    h: Array
    starts: Array
    stops: Array
    C: Array
    lo: Array
    hi: Array
    points: Array
    rows: Array
    multipliers: Array


class _Problem(NamedTuple):
    columns: Array  # G transposed, so that a scan reads memory in order.
    h: Array
    starts: Array  # Its rows are `starts[i]:stops[i]`, for each i.
    stops: Array
    c: Array
    lo: Array
    hi: Array


class _Basis(NamedTuple):
    """The n constraints that hold the vertex, by their position i in the basis."""

    rows: Array  # The number of each one's row, or SIDE.
    limits: Array
    inverse: Array  # Of B.T. Its row i is how the vertex moves as `limits[i]` rises by 1.
    multipliers: Array
    vertex: Array


class _WorkingSet(NamedTuple):
    """Copies of some rows, each in a slot. The number of slots in use is passed beside it, as `size`."""

    rows: Array  # The number of the row in each slot.
    normals: Array
    limits: Array


class _Scratch(NamedTuple):
    """The memory that a thread uses again for each of its problems."""

    limits: Array  # For the basis.
    inverse: Array
    working: _WorkingSet
    normal: Array  # Of the entering constraint.
    weights: Array  # They mix the basis's normals into that one.
    excesses: Array  # Of a stretch of rows.


class _Violation(NamedTuple):
    """A constraint that the vertex passes by `excess`: a slot of the working set, or a side of the box, or neither."""

    excess: float
    slot: int
    axis: int  # Of the side.


def solve(
    counters: Counters,
    columns: Float64Matrix,
    h: Float64Vector,
    starts: Int64Matrix,
    stops: Int64Matrix,
    C: Float64Matrix,
    lo: Float64Matrix,
    hi: Float64Matrix,
    values: Written[Float64Vector],
    points: Written[Float64Matrix],
    rows: Written[Int64Matrix],
    multipliers: Written[Float64Matrix],
) -> None:
    """Solve blocks of problems until none is left. See `problems.maximise`; `columns` is G transposed.

    The arrays from `starts` on have a row for each problem, but `lo` and `hi` may have one for all.
    """
    count, n = C.shape
    batch = _Batch(columns, h, starts, stops, C, lo, hi, points, rows, multipliers)
    scratch = _Scratch(
        limits=np.empty(n),
        inverse=np.empty((n, n)),
        working=_WorkingSet(rows=np.empty(ROOM, np.int64), normals=np.empty((ROOM, n)), limits=np.empty(ROOM)),
        normal=np.empty(n),
        weights=np.empty(n),
        excesses=np.empty(STRETCH),
    )
    while True:
        first = claim(counters, NEXT_BLOCK) * BLOCK
        if first >= count:
            return
        for p in range(first, min(first + BLOCK, count)):
            values[p] = _solve_one(batch, p, scratch)


@inline
def _solve_one(batch: _Batch, p: int, scratch: _Scratch) -> float:
    """The value of problem p. Its basis lives in the batch's results, so the rest of the answer is left there."""
    box = p % len(batch.lo)
    problem = _Problem(
        batch.columns, batch.h, batch.starts[p], batch.stops[p], batch.C[p], batch.lo[box], batch.hi[box]
    )
    basis = _Basis(batch.rows[p], scratch.limits, scratch.inverse, batch.multipliers[p], vertex=batch.points[p])
    working = scratch.working
    size = 0

    _start_at_corner(problem, basis)
    most_steps = 100 + 50 * len(problem.c)
    for _ in range(most_steps):
        _find_vertex(basis)
        noise = _noise(problem, basis)
        worst = _most_violated(problem, working, size, basis.vertex, noise)
        if not _is_found(worst):
            worst, size = _scan(problem, working, size, basis.vertex, noise, scratch.excesses)
        if not _is_found(worst):
            _refine_multipliers(problem, basis, scratch.normal)
            return _dot(problem.c, basis.vertex)

        row, limit = _fetch(problem, working, worst, basis.vertex, scratch.normal)
        leaving, ratio = _ratio_test(basis, scratch.normal, scratch.weights)
        if leaving == NONE:
            return -np.inf
        _pivot(basis, leaving, ratio, scratch.weights, row, limit)
    return np.nan


@_step
def _start_at_corner(problem: _Problem, basis: _Basis) -> None:
    """Take, on each axis, the side of the box that the objective pushes against."""
    n = len(problem.c)
    basis.inverse[:] = 0
    for k in range(n):
        basis.rows[k] = SIDE
        if problem.c[k] >= 0:
            basis.inverse[k, k] = 1.0
            basis.limits[k] = problem.hi[k]
        else:
            basis.inverse[k, k] = -1.0
            basis.limits[k] = -problem.lo[k]
        # Multipliers of 0 would tie in the ratio test, and ties can make the method cycle.
        basis.multipliers[k] = abs(problem.c[k]) + 1e-17 * (1 + k / n)


@_step
def _find_vertex(basis: _Basis) -> None:
    for k in range(len(basis.vertex)):
        basis.vertex[k] = _dot(basis.inverse[:, k], basis.limits)


@_step
def _noise(problem: _Problem, basis: _Basis) -> float:
    """The largest violation that may be only rounding."""
    z = basis.vertex
    largest = 1.0
    for k in range(len(z)):
        largest = max(largest, abs(z[k]))
    noise = FEASIBLE * largest
    # The basis's rows hold with equality, so what they miss by is rounding too.
    for i in range(len(z)):
        row = basis.rows[i]
        if row != SIDE:
            noise = max(noise, 4 * abs(_excess(problem.columns[:, row], basis.limits[i], z)))
    return noise


@_step
def _most_violated(problem: _Problem, working: _WorkingSet, size: int, z: Array, noise: float) -> _Violation:
    """The worst of the working set's rows and the box's sides, if z passes any by more than the noise."""
    worst = _Violation(noise, NONE, NONE)
    for slot in range(size):
        excess = _excess(working.normals[slot], working.limits[slot], z)
        if excess > worst.excess:
            worst = _Violation(excess, slot, NONE)
    for axis in range(len(z)):
        excess = max(z[axis] - problem.hi[axis], problem.lo[axis] - z[axis])
        if excess > worst.excess:
            worst = _Violation(excess, NONE, axis)
    return worst


@_step
def _is_found(violation: _Violation) -> bool:
    return violation.slot != NONE or violation.axis != NONE


@_step
def _scan(
    problem: _Problem, working: _WorkingSet, size: int, z: Array, noise: float, excesses: Array
) -> tuple[_Violation, int]:
    """Read all the problem's rows, and add violated ones to the working set. Returns the worst, and the new size."""
    worst = _Violation(noise, NONE, NONE)
    for i in range(len(problem.starts)):
        stop = problem.stops[i]
        for start in range(problem.starts[i], stop, STRETCH):
            row, excess = _worst_of_stretch(problem, start, min(STRETCH, stop - start), z, noise, excesses)
            is_worst = excess > worst.excess
            # When the set is full, only the worst row so far gets in. It takes the last slot.
            if row != NONE and (size < ROOM or is_worst):
                slot = min(size, ROOM - 1)
                _store(problem, row, working, slot)
                size = slot + 1
                if is_worst:
                    worst = _Violation(excess, slot, NONE)
    return worst, size


@_step
def _worst_of_stretch(
    problem: _Problem, start: int, count: int, z: Array, noise: float, excesses: Array
) -> tuple[int, float]:
    """Of `count` rows from `start` on, the one that z violates most and by how much; or NONE and the noise."""
    # The rows are the inner loop, and an unsigned index needs no test for being negative. So these loops vectorise.
    for i in range(count):
        excesses[i] = -problem.h[np.uint64(start + i)]
    for k in range(len(z)):
        coordinate = z[k]
        for i in range(count):
            excesses[i] += problem.columns[k, np.uint64(start + i)] * coordinate
    row = NONE
    most = noise
    for i in range(count):
        if excesses[i] > most:
            row = start + i
            most = excesses[i]
    return row, most


@_step
def _store(problem: _Problem, row: int, working: _WorkingSet, slot: int) -> None:
    working.rows[slot] = row
    working.limits[slot] = problem.h[row]
    for k in range(len(problem.c)):
        working.normals[slot, k] = problem.columns[k, row]


@_step
def _fetch(
    problem: _Problem, working: _WorkingSet, violation: _Violation, z: Array, normal: Array
) -> tuple[int, float]:
    """Write the violated constraint's normal to `normal`. Returns its row's number or SIDE, and its limit."""
    slot = violation.slot
    if slot != NONE:
        for k in range(len(z)):
            normal[k] = working.normals[slot, k]
        return working.rows[slot], working.limits[slot]
    axis = violation.axis
    normal[:] = 0
    normal[axis] = np.sign(z[axis] - problem.hi[axis])
    limit = problem.hi[axis] if normal[axis] > 0 else -problem.lo[axis]
    return SIDE, limit


@_step
def _ratio_test(basis: _Basis, normal: Array, weights: Array) -> tuple[int, float]:
    """Which position leaves the basis, or NONE; and the entering constraint's multiplier. Also writes `weights`.

    They solve `B.T @ weights = normal`. As the entering multiplier rises to t, the basis's become y - t * weights.
    The first of those to reach 0 leaves.
    """
    largest = 0.0
    for i in range(len(normal)):
        weight = _dot(normal, basis.inverse[i])
        weights[i] = weight
        largest = max(largest, abs(weight))
    leaving = NONE
    least_ratio = np.inf
    for i in range(len(normal)):
        if weights[i] > LEAST_PIVOT * largest:
            ratio = (basis.multipliers[i] + 1e-18) / weights[i]  # Among multipliers of 0, the largest weight wins.
            if ratio < least_ratio:
                leaving = i
                least_ratio = ratio
    return leaving, least_ratio


@_step
def _pivot(basis: _Basis, leaving: int, ratio: float, weights: Array, row: int, limit: float) -> None:
    """Put the entering constraint at the position `leaving`, and update the inverse by Gauss-Jordan elimination."""
    n = len(basis.vertex)
    inverse = basis.inverse
    pivot = weights[leaving]
    for k in range(n):
        inverse[leaving, k] /= pivot
    for i in range(n):
        if i != leaving:
            weight = weights[i]
            basis.multipliers[i] = max(basis.multipliers[i] - ratio * weight, 0.0)
            for k in range(n):
                inverse[i, k] -= weight * inverse[leaving, k]
    basis.multipliers[leaving] = ratio
    basis.rows[leaving] = row
    basis.limits[leaving] = limit


@_step
def _refine_multipliers(problem: _Problem, basis: _Basis, residual: Array) -> None:
    """Take out the rounding that the pivots have left in the rows' multipliers."""
    n = len(residual)
    for k in range(n):
        residual[k] = problem.c[k]
    for i in range(n):
        if basis.rows[i] != SIDE:
            for k in range(n):
                residual[k] -= basis.multipliers[i] * problem.columns[k, basis.rows[i]]
    for i in range(n):
        if basis.rows[i] != SIDE:
            basis.multipliers[i] = max(basis.multipliers[i] + _dot(residual, basis.inverse[i]), 0.0)


@inline
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(b)):
        total += a[k] * b[k]
    return total


@inline
def _excess(normal: Array, limit: float, z: Array) -> float:
    """By how much z violates `normal @ z <= limit`."""
    total = -limit
    for k in range(len(z)):
        total += normal[k] * z[k]
    return total
