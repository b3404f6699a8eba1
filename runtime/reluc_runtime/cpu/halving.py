"""Halving the cells of a grid: which of a cell's pieces can still win in each half.

The few pieces that are largest at a half's centre are its *rivals*. Anywhere in the half, a piece p exceeds a rival r
by at most

    p(centre) - r(centre) + sum over k of |p's slope k - r's slope k| * reach[k]

If that is negative for some rival, even with both their rounding errors added, p never wins there and is dropped.
"""

from typing import NamedTuple

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import (
    NEXT_BLOCK,
    Counters,
    Fields,
    Float64Matrix,
    Float64Vector,
    Int32Matrix,
    Int32Vector,
    Int64Vector,
    Written,
    compiled,
    share,
)
from reluc_runtime.cpu.limits import AXES, INTERCEPT
from reluc_runtime.cpu.simd import claim, inline

RIVALS = 3
NOBODY = -1
BLOCK = 64  # Cells that a thread claims at once.
THREAD_MEMBERS = 1 << 13  # Members that repay waking a thread.


class Halves(NamedTuple):
    """Where the halves lie."""

    axis: int  # Along which their parents are cut.
    parent_shape: Int64Vector
    lo: Float64Vector  # The grid's lowest corner.
    width: Float64Vector  # Of a half, along each axis.
    reach: Float64Vector  # How far one of its points can be from its centre.


def halve(halves: Halves, pieces: Array, rounding: Array, offsets: Array, members: Array) -> tuple[Array, Array]:
    """The `offsets` and `members` of the halves, from their parents'. `rounding` bounds each piece's error."""
    parents = len(offsets) - 1
    kept = np.empty((2, len(members)), np.int32)
    counts = np.empty((2, parents), np.int32)
    threads = len(members) // THREAD_MEMBERS
    share(compiled(_filter_members), threads, tuple(halves), pieces, rounding, offsets, members, kept, counts)

    new_offsets = np.zeros(2 * parents + 1, np.int32)
    np.cumsum(_in_grid_order(counts, halves), out=new_offsets[1:])
    starts = offsets[:-1] + np.array([[0], [len(members)]])  # Of each half's members, in the flat `kept`.
    new_members = np.empty(new_offsets[-1], np.int32)
    compiled(_gather)(kept.ravel(), _in_grid_order(starts, halves), new_offsets, new_members)
    return new_offsets, new_members


def _in_grid_order(by_half: Array, halves: Halves) -> Array:
    """From [half, parent] to the row-major order of the new grid. Parent i along the cut axis becomes 2i and 2i + 1."""
    return np.moveaxis(by_half.reshape(2, *halves.parent_shape), 0, halves.axis + 1).ravel()


def _gather(kept: Int32Vector, starts: Int64Vector, offsets: Int32Vector, members: Written[Int32Vector]) -> None:
    for cell in range(len(starts)):
        for i in range(offsets[cell + 1] - offsets[cell]):
            members[offsets[cell] + i] = kept[starts[cell] + i]


def _filter_members(
    counters: Counters,
    halves_fields: Fields[Halves],
    pieces: Float64Matrix,
    rounding: Float64Vector,
    offsets: Int32Vector,
    members: Int32Vector,
    kept: Written[Int32Matrix],
    counts: Written[Int32Matrix],
) -> None:
    """Each half keeps `counts[half, parent]` members. They go to `kept[half]`, from the parent's own offset on."""
    halves = Halves(*halves_fields)
    parents = len(offsets) - 1
    centre = np.empty(AXES)
    values = np.empty(len(pieces))  # Of the parent's members, at the centre.
    best = np.empty(RIVALS, np.int64)
    rivals = np.empty((RIVALS, AXES + 1))
    while True:
        first = claim(counters, NEXT_BLOCK) * BLOCK
        if first >= parents:
            return
        for parent in range(first, min(first + BLOCK, parents)):
            start = offsets[parent]
            stop = offsets[parent + 1]
            candidates = members[start:stop]
            for half in range(2):
                _find_centre(halves, parent, half, centre)
                _find_best(pieces, candidates, centre, values, best)
                _copy_rivals(pieces, rounding, candidates, values, best, rivals)
                room = kept[half, start:stop]
                counts[half, parent] = _keep_unbeaten(pieces, rounding, candidates, values, rivals, halves.reach, room)


@inline
def _find_centre(halves: Halves, parent: int, half: int, centre: Array) -> None:
    rest = parent
    for k in range(AXES - 1, -1, -1):
        rest, position = divmod(rest, halves.parent_shape[k])
        if k == halves.axis:
            position = 2 * position + half
        centre[k] = halves.lo[k] + halves.width[k] * (position + 0.5)


@inline
def _find_best(pieces: Array, candidates: Array, centre: Array, values: Array, best: Array) -> None:
    """Fill in the candidates' values at the centre, and the positions of the largest, in falling order."""
    for place in range(RIVALS):
        best[place] = NOBODY
    for i in range(len(candidates)):
        piece = np.uint32(candidates[i])  # An unsigned index spares numba's test for a negative one.
        value = 0.0
        for k in range(AXES):
            value += pieces[piece, k] * centre[k]
        value += pieces[piece, INTERCEPT]
        values[i] = value

        place = RIVALS - 1
        if best[place] == NOBODY or value > values[best[place]]:
            while place > 0 and (best[place - 1] == NOBODY or value > values[best[place - 1]]):
                best[place] = best[place - 1]
                place -= 1
            best[place] = i


@inline
def _copy_rivals(pieces: Array, rounding: Array, candidates: Array, values: Array, best: Array, rivals: Array) -> None:
    """Each rival as a piece around the centre: its slopes, and the least that its value there can round to."""
    for place in range(RIVALS):
        i = 0 if best[place] == NOBODY else best[place]  # Any candidate is a sound rival.
        for k in range(AXES):
            rivals[place, k] = pieces[candidates[i], k]
        rivals[place, INTERCEPT] = values[i] - rounding[candidates[i]]


@inline
def _keep_unbeaten(
    pieces: Array, rounding: Array, candidates: Array, values: Array, rivals: Array, reach: Array, kept: Array
) -> int:
    """Copy to `kept` the candidates that no rival beats throughout the half, and return their count."""
    count = 0
    for i in range(len(candidates)):
        piece = np.uint32(candidates[i])
        beaten = False
        for place in range(RIVALS):
            lead = values[i] + rounding[piece] - rivals[place, INTERCEPT]
            for k in range(AXES):
                lead += abs(pieces[piece, k] - rivals[place, k]) * reach[k]
            beaten |= lead < 0
        kept[count] = piece  # The next one overwrites a beaten piece. That is quicker than a branch.
        if not beaten:
            count += 1
    return count
