"""How far rounding can take each value of a program, followed step by step.

Each column of the arrays here is one box of inputs. A point is a box with no width. For each value they hold an
interval that contains it, and its error in two parts:

    direct   what evaluating the envelope as it is written would also lose: weights, inputs, products and sums
    added    what comes from spelling a max as `v + relu(u - v)`

A sum passes on its terms' errors, times their coefficients. A max passes on the largest error among the members that
*may win*, as far as their intervals and errors can tell. So a member that surely loses does no harm, however large.

A `Roundoff` says how much one sum rounds. With `worst_case` the result is a bound; with `typical`, an estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc.lower.trees import Trees
from reluc_models.ir.program import Program, Step
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 21
HARMLESS = 8  # So many times a result's direct rounding is what a comparison adds even with no huge loser.
NEGLIGIBLE = 64  # A member so many temperatures below the top has no share in a log-sum-exp that a float can show.


class Roundoff(NamedTuple):
    """The arithmetic of one type."""

    unit: float  # The largest relative error of one operation.
    of_sum: Callable[[Array], Array]  # That of a sum of so many terms, as a share of the terms' absolute values.
    largest: float  # Past this it overflows.

    @staticmethod
    def worst_case(dtype: str) -> "Roundoff":
        """In any order, a term meets at most n - 1 additions, a product, and the roundings of its weight and input."""
        unit = float(np.finfo(dtype).eps) / 2

        def of_sum(terms: Array) -> Array:
            first_order = (terms + 3) * unit  # One to spare, for a weight that is a difference of two.
            return np.expm1(first_order)  # (1 + unit)^k - 1 is no more than this.

        return Roundoff(unit, of_sum, float(np.finfo(dtype).max))

    @staticmethod
    def typical(dtype: str) -> "Roundoff":
        """Roundings mostly cancel, so n of them add up to about sqrt(n)."""
        unit = float(np.finfo(dtype).eps) / 2
        return Roundoff(unit, lambda terms: (1 + np.sqrt(terms)) * unit, float(np.finfo(dtype).max))


class Errors(NamedTuple):
    """Each is (boxes, outputs)."""

    direct: Array
    added: Array

    @property
    def total(self) -> Array:
        return self.direct + self.added


def direct_error(program: Program, points: Array, precision: str) -> Array:
    """An estimate, as (n, outputs), of the rounding in evaluating a program as it is written."""
    return follow(Direct, program, points, points, Roundoff.typical(precision)).direct


def estimate(trees: Trees, points: Array, precision: str) -> Errors:
    """An estimate of the rounding in evaluating trees with ReLUs."""
    return follow(WithRelus, trees.program, points, points, Roundoff.typical(precision))


def error_from_losers(trees: Trees, points: Array, precision: str) -> Array:
    """An estimate, as (n, outputs), of what huge losers add at these points, or at others of the same size."""
    return follow(FromLosers, trees.program, points, points, Roundoff.typical(precision)).added


@np.errstate(over="ignore", invalid="ignore")
def follow(
    evaluation: Callable[[Program, Array, Array, Roundoff], "Direct"],
    program: Program,
    lo: Array,
    hi: Array,
    roundoff: Roundoff,
) -> Errors:
    """The outputs' errors throughout each box from `lo[i]` to `hi[i]`. What overflows has an infinite error."""
    direct = np.empty((len(lo), len(program.outputs)))
    added = np.empty_like(direct)
    for boxes in batches(len(lo), max(BATCH_VALUES // program.size, 2)):
        run = evaluation(program, lo[boxes].T, hi[boxes].T, roundoff)
        for step in program.steps:
            if step.is_max:
                run.maxima(step)
            else:
                run.sums(step)
        direct[boxes], added[boxes] = run.output_errors()
    return Errors(np.nan_to_num(direct, nan=np.inf, posinf=np.inf), np.nan_to_num(added, nan=np.inf, posinf=np.inf))


@dataclass(eq=False)
class Operand:
    """Some values. Each array is (values, boxes)."""

    lo: Array
    hi: Array
    direct: Array
    added: Array

    def __post_init__(self) -> None:
        self.error = self.direct + self.added


class Direct:
    """A program that is evaluated as it is written, as in the `fast` form. Nothing is `added`."""

    def __init__(self, program: Program, x_lo: Array, x_hi: Array, roundoff: Roundoff) -> None:
        self.program = program
        self.roundoff = roundoff
        self.sum_rate = roundoff.of_sum(self._terms())[:, None]

        # Every value starts as its leaf, over (1, x).
        ones = np.ones((1, x_lo.shape[1]))
        self.absolute_leaf = abs(program.leaf)
        self.x_size = np.vstack([ones, np.maximum(abs(x_lo), abs(x_hi))])
        self.leaf_size = self.absolute_leaf @ self.x_size
        self.lo = program.leaf @ np.vstack([ones, x_lo / 2 + x_hi / 2])
        self.hi = self.lo  # At points there is one array for both, which halves the work.
        self.has_width = bool((x_lo != x_hi).any())
        if self.has_width:
            radius = self.absolute_leaf @ np.vstack([0 * ones, x_hi / 2 - x_lo / 2])
            self.hi = self.lo + radius
            self.lo = self.lo - radius
        self.direct = np.zeros_like(self.lo)
        self.added = np.zeros_like(self.lo)

    def _terms(self) -> Array:
        """How many terms each sum adds up."""
        return self.program.leaf_entries + self.program.fan_in

    def operand(self, values: Array) -> Operand:
        lo = self.lo[values]
        return Operand(lo, self.hi[values] if self.has_width else lo, self.direct[values], self.added[values])

    def sums(self, step: Step) -> None:
        sums = step.values
        size = self.leaf_size[sums]
        if len(step.links):
            size = size + self.add_terms(step)
        self.direct[sums] += self.sum_rate[sums] * size
        self.direct[sums][size > self.roundoff.largest] = np.inf

    def add_terms(self, step: Step) -> Array:
        """Add the terms' intervals and errors to their sums. Returns the total of their absolute values."""
        sums = step.values
        values, weights = self.program.link_matrix(sums)
        source = self.operand(values)
        middle = weights @ (source.lo / 2 + source.hi / 2)
        weights.data = abs(weights.data)
        if self.has_width:
            radius = weights @ (source.hi / 2 - source.lo / 2)
            self.hi[sums] += middle + radius
            self.lo[sums] += middle - radius
        else:
            self.lo[sums] += middle
        self.direct[sums] = weights @ source.direct
        self.added[sums] = weights @ source.added
        return weights @ (np.maximum(-source.lo, source.hi) + source.error)

    def maxima(self, step: Step) -> None:
        maxima = step.values
        member = self.operand(step.links.source)
        tau = self.program.tau[maxima, None]
        least_result = step.largest(member.lo - member.error) - NEGLIGIBLE * tau
        loses = member.hi + member.error < least_result.repeat(step.fan_in, axis=0)
        self.direct[maxima] = step.largest(np.where(loses, 0, member.direct))
        self.lo[maxima] = step.largest(member.lo)
        if self.has_width:
            self.hi[maxima] = step.largest(member.hi)
        if tau.any():
            self._smooth(step, tau, member)

    def _smooth(self, step: Step, tau: Array, member: Operand) -> None:
        """Turn maxima into `top + tau * log(sum(exp((member - top) / tau)))`. It too is off by its worst member."""
        maxima = step.values
        count = step.fan_in[:, None]
        if self.has_width:
            self.hi[maxima] += tau * np.log(count)
        else:
            below_top = member.lo - self.lo[maxima].repeat(step.fan_in, axis=0)
            self.lo[maxima] += tau * np.log(step.total(np.exp(below_top / tau.repeat(step.fan_in, axis=0))))
        # A relative error in the sum is an absolute one in its log. exp and log are taken to be within 8 roundoffs.
        in_log = self.roundoff.of_sum(count) + 24 * self.roundoff.unit * (1 + np.log(count))
        size = np.maximum(-self.lo[maxima], self.hi[maxima])
        self.direct[maxima] += tau * in_log + 2 * self.roundoff.unit * size

    def output_errors(self) -> tuple[Array, Array]:
        outputs = self.program.outputs
        return self.direct[outputs].T, self.added[outputs].T


class WithRelus(Direct):
    """The program of some trees, evaluated as the `relu` form does.

    If the unit relu(u - v) is 0, the result is exactly the computed v. Otherwise it is the computed u, but for two more
    roundings: one at the size of u - v, and one at the size of the result. So errors do not add up through a tree.
    """

    def _terms(self) -> Array:
        """The file computes the difference of two pieces as one piece, which may have the terms of both."""
        program = self.program
        of_difference = min(program.inputs + 1, 2 * program.leaf_entries[program.is_piece].max())
        return np.where(program.is_piece, of_difference, super()._terms())

    def maxima(self, step: Step) -> None:
        results = step.values
        u = self.operand(step.links.source[0::2])
        v = self.operand(step.links.source[1::2])
        self.lo[results] = np.maximum(u.lo, v.lo)
        if self.has_width:
            self.hi[results] = np.maximum(u.hi, v.hi)

        # Each test fails on NaN, so that an overflow is never taken for a loss.
        doubt = u.error + v.error + self.error_of_unit(step)
        unit_size = u.hi - v.lo + doubt
        is_off = unit_size <= 0
        v_loses = v.hi - u.lo + doubt < 0
        self.direct[results] = np.maximum(np.where(is_off, 0, u.direct), np.where(v_loses, 0, v.direct))
        own = np.where(is_off, 0, self.error_if_on(step, v, unit_size))
        self.added[results] = self.added_error(step, u, v, own, is_off, v_loses)

    def added_error(self, step: Step, u: Operand, v: Operand, own: Array, is_off: Array, v_loses: Array) -> Array:
        """Each comparison's `own` error, on top of that of the operands that may win."""
        return own + np.maximum(np.where(is_off, 0, u.added), np.where(v_loses, 0, v.added))

    def error_of_unit(self, step: Step) -> Array | float:
        """What could turn a unit on, beyond its operands' errors. Rounding u - v never changes its sign."""
        return 0.0

    def error_if_on(self, step: Step, v: Operand, unit_size: Array) -> Array:
        """What each comparison adds if its unit is not 0."""
        program = self.program
        results = step.values
        u_values = step.links.source[0::2]
        v_values = step.links.source[1::2]
        error = self.roundoff.unit * (2 * unit_size + np.maximum(-self.lo[results], self.hi[results]))
        error[program.is_piece[v_values] & (program.leaf_entries[v_values] == 0)] = 0  # max(u, 0) is exactly relu(u).
        # Between two pieces, v and u - v are separate products. So v's rounding does not cancel, and is in both.
        of_pieces = program.is_piece[u_values] & program.is_piece[v_values]
        error[of_pieces] += 2 * v.direct[of_pieces]
        return error


class FromLosers(WithRelus):
    """Only the error that huge losers cause, as if every operand won.

    A sample could not be relied on to let it through: in relu(min(x)), that takes a point with all its inputs positive.
    """

    def added_error(self, step: Step, u: Operand, v: Operand, own: Array, is_off: Array, v_loses: Array) -> Array:
        return (own - HARMLESS * self.direct[step.values]).clip(0) + np.maximum(u.added, v.added)
