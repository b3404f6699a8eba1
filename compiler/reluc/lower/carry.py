"""How each value is carried across one layer. This file only chooses; layers.py builds what it chose.

A layer passes on nothing but ReLUs. So a quantity z crosses as z = relu(z) - relu(-z), in two *carrying units*; or in
one of them, if its sign is known.

Before a layer, each live value has three parts:

    value = constant + slope part (over x) + unit part (over the last layer's units, which are all >= 0)

The constant never needs a unit: it goes into a later bias. The other two parts cross in one of two ways:

| way   | z, which crosses                 | relu(z) alone is enough if              | afterwards the value is     |
|-------|----------------------------------|-----------------------------------------|-----------------------------|
| split | unit part                        | no weight in the unit part is negative  | constant + slope part + z   |
| whole | slope part + unit part - shift   | that, and the slope part is >= `shift`  | constant + shift + z        |

Likewise relu(-z) alone is enough if no weight is positive, and for `whole`, the slope part is <= `shift`. Only a
domain gives such a bound on a slope part; without one the shift is 0 and a whole value takes both units.

A split value takes no unit at all if it is a piece, and usually one otherwise. But its slope part still refers to x,
so the inputs that it uses must cross too, each as one more whole value. That pays when enough values share them. If no
input crosses a layer, x is gone for good.
"""

from typing import NamedTuple

import numpy as np

from reluc.lower.rows import Rows
from reluc_models.ir.analysis import Intervals, leaf_range
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array


class Carries(NamedTuple):
    """How each of some values crosses."""

    whole: Array  # Its slope part crosses with it.
    positive: Array  # It has the unit relu(z).
    negative: Array  # It has the unit relu(-z).
    shift: Array

    @property
    def units(self) -> Array:
        return self.positive.astype(int) + self.negative


class Choice(NamedTuple):
    inputs: Carries  # An input that does not cross has no units.
    values: Carries
    keeps_x: bool


class Pending(NamedTuple):
    """The leaves that are due after this layer. If x does not cross, each must be formed now and cross by itself."""

    leaves: int
    uses_input: Array


def choose_carries(rows: Rows, is_carried: Array, box: Box, pending: Pending | None, optimize: bool) -> Choice:
    """The cheaper way across this layer: keep x and split what gains by it, or drop x and send all whole.

    The rule is greedy. It looks at this one layer, and takes each pending leaf to cost two units.

    Args:
        rows: The live values, over (1, x, the last layer's units).
        is_carried: Which of them must be carried. The others get no units.
        box: Bounds on x that are near enough to shift by; see `Box.near_sides`.
        pending: What else needs x; or None, if x cannot be kept.
        optimize: Without it, every value crosses whole and in two units, as in the textbook.
    """
    d = len(box.lo)
    count = len(is_carried)
    in_carried_row = is_carried[rows.row]
    slope_part = rows[in_carried_row & (rows.column > 0) & (rows.column <= d)]
    unit_part = rows[in_carried_row & (rows.column > d)]

    split = Carries(
        whole=np.zeros(count, bool),
        positive=_marked(unit_part.row[unit_part.weight > 0], count),
        negative=_marked(unit_part.row[unit_part.weight < 0], count),
        shift=np.zeros(count),
    )
    if optimize:
        has_slope = _marked(slope_part.row, count)
        whole = _whole(_range_on(box, slope_part, count), split.positive, split.negative)
        saving = np.where(has_slope, whole.units - split.units, 0)  # From splitting. It is never negative.
    else:
        has_slope = is_carried
        whole = _whole(_unbounded(count), split.positive, split.negative)
        saving = np.zeros(count, int)

    if pending is not None:
        # Keeping x saves that, and a pair of units for each pending leaf. Only the inputs that those use must cross.
        inputs_of_splits = slope_part.column[saving[slope_part.row] > 0] - 1
        inputs = _inputs_crossing(pending.uses_input | _marked(inputs_of_splits, d), box, optimize)
        if inputs.units.sum() < saving.sum() + 2 * pending.leaves:
            return Choice(inputs, values=_either(has_slope & (saving == 0), whole, split), keeps_x=True)
    no_input = np.zeros(d, bool)
    left_behind = Carries(whole=no_input, positive=no_input, negative=no_input, shift=np.zeros(d))
    return Choice(left_behind, values=_either(has_slope, whole, split), keeps_x=False)


def _inputs_crossing(is_needed: Array, box: Box, optimize: bool) -> Carries:
    """An input is a value that is all slope part."""
    no_weights = np.zeros_like(is_needed)
    every = _whole(Intervals(box.lo, box.hi) if optimize else _unbounded(len(is_needed)), no_weights, no_weights)
    return Carries(
        whole=is_needed,
        positive=every.positive & is_needed,
        negative=every.negative & is_needed,
        shift=np.where(is_needed, every.shift, 0),
    )


def _whole(slope_part: Intervals, has_positive_weight: Array, has_negative_weight: Array) -> Carries:
    """Crossing whole. Shifted by a bound on its slope part, a value has the sign of its unit part."""
    never_negative = ~has_negative_weight & (slope_part.lo > -np.inf)
    never_positive = ~has_positive_weight & (slope_part.hi < np.inf) & ~never_negative
    return Carries(
        whole=np.ones(len(never_negative), bool),
        positive=~never_positive,
        negative=~never_negative,
        shift=np.where(never_negative, slope_part.lo, np.where(never_positive, slope_part.hi, 0.0)),
    )


def _range_on(box: Box, slope_part: Rows, count: int) -> Intervals:
    if not len(slope_part.row) or box.everywhere:  # Nothing to learn, so spare the work.
        return _unbounded(count)
    return leaf_range(slope_part.matrix(count, 1 + len(box.lo)), box)


def _unbounded(count: int) -> Intervals:
    return Intervals(np.full(count, -np.inf), np.full(count, np.inf))


def _either(condition: Array, if_true: Carries, if_false: Carries) -> Carries:
    return Carries(*(np.where(condition, a, b) for a, b in zip(if_true, if_false)))


def _marked(positions: Array, count: int) -> Array:
    marks = np.zeros(count, bool)
    marks[positions] = True
    return marks
