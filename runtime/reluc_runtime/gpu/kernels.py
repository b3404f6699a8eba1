"""The Triton kernels. None of them stores a piece's value.

A kernel's arguments come in three runs: those of the call, those that stay the same, and the `Setup`. No kernel is
compiled anew for another count of points. Programs are numbered along one axis, as CUDA's others end at 65,535.

Results are [groups, n]. Pieces that are cut into segments give [groups, segments, n], which `join_segments` reduces.
"""

import triton
import triton.language as tl

from reluc_runtime.base import actions
from reluc_runtime.gpu.products import Block, Pieces, by_piece, by_point, load_block
from reluc_runtime.gpu.reductions import (
    ABOVE_ALL,
    INFINITY,
    Pair,
    better_of,
    count,
    group_with_care,
    is_finite,
    log_sum_exp_by_entry,
    log_sum_exp_of_group,
    max_and_lowest,
    max_by_entry,
    max_of_group,
    mended,
    sort_out,
    with_term,
)

NO_WINNER = tl.constexpr(actions.NO_WINNER)

# Triton would otherwise compile for whether each of these is 1, or a multiple of 16.
kernel = triton.jit(do_not_specialize=["values", "winners", "n", "segments", "share"])


@triton.jit
def own_points(n: tl.tensor, SETUP: tl.constexpr) -> "Pair":
    """This program's points, of which the last may lie past n; and its number among the programs with those points."""
    blocks = tl.cdiv(n, SETUP.points).to(tl.int32)
    points = (tl.program_id(0) % blocks).to(tl.int64) * SETUP.points + tl.arange(0, SETUP.points)
    return points, tl.program_id(0) // blocks


@triton.jit
def store_results(
    values: tl.tensor, winners: tl.tensor, at: tl.tensor, mask: tl.tensor, result: "Pair", SETUP: tl.constexpr
) -> None:
    top, winner = result
    if SETUP.smooth:
        top = tl.where(is_finite(top), top, float("nan"))  # As on the CPU, where it comes of inf - inf.
    if SETUP.values:
        tl.store(values + at, top * SETUP.sign, mask=mask)
    if SETUP.winners:
        tl.store(winners + at, tl.where(top == top, winner, NO_WINNER), mask=mask)


@triton.jit
def _store_segment(
    values: tl.tensor, winners: tl.tensor, at: tl.tensor, mask: tl.tensor, result: "Pair", SETUP: tl.constexpr
) -> None:
    top, winner = result
    tl.store(values + at, top, mask=mask)
    if SETUP.winners:
        tl.store(winners + at, winner, mask=mask)


@kernel
def scan_in_turn(
    X: tl.tensor,
    weights: tl.tensor,
    values: tl.tensor,
    winners: tl.tensor,
    n: tl.int64,
    segments: tl.int32,
    share: tl.int32,
    A: tl.tensor,
    b: tl.tensor,
    labels: tl.tensor,
    length: tl.int32,
    starts: tl.tensor,
    groups: tl.tensor,
    sharpnesses: tl.tensor,
    SETUP: tl.constexpr,
) -> None:
    """A program takes one block of points through one segment of a group, which has `share` tiles."""
    points, part = own_points(n, SETUP)
    block = load_block(X, tl.minimum(points, n - 1), SETUP)
    pieces = Pieces(weights, A, b, labels, length)
    turn = part // segments
    group = tl.load(groups + turn)
    sharpness = tl.load(sharpnesses + group)
    start = tl.load(starts + turn) + part % segments * share * SETUP.pieces
    stop = tl.minimum(start + share * SETUP.pieces, tl.load(starts + turn + 1))

    if SETUP.smooth:
        top = log_sum_exp_of_group(block, pieces, start, stop, sharpness, SETUP)
        place = tl.zeros((SETUP.points,), tl.int32)
    else:
        top, place = max_of_group(block, pieces, start, stop, SETUP)
    result = mended(block, pieces, start, stop, sharpness, top, place, SETUP)

    if segments == 1:
        store_results(values, winners, group * n + points, points < n, result, SETUP)
    else:
        _store_segment(values, winners, part * n + points, points < n, result, SETUP)


@kernel
def scan_bundles(
    X: tl.tensor,
    weights: tl.tensor,
    values: tl.tensor,
    winners: tl.tensor,
    n: tl.int64,
    segments: tl.int32,
    share: tl.int32,
    A: tl.tensor,
    b: tl.tensor,
    labels: tl.tensor,
    length: tl.int32,
    starts: tl.tensor,
    groups: tl.tensor,
    sharpnesses: tl.tensor,
    SETUP: tl.constexpr,
) -> None:
    """A program takes one block of points through one segment of the bundles. There are `share` bundles in all.

    Unless the job is nested, it is right only at ordinary points. So is the tail, and the caller mends both.
    """
    points, segment = own_points(n, SETUP)
    block = load_block(X, tl.minimum(points, n - 1), SETUP)
    pieces = Pieces(weights, A, b, labels, length)

    if SETUP.nested:
        result = _max_of_negated(block, pieces, starts, segment, share, segments, SETUP)
        if segments == 1:
            store_results(values, winners, points, points < n, result, SETUP)
        else:
            _store_segment(values, winners, segment * n + points, points < n, result, SETUP)
    else:
        for bundle in range(segment, share, segments):
            start = tl.load(starts + bundle)
            stop = tl.load(starts + bundle + 1)
            group = by_piece(tl.load(groups + bundle * SETUP.pieces + tl.arange(0, SETUP.pieces)), SETUP)
            if SETUP.smooth:
                best = log_sum_exp_by_entry(block, pieces, start, stop, tl.load(sharpnesses + group), SETUP)
                found = group  # It is not stored.
            else:
                best, found = max_by_entry(block, pieces, start, stop, SETUP)
            at = group * n + by_point(points, SETUP)
            store_results(values, winners, at, by_point(points < n, SETUP), (best, found), SETUP)


