"""The kernel of the cell index. cpu/grid.py describes a grid."""

import triton
import triton.language as tl

from reluc_runtime.gpu.kernels import kernel, own_points, store_results
from reluc_runtime.gpu.products import Block, Pieces, load_block
from reluc_runtime.gpu.reductions import INFINITY, Pair, count, is_finite, max_of_group, mended

FEW_MISSED = tl.constexpr(8)  # Up to so many points of a block are scanned one by one, with a piece in each lane.


@kernel
def look_up(
    X: tl.tensor,
    values: tl.tensor,
    winners: tl.tensor,
    n: tl.int64,
    frames: tl.tensor,
    first_cells: tl.tensor,
    offsets: tl.tensor,
    members: tl.tensor,
    longest: tl.int32,
    rows: tl.tensor,
    weights: tl.tensor,
    A: tl.tensor,
    b: tl.tensor,
    labels: tl.tensor,
    length: tl.int32,
    starts: tl.tensor,
    ONE_POINT: tl.constexpr,
    SETUP: tl.constexpr,
) -> None:
    """A program serves one block of points in one group's grid. It scans for those that it misses, so none waits.

    The groups' grids are joined. `frames` is [groups, 3, inputs]: each one's lo, scale and shape. `members` are places,
    and `rows` has each place's slopes and intercept side by side.
    """
    points, group = own_points(n, SETUP)
    block = load_block(X, tl.minimum(points, n - 1), SETUP)
    pieces = Pieces(weights, A, b, labels, length)

    cell, is_inside, is_ordinary = _find_cells(block, frames + group * 3 * SETUP.inputs, SETUP)
    cell += tl.load(first_cells + group)
    first = tl.load(offsets + cell)
    listed = tl.load(offsets + cell + 1) - first
    is_served = is_inside & (listed <= longest)
    top, place = _best_members(block, rows, members + first, tl.where(is_served, listed, 0), SETUP)

    if count(~is_finite(top)) > 0:
        start = tl.load(starts + group)
        stop = tl.load(starts + group + 1)
        is_missed = is_ordinary & ~is_served & (points < n)
        top, place = _scan_missed(block, pieces, start, stop, is_missed, (top, place), ONE_POINT, SETUP)
        top, winner = mended(block, pieces, start, stop, 1.0, tl.where(points < n, top, 0.0), place, SETUP)
    else:
        winner = tl.load(labels + place) if SETUP.winners else place
    store_results(values, winners, group * n + points, points < n, (top, winner), SETUP)


@triton.jit
def _find_cells(block: Block, frame: tl.tensor, SETUP: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each point's cell, whether it is inside the grid, and whether it is finite. Outside, it gets a cell that exists.

    It rounds as the CPU does, in float64, since the cells' lists allow for that much.
    """
    cell = tl.zeros((SETUP.points,), tl.int32)
    is_inside = cell == 0
    is_ordinary = cell == 0
    for k in tl.static_range(SETUP.inputs):
        x = tl.load(block.X + block.rows * SETUP.inputs + k)
        position = (x.to(tl.float64) - tl.load(frame + k)) * tl.load(frame + SETUP.inputs + k)
        cells = tl.load(frame + 2 * SETUP.inputs + k)
        is_inside &= (position >= 0) & (position < cells)
        is_ordinary &= is_finite(x)
        cell = cell * cells.to(tl.int32) + tl.where(is_inside, position, 0.0).to(tl.int32)
    return cell, is_inside, is_ordinary


@triton.jit
def _best_members(block: Block, rows: tl.tensor, members: tl.tensor, listed: tl.tensor, SETUP: tl.constexpr) -> "Pair":
    """For each point, the max of the first `listed` of its `members`, and that one's place. It sums as `fma` does."""
    top = tl.full((SETUP.points,), -INFINITY, rows.dtype.element_ty)
    winner = tl.zeros((SETUP.points,), tl.int32)
    for i in range(tl.max(listed)):
        place = tl.load(members + i, mask=i < listed, other=0)
        row = rows + place * (SETUP.inputs + 1)
        value = tl.load(row + SETUP.inputs)
        for k in tl.static_range(SETUP.inputs):
            value += tl.load(row + k) * tl.load(block.X + block.rows * SETUP.inputs + k)
        wins = (i < listed) & (value > top)
        top = tl.where(wins, value, top)
        winner = tl.where(wins, place, winner)
    return top, winner


@triton.jit
def _scan_missed(
    block: Block,
    pieces: Pieces,
    start: tl.tensor,
    stop: tl.tensor,
    is_missed: tl.tensor,
    result: "Pair",
    ONE_POINT: tl.constexpr,
    SETUP: tl.constexpr,
) -> "Pair":
    """The result, with each missed point's max and place filled in."""
    top, place = result
    missed = count(is_missed)
    if missed > FEW_MISSED:
        block_top, block_place = max_of_group(block, pieces, start, stop, SETUP)
        top = tl.where(is_missed, block_top, top)
        place = tl.where(is_missed, block_place, place)
    else:
        for _ in range(missed):
            row = tl.max(tl.where(is_missed, block.rows, 0))
            alone = load_block(block.X, row + tl.zeros((1,), tl.int64), ONE_POINT)
            own_top, own_place = max_of_group(alone, pieces, start, stop, ONE_POINT)
            is_this = block.rows == row
            top = tl.where(is_this, own_top, top)
            place = tl.where(is_this, own_place, place)
            is_missed &= ~is_this
    return top, place
