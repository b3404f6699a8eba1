"""Triton kernels for the head of a plan. Each program takes a block of points through one group's pieces."""

from typing import Any

import torch
import triton
import triton.language as tl

from reluc_runtime.staged.ops import Result

MOST_UNROLLED = 16  # With more inputs, float32 products go to the tensor cores.
MOST_RESIDENT = 128  # Up to so many inputs, a block of points stays in registers.


@triton.jit
def _tile(
    X: tl.tensor, A: tl.tensor, x: tl.tensor, rows: tl.tensor, pieces: tl.tensor, D: tl.constexpr, BLOCK_D: tl.constexpr
) -> tl.tensor:
    """The products of a block of points and a block of pieces. `x` holds the first BLOCK_D inputs."""
    if BLOCK_D == 0:
        table = tl.load(X + rows * D)[:, None] * tl.load(A + pieces * D)[None, :]
        if D <= 32:
            for k in tl.static_range(1, D):
                table += tl.load(X + rows * D + k)[:, None] * tl.load(A + pieces * D + k)[None, :]
        else:
            for k in range(1, D):
                table += tl.load(X + rows * D + k)[:, None] * tl.load(A + pieces * D + k)[None, :]
    else:
        # Three TF32 products make one of full float32 accuracy.
        axes = tl.arange(0, BLOCK_D)
        slopes = tl.load(A + pieces[None, :] * D + axes[:, None], mask=axes[:, None] < D, other=0.0)
        table = tl.dot(x, slopes, input_precision="tf32x3")
        for first in range(BLOCK_D, D, BLOCK_D):
            more = first + axes
            points = tl.load(X + rows[:, None] * D + more[None, :], mask=more[None, :] < D, other=0.0)
            slopes = tl.load(A + pieces[None, :] * D + more[:, None], mask=more[:, None] < D, other=0.0)
            table = tl.dot(points, slopes, table, input_precision="tf32x3")
    return table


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
    SOFT: tl.constexpr,
) -> None:
    blocks = tl.cdiv(n, BLOCK_N)
    group = (tl.program_id(0) // blocks).to(tl.int64)
    points = (tl.program_id(0) % blocks).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.minimum(points, n - 1)
    x = rows
    if BLOCK_D > 0:
        axes = tl.arange(0, BLOCK_D)
        x = tl.load(X + rows[:, None] * D + axes[None, :], mask=axes[None, :] < D, other=0.0)
    first, stop = tl.load(offsets + group), tl.load(offsets + group + 1)
    top = tl.full([BLOCK_N], float("-inf"), values.dtype.element_ty)
    total = tl.zeros([BLOCK_N], values.dtype.element_ty)
    won = tl.zeros([BLOCK_N], tl.int64) + first
    while first < stop:
        pieces = first + tl.arange(0, BLOCK_M)
        real = pieces < stop
        pieces = tl.minimum(pieces, stop - 1)  # Repeating the last piece changes neither the max nor the winner.
        table = _tile(X, A, x, rows, pieces, D, BLOCK_D) + tl.load(b + pieces)[None, :]
        best = tl.max(table, axis=1)
        if WINNER:
            at = tl.min(tl.where(table == best[:, None], tl.arange(0, BLOCK_M)[None, :], BLOCK_M), axis=1)
            won = tl.where(best > top, first + at, won)
        best = tl.maximum(best, top)
        if SOFT:
            shares = tl.where(real[None, :], tl.exp((table - best[:, None]) / tl.load(tau + group)), 0.0)
            total = total * tl.exp((top - best) / tl.load(tau + group)) + tl.sum(shares, axis=1)
        top = best
        first += BLOCK_M
    if SOFT:
        top += tl.load(tau + group) * tl.log(total)
    tl.store(values + group * n + points, top, mask=points < n)
    if WINNER:
        tl.store(winners + group * n + points, won, mask=points < n)


def settings(inputs: int, float32: bool) -> dict[str, int]:
    """The tile's shape."""
    if inputs <= MOST_UNROLLED or not float32:
        return {"D": inputs, "BLOCK_N": 512, "BLOCK_M": 4, "BLOCK_D": 0}
    return {"D": inputs, "BLOCK_N": 64, "BLOCK_M": 64, "BLOCK_D": min(triton.next_power_of_2(inputs), MOST_RESIDENT)}


def scan(X: Any, A: Any, b: Any, offsets: Any, tau: Any, winner: bool) -> Result:
    """The head's values and, if wanted, its winning rows, as [groups, n]. All arguments are on X's device."""
    (n, inputs), groups = X.shape, len(offsets) - 1
    values = X.new_empty((groups, n))
    winners = X.new_empty((groups, n if winner else 1), dtype=torch.int64)
    shape = settings(inputs, X.dtype == torch.float32)
    with torch.cuda.device(X.device if X.is_cuda else -1):
        reduce_groups[(groups * triton.cdiv(n, shape["BLOCK_N"]),)](
            X,
            A,
            b,
            offsets,
            b if tau is None else tau,
            values,
            winners,
            n,
            WINNER=winner,
            SOFT=tau is not None,
            **shape,
        )
    return Result(values, winners if winner else None)
