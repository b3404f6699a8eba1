"""The back ends that need only torch: the stages, which run any plan, and a shortcut for a plain max or min."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import torch

from reluc_runtime.base.actions import NO_WINNER
from reluc_runtime.base.ragged import batches
from reluc_runtime.gpu import card
from reluc_runtime.gpu.tiles import LARGEST_TO_SPLIT
from reluc_runtime.plan import Plan
from reluc_runtime.staged.ops import Result, Want
from reluc_runtime.staged.stages import Stages
from reluc_runtime.staged.torch import SparseTorchOps, TorchOps

BATCH_VALUES = 1 << 26  # The most numbers to hold at once.
TYPES = (torch.float32, torch.float64)


class HeadKernels(Protocol):
    """What computes the head, if torch should not."""

    stored: int  # The pieces whose values it holds for each point.

    def head(self, X: torch.Tensor, want: Want) -> Result[torch.Tensor]: ...


def in_batches(run: Callable[[torch.Tensor], torch.Tensor], X: torch.Tensor, size: int) -> torch.Tensor:
    """`run(X)`, for at most so many points at a time."""
    n = X.shape[0]
    if n <= max(1, size):
        return run(X)
    first, *others = batches(n, size)
    part = run(X[first])
    results = part.new_empty((n, *part.shape[1:]))
    results[first] = part
    for rows in others:
        results[rows] = run(X[rows])
    return results


class Staged:
    """A plan's stages, run in torch on batches of points. One output has no axis of its own."""

    def __init__(self, stages: Stages, dtype: torch.dtype, device: torch.device) -> None:
        self.stages = stages
        self.plan = stages.plan
        self.dtype = dtype
        self._ops = {kind: TorchOps(kind, device) for kind in TYPES}
        self._sparse_ops = {kind: SparseTorchOps(kind, device) for kind in TYPES}

    def run(self, X: torch.Tensor, want: Want, kernels: HeadKernels | None = None) -> torch.Tensor:
        """The values, winners or gradients; they are right only at ordinary points. `kernels` compute the head."""
        return self._in_batches(self._ops, X, want, kernels)

    def mend(self, X: torch.Tensor, want: Want, results: torch.Tensor) -> torch.Tensor:
        """Overwrite the results at points that are NaN, infinite, or too large for the tensor cores.

        Asking whether there are any makes the host wait. Where it may not, those points get no result.
        """
        largest = LARGEST_TO_SPLIT if self.dtype == torch.float32 else torch.inf
        may_wait = card.can_read(X)
        if may_wait and torch.linalg.vector_norm(X, torch.inf).item() < largest:
            return results
        is_odd = ~(X.abs() < largest).all(dim=1)
        if not may_wait:
            return _undefined_at(is_odd, results)
        is_nan = X.isnan().any(dim=1)  # The results may not show it, since an output need not use every input.
        rows = (is_odd & ~is_nan).nonzero()[:, 0]
        if len(rows):
            results[rows] = self._in_batches(self._sparse_ops, X[rows], want, kernels=None)
        return _undefined_at(is_nan, results)

    def _in_batches(
        self, ops: Mapping[torch.dtype, TorchOps], X: torch.Tensor, want: Want, kernels: HeadKernels | None
    ) -> torch.Tensor:
        if want.gradient:  # At a tie it is the winner's, if there is one.
            want = Want(winner=self.plan.no_winner is None, gradient=True)
        size = self.stages.size(want) + (len(self.plan.head.b) if kernels is None else kernels.stored)
        run = functools.partial(self._run_batch, ops[card.full_precision_type(X)], want, kernels)
        with _without_autocast(X.device):
            return in_batches(run, X, BATCH_VALUES // size)

    def _run_batch(self, ops: TorchOps, want: Want, kernels: HeadKernels | None, X: torch.Tensor) -> torch.Tensor:
        points = X.to(ops.dtype)
        if kernels is None:
            head = self.stages.head(ops, points, want)
        else:
            values, rows, _ = kernels.head(X, want)
            head = Result(values.to(ops.dtype), rows)
        result = self.stages.run(ops, points, want, head)

        wanted = result.gradient if want.gradient else result.winner if want.winner else result.value
        wanted = wanted.transpose(0, 1).squeeze(1)
        # A copy, since an output may be a view of the points or of a constant. Autograd forbids changing any view.
        kind = self.dtype if wanted.is_floating_point() else wanted.dtype
        results = X.new_empty(wanted.shape, dtype=kind).copy_(wanted)
        if not want.only_values:
            _undefined_at(result.value.T.squeeze(1).isnan(), results)
        return results


def _undefined_at(flags: torch.Tensor, results: torch.Tensor) -> torch.Tensor:
    """Mark results as NaN, or as having no winner. The flags are for their leading axes."""
    flags = flags.reshape(flags.shape + (1,) * (results.dim() - flags.dim()))
    return results.masked_fill_(flags, torch.nan if results.is_floating_point() else NO_WINNER)


def _without_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Autocast is set for each thread, so this disturbs no other."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


class Shortcut:
    """A plain max or min, by torch's own product and one reduction."""

    def __init__(self, plan: Plan, dtype: torch.dtype, device: torch.device) -> None:
        head = plan.head
        A = torch.tensor(np.ascontiguousarray(plan.sign * head.A), dtype=dtype, device=device)
        self.pieces = len(head.b)
        # A slope of 0 must ignore an infinite input, and the product would give NaN. Else all points come out right.
        self.needs_mending = bool((abs(head.A) < torch.finfo(dtype).tiny).any())
        self._is_max = plan.sign > 0
        self._A = A
        self._weights = A.T
        self._b = torch.tensor(plan.sign * head.b, dtype=dtype, device=device)
        self._numbers = torch.tensor(head.numbers, device=device)

    def value(self, X: torch.Tensor) -> torch.Tensor:
        return in_batches(self._value, X, BATCH_VALUES // self.pieces)

    def run(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        if want.only_values:
            return self.value(X)
        by_row = self._A if want.gradient else self._numbers
        return in_batches(functools.partial(self._of_winner, by_row), X, BATCH_VALUES // self.pieces)

    def _value(self, X: torch.Tensor) -> torch.Tensor:
        table = card.product(X, self._weights, self._b)
        return table.amax(1) if self._is_max else table.amin(1)

    def _of_winner(self, by_row: torch.Tensor, X: torch.Tensor) -> torch.Tensor:
        table = card.product(X, self._weights, self._b)
        values, rows = table.max(1) if self._is_max else table.min(1)
        return _undefined_at(values.isnan(), by_row[rows])
