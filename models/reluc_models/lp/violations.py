"""Finding a constraint that the vertex violates. See `simplex` for the method.

Reading all the rows is the costly part. So a step looks only at a working set of rows that have been violated before,
and the rest are searched only when the vertex obeys all of those.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.lp.basis import Basis, Entering
from reluc_models.lp.parts import NONE, SIDE, Problem, dot, step
from reluc_models.lp.terms import LONG_RANGE, RowTree
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.simd import inline

FEASIBLE = 1e-14  # A violation below this, times the point's size, is rounding.
STRETCH = 256  # A scan takes the worst row of each stretch of so many into the working set.
ROOM = 4096  # The most rows in the working set.
DEEPEST = 64  # No tree has more levels.


class WorkingSet(NamedTuple):
    """Copies of some rows, each in a slot. The number of slots in use is passed beside it, as `size`."""

    rows: Array  # The number of the row in each slot.
    normals: Array
    limits: Array
    excesses: Array  # Memory for a stretch of rows.
    stack: Array  # Memory for the nodes that a search has yet to visit.
    turned: Array  # Memory for the vertex on a tree's axes.


class Violation(NamedTuple):
    """A constraint that the vertex passes by `excess`: a slot of the working set, or a side of the box, or neither."""

    excess: float
    slot: int
    axis: int  # Of the side.


@step
def is_found(violation: Violation) -> bool:
    return violation.slot != NONE or violation.axis != NONE


@step
def most_violated(problem: Problem, basis: Basis, free: int, working: WorkingSet, size: int) -> Violation:
    """The worst of the working set's rows and the box's sides. If it is neither, its excess is what rounding may be."""
    z = basis.vertex
    worst = Violation(0.0, NONE, NONE)
    for slot in range(size):
        excess = dot(working.normals[slot], z) - working.limits[slot]
        if excess > worst.excess:
            worst = Violation(excess, slot, NONE)
    for f in range(free):
        axis = basis.free_axes[f]
        excess = max(z[axis] - problem.hi[axis], problem.lo[axis] - z[axis])
        if excess > worst.excess:
            worst = Violation(excess, NONE, axis)

    largest = 1.0
    for k in range(len(z)):
        largest = max(largest, abs(z[k]))
    noise = FEASIBLE * largest
    if worst.excess > 1e9 * noise:  # That is no rounding, so the rest can be spared.
        return worst
    # The basis's rows hold with equality, so what they miss by is rounding too.
    for i in range(len(z)):
        if basis.rows[i] != SIDE:
            noise = max(noise, 4 * abs(dot(problem.columns[:, basis.rows[i]], z) - basis.limits[i]))
    return worst if worst.excess > noise else Violation(noise, NONE, NONE)


@step
def search(
    problem: Problem, tree: RowTree, working: WorkingSet, size: int, z: Array, noise: float
) -> tuple[Violation, int]:
    """Add violated rows to the working set, if the problem has any. Returns the worst of them, and the new size.

    The tree is a last resort, for when the ranges before have given nothing.
    """
    worst = Violation(noise, NONE, NONE)
    room = len(working.rows)
    for i in range(len(problem.starts)):
        start = problem.starts[i]
        stop = problem.stops[i]
        while start < stop:
            if len(tree.starts) and stop - start > LONG_RANGE and stop <= tree.stops[0]:
                if is_found(worst):
                    break
                row, excess = _descend(problem, tree, working, start, stop, z, noise)
                start = stop
            else:
                row, excess = _worst_of_stretch(problem, start, min(start + STRETCH, stop), z, noise, working.excesses)
                start += STRETCH
            is_worst = excess > worst.excess
            # When the set is full, only the worst row so far gets in. It takes the last slot.
            if row != NONE and (size < room or is_worst):
                slot = min(size, room - 1)
                _store(problem, row, working, slot)
                size = slot + 1
                if is_worst:
                    worst = Violation(excess, slot, NONE)
    return worst, size


@step
def _descend(
    problem: Problem, tree: RowTree, working: WorkingSet, start: int, stop: int, z: Array, noise: float
) -> tuple[int, float]:
    """As `_worst_of_stretch`, but of the first leaf that has a violated row. The more promising child goes first."""
    for k in range(len(z)):
        working.turned[k] = dot(tree.turn[k], z)
    stack = working.stack
    stack[0] = 0
    waiting = 1
    row = NONE
    excess = noise
    while waiting and row == NONE:
        waiting -= 1
        node = stack[waiting]
        child = 2 * node + 1
        if child >= len(tree.starts):
            first = max(start, tree.starts[node])
            row, excess = _worst_of_stretch(problem, first, min(stop, tree.stops[node]), z, noise, working.excesses)
        else:
            left = _most_excess(tree, child, start, stop, working.turned)
            right = _most_excess(tree, child + 1, start, stop, working.turned)
            if min(left, right) > noise:
                stack[waiting] = child + (right <= left)
                waiting += 1
            if max(left, right) > noise:
                stack[waiting] = child + (right > left)
                waiting += 1
    return row, excess


@inline
def _most_excess(tree: RowTree, node: int, start: int, stop: int, turned: Array) -> float:
    """The tree's bound for a node, or -inf if it has none of the rows `start:stop`."""
    if max(start, tree.starts[node]) >= min(stop, tree.stops[node]):
        return -np.inf
    total = tree.peaks[node]
    for k in range(len(turned)):
        distance = turned[k] - tree.anchors[node, k]
        total += max(tree.least[node, k] * distance, tree.most[node, k] * distance)
    return total


@inline
def _worst_of_stretch(
    problem: Problem, start: int, stop: int, z: Array, noise: float, excesses: Array
) -> tuple[int, float]:
    """Of the rows `start:stop`, the one that z violates most and by how much; or NONE and the noise."""
    count = stop - start
    # The rows are the inner loop, and an unsigned index needs no test for being negative. So these loops vectorise.
    for i in range(count):
        excesses[i] = -problem.h[np.uint64(start + i)]
    for k in range(len(z)):
        coordinate = z[k]
        if coordinate != 0:
            for i in range(count):
                excesses[i] += problem.columns[k, np.uint64(start + i)] * coordinate
    row = NONE
    most = noise
    for i in range(count):
        if excesses[i] > most:
            row = start + i
            most = excesses[i]
    return row, most


@step
def _store(problem: Problem, row: int, working: WorkingSet, slot: int) -> None:
    working.rows[slot] = row
    working.limits[slot] = problem.h[row]
    for k in range(len(problem.c)):
        working.normals[slot, k] = problem.columns[k, row]


@step
def fetch(problem: Problem, working: WorkingSet, violation: Violation, z: Array, normal: Array) -> Entering:
    """The violated constraint. A side's normal is written to `normal`."""
    slot = violation.slot
    if slot != NONE:
        return Entering(working.rows[slot], NONE, working.normals[slot], working.limits[slot], violation.excess)
    axis = violation.axis
    normal[:] = 0
    normal[axis] = 1.0 if z[axis] > problem.hi[axis] else -1.0
    limit = problem.hi[axis] if normal[axis] > 0 else -problem.lo[axis]
    return Entering(SIDE, axis, normal, limit, violation.excess)
