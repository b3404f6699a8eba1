"""A plan at points that are a torch tensor: their type, their device, their domain, and autograd."""

import functools
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
import torch

from reluc_runtime.base.arguments import as_result, is_single
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.index import Index
from reluc_runtime.gpu import card
from reluc_runtime.gpu.evaluator import DeviceEvaluator
from reluc_runtime.one_output import OneOutput
from reluc_runtime.staged.ops import GRADIENT, VALUE, Want
from reluc_runtime.staged.stages import Stages
from reluc_runtime.tensor_domain import fits_float32, is_outside, nan_where, require_inside

BATCH_SLOPES = 1 << 26  # The most entries of a gradient that the backward pass holds at once.

# From (n, inputs) points that autograd does not track, to (n, outputs) values or winners, or to their gradients.
# One output has no axis of its own.
Run: TypeAlias = Callable[[torch.Tensor, Want], torch.Tensor]
Choose: TypeAlias = Callable[[int], Array]  # From the number of points to the position of each one's output.


class OnArrays(Protocol):
    """A plan's back ends for numpy arrays of one type."""

    @property
    def stages(self) -> Stages: ...

    @property
    def index(self) -> Index | None: ...

    @property
    def one_output(self) -> OneOutput: ...

    def run(self, X: Array, want: Want) -> Array: ...


