"""Whether a file's values at some points are those of its source.

A file may be off at a point by what allowance.py allows there, plus what any of its forms could round by.
"""

from dataclasses import dataclass, replace

import numpy as np

from reluc.checks.allowance import Allowance, term_sizes, worst_excess
from reluc.checks.rounding import direct_error
from reluc_models.ir.program import Program
from reluc_runtime.base.errors import CheckFailed, show_point
from reluc_runtime.base.types import Array, Precision

ROUNDOFFS = 32  # What a file may round by, in units of its type's precision times the size of its terms.
ALIKE_TERMS = 4  # The terms of a long sum cancel, but not to less than their total over this.
MOST_GROWTH = 256  # How much more rounding a file can excuse by having larger weights than its source.
MOST_EXCUSED = 1e-2  # As a tolerance.
MOST_SUSPECTS = 256


@dataclass(frozen=True, eq=False)
class Seen:
    """Both sides at some points. All but `points` are of shape (points, outputs)."""

    points: Array
    expected: Array
    error: Array
    rounding: Array

    def __getitem__(self, rows: Array | slice) -> "Seen":
        return Seen(self.points[rows], self.expected[rows], self.error[rows], self.rounding[rows])


def possible_rounding(source: Program, file_sizes: Array, sizes: Array, expected: Array, dtype: np.dtype) -> Array:
    """An estimate of what any form may round by, at inputs of these `sizes`. In ReLUs, losing pieces round too.

    The file may hold larger losing pieces than its source. `file_sizes` has their sizes, for each output.
    """
    x = np.column_stack([np.ones(len(sizes)), sizes])
    terms = x @ _term_sizes(source).T + abs(expected)
    terms = (x @ file_sizes.T).clip(terms, MOST_GROWTH * terms)
    limits = np.finfo(dtype)
    return np.asarray(ROUNDOFFS * (float(limits.eps) * terms + float(limits.tiny)))


def _term_sizes(program: Program) -> Array:
    """For each output, a row over (1, |x|) for the size of the terms that go into it."""
    sizes = abs(program.leaf).toarray()
    sizes[:, 0] += program.tau * np.log(program.fan_in.clip(1))
    for step in program.linked_steps:
        if step.is_max:
            sizes[step.values] += step.largest(sizes[step.links.source])
        else:
            sources, weights = program.link_matrix(step.values)
            independent = np.sqrt(weights.power(2) @ sizes[sources] ** 2)
            sizes[step.values] += np.maximum(independent, abs(weights) @ sizes[sources] / ALIKE_TERMS)
    return sizes[program.outputs]


def require_every_piece(seen: Seen, leads: Array) -> None:
    """A piece is on one side only if, at its witness, the file is off by half its lead and by more than rounding."""
    is_off = (leads[:, None] > 0) & (seen.error > np.maximum(leads[:, None] / 2, seen.rounding))
    if is_off.any():
        point, output = np.argwhere(is_off)[0]
        raise CheckFailed(
            f"the model is off by {seen.error[point, output]:.3g} at x = {show_point(seen.points[point])}, "
            f"where a piece leads by {leads[point]:.3g}"
        )


def require_same_terms(seen: Seen, tolerance: float, source: Program) -> None:
    """A huge piece makes an output's spread huge. That excuses no error where small terms decide the value."""
    excess = seen.error / (seen.rounding + tolerance * abs(seen.expected))
    worst = np.nan_to_num(excess).max(axis=1)
    suspects = (-worst).argsort()[: min(MOST_SUSPECTS, np.count_nonzero(worst > 1))]
    if len(suspects):
        seen = seen[suspects]
        # In float32, so that a piece counts as deciding if a file's rounded weights could make it so.
        terms = term_sizes(direct_error(source, seen.points, "float32"), "float32")
        _require(seen, tolerance * terms + seen.rounding)


def require_within(seen: Seen, usual: Array, tolerance: float) -> None:
    """`usual` holds the source's values at points that fill the natural box."""
    _require(seen, _allowance(usual, tolerance).at(seen.expected, direct=np.zeros(1)) + seen.rounding)


def require_usable(near: Seen, usual: Array, tolerance: float, source: Program, precision: Precision) -> None:
    """In the natural box, rounding in huge losing pieces excuses only so much. Past that, a file is of no use."""
    allowance = _allowance(usual, max(tolerance, MOST_EXCUSED))
    is_suspect = near.error > allowance.at(near.expected, direct=np.zeros(1))
    if is_suspect.any():
        suspects = near[is_suspect.nonzero()[0][:MOST_SUSPECTS]]
        _require(suspects, allowance.at(suspects.expected, direct_error(source, suspects.points, precision)))


def _allowance(usual: Array, tolerance: float) -> Allowance:
    """An output that is flat has no spread, whatever its level."""
    allowance = Allowance.of(usual, tolerance)
    return replace(allowance, spread=np.minimum(allowance.spread, np.ptp(usual, axis=0)))


def _require(seen: Seen, allowed: Array) -> None:
    if worst := worst_excess(seen.points, seen.error, allowed.clip(np.finfo(float).tiny)):
        raise CheckFailed(f"the model is off by {worst}")
