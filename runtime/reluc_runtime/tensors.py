"""Points that are torch tensors: evaluating them on the CPU, and as a step of autograd."""

from typing import Protocol

import torch

from reluc_runtime.base.ragged import batches
from reluc_runtime.cpu.evaluator import Evaluator

BATCH_SLOPES = 1 << 26  # The most entries of the gradient that are held at once.


class TensorEvaluator(Protocol):
    """Takes (n, inputs) points that autograd does not track."""

    def value(self, X: torch.Tensor) -> torch.Tensor:
        """(n, outputs)"""

    def gradient(self, X: torch.Tensor) -> torch.Tensor:
        """(n, outputs, inputs)"""


class HostEvaluator:
    """The numpy evaluator, for tensors on the CPU. They share their memory with its arrays."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator

    def value(self, X: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.evaluator.value(X.numpy()))

    def winner(self, X: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.evaluator.winner(X.numpy()))

    def gradient(self, X: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.evaluator.gradient(X.numpy()))


class _Context(Protocol):
    """What torch carries from `forward` to `backward`."""

    evaluator: TensorEvaluator
    saved_tensors: tuple[torch.Tensor, ...]

    def save_for_backward(self, *tensors: torch.Tensor) -> None: ...


class Differentiable(torch.autograd.Function):
    """`Differentiable.apply(X, evaluator)` gives the values at X. Their derivative in X is the evaluator's gradient."""

    @staticmethod
    def forward(context: _Context, X: torch.Tensor, evaluator: TensorEvaluator) -> torch.Tensor:
        context.save_for_backward(X)
        context.evaluator = evaluator
        return evaluator.value(X.detach())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: _Context, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        (X,) = context.saved_tensors
        slopes_per_point = X.shape[1] * upstream.shape[1]
        result = torch.empty_like(X)
        for rows in batches(len(X), BATCH_SLOPES // slopes_per_point):
            gradient = context.evaluator.gradient(X[rows].detach())
            result[rows] = (upstream[rows, :, None] * gradient).sum(dim=1)
        return result, None
