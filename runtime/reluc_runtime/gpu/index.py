"""The cell index on a GPU. The CPU's `Index` decides when it pays, and builds it; this keeps a copy of its grids."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.cpu.index import SAMPLE, Index
from reluc_runtime.gpu import card, lookup
from reluc_runtime.gpu.job import Job
from reluc_runtime.gpu.launch import Launcher
from reluc_runtime.gpu.scans import divide_up, setup_for
from reluc_runtime.gpu.tables import Tables, in_turn
from reluc_runtime.gpu.tiles import Tile
from reluc_runtime.staged.ops import Want

if TYPE_CHECKING:
    from reluc_runtime.cpu.grid import Grid

# One warp serves a block of points. The pieces of a tile count only where it has to scan.
BLOCK = Tile("fma", points=32, pieces=16, warps=1, stages=1)
ONE_POINT = Tile("fma", points=1, pieces=256, warps=1, stages=1)

SPEED_UP = 256  # About how much quicker a large card scans than the CPU, so how much less a point earns there.
LOOKING_COST = 500  # For each member of a point's cell, in multiply-adds of the card's scan.

# The host waits for a sample of the points only after so many multiply-adds of scanning.
FIRST_REVIEW = 1 << 42  # Some tenths of a second, since building may have to load numba.
WHILE_GROWING = 1 << 39
ONCE_COMPLETE = 1 << 45


@dataclass(frozen=True, eq=False)
class Copy:
    """The grids on the device."""

    grids: list["Grid"]
    tables: Tables
    arguments: tuple[torch.Tensor | int, ...]  # Those of the kernel that describe the grids.
    launchers: dict[Want, Launcher]


class DeviceIndex:
    """A job by lookup, in one type on one device."""

    def __init__(self, job: Job, index: Index, dtype: torch.dtype, device: torch.device) -> None:
        self.job = job
        self.index = index
        self.dtype = dtype
        self.device = device
        self._unreported = 0  # Points that have not yet been counted towards the index.
        self._copy: Copy | None = None
        self._recorded: set[Copy] = set()  # A CUDA graph goes on reading these, so they are never freed.

    @property
    def useful(self) -> bool:
        """Whether a lookup beats the scan. Scattered reads cost a GPU more than they do the CPU."""
        index = self.index
        return index.useful and LOOKING_COST * sum(grid.crowding for grid in index.grids) < index.scan_cost

    def look_up(self, X: torch.Tensor, want: Want, values: torch.Tensor, winners: torch.Tensor) -> bool:
        """Fill in whichever results are wanted, unless these points are better scanned. Says whether it did."""
        copy = self._up_to_date(X, want) if card.can_read(X) else self._to_record(want)
        if copy is None:
            return False
        n = X.shape[0]
        copy.launchers[want](divide_up(n, BLOCK.points) * len(copy.grids), X, values, winners, n)
        return True

    def prepare(self, X: torch.Tensor) -> bool:
        """Count these points towards the index, and say whether to look them up in it."""
        self._unreported += X.shape[0]
        if self._unreported * self.index.scan_cost >= self._work_between_reviews():
            sample = X[:: max(1, X.shape[0] // SAMPLE)].cpu().numpy()
            self.index.review(sample, self._unreported / SPEED_UP)
            self._unreported = 0
        return self.useful

    def _work_between_reviews(self) -> int:
        if not self.index.grids:
            return FIRST_REVIEW
        return ONCE_COMPLETE if self.index.complete else WHILE_GROWING

    def _up_to_date(self, X: torch.Tensor, want: Want) -> Copy | None:
        if not self.prepare(X):
            return None
        copy = self._copy
        if copy is None or copy.grids is not self.index.grids:
            copy = self._copy = self._copied(self.index.grids)
        if want not in copy.launchers:
            copy.launchers[want] = self._launcher(copy, want)
        return copy

    def _to_record(self, want: Want) -> Copy | None:
        """Nothing can be copied or compiled while a CUDA graph is recorded, so it does as the calls before it did."""
        copy = self._copy
        if copy is None or want not in copy.launchers:
            return None
        self._recorded.add(copy)
        return copy

    def _copied(self, grids: list["Grid"]) -> Copy:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)  # Another stream may still be reading the last copy.
        head = self.job.head
        layout = in_turn(head.offsets, np.arange(head.groups), ONE_POINT.pieces)
        tables = Tables(head, layout, "fma", self.dtype, self.device)

        frames = np.array([[grid.lo, grid.scale, grid.shape] for grid in grids])[:, :, : head.A.shape[1]]
        first_cells = offsets_of([grid.cells for grid in grids])
        offsets = offsets_of(np.concatenate([np.diff(grid.offsets) for grid in grids]))
        members = np.concatenate([start + grid.members for start, grid in zip(layout.starts, grids)])
        arguments = (
            torch.tensor(np.ascontiguousarray(frames), device=self.device),
            tables.integers(first_cells),
            tables.integers(offsets),
            tables.integers(members),
            self.index.longest,
            torch.cat([tables.A, tables.b[:, None]], dim=1),
        )
        return Copy(grids, tables, arguments, launchers={})

    def _launcher(self, copy: Copy, want: Want) -> Launcher:
        tables = copy.tables
        labels = tables.labels(self.job.labels(want))
        for_scanning = (tables.weights, tables.A, tables.b, labels, tables.length, tables.starts)
        fixed = (*copy.arguments, *for_scanning, setup_for(self.job, ONE_POINT, want))
        return Launcher(lookup.look_up, fixed, setup_for(self.job, BLOCK, want))