class TensorRunner:
    """A plan whose weights have the type `dtype`. `on_arrays` gives its back ends for a type of points."""

    def __init__(
        self, inputs: int, dtype: np.dtype, domain: Box | None, on_arrays: Callable[[np.dtype], OnArrays]
    ) -> None:
        self.inputs = inputs
        self.domain = domain
        self._is_float32 = dtype == np.float32
        self._on_arrays = on_arrays
        self._runs: dict[tuple[torch.dtype, torch.device], Run] = {}

    def run(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        if torch.compiler.is_dynamo_compiling():  # It cannot follow the kernels, nor the building of their tables.
            return torch.compiler.disable(self._run)(X, want)
        _refuse_tracing()
        return self._run(X, want)

    def run_chosen(self, X: torch.Tensor, want: Want, choose: Choose) -> torch.Tensor:
        """One output for each point."""
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._run_checked)(X, want, choose)
        _refuse_tracing()
        return self._run_checked(X, want, choose)

    def _run(self, X: torch.Tensor, want: Want) -> torch.Tensor:
        # On a GPU, a few points take less time than the steps below. So a tensor that is ready skips them.
        run = self._runs.get((X.dtype, X.device))
        is_batch = X.dim() == 2 and X.shape[1] == self.inputs
        if run is not None and is_batch and self.domain is None and not X.requires_grad:
            return run(X.contiguous(), want)
        return self._run_checked(X, want)

    def _run_checked(self, X: torch.Tensor, want: Want, choose: Choose | None = None) -> torch.Tensor:
        if X.is_complex():
            raise Error("points must be real numbers; got a complex tensor")
        if X.layout != torch.strided:
            raise Error("points must be dense; got a sparse tensor. Pass X.to_dense()")
        single = is_single(tuple(X.shape), self.inputs)
        points = X.reshape(1, self.inputs) if single else X
        dtype = torch.float32 if self._is_float32 and fits_float32(X) else torch.float64
        run = self._run_for(dtype, X.device)
        if choose is not None:
            run = self._chosen_run(run, dtype, X.device, choose(len(points)))
        points = self._within_domain(points, dtype).contiguous()
        is_tracked = want is VALUE and points.requires_grad
        results = Differentiable.apply(points, run) if is_tracked else run(points.detach(), want)
        return results[0] if single else results

    def _within_domain(self, X: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """The points in this type. They are checked before the cast, as the slack depends on their own type."""
        if self.domain is None:
            return X.to(dtype)
        if not card.can_read(X):  # A CUDA graph cannot raise an error.
            return nan_where(is_outside(self.domain, X), X.to(dtype))
        require_inside(self.domain, X)
        return X.to(dtype)

    def _arrays_for(self, dtype: torch.dtype) -> OnArrays:
        return self._on_arrays(np.dtype(np.float32 if dtype == torch.float32 else np.float64))

    def _chosen_run(self, run: Run, dtype: torch.dtype, device: torch.device, positions: Array) -> Run:
        """Like `run`, for the outputs at these positions. It keeps a copy of them, for the backward pass."""
        on_arrays = self._arrays_for(dtype)
        if is_served_by_numpy(device):
            return functools.partial(_run_chosen_in_numpy, on_arrays.one_output, positions.copy())
        size = len(on_arrays.stages.plan.outputs)
        return run if size == 1 else functools.partial(_all_and_pick, run, size, torch.tensor(positions, device=device))

    def _run_for(self, dtype: torch.dtype, device: torch.device) -> Run:
        if (dtype, device) not in self._runs:
            require_type(dtype, device)
            on_arrays = self._arrays_for(dtype)
            if is_served_by_numpy(device):
                self._runs[dtype, device] = functools.partial(_run_in_numpy, on_arrays)
            else:
                self._runs[dtype, device] = DeviceEvaluator(on_arrays.stages, on_arrays.index, dtype, device).run
        return self._runs[dtype, device]


def is_served_by_numpy(device: torch.device) -> bool:
    return bool(device.type == "cpu")


def require_type(dtype: torch.dtype, device: torch.device) -> None:
    """Refuse to compute in a type that the device lacks."""
    if device.type == "mps" and dtype == torch.float64:
        raise Error(
            "this call needs float64, which MPS lacks. "
            'Use f.astype("float32") with float32 points, or move the points to the CPU with X.cpu()'
        )


def _run_in_numpy(on_arrays: OnArrays, X: torch.Tensor, want: Want) -> torch.Tensor:
    """For a tensor on the CPU. It shares its memory with an array, so nothing is copied."""
    return torch.from_numpy(as_result(on_arrays.run(X.numpy(), want), single=False))


def _run_chosen_in_numpy(one_output: OneOutput, positions: Array, X: torch.Tensor, want: Want) -> torch.Tensor:
    return torch.from_numpy(one_output.run(X.numpy(), want, positions))


def _all_and_pick(run: Run, size: int, positions: torch.Tensor, X: torch.Tensor, want: Want) -> torch.Tensor:
    """On another device, all `size` outputs are computed, a batch at a time."""
    results_per_point = size * X.shape[1] if want.gradient else size
    batch = max(BATCH_SLOPES // results_per_point, 1)
    parts = []
    for points, chosen in zip(X.split(batch), positions.split(batch)):
        parts.append(run(points, want)[torch.arange(len(points), device=X.device), chosen])
    return torch.cat(parts)


class _Context(Protocol):
    """What torch carries from `forward` to `backward`."""

    run: Run
    saved_tensors: tuple[torch.Tensor, ...]

    def save_for_backward(self, *tensors: torch.Tensor) -> None: ...


class Differentiable(torch.autograd.Function):
    """`Differentiable.apply(X, run)` gives the values at X. Their derivative in X is the plan's own gradient."""

    @staticmethod
    def forward(context: _Context, X: torch.Tensor, run: Run) -> torch.Tensor:
        context.save_for_backward(X)
        context.run = run
        return run(X.detach(), VALUE)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: _Context, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        (X,) = context.saved_tensors
        if upstream.dim() == 1:  # The gradient of one output is no larger than X.
            return upstream[:, None] * context.run(X.detach(), GRADIENT), None
        slopes_per_point = X.shape[1] * upstream.shape[1]
        result = torch.empty_like(X)
        for rows in batches(len(X), BATCH_SLOPES // slopes_per_point):
            gradient = context.run(X[rows].detach(), GRADIENT)
            result[rows] = (upstream[rows, :, None] * gradient).sum(dim=1)
        return result, None


def _refuse_tracing() -> None:
    """A trace cannot see into the kernels. It would record their results at its example as constants."""
    if torch.jit.is_tracing():
        raise Error("torch cannot trace a call of an envelope; put the module from f.to_torch() in its place")