@triton.jit
def _max_of_negated(
    block: Block,
    pieces: Pieces,
    starts: tl.tensor,
    segment: tl.tensor,
    bundles: tl.tensor,
    segments: tl.tensor,
    SETUP: tl.constexpr,
) -> "Pair":
    """Over the groups of a segment. Bundles rise in length, so they are dealt out to the segments like cards."""
    lowest = tl.full((SETUP.points,), -INFINITY, pieces.b.dtype.element_ty)
    nobody = tl.full((SETUP.points,), ABOVE_ALL, tl.int32)
    top = lowest
    winner = nobody
    for bundle in range(segment, bundles, segments):
        best, found = max_by_entry(block, pieces, tl.load(starts + bundle), tl.load(starts + bundle + 1), SETUP)
        value, label = max_and_lowest(-best, found, SETUP.piece_axis)
        top, winner = better_of(top, winner, value, label)

    top, needs_care = sort_out(block, top, SETUP)
    if count(needs_care) > 0:
        right_top = lowest
        right_winner = nobody
        for bundle in range(segment, bundles, segments):
            start = tl.load(starts + bundle)
            stop = tl.load(starts + bundle + 1)
            for first in range(start, start + SETUP.pieces):
                group_value, group_label = group_with_care(block, pieces, first, stop, 1.0, SETUP)
                right_top, right_winner = better_of(right_top, right_winner, -group_value, group_label)
        top = tl.where(needs_care, right_top, top)
        winner = tl.where(needs_care, right_winner, winner)
    return top, winner


@kernel
def join_segments(
    segment_values: tl.tensor,
    segment_winners: tl.tensor,
    values: tl.tensor,
    winners: tl.tensor,
    n: tl.int64,
    segments: tl.int32,
    groups: tl.tensor,
    sharpnesses: tl.tensor,
    SETUP: tl.constexpr,
) -> None:
    """A program joins one group's segments at one block of points. Its tile is [segments, points]."""
    points, turn = own_points(n, SETUP)
    group = 0 if SETUP.nested else tl.load(groups + turn)
    sharpness = tl.load(sharpnesses + group)
    best = tl.full((SETUP.pieces, SETUP.points), -INFINITY, sharpness.dtype)
    total = tl.zeros_like(best)
    found = tl.full((SETUP.pieces, SETUP.points), ABOVE_ALL, tl.int32)
    for first in range(0, segments, SETUP.pieces):
        segment = first + tl.arange(0, SETUP.pieces)[:, None]
        at = (turn * segments + segment) * n + points[None, :]
        is_real = (segment < segments) & (points[None, :] < n)
        value = tl.load(segment_values + at, mask=is_real, other=-INFINITY)
        if SETUP.smooth:
            best, total = with_term(best, total, value, sharpness)
        elif SETUP.winners:
            label = tl.load(segment_winners + at, mask=is_real, other=ABOVE_ALL).to(tl.int32)
            best, found = better_of(best, found, value, label)
        else:
            best, found = better_of(best, found, value, found)

    top, winner = max_and_lowest(best, found, 0)
    if SETUP.smooth:
        top += tl.log(tl.sum(total * tl.exp((best - top[None, :]) * sharpness), 0)) / sharpness
    top = tl.where(tl.max((best != best).to(tl.int32), 0) > 0, float("nan"), top)  # `tl.max` passes over a NaN.
    store_results(values, winners, group * n + points, points < n, (top, winner), SETUP)


@kernel
def gather_slopes(
    winners: tl.tensor, gradients: tl.tensor, n: tl.int64, slopes: tl.tensor, SETUP: tl.constexpr
) -> None:
    """`gradients[:] = slopes[winners]`, with NaN where there is no winner. A program writes `SETUP.points` entries."""
    entries = tl.program_id(0).to(tl.int64) * SETUP.points + tl.arange(0, SETUP.points)
    points = entries // SETUP.inputs
    winner = tl.load(winners + points, mask=points < n, other=NO_WINNER)
    at = winner * SETUP.inputs + entries % SETUP.inputs
    tl.store(gradients + entries, tl.load(slopes + at, mask=winner != NO_WINNER, other=float("nan")), mask=points < n)
