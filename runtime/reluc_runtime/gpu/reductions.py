"""Inside a kernel: from the pieces in the places `start:stop` to their max and its label, or to their log-sum-exp.

The tiles are right only at ordinary points. At a point that is infinite, NaN or too large to split, no entry of a tile
is finite, and so the result is not. That is how `mended` finds those points, at no cost to the others.
"""

import triton
import triton.language as tl

from reluc_runtime.gpu import job
from reluc_runtime.gpu.products import (
    Block,
    Pieces,
    by_piece,
    by_point,
    full_tile,
    holds_nan,
    piece_with_care,
    places_from,
    tile_at,
)

INFINITY = tl.constexpr(float("inf"))
ABOVE_ALL = tl.constexpr(job.MOST_NUMBERS)

Pair = tuple[tl.tensor, tl.tensor]  # It is quoted wherever it is used, as Triton refuses the bare name.


@triton.jit
def is_finite(values: tl.tensor) -> tl.tensor:
    return tl.abs(values) < INFINITY


@triton.jit
def count(flags: tl.tensor) -> tl.tensor:
    return tl.sum(flags.to(tl.int32))


@triton.jit
def max_and_lowest(values: tl.tensor, labels: tl.tensor, AXIS: tl.constexpr, BOUND: tl.constexpr = ABOVE_ALL) -> "Pair":
    """The max along an axis, and the lowest label of those that reach it. A small bound on the labels is quicker."""
    top = tl.max(values, AXIS)
    return top, tl.min(tl.where(values == tl.expand_dims(top, AXIS), labels, BOUND), AXIS)


@triton.jit
def better_of(top: tl.tensor, winner: tl.tensor, value: tl.tensor, label: tl.tensor) -> "Pair":
    """Entry by entry, the larger value and its label. A tie goes to the lower label, and a NaN stays."""
    wins = (value > top) | ((value == top) & (label < winner)) | (value != value)
    return tl.where(wins, value, top), tl.where(wins, label, winner)


@triton.jit
def with_term(top: tl.tensor, total: tl.tensor, value: tl.tensor, sharpness: tl.tensor) -> "Pair":
    """Entry by entry, add a value to a log-sum-exp. It is kept as a max, and the sum of exp((value - max) / tau)."""
    ratio = tl.where(value == -INFINITY, 0.0, tl.exp(-tl.abs(value - top) * sharpness))  # The smaller to the larger.
    return tl.maximum(top, value), tl.where(value > top, total * ratio + 1, total + ratio)


@triton.jit
def max_by_entry(block: Block, pieces: Pieces, start: tl.tensor, stop: tl.tensor, SETUP: tl.constexpr) -> "Pair":
    """Each entry of the tile keeps its own max. With it comes its label if bundled, and else its tile's first place."""
    best = full_tile(-INFINITY, pieces.b.dtype.element_ty, SETUP)
    found = full_tile(0, tl.int32, SETUP)
    if not SETUP.bundled:
        found += start
    for first in range(start, stop, SETUP.pieces):
        places = places_from(first, SETUP)
        tile = tile_at(block, pieces, places, SETUP)
        if SETUP.winners and SETUP.bundled:
            found = tl.where(tile > best, by_piece(tl.load(pieces.labels + places), SETUP), found)
        elif SETUP.winners:
            found = tl.where(tile > best, first, found)
        best = tl.maximum(best, tile)
    return best, found


@triton.jit
def log_sum_exp_by_entry(
    block: Block, pieces: Pieces, start: tl.tensor, stop: tl.tensor, sharpness: tl.tensor, SETUP: tl.constexpr
) -> tl.tensor:
    top = full_tile(-INFINITY, pieces.b.dtype.element_ty, SETUP)
    total = tl.zeros_like(top)
    for first in range(start, stop, SETUP.pieces):
        top, total = with_term(top, total, tile_at(block, pieces, places_from(first, SETUP), SETUP), sharpness)
    return top + tl.log(total) / sharpness


