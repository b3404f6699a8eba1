"""The head of a plan on a GPU, by a Triton kernel that never stores a piece's value.

Triton runs many *programs* at once. Each takes a block of points through the pieces of one group, a block of pieces at
a time. The values of a block of pieces at a block of points are a *tile*, and it lives in registers.

Arrays reach a kernel as pointers to their first entries, so `tl.load(X + row * D + k)` is `X[row, k]`. Arguments in
capitals are fixed when the kernel is compiled, and an `if` on one of them costs nothing.
"""

from typing import TypedDict

import torch
import triton
import triton.language as tl

from reluc_runtime.staged.ops import Result

MOST_WITHOUT_TENSOR_CORES = 16  # With more inputs, float32 products are quicker on the tensor cores.
MOST_RESIDENT = 128  # Up to so many inputs, a block of points stays in registers.
MOST_UNROLLED = tl.constexpr(32)  # Up to so many inputs, the loop over them is written out.


class TileShape(TypedDict):
    D: int  # All the inputs.
    BLOCK_N: int  # Points.
    BLOCK_M: int  # Pieces.
    BLOCK_D: int  # The inputs in one product on the tensor cores; or 0, if they are not used.


def tile_shape(inputs: int, is_float32: bool) -> TileShape:
    if inputs <= MOST_WITHOUT_TENSOR_CORES or not is_float32:
        return TileShape(D=inputs, BLOCK_N=512, BLOCK_M=4, BLOCK_D=0)
    return TileShape(D=inputs, BLOCK_N=64, BLOCK_M=64, BLOCK_D=min(triton.next_power_of_2(inputs), MOST_RESIDENT))


def scan(
    X: torch.Tensor, A: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor, tau: torch.Tensor | None, winner: bool
) -> Result[torch.Tensor]:
    """The head's values and, if wanted, its winning rows, as [groups, n]. The head's arrays are on X's device."""
    n, inputs = X.shape
    groups = len(offsets) - 1
    values = X.new_empty((groups, n))
    winners = X.new_empty((groups, n if winner else 1), dtype=torch.int64)
    shape = tile_shape(inputs, X.dtype == torch.float32)
    programs = groups * triton.cdiv(n, shape["BLOCK_N"])
    is_smooth = tau is not None
    if not is_smooth:
        tau = b  # The kernel needs a pointer, though it will not read it.
    with torch.cuda.device(X.device if X.is_cuda else -1):  # -1 selects nothing: Triton's interpreter needs no GPU.
        reduce_groups[(programs,)](X, A, b, offsets, tau, values, winners, n, WINNER=winner, SMOOTH=is_smooth, **shape)
    return Result(values, winners if winner else None)


