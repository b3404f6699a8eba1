"""A job on a card that Triton serves: by the cell index if that pays, and else by scanning."""

import functools
import sys
from typing import NamedTuple

import numpy as np
import torch

from reluc_runtime.cpu.index import Index
from reluc_runtime.gpu import in_torch, kernels, tables
from reluc_runtime.gpu.index import DeviceIndex
from reluc_runtime.gpu.job import Job
from reluc_runtime.gpu.launch import Launcher
from reluc_runtime.gpu.scans import Scan, divide_up, setup_for
from reluc_runtime.gpu.tables import Tables
from reluc_runtime.gpu.tiles import Card, Tile, choose_tile, for_bundles, padded_inputs
from reluc_runtime.staged.ops import GRADIENT, VALUE, Result, Want

GATHERING = Tile("stored", points=1024, pieces=1, warps=4, stages=1)
MOST_ENTRIES = 1 << 30  # In a table, so that its places fit in int32 even when it is split.
MOST_WASTE = 2  # A nested job bundles every group, which may be so many times the work of the best layout.


class Part(NamedTuple):
    """Some groups that one launch scans."""

    tile: Tile
    layout: tables.Layout
    is_bundled: bool


def split_into_parts(job: Job, is_float32: bool, card: Card) -> list[Part]:
    """The small groups bundled, and the large ones in turn. There are no parts if the kernels do not suit the job."""
    head = job.head
    sizes = np.diff(head.offsets)
    tile = choose_tile(head.A, int(sizes.max()), is_float32, card)
    small_tile = for_bundles(tile, head.groups)
    is_small = tables.which_to_bundle(sizes, tile.pieces, small_tile.pieces)
    if job.is_nested:
        least = tables.cost_of_split(sizes, is_small, tile.pieces, small_tile.pieces)
        is_wasteful = tables.cost_bundled(sizes, small_tile.pieces) > MOST_WASTE * least
        if is_wasteful or sizes.max() > tables.LONGEST_BUNDLED:
            return []
    if job.is_whole:
        is_small = np.full(head.groups, job.is_nested)

    small = np.flatnonzero(is_small)
    large = np.flatnonzero(~is_small)
    parts = []
    if len(small):
        parts.append(Part(small_tile, tables.bundled(head.offsets, small, small_tile.pieces), is_bundled=True))
    if len(large):
        parts.append(Part(tile, tables.in_turn(head.offsets, large, tile.pieces), is_bundled=False))
    entries = max(len(part.layout.rows) for part in parts) * padded_inputs(head.A.shape[1])
    return parts if entries < MOST_ENTRIES else []


class Kernels:
    """Its methods take C-ordered points, at least one, on the current device."""

    def __init__(
        self, job: Job, parts: list[Part], index: Index | None, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.job = job
        self.dtype = dtype
        self.device = device
        self.index = None if index is None or job.is_nested else DeviceIndex(job, index, dtype, device)
        self._parts = [(part, Tables(job.head, part.layout, part.tile.way, dtype, device)) for part in parts]
        self._scans: dict[Want, list[Scan]] = {}

        # The pieces whose values are stored for each point.
        self.stored = sum(len(part.layout.rows) for part in parts if part.tile.way == "stored")
        self._most_points = max(1, in_torch.BATCH_VALUES // self.stored) if self.stored else sys.maxsize

        # A kernel takes a pointer even to a result that it does not store.
        self._no_values = torch.empty(1, dtype=dtype, device=device)
        self._no_winners = torch.empty(1, dtype=torch.int64, device=device)

    def head(self, X: torch.Tensor, want: Want) -> Result[torch.Tensor]:
        """For a job that is not whole: the groups' values, and perhaps their winning rows, as [groups, n]."""
        shape = (self.job.head.groups, X.shape[0])
        values = X.new_empty(shape)
        if want.only_values:
            self._fill(X, VALUE, values, self._no_winners)
            return Result(values)
        rows = self._no_winners.new_empty(shape)
        self._fill(X, GRADIENT, values, rows)
        return Result(values, rows.clamp_(min=0))  # Even a point with no winner must name a row that exists.

    def whole(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        """For a whole job: its values or its winners as (n,), or its gradients as (n, inputs)."""
        if want is not GRADIENT:
            return self._values_or_winners(X, want)
        gradients = X.new_empty(X.shape)
        programs = divide_up(X.numel(), GATHERING.points)
        self._gather(programs, self._values_or_winners(X, want), gradients, X.shape[0])
        return gradients

    def takes_one_launch(self, X: torch.Tensor) -> bool:
        """Whether a single launch gives the values of a whole job at these points."""
        if self.index is not None and self.index.useful:
            return True
        return not self.stored and self._scans_for(VALUE)[0].segments(X.shape[0]) == 1

    def _values_or_winners(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        n = X.shape[0]
        if n > self._most_points:
            return in_torch.in_batches(functools.partial(self._values_or_winners, want=want), X, self._most_points)
        if want is VALUE:
            values = X.new_empty(n)
            self._fill(X, want, values, self._no_winners)
            return values
        winners = self._no_winners.new_empty(n)
        self._fill(X, want, self._no_values, winners)
        return winners

    def _fill(self, X: torch.Tensor, want: Want, values: torch.Tensor, winners: torch.Tensor) -> None:
        if self.index is not None and self.index.look_up(X, want, values, winners):
            return
        for scan in self._scans_for(want):
            scan.run(X, values, winners)

    def _scans_for(self, want: Want) -> list[Scan]:
        if want not in self._scans:
            self._scans[want] = [Scan(self.job, own, part.tile, want, part.is_bundled) for part, own in self._parts]
        return self._scans[want]

    @functools.cached_property
    def _gather(self) -> Launcher:
        slopes = torch.tensor(np.ascontiguousarray(self.job.slopes()), dtype=self.dtype, device=self.device)
        return Launcher(kernels.gather_slopes, (slopes,), setup_for(self.job, GATHERING, GRADIENT))
