"""What can be said of a program's values without running it: their count, their range and their depth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.ir.program import Program, Step
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import ceil_log2, owners
from reluc_runtime.base.types import Array


def count_pieces(program: Program) -> int:
    """How many affine functions the maxima choose among, with 1 for each output that is affine."""
    is_choice = np.zeros(program.size, bool)
    is_choice[program.links.source[program.is_member]] = True
    is_choice[program.outputs[program.is_piece[program.outputs]]] = True
    # A member that is a max, or a multiple of one, is no piece itself: that max's own members count instead.
    passes_on_max = program.is_max.copy()
    for step in program.linked_steps:
        if not step.is_max:
            passes_on_max[step.linked] = (step.fan_in == 1) & passes_on_max[step.links.source[step.starts]]
    return int((is_choice & ~passes_on_max).sum())


class Intervals(NamedTuple):
    lo: Array
    hi: Array


def leaf_range(leaf: sparse.csr_array, box: Box) -> Intervals:
    """The least and greatest values on the box of each row of `leaf @ (1, x)`."""
    rows = owners(leaf.indptr)
    rising = leaf.data > 0
    lo = np.append(1.0, box.lo)[leaf.indices]
    hi = np.append(1.0, box.hi)[leaf.indices]

    def summed(ends: Array) -> Array:
        return np.bincount(rows, leaf.data * ends, leaf.shape[0]).astype(float, copy=False)

    return Intervals(lo=summed(np.where(rising, lo, hi)), hi=summed(np.where(rising, hi, lo)))


@np.errstate(over="ignore", invalid="ignore")
def intervals(program: Program, box: Box) -> Intervals:
    """A lower and an upper bound on every value over the box, by interval arithmetic."""
    lo, hi = leaf_range(program.leaf, box)
    smoothing = program.tau * np.log(program.fan_in.clip(1))  # The most by which a log-sum-exp exceeds its max.
    for step in program.linked_steps:
        source = step.links.source
        if step.is_max:
            lo[step.values] = step.largest(lo[source])
            hi[step.values] = step.largest(hi[source]) + smoothing[step.values]
        else:
            at_lo = step.links.coefficient * lo[source]
            at_hi = step.links.coefficient * hi[source]
            lo[step.linked] += step.total(np.minimum(at_lo, at_hi))
            hi[step.linked] += step.total(np.maximum(at_lo, at_hi))
    return Intervals(lo, hi)


def output_range(program: Program, box: Box) -> Intervals:
    """Bounds on the outputs over the box."""
    lo, hi = intervals(program, box)
    return Intervals(lo[program.outputs], hi[program.outputs])


# The level of each max of a step, from the level of each of their members.
LevelRule = Callable[[Step, Array], Array]

_bit_length = np.frompyfunc(int.bit_length, 1, 1)


def shallowest_first(step: Step, member_level: Array) -> Array:
    """Comparing the two earliest operands again and again ends at level ceil(log2(sum of 2^level)).

    Members at levels 3, 0, 0 and 1 give ceil(log2(8 + 1 + 1 + 2)) = 4. No other order ends sooner.
    """
    lowest = step.smallest(member_level)
    highest = step.largest(member_level)
    if ((step.fan_in == 2) | (lowest == highest)).all():  # The usual cases, in which the sum is not needed.
        return highest + ceil_log2(step.fan_in)
    above_lowest = member_level - lowest.repeat(step.fan_in)
    total = step.total(1 << above_lowest.astype(object))  # Python's integers stay exact at any depth.
    return lowest + _bit_length(total - 1).astype(np.int64)


def after_all_members(step: Step, member_level: Array) -> Array:
    """A balanced tree that starts when its last member is ready ends ceil(log2 m) levels later."""
    return step.largest(member_level) + ceil_log2(step.fan_in)


def levels(program: Program, level_of_max: LevelRule = shallowest_first) -> Array:
    """The *level* of each value: how many hidden layers must run before it is known.

    A piece has level 0, and a sum that of its latest term. Comparing two values takes one layer.
    """
    level = np.zeros(program.size, np.int64)
    for step in program.linked_steps:
        below = level[step.links.source]
        level[step.linked] = level_of_max(step, below) if step.is_max else step.largest(below)
    return level


def is_max_of_pieces(program: Program) -> Array:
    """Which values are maxima of three or more members, all of them pieces."""
    pieces = np.bincount(program.links.target, program.is_piece[program.links.source], program.size)
    return program.is_max & (program.fan_in > 2) & (pieces == program.fan_in)
