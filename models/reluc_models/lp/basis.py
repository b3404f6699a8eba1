"""The n constraints that hold a vertex, and the exchange of one of them. See `simplex` for the method.

An axis is *held* if one of its sides is in the basis, and otherwise *free*. There are as many free axes as rows in the
basis, and the inverse is stored only for those. So with r rows a step costs r * n, however many variables there are.

With many variables, one that the objective ignores starts *loose*: held at 0, by a stand-in for a side whose multiplier
is 0. In a sparse problem most of them never move. From a corner, they would violate nearly every row.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.lp.parts import NONE, SIDE, Problem, dot, step
from reluc_models.lp.terms import MANY_VARIABLES
from reluc_runtime.base.types import Array

LEAST_PIVOT = 1e-11  # As a share of the largest weight. A smaller one may be only rounding.


class Basis(NamedTuple):
    """The first five arrays go by a constraint's position i. The number of free axes is passed beside it, as `free`."""

    rows: Array  # The number of each one's row, or SIDE.
    axes: Array  # Of a side.
    signs: Array  # Of a side: 1 for the upper one, and -1 for the lower. It is 0 for a row.
    limits: Array
    multipliers: Array
    free_axes: Array
    moves: Array  # `moves[f, i]` is how the vertex moves along `free_axes[f]` as `limits[i]` rises by 1.
    vertex: Array


class Entering(NamedTuple):
    """The constraint `normal @ z <= limit` that is to join the basis."""

    row: int  # Or SIDE.
    axis: int  # Of a side.
    normal: Array
    limit: float
    excess: float  # By how much the vertex passes it.


class Exchange(NamedTuple):
    """Memory for one exchange, with an entry for each position."""

    weights: Array  # They mix the basis's normals into the entering one.
    ratios: Array  # The entering multiplier at which this one reaches 0.
    reliefs: Array  # How much of the excess goes if this side gives way to its opposite. Infinite for a row.
    candidates: Array


@step
def start_at_corner(problem: Problem, basis: Basis) -> None:
    """Take, on each axis, the side of the box that the objective pushes against."""
    n = len(problem.c)
    for k in range(n):
        basis.rows[k] = SIDE
        basis.axes[k] = k
        _take_side(problem, basis, k, 1.0 if problem.c[k] >= 0 else -1.0)
        if n >= MANY_VARIABLES and problem.c[k] == 0 and problem.lo[k] <= 0 <= problem.hi[k]:
            basis.limits[k] = 0.0
            basis.vertex[k] = 0.0
        # Multipliers of 0 would tie in the ratio test, and ties can make the method cycle.
        basis.multipliers[k] = abs(problem.c[k]) + 1e-17 * (1 + k / n)


@step
def _take_side(problem: Problem, basis: Basis, i: int, sign: float) -> None:
    axis = basis.axes[i]
    basis.signs[i] = sign
    basis.limits[i] = _limit(problem, axis, sign)
    basis.vertex[axis] = sign * basis.limits[i]


@step
def _limit(problem: Problem, axis: int, sign: float) -> float:
    """Of the side `sign * z[axis] <= limit`."""
    return float(problem.hi[axis] if sign > 0 else -problem.lo[axis])


@step
def _is_loose(problem: Problem, basis: Basis, i: int) -> bool:
    return bool(basis.rows[i] == SIDE and basis.limits[i] < _limit(problem, basis.axes[i], basis.signs[i]))


@step
def _turn(basis: Basis, free: int, weights: Array, i: int) -> None:
    """Make a side face the other way. Its limit is then only right if it is 0."""
    basis.signs[i] = -basis.signs[i]
    weights[i] = -weights[i]
    for f in range(free):
        basis.moves[f, i] = -basis.moves[f, i]


@step
def find_vertex(basis: Basis, free: int) -> None:
    for f in range(free):
        basis.vertex[basis.free_axes[f]] = dot(basis.moves[f], basis.limits)


@step
def express(basis: Basis, free: int, normal: Array, weights: Array) -> None:
    """Write the `weights` that solve `B.T @ weights = normal`."""
    n = len(normal)
    for i in range(n):
        weights[i] = basis.signs[i] * normal[basis.axes[i]]
    for f in range(free):
        entry = normal[basis.free_axes[f]]
        if entry != 0:
            for i in range(n):
                weights[i] += entry * basis.moves[f, i]


