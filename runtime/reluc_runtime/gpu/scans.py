"""Running the kernels that try every piece."""

from dataclasses import asdict, replace

import numpy as np
import torch

from reluc_runtime.gpu import kernels
from reluc_runtime.gpu.card import product
from reluc_runtime.gpu.job import Job
from reluc_runtime.gpu.launch import Launcher
from reluc_runtime.gpu.tables import Tables
from reluc_runtime.gpu.tiles import ENOUGH_PROGRAMS, Setup, Tile, count_segments
from reluc_runtime.staged.ops import Want

# For `join_segments`, whose "pieces" are segments. Many segments mean few points.
FEW_SEGMENTS = Tile("stored", points=256, pieces=8, warps=4, stages=1)
MANY_SEGMENTS = Tile("stored", points=8, pieces=128, warps=4, stages=1)


def setup_for(job: Job, tile: Tile, want: Want) -> Setup:
    return Setup(
        **asdict(tile),
        inputs=job.head.A.shape[1],
        smooth=job.head.tau is not None,
        winners=not want.only_values,
        values=want.only_values or not job.is_whole,
        sign=job.sign,
        nested=job.is_nested,
    )


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


class Scan:
    """Some of a job's groups, all in turn or all bundled, for one kind of result."""

    def __init__(self, job: Job, tables: Tables, tile: Tile, want: Want, is_bundled: bool) -> None:
        self.tables = tables
        self.setup = replace(setup_for(job, tile, want), bundled=is_bundled)
        labels = tables.labels(job.labels(want))
        fixed = (tables.A, tables.b, labels, tables.length, tables.starts, tables.groups, tables.sharpness)
        self._scan = Launcher(kernels.scan_bundles if is_bundled else kernels.scan_in_turn, fixed, self.setup)
        self._join_few, self._join_many = (
            Launcher(kernels.join_segments, (tables.groups, tables.sharpness), setup_for(job, joining, want))
            for joining in (FEW_SEGMENTS, MANY_SEGMENTS)
        )

        steps = np.diff(tables.layout.starts) // tile.pieces  # The tiles of each group, or of each bundle.
        self._bundles = len(steps) if is_bundled else 0
        self._turns = 1 if is_bundled else len(steps)  # The programs for a block of points, without segments.
        self._steps = int(steps.sum() if is_bundled else steps.max())  # The tiles of the longest of those.
        self._needs_joining = job.is_nested or not is_bundled

    def segments(self, n: int) -> int:
        """With few points, the pieces are shared out among the programs as well."""
        programs = divide_up(n, self.setup.points) * self._turns
        if not self._needs_joining:
            return min(divide_up(ENOUGH_PROGRAMS, programs), self._bundles)
        segments = count_segments(self.setup, self._steps, programs)
        if self._bundles:
            return min(segments, self._bundles)
        return divide_up(self._steps, divide_up(self._steps, segments))  # None is left empty.

    def run(self, X: torch.Tensor, values: torch.Tensor, winners: torch.Tensor) -> None:
        """Fill in these groups' rows of whichever results are wanted."""
        n = X.shape[0]
        weights = product(X, self.tables.weights) if self.setup.way == "stored" else self.tables.weights
        segments = self.segments(n)
        share = self._bundles or divide_up(self._steps, segments)
        programs = divide_up(n, self.setup.points) * self._turns * segments
        if segments == 1 or not self._needs_joining:
            self._scan(programs, X, weights, values, winners, n, segments, share)
            return

        size = self._turns * segments * n
        segment_values = X.new_empty(size)
        segment_winners = winners.new_empty(size) if self.setup.winners else winners
        self._scan(programs, X, weights, segment_values, segment_winners, n, segments, share)
        join = self._join_few if segments <= 2 * FEW_SEGMENTS.pieces else self._join_many
        programs = divide_up(n, join.setup.points) * self._turns
        join(programs, segment_values, segment_winners, values, winners, n, segments)
