"""Inside a kernel: the values of pieces at points, in each of the ways that tiles.py lists.

An array reaches a kernel as a pointer to its first entry, so `tl.load(X + row * inputs + k)` is `X[row, k]`.
Rows of X are int64, since X may have more than 2^31 entries. Places in the tables are int32.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from reluc_runtime.gpu import tables

TF32_HALF = tl.constexpr(tables.TF32_HALF)
TF32_BITS = tl.constexpr(tables.TF32_BITS)


class Pieces(NamedTuple):
    """The pointers of a `Tables`, and its length."""

    weights: tl.tensor  # For `stored`, their product with the points.
    A: tl.tensor
    b: tl.tensor
    labels: tl.tensor
    length: tl.tensor


class Block(NamedTuple):
    """A program's points."""

    X: tl.tensor
    rows: tl.tensor
    high: tl.tensor  # For the tensor cores, the points themselves are `high + low`. The other ways read neither.
    low: tl.tensor


@triton.jit
def load_block(X: tl.tensor, rows: tl.tensor, SETUP: tl.constexpr) -> Block:
    if SETUP.way == "fma" or SETUP.way == "stored":
        block = Block(X, rows, rows, rows)
    else:
        axes = tl.arange(0, SETUP.padded_inputs)[None, :]
        x = tl.load(X + rows[:, None] * SETUP.inputs + axes, mask=axes < SETUP.inputs, other=0.0)
        high = x
        if SETUP.way == "split":
            high = ((x.to(tl.int32, bitcast=True) + TF32_HALF) & TF32_BITS).to(tl.float32, bitcast=True)
        block = Block(X, rows, high, x - high)
    return block


@triton.jit
def full_tile(value: tl.tensor, dtype: tl.constexpr, SETUP: tl.constexpr) -> tl.tensor:
    if SETUP.piece_axis == 0:
        tile = tl.full((SETUP.pieces, SETUP.points), value, dtype)
    else:
        tile = tl.full((SETUP.points, SETUP.pieces), value, dtype)
    return tile


@triton.jit
def by_piece(vector: tl.tensor, SETUP: tl.constexpr) -> tl.tensor:
    """A number for each piece, shaped to broadcast against a tile."""
    return tl.expand_dims(vector, SETUP.point_axis)


@triton.jit
def by_point(vector: tl.tensor, SETUP: tl.constexpr) -> tl.tensor:
    """The same for each point."""
    return tl.expand_dims(vector, SETUP.piece_axis)


@triton.jit
def places_from(first: tl.tensor, SETUP: tl.constexpr) -> tl.tensor:
    """The places of one tile's pieces."""
    if SETUP.way == "stored":
        first = first // SETUP.pieces * SETUP.pieces  # It changes nothing, but shows that loads can be wide.
    return tl.multiple_of(first, SETUP.pieces) + tl.arange(0, SETUP.pieces)


@triton.jit
def tile_at(block: Block, pieces: Pieces, places: tl.tensor, SETUP: tl.constexpr) -> tl.tensor:
    """The pieces in these places, at the block's points."""
    if SETUP.way == "fma":
        tile = tl.load(pieces.b + places)[:, None]
        for k in tl.static_range(SETUP.inputs):  # The compiler moves the loads of X out of the caller's loop.
            slopes = tl.load(pieces.weights + k * pieces.length + places)
            tile = tile + slopes[:, None] * tl.load(block.X + block.rows * SETUP.inputs + k)[None, :]
    else:
        if SETUP.way == "stored":
            tile = tl.load(pieces.weights + block.rows[:, None] * pieces.length + places[None, :])
        else:
            tile = _on_tensor_cores(block, pieces, places, SETUP)
        tile += tl.load(pieces.b + places)[None, :]
    return tile


@triton.jit
def _on_tensor_cores(block: Block, pieces: Pieces, places: tl.tensor, SETUP: tl.constexpr) -> tl.tensor:
    """TF32 has too few digits, so a float32 is two of them. The product of two low parts is too small to count."""
    entries = places[None, :] * SETUP.padded_inputs + tl.arange(0, SETUP.padded_inputs)[:, None]
    slopes = tl.load(pieces.weights + entries)
    if SETUP.way == "split":
        low_slopes = tl.load(pieces.weights + pieces.length * SETUP.padded_inputs + entries)
        tile = tl.dot(block.low, slopes, input_precision="tf32")
        tile = tl.dot(block.high, low_slopes, tile, input_precision="tf32")  # Adds to the tile.
        tile = tl.dot(block.high, slopes, tile, input_precision="tf32")
    elif SETUP.way == "tf32x3":
        tile = tl.dot(block.high, slopes, input_precision="tf32x3")
    else:
        tile = tl.dot(block.high, slopes, input_precision="ieee")
    return tile


@triton.jit
def _inputs_at_run_time(SETUP: tl.constexpr) -> tl.tensor:
    """A loop to a constant would be unrolled, and a rare path would then set the registers of the whole kernel."""
    return tl.num_programs(1) * SETUP.inputs  # That axis has one program.


@triton.jit
def piece_with_care(block: Block, pieces: Pieces, place: tl.tensor, SETUP: tl.constexpr) -> tl.tensor:
    """One piece at the block's points, with nothing split. A slope of 0 ignores its input, even an infinite one."""
    value = tl.zeros((SETUP.points,), pieces.b.dtype.element_ty) + tl.load(pieces.b + place)
    for k in range(_inputs_at_run_time(SETUP)):
        slope = tl.load(pieces.A + place * SETUP.inputs + k)
        x = tl.load(block.X + block.rows * SETUP.inputs + k)
        value += slope * tl.where(slope == 0, 0.0, x)
    return value


@triton.jit
def holds_nan(block: Block, SETUP: tl.constexpr) -> tl.tensor:
    """For each point."""
    found = block.rows < 0
    for k in range(_inputs_at_run_time(SETUP)):
        x = tl.load(block.X + block.rows * SETUP.inputs + k)
        found |= x != x
    return found