@step
def ratio_test(problem: Problem, basis: Basis, free: int, exchange: Exchange, excess: float) -> int:
    """Which position leaves the basis, or NONE.

    As the entering multiplier rises to t, the basis's become y - t * weights. A side whose multiplier reaches 0 can be
    swapped for its opposite. The position that leaves is the first at which that would use up the excess.
    """
    weights = exchange.weights
    largest = 0.0
    for i in range(len(weights)):
        largest = max(largest, abs(weights[i]))
    count = 0
    for i in range(len(weights)):
        exchange.ratios[i] = np.inf
        if weights[i] < -LEAST_PIVOT * largest and _is_loose(problem, basis, i):
            _turn(basis, free, weights, i)
        if weights[i] > LEAST_PIVOT * largest:
            exchange.ratios[i] = (basis.multipliers[i] + 1e-18) / weights[i]  # Among 0s, the largest weight wins.
            width = basis.limits[i] + _limit(problem, basis.axes[i], -basis.signs[i])
            exchange.reliefs[i] = weights[i] * width if basis.rows[i] == SIDE else np.inf
            exchange.candidates[count] = i
            count += 1
    return _select(exchange, count, excess)


@step
def _select(exchange: Exchange, count: int, excess: float) -> int:
    """The candidate at which the reliefs, in the order of the ratios, add up to the excess; or else the last one.

    It halves the candidates as quickselect does, which is cheaper than sorting them.
    """
    chosen = NONE
    while count:
        chosen = exchange.candidates[count // 2]
        ratio = exchange.ratios[chosen]
        before = 0.0
        at = 0.0
        for j in range(count):
            i = exchange.candidates[j]
            before += exchange.reliefs[i] if exchange.ratios[i] < ratio else 0.0
            at += exchange.reliefs[i] if exchange.ratios[i] == ratio else 0.0
        is_earlier = before >= excess
        if not is_earlier:
            excess -= before + at
            if excess <= 0:
                break
        left = 0
        for j in range(count):
            i = exchange.candidates[j]
            exchange.candidates[left] = i
            left += exchange.ratios[i] < ratio if is_earlier else exchange.ratios[i] > ratio
        count = left
    return chosen


@step
def shift_multipliers(problem: Problem, basis: Basis, free: int, exchange: Exchange, leaving: int) -> None:
    """Raise the entering multiplier until the leaving one is 0, and swap the sides that it passes on the way."""
    ratio = exchange.ratios[leaving]
    for i in range(len(basis.rows)):
        multiplier = basis.multipliers[i] - ratio * exchange.weights[i]
        if exchange.ratios[i] < ratio:
            _turn(basis, free, exchange.weights, i)
            _take_side(problem, basis, i, basis.signs[i])
            multiplier = -multiplier
        basis.multipliers[i] = max(multiplier, 0.0)
    basis.multipliers[leaving] = ratio


@step
def pivot(problem: Problem, basis: Basis, free: int, weights: Array, leaving: int, entering: Entering) -> int:
    """Put the entering constraint at the position `leaving`, by Gauss-Jordan elimination. Returns the new `free`."""
    n = len(weights)
    moves = basis.moves
    if basis.rows[leaving] == SIDE:
        basis.free_axes[free] = basis.axes[leaving]
        for i in range(n):
            moves[free, i] = 0.0
        moves[free, leaving] = basis.signs[leaving]
        free += 1

    for f in range(free):
        move = moves[f, leaving] / weights[leaving]
        if move != 0:
            for i in range(n):
                moves[f, i] -= move * weights[i]
            moves[f, leaving] = move

    basis.rows[leaving] = entering.row
    basis.signs[leaving] = 0.0
    basis.limits[leaving] = entering.limit
    if entering.row == SIDE:
        basis.axes[leaving] = entering.axis
        _take_side(problem, basis, leaving, entering.normal[entering.axis])
        free -= 1
        _forget_axis(basis, free, entering.axis)
    return free


@step
def _forget_axis(basis: Basis, last: int, axis: int) -> None:
    """The last free axis takes the place of one that is now held."""
    for f in range(last):
        if basis.free_axes[f] == axis:
            basis.free_axes[f] = basis.free_axes[last]
            for i in range(len(basis.rows)):
                basis.moves[f, i] = basis.moves[last, i]


@step
def refine_multipliers(problem: Problem, basis: Basis, free: int) -> None:
    """Take out the rounding that the pivots have left in the rows' multipliers."""
    n = len(basis.rows)
    residuals = basis.limits  # They have served their turn.
    for f in range(free):
        axis = basis.free_axes[f]
        residuals[f] = problem.c[axis]
        for i in range(n):
            if basis.rows[i] != SIDE:
                residuals[f] -= basis.multipliers[i] * problem.columns[axis, basis.rows[i]]
    for i in range(n):
        if basis.rows[i] != SIDE:
            correction = 0.0
            for f in range(free):
                correction += residuals[f] * basis.moves[f, i]
            basis.multipliers[i] = max(basis.multipliers[i] + correction, 0.0)
