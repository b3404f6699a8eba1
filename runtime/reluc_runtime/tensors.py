"""A plan at points that are a torch tensor: their type, their device, and autograd."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import torch

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.staged.ops import GRADIENT, VALUE, Want
from reluc_runtime.staged.torch import DeviceEvaluator

BATCH_SLOPES = 1 << 26  # The most entries of a gradient that the backward pass holds at once.

# From (n, inputs) points that autograd does not track, to (n, outputs) values or winners, or to their gradients.
Run: TypeAlias = Callable[[torch.Tensor, Want], torch.Tensor]


def fits_float32(X: torch.Tensor) -> bool:
    """Whether numpy's promotion would keep float32 with this tensor's type."""
    most_bytes = 4 if X.is_floating_point() else 2
    return X.element_size() <= most_bytes


def run_in_numpy(run: Callable[[Array, Want], Array], X: torch.Tensor, want: Want) -> torch.Tensor:
    """For a tensor on the CPU. It shares its memory with an array, so nothing is copied."""
    return torch.from_numpy(run(X.numpy(), want))


def run_on_device(evaluator: DeviceEvaluator, X: torch.Tensor, want: Want) -> torch.Tensor:
    if want.gradient:
        return evaluator.gradient(X)
    if want.winner:
        return evaluator.winner(X)
    return evaluator.value(X)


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
        slopes_per_point = X.shape[1] * upstream.shape[1]
        result = torch.empty_like(X)
        for rows in batches(len(X), BATCH_SLOPES // slopes_per_point):
            gradient = context.run(X[rows].detach(), GRADIENT)
            result[rows] = (upstream[rows, :, None] * gradient).sum(dim=1)
        return result, None
