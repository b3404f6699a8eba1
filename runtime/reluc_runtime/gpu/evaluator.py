"""Choosing a back end for points on a device.

| back end | serves                                                         | how                                    |
|----------|----------------------------------------------------------------|----------------------------------------|
| whole    | a max, a min, a max of mins, or the values of a log-sum-exp    | one kernel, and the host never waits   |
| shortcut | a plain max or min, where the kernels are absent or no quicker | torch's product, and one reduction     |
| staged   | all else                                                       | the head in a kernel if there are any, |
|          |                                                                | and the tail in torch                  |
"""

import functools
import warnings
from typing import TYPE_CHECKING

import torch

from reluc_runtime.cpu.index import Index
from reluc_runtime.gpu import card
from reluc_runtime.gpu.in_torch import Shortcut, Staged
from reluc_runtime.gpu.job import Job, whole_job
from reluc_runtime.staged.ops import GRADIENT, VALUE, WINNER, Want
from reluc_runtime.staged.stages import Stages

if TYPE_CHECKING:
    from reluc_runtime.gpu.in_kernels import Kernels

SMALL_TABLE = 1 << 19  # Torch makes and reduces so many values in about the time that it takes to launch two kernels.


class DeviceEvaluator:
    """A plan in one type on one device. `index` is the CPU's cell index for that type, if the plan can have one."""

    def __init__(self, stages: Stages, index: Index | None, dtype: torch.dtype, device: torch.device) -> None:
        self.plan = stages.plan
        self.index = index
        self.dtype = dtype
        self.device = device
        self.staged = Staged(stages, dtype, device)
        self.shortcut = Shortcut(self.plan, dtype, device) if self.plan.sign else None
        self._is_cuda = device.type == "cuda"

    def run(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        """The values, winners or gradients at C-ordered (n, inputs) points. One output has no axis of its own."""
        if X.shape[0] == 0:
            return self._for_no_points(X, want)
        if self._is_cuda and torch.cuda.current_device() != self.device.index:
            with torch.cuda.device(self.device):  # Triton launches on the current device, wherever the tensors are.
                return self.run(X, want)
        try:
            return self._run(X, want)
        except card.CannotLaunchError as error:
            reason = str(error).strip().rpartition("\n")[2]
            warnings.warn(f"reluc is using torch's slower operations, as Triton failed: {reason}", stacklevel=2)
            self.kernels = None
            return self._run(X, want)

    def _run(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        kernels = self.kernels
        shortcut = self.shortcut
        if want is GRADIENT and self.plan.head.tau is not None:  # It is a product with every piece's share.
            kernels = None

        if kernels is not None and kernels.job.is_whole:
            if want is VALUE and shortcut is not None and _is_quicker(shortcut, kernels, X):
                return shortcut.value(X)
            return kernels.whole(X, want)
        if shortcut is None:
            return self.staged.mend(X, want, self.staged.run(X, want, kernels))
        results = shortcut.run(X, want)
        return self.staged.mend(X, want, results) if shortcut.needs_mending else results

    @functools.cached_property
    def kernels(self) -> "Kernels | None":
        """For the whole plan if they suit it, and else for its head."""
        found = card.card_for_kernels(self.device)
        if found is None:
            return None
        from reluc_runtime.gpu.in_kernels import Kernels, split_into_parts  # It loads Triton.

        for job in (whole_job(self.plan), Job(self.plan.head)):
            if job is not None and job.head.groups:
                parts = split_into_parts(job, self.dtype == torch.float32, found)
                if parts:
                    return Kernels(job, parts, self.index, self.dtype, self.device)
        return None

    def _for_no_points(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        shape = (0, len(self.plan.outputs), self.plan.inputs) if want is GRADIENT else (0, len(self.plan.outputs))
        return X.new_empty(shape, dtype=torch.int64 if want is WINNER else None).squeeze(1)


def _is_quicker(shortcut: Shortcut, kernels: "Kernels", X: torch.Tensor) -> bool:
    """Whether torch's two launches give the values sooner than the kernels would."""
    if shortcut.needs_mending:
        return False
    if kernels.stored:
        return True
    return X.shape[0] * shortcut.pieces <= SMALL_TABLE and not kernels.takes_one_launch(X)