@triton.jit
def reduce_groups(
    X: tl.tensor,
    A: tl.tensor,
    b: tl.tensor,
    offsets: tl.tensor,
    tau: tl.tensor,
    values: tl.tensor,
    winners: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_D: tl.constexpr,
    WINNER: tl.constexpr,
    SMOOTH: tl.constexpr,
) -> None:
    """One program: fill in `values`, and perhaps `winners`, for one group and one block of points."""
    blocks = tl.cdiv(n, BLOCK_N)
    group = (tl.program_id(0) // blocks).to(tl.int64)
    block = (tl.program_id(0) % blocks).to(tl.int64)
    points = block * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.minimum(points, n - 1)  # The last block is filled up with the last point.
    if BLOCK_D > 0:
        resident = _load_points(X, rows, tl.arange(0, BLOCK_D), D)

    # What is known of each point, from the group's pieces before `first`.
    first = tl.load(offsets + group)
    stop = tl.load(offsets + group + 1)
    top = tl.full([BLOCK_N], float("-inf"), values.dtype.element_ty)
    total = tl.zeros([BLOCK_N], values.dtype.element_ty)  # The sum of exp((piece - top) / tau).
    winner = tl.zeros([BLOCK_N], tl.int64) + first

    while first < stop:
        pieces = first + tl.arange(0, BLOCK_M)
        is_real = pieces < stop
        pieces = tl.minimum(pieces, stop - 1)  # Repeating the last piece changes neither the max nor the winner.
        if BLOCK_D > 0:
            tile = _products_on_tensor_cores(X, A, resident, rows, pieces, D, BLOCK_D)
        else:
            tile = _products_input_by_input(X, A, rows, pieces, D)
        tile += tl.load(b + pieces)[None, :]

        tile_top = tl.max(tile, axis=1)
        if WINNER:
            tile_winner = _first_to_reach(tile, tile_top, BLOCK_M)
            winner = tl.where(tile_top > top, first + tile_winner, winner)
        new_top = tl.maximum(tile_top, top)
        if SMOOTH:
            terms = tl.where(is_real[None, :], tl.exp((tile - new_top[:, None]) / tl.load(tau + group)), 0.0)
            rescale = tl.exp((top - new_top) / tl.load(tau + group))  # The earlier terms were relative to the old top.
            total = total * rescale + tl.sum(terms, axis=1)
        top = new_top
        first += BLOCK_M

    if SMOOTH:
        top += tl.load(tau + group) * tl.log(total)
    tl.store(values + group * n + points, top, mask=points < n)
    if WINNER:
        tl.store(winners + group * n + points, winner, mask=points < n)


@triton.jit
def _first_to_reach(tile: tl.tensor, top: tl.tensor, BLOCK_M: tl.constexpr) -> tl.tensor:
    """For each point, the first column of the tile that equals its `top`."""
    return tl.min(tl.where(tile == top[:, None], tl.arange(0, BLOCK_M)[None, :], BLOCK_M), axis=1)


@triton.jit
def _products_input_by_input(
    X: tl.tensor, A: tl.tensor, rows: tl.tensor, pieces: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """`X[rows] @ A[pieces].T`, as a sum of one outer product for each input."""
    tile = _outer_product(X, A, rows, pieces, 0, D)
    if D <= MOST_UNROLLED:
        for k in tl.static_range(1, D):
            tile += _outer_product(X, A, rows, pieces, k, D)
    else:
        for k in range(1, D):
            tile += _outer_product(X, A, rows, pieces, k, D)
    return tile


@triton.jit
def _outer_product(
    X: tl.tensor, A: tl.tensor, rows: tl.tensor, pieces: tl.tensor, k: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """`X[rows, k]` as a column, times `A[pieces, k]` as a row."""
    return tl.load(X + rows * D + k)[:, None] * tl.load(A + pieces * D + k)[None, :]


@triton.jit
def _products_on_tensor_cores(
    X: tl.tensor,
    A: tl.tensor,
    resident: tl.tensor,
    rows: tl.tensor,
    pieces: tl.tensor,
    D: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> tl.tensor:
    """`X[rows] @ A[pieces].T`, BLOCK_D inputs at a time. `resident` holds the points' first BLOCK_D inputs.

    Tensor cores multiply in TF32, which has fewer digits than float32. "tf32x3" makes up for that with three products.
    """
    axes = tl.arange(0, BLOCK_D)
    tile = tl.dot(resident, _load_slopes(A, pieces, axes, D), input_precision="tf32x3")
    for start in range(BLOCK_D, D, BLOCK_D):
        later_axes = start + axes
        points = _load_points(X, rows, later_axes, D)
        slopes = _load_slopes(A, pieces, later_axes, D)
        tile = tl.dot(points, slopes, tile, input_precision="tf32x3")  # Adds to the tile.
    return tile


@triton.jit
def _load_points(X: tl.tensor, rows: tl.tensor, axes: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """`X[rows][:, axes]`, with 0 past the last input."""
    return tl.load(X + rows[:, None] * D + axes[None, :], mask=axes[None, :] < D, other=0.0)


@triton.jit
def _load_slopes(A: tl.tensor, pieces: tl.tensor, axes: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """`A[pieces][:, axes].T`, with 0 past the last input."""
    return tl.load(A + pieces[None, :] * D + axes[:, None], mask=axes[:, None] < D, other=0.0)
