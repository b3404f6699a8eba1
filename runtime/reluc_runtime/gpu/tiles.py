"""How the kernels cut up their work.

Triton runs many *programs* at once. Each takes a block of points through some pieces, a block of pieces at a time.
The values of a block of pieces at a block of points are a *tile*, and it lives in registers. There are five ways to it:

| way      | the tile is                                                           | inputs in float32 | in float64 |
|----------|-----------------------------------------------------------------------|-------------------|------------|
| `fma`    | a sum of one outer product for each input                             | up to 3           | up to 7    |
| `split`  | three TF32 products on the tensor cores, of slopes split beforehand   | up to 64          |            |
| `tf32x3` | the same, but Triton splits the slopes, which halves what is fetched  | up to 128         |            |
| `dot`    | one product on the tensor cores                                       |                   | up to 128  |
| `stored` | read from torch's own product                                         | more              | more       |
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from reluc_runtime.base.types import Array

Way: TypeAlias = Literal["fma", "split", "tf32x3", "dot", "stored"]

LEAST_DOT = 16  # The shortest side of a product on the tensor cores.
LARGEST_TO_SPLIT = 2.0**127  # Rounding a larger float32 to TF32 may give infinity.
FLOAT64_TENSOR_CORES = ((8, 0), (9, 0))  # The compute capabilities on which Triton uses them.

ENOUGH_PROGRAMS = 512  # Fewer leave much of a large card idle.
STORED_ENTRIES = 2048  # In a tile that is read from memory.


class Card(NamedTuple):
    capability: tuple[int, int]
    shared_bytes: int  # The most shared memory that one program may use.


@dataclass(frozen=True)
class Tile:
    way: Way
    points: int
    pieces: int
    warps: int
    stages: int  # So many blocks of pieces are on their way from memory at once.


class Choice(NamedTuple):
    most_inputs: int
    shared_kib: int  # The least that a card must have.
    tile: Tile


# The first that fits is taken. For each number of inputs, the first was the quickest on an H100.
# Smaller cards have no `tf32x3` tile, since on their tensor cores it overflows the registers.
FLOAT32_CHOICES = (
    Choice(3, 48, Tile("fma", points=512, pieces=8, warps=4, stages=3)),
    Choice(16, 99, Tile("split", points=64, pieces=128, warps=4, stages=3)),
    Choice(32, 99, Tile("split", points=128, pieces=64, warps=8, stages=2)),
    Choice(64, 163, Tile("split", points=128, pieces=64, warps=8, stages=2)),
    Choice(64, 99, Tile("split", points=64, pieces=32, warps=4, stages=2)),
    Choice(128, 227, Tile("tf32x3", points=64, pieces=64, warps=4, stages=1)),
)
FLOAT64_CHOICES = (
    Choice(7, 48, Tile("fma", points=1024, pieces=4, warps=4, stages=3)),
    Choice(64, 163, Tile("dot", points=128, pieces=32, warps=4, stages=3)),
    Choice(128, 227, Tile("dot", points=128, pieces=64, warps=8, stages=2)),
    Choice(128, 163, Tile("dot", points=64, pieces=16, warps=4, stages=2)),
)


@dataclass(frozen=True)
class Setup(Tile):
    """All that is fixed when a kernel is compiled. In a kernel, an `if` on one of these costs nothing."""

    inputs: int
    smooth: bool  # The groups are log-sum-exps.
    winners: bool  # Whether to find and store them.
    values: bool  # Whether to store them.
    sign: int  # They are multiplied by it.
    bundled: bool = False  # Each column of a tile is a group of its own; see tables.py.
    nested: bool = False  # The result is the max of the negated groups.

    @property
    def padded_inputs(self) -> int:
        return padded_inputs(self.inputs)

    @property
    def piece_axis(self) -> int:
        """A tile is [pieces, points] for `fma`, which gives each thread all the pieces of its points."""
        return 0 if self.way == "fma" else 1

    @property
    def point_axis(self) -> int:
        return 1 - self.piece_axis


def padded_inputs(inputs: int) -> int:
    """The length of a product on the tensor cores."""
    return max(LEAST_DOT, _power_of_two(inputs))


def choose_tile(A: Array, longest: int, is_float32: bool, card: Card) -> Tile:
    """The tile for groups of these slopes, of which the longest has so many pieces."""
    for choice in FLOAT32_CHOICES if is_float32 else FLOAT64_CHOICES:
        fits = A.shape[1] <= choice.most_inputs and choice.shared_kib << 10 <= card.shared_bytes
        if fits and _can_multiply(choice.tile.way, A, card):
            no_longer = max(2 * LEAST_DOT, _power_of_two(longest))
            return replace(choice.tile, pieces=min(choice.tile.pieces, no_longer))
    # About eight tiles cover a group. So little of the product is padding, and few points need no segments.
    pieces = int(np.clip(_power_of_two(longest) // 8, 32, STORED_ENTRIES // 2))
    return Tile("stored", points=STORED_ENTRIES // pieces, pieces=pieces, warps=4, stages=3)


def _can_multiply(way: Way, A: Array, card: Card) -> bool:
    if way == "dot":
        return card.capability in FLOAT64_TENSOR_CORES
    return way == "fma" or bool(abs(A).max() < LARGEST_TO_SPLIT)


def for_bundles(tile: Tile, groups: int) -> Tile:
    """A smaller tile, since with a group in each column, every entry keeps a running result in registers."""
    if tile.way == "fma":
        return replace(tile, points=tile.points // 2)
    pieces = LEAST_DOT if groups <= LEAST_DOT else 2 * LEAST_DOT
    return replace(tile, points=64, pieces=pieces, warps=4)


def count_segments(setup: Setup, steps: int, programs: int) -> int:
    """Into how many parts to cut a run of `steps` tiles, where there would otherwise be so many programs."""
    short_run = _steps_in_a_launch(setup)
    if steps <= short_run:  # Joining the parts takes another launch, which it would not repay.
        return 1
    shortest_segment = max(1, short_run // 4)
    return max(1, min(ENOUGH_PROGRAMS // programs, steps // shortest_segment))


def _steps_in_a_launch(setup: Setup) -> int:
    """About how many tiles one program gets through in the time that the host takes to launch a kernel."""
    if setup.way == "fma":
        return 16
    if setup.way == "stored":
        return 8
    return 128 // setup.padded_inputs


def _power_of_two(count: int) -> int:
    """The least one that is no smaller."""
    return 1 << (count - 1).bit_length()
