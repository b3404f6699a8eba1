"""How much error is allowed at a point. It is local, and changes with neither the inputs' units nor an output's offset.

    allowed(x) = tolerance * (spread + |f(x) - level|)  +  EXCUSED * direct(x)

An output's *level* is its median over the natural box, and its *spread* is its typical distance from that. Both are
medians, so one huge corner moves neither. `direct` is the rounding that evaluating the envelope directly would have in
the same type. No file can avoid that, so a few times as much is no fault.

If huge values fill most of the box, the medians are huge too. So the first part is never more than the tolerance's
share of the terms that decide the value at x, plus a `small_size` for points where those vanish.
"""

from dataclasses import dataclass

import numpy as np

from reluc_runtime.base.errors import show_point
from reluc_runtime.base.types import Array

TOLERANCE = 1e-4
EXCUSED = 16
SMALL_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Allowance:
    tolerance: float
    level: Array  # For each output.
    spread: Array

    @staticmethod
    def of(values: Array, tolerance: float) -> "Allowance":
        """From the envelope's values, as (points, outputs), on the natural box."""
        level = np.median(values, axis=0)
        distance = abs(values - level)
        # An output may be flat on most of the box. Its spread comes from the points at which it is not.
        is_flat = distance <= EXCUSED * np.finfo(float).eps * abs(level)
        ordered = np.sort(np.where(is_flat, np.inf, distance), axis=0)
        middle = ((~is_flat).sum(axis=0) - 1).clip(0) // 2
        spread = ordered[middle, np.arange(len(level))]
        # One that is flat throughout shows no scale, and its level is none: that is only an offset.
        return Allowance(tolerance, level, np.where(np.isfinite(spread), spread, 1.0))

    def at(self, values: Array, direct: Array) -> Array:
        """What is allowed where the envelope has these values, and this direct rounding."""
        return self.tolerance * (self.spread + abs(values - self.level)) + EXCUSED * direct


def term_sizes(direct: Array, precision: str) -> Array:
    """About how large the terms of the winning pieces are, going by their direct rounding."""
    return direct / float(np.finfo(precision).eps)


def small_size(sizes: Array, values: Array) -> Array:
    """For each output, a size below most of its distinct `sizes` where it is not 0; infinite if it always is."""
    is_zero = abs(values) <= np.finfo(float).eps * abs(values).max(axis=0)
    ordered = np.sort(np.where(is_zero, 0, sizes), axis=0)
    is_new = np.diff(ordered, axis=0, prepend=0) > 0  # Corners come many times, and a flat part is all one size.
    distinct = np.sort(np.where(is_new, ordered, np.inf), axis=0)
    counts = is_new.sum(axis=0)
    place = np.minimum(np.ceil(SMALL_SHARE * len(sizes)).astype(int), counts - 1).clip(0)
    return np.asarray(distinct[place, np.arange(sizes.shape[1])])


@np.errstate(over="ignore", invalid="ignore")
def worst_excess(points: Array, error: Array, allowed: Array) -> str | None:
    """Where an error is furthest past what is allowed, in words; None if it nowhere is. NaN and infinity always are."""
    share = np.where(np.isfinite(error), error / allowed, np.inf)
    point, output = np.unravel_index(share.argmax(), share.shape)
    if share[point, output] <= 1:
        return None
    return (
        f"{error[point, output]:.3g} at x = {show_point(points[point])}, where {allowed[point, output]:.3g} is allowed"
    )
