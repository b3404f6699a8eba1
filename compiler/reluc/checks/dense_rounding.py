"""The worst case of rounding in strict layers.

A layer never computes a value by itself. It holds each as a row over the last layer's units, and rounds only when a
row is *evaluated*: as part of a unit u - v, to cross a layer, or as an output. One evaluation is off by at most a fixed
rate times the row's *size*, the total of its terms' absolute values. So the layers compute what the trees would, if
each value were nudged by that much each time that it is evaluated.

Sums are written out in the rows. So a sum's size is that of its terms' rows, not of their values, and the size of
v + unit is that of v plus the unit.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc.checks.rounding import Operand, Roundoff, WithRelus
from reluc.lower.schedule import Schedule
from reluc_models.ir.program import Program, Step
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

FLOAT64 = Roundoff.worst_case("float64")  # The rows are folded together in float64, whatever the file's type.
PER_CROSSING = 3  # Evaluations: two units, and a shift that was rounded.


class Layering(NamedTuple):
    """What the rounding depends on."""

    schedule: Schedule
    matrices: list[sparse.csr_array]
    shifts: Box  # The sides that x and whole values may be shifted by.


class InLayers(WithRelus):
    """The program of some trees, evaluated as the `dense` form does. Only the total of its two errors has a meaning."""

    def __init__(self, layering: Layering, program: Program, x_lo: Array, x_hi: Array, roundoff: Roundoff) -> None:
        super().__init__(program, x_lo, x_hi, roundoff)
        longest_row = max(np.diff(matrix.indptr).max() for matrix in layering.matrices)
        self.rate = roundoff.of_sum(longest_row) + FLOAT64.of_sum(np.array(2 * program.inputs))
        self.sum_rate = FLOAT64.of_sum(program.leaf_entries + program.fan_in)[:, None]

        timed = layering.schedule
        crossings = (timed.dies - timed.born)[:, None]
        self.crossing_rate = PER_CROSSING * self.rate * crossings[: program.size]
        self.unit_crossing_rate = np.zeros((program.size, 1))
        self.unit_crossing_rate[program.is_max] = PER_CROSSING * self.rate * (crossings[program.size :] - 1)
        self.x_crossing_rate = PER_CROSSING * self.rate * timed.due[: program.size, None]  # Until a leaf is formed.

        # x = lo + relu(x - lo) has the side in two terms, and a whole value's shift brings it in once more.
        side = np.append(0, layering.shifts.largest_side)
        self.size = self.absolute_leaf @ (self.x_size + 3 * side[:, None])

    def sums(self, step: Step) -> None:
        sums = step.values
        from_x = self.x_crossing_rate[sums] * self.size[sums]
        if len(step.links):
            self.add_terms(step)
            values, weights = self.program.link_matrix(sums)
            self.size[sums] += abs(weights) @ self.size[values]
        self.direct[sums] += from_x + (self.sum_rate[sums] + self.crossing_rate[sums]) * self.size[sums]
        self.direct[sums][self.size[sums] > self.roundoff.largest] = np.inf

    def maxima(self, step: Step) -> None:
        super().maxima(step)
        self.added[step.values] += self.crossing_rate[step.values] * self.size[step.values]

    def error_of_unit(self, step: Step) -> Array:
        return self.rate * (self.size[step.links.source[0::2]] + self.size[step.links.source[1::2]])

    def error_if_on(self, step: Step, v: Operand, unit_size: Array) -> Array:
        """The unit's own evaluation and crossings; and v's crossings, as the v in the unit no longer cancels those."""
        results = step.values
        v_values = step.links.source[1::2]
        unit_size = unit_size.clip(0)
        self.size[results] = self.size[v_values] + unit_size
        of_crossings = self.crossing_rate[v_values] * self.size[v_values] + self.unit_crossing_rate[results] * unit_size
        return self.error_of_unit(step) + of_crossings

    def output_errors(self) -> tuple[Array, Array]:
        direct, added = super().output_errors()
        return direct + self.rate * self.size[self.program.outputs].T, added