@triton.jit
def max_of_group(block: Block, pieces: Pieces, start: tl.tensor, stop: tl.tensor, SETUP: tl.constexpr) -> "Pair":
    """For each point, the max and the first place that gives it."""
    top = tl.full((SETUP.points,), -INFINITY, pieces.b.dtype.element_ty)
    place = tl.zeros((SETUP.points,), tl.int32) + start
    if SETUP.way == "fma" or SETUP.way == "stored":
        best, found = max_by_entry(block, pieces, start, stop, SETUP)
        top, place = max_and_lowest(best, found + by_piece(tl.arange(0, SETUP.pieces), SETUP), SETUP.piece_axis)
    elif SETUP.way == "tf32x3":
        first = start
        while first < stop:  # With a `for`, the points would stay in shared memory, and double what a program needs.
            top, place = _with_tile(block, pieces, first, top, place, SETUP)
            first += SETUP.pieces
    else:
        for first in range(start, stop, SETUP.pieces):
            top, place = _with_tile(block, pieces, first, top, place, SETUP)
    return top, place


@triton.jit
def _with_tile(
    block: Block, pieces: Pieces, first: tl.tensor, top: tl.tensor, place: tl.tensor, SETUP: tl.constexpr
) -> "Pair":
    """A tile of the tensor cores is too large to keep a second one, so each is reduced at once."""
    tile = tile_at(block, pieces, places_from(first, SETUP), SETUP)
    tile_top, column = max_and_lowest(tile, tl.arange(0, SETUP.pieces)[None, :], 1, SETUP.pieces)
    if SETUP.winners:
        place = tl.where(tile_top > top, first + column, place)
    return tl.maximum(top, tile_top), place


@triton.jit
def log_sum_exp_of_group(
    block: Block, pieces: Pieces, start: tl.tensor, stop: tl.tensor, sharpness: tl.tensor, SETUP: tl.constexpr
) -> tl.tensor:
    top = tl.full((SETUP.points,), -INFINITY, pieces.b.dtype.element_ty)
    total = tl.zeros_like(top)
    for first in range(start, stop, SETUP.pieces):
        tile = tile_at(block, pieces, places_from(first, SETUP), SETUP)
        new_top = tl.maximum(top, tl.max(tile, SETUP.piece_axis))
        terms = tl.exp((tile - by_point(new_top, SETUP)) * sharpness)
        rescale = tl.exp((top - new_top) * sharpness)  # The earlier terms were relative to the old top.
        total = total * rescale + tl.sum(terms, SETUP.piece_axis)
        top = new_top
    return top + tl.log(total) / sharpness


@triton.jit
def group_with_care(
    block: Block, pieces: Pieces, start: tl.tensor, stop: tl.tensor, sharpness: tl.tensor, SETUP: tl.constexpr
) -> "Pair":
    """A group's value and label at any points, one piece at a time. It is slow, and takes few registers."""
    top = tl.full((SETUP.points,), -INFINITY, pieces.b.dtype.element_ty)
    total = tl.zeros_like(top)
    winner = tl.full((SETUP.points,), ABOVE_ALL, tl.int32)
    for place in range(start, stop, SETUP.pieces if SETUP.bundled else 1):
        value = piece_with_care(block, pieces, place, SETUP)
        if SETUP.smooth:
            top, total = with_term(top, total, value, sharpness)
        else:
            top, winner = better_of(top, winner, value, tl.load(pieces.labels + place))
    if SETUP.smooth:
        top += tl.log(total) / sharpness
    return top, winner


@triton.jit
def sort_out(block: Block, top: tl.tensor, SETUP: tl.constexpr) -> "Pair":
    """Make the result NaN at each point that holds one. Also gives which of the other points need care."""
    needs_care = ~is_finite(top)
    if count(needs_care) > 0:
        is_nan = holds_nan(block, SETUP)
        top = tl.where(is_nan, float("nan"), top)
        needs_care &= ~is_nan
    return top, needs_care


@triton.jit
def mended(
    block: Block,
    pieces: Pieces,
    start: tl.tensor,
    stop: tl.tensor,
    sharpness: tl.tensor,
    top: tl.tensor,
    place: tl.tensor,
    SETUP: tl.constexpr,
) -> "Pair":
    """From what the tiles gave for a group, to its value and label at every point."""
    winner = place
    if SETUP.winners:
        winner = tl.load(pieces.labels + place, mask=is_finite(top), other=ABOVE_ALL)
    top, needs_care = sort_out(block, top, SETUP)
    if count(needs_care) > 0:
        value, label = group_with_care(block, pieces, start, stop, sharpness, SETUP)
        top = tl.where(needs_care, value, top)
        winner = tl.where(needs_care, label, winner)
    return top, winner
