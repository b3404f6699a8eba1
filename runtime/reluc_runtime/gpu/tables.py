"""A head's pieces in the order in which the kernels read them, a tile's width at a time.

Large groups lie *in turn*, each padded to whole tiles. Small ones would be mostly padding that way. So they are
*bundled*: each column of a tile belongs to a group of its own, and a bundle has as many tiles as its longest group.

>>> offsets = np.array([0, 3, 5])
>>> in_turn(offsets, np.array([0, 1]), width=2).rows.reshape(-1, 2).tolist()
[[0, 1], [2, -1], [3, 4]]
>>> bundled(offsets, np.array([0, 1]), width=2).rows.reshape(-1, 2).tolist()
[[3, 0], [4, 1], [-1, 2]]
"""

from typing import NamedTuple

import numpy as np
import torch

from reluc_runtime.base.ragged import offsets_of, owners, ranks, spans
from reluc_runtime.base.types import Array
from reluc_runtime.gpu.job import MOST_NUMBERS
from reluc_runtime.gpu.tiles import Way, padded_inputs
from reluc_runtime.plan import Head

PADDING = -1
ALIGNMENT = 16  # Triton fetches several numbers at once from a table whose length is a multiple of it.
STARTING_COST = 64  # What a program spends before and after its pieces, in pieces.
LONGEST_BUNDLED = 256  # A bundle is never cut into segments, so few points would wait for a longer one.

# Adding the first to the bits of a float32, and keeping those of the second, rounds it to TF32's 10 bits of fraction.
TF32_HALF = 1 << 12
TF32_BITS = -(1 << 13)


class Layout(NamedTuple):
    rows: Array  # The head's row in each place, or PADDING.
    starts: Array  # The first place of each group, or each bundle; and where the last one ends.
    groups: Array  # The head's group for each group in turn, or for each column of each bundle.


def in_turn(offsets: Array, groups: Array, width: int) -> Layout:
    sizes = np.diff(offsets)[groups]
    starts = offsets_of(_rounded_up(sizes, width))
    rows = np.full(starts[-1], PADDING)
    rows[spans(starts[:-1], sizes)] = spans(offsets[groups], sizes)
    return Layout(rows, starts, groups)


def bundled(offsets: Array, groups: Array, width: int) -> Layout:
    """Groups of about one size share a bundle. The last bundle is filled up with its last group."""
    groups = groups[np.diff(offsets)[groups].argsort(kind="stable")]
    groups = np.pad(groups, (0, -len(groups) % width), mode="edge")
    sizes = np.diff(offsets)[groups]
    starts = offsets_of(width * sizes[width - 1 :: width])
    bundle, column = np.divmod(owners(offsets_of(sizes)), width)  # For each piece.
    rows = np.full(starts[-1], PADDING)
    rows[starts[bundle] + width * ranks(sizes) + column] = spans(offsets[groups], sizes)
    return Layout(rows, starts, groups)


def cost_in_turn(sizes: Array, width: int) -> int:
    """The work for each point, in pieces."""
    return int((_rounded_up(sizes, width) + STARTING_COST).sum())


def cost_bundled(sizes: Array, width: int) -> int:
    """The same for groups in bundles."""
    sizes = np.sort(sizes)
    last_columns = np.minimum(np.arange(0, len(sizes), width) + width, len(sizes)) - 1
    return int(width * sizes[last_columns].sum()) + STARTING_COST * bool(len(sizes))


def cost_of_split(sizes: Array, is_small: Array, width_in_turn: int, width_bundled: int) -> int:
    """The same with the small groups in bundles, and the others in turn."""
    return cost_bundled(sizes[is_small], width_bundled) + cost_in_turn(sizes[~is_small], width_in_turn)


def which_to_bundle(sizes: Array, width_in_turn: int, width_bundled: int) -> Array:
    """The groups up to whichever size makes the least work."""
    limits = [0] + [1 << power for power in range(LONGEST_BUNDLED.bit_length())]
    splits = [sizes <= limit for limit in limits]
    return min(splits, key=lambda is_small: cost_of_split(sizes, is_small, width_in_turn, width_bundled))


def _rounded_up(sizes: Array, width: int) -> Array:
    return -(-sizes // width) * width


class Tables:
    """A layout's pieces on a device. Padding is the constant -inf, which counts in no max and in no log-sum-exp."""

    def __init__(self, head: Head, layout: Layout, way: Way, dtype: torch.dtype, device: torch.device) -> None:
        self.layout = layout
        self.device = device
        self._rows = np.pad(layout.rows, (0, -len(layout.rows) % ALIGNMENT), constant_values=PADDING)
        self.length = len(self._rows)
        is_real = self._rows != PADDING

        A = torch.tensor(np.where(is_real[:, None], head.A[self._rows], 0.0), dtype=dtype, device="cpu")
        self.A = A.to(device)
        self.b = torch.tensor(np.where(is_real, head.b[self._rows], -np.inf), dtype=dtype, device=device)
        self.weights = self.A.T if way == "stored" else _for_tiles(A, way).to(device)
        self.starts = self.integers(layout.starts)
        self.groups = self.integers(layout.groups)

        # For each of the head's groups, 1 / tau. A product is quicker than a division.
        tau = np.ones(head.groups) if head.tau is None else head.tau
        self.sharpness = torch.tensor(1 / np.maximum(tau, torch.finfo(dtype).tiny), dtype=dtype, device=device)

    def labels(self, by_row: Array) -> torch.Tensor:
        """The labels of the head's rows, put in the layout's order. Padding loses every tie."""
        return self.integers(np.where(self._rows == PADDING, MOST_NUMBERS, by_row[self._rows]))

    def integers(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.int32, device=self.device)


def _for_tiles(A: torch.Tensor, way: Way) -> torch.Tensor:
    """The slopes as products.py reads them."""
    if way == "fma":
        return A.T.contiguous()
    A = torch.nn.functional.pad(A, (0, padded_inputs(A.shape[1]) - A.shape[1]))
    if way != "split":
        return A
    high = ((A.view(torch.int32) + TF32_HALF) & TF32_BITS).view(torch.float32)
    return torch.cat([high, A - high])
