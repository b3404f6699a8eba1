"""Evaluating a plan on torch tensors, on the device where they are."""

import importlib.util
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import sparse

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.staged.ops import Result, Want
from reluc_runtime.staged.stages import Stages

BATCH_VALUES = 1 << 26  # The most numbers to hold at once.
DENSE_SHARE = 16  # A dense product is quicker while at least one weight in so many is nonzero.


class TorchOps:
    """`Ops` for torch tensors of one floating-point type, on one device."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype = dtype
        self.device = device
        self._constants: dict[int, torch.Tensor] = {}

    def constant(self, array: Array) -> torch.Tensor:
        if id(array) not in self._constants:
            tensor = torch.tensor(np.array(array, order="C"))
            self._constants[id(array)] = tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)
        return self._constants[id(array)]

    def for_each_point(self, constant: Array, X: torch.Tensor) -> torch.Tensor:
        return self.constant(constant).expand(len(constant), len(X), *constant.shape[2:])

    def table(self, X: torch.Tensor, weights: Array) -> torch.Tensor:
        matrix = self.constant(weights)
        return torch.addmm(matrix[-1], X, matrix[:-1])

    def product(self, weights: sparse.csr_array, values: torch.Tensor) -> torch.Tensor:
        if id(weights) not in self._constants:
            self._constants[id(weights)] = _as_tensor(weights).to(self.device, self.dtype)
        matrix = self._constants[id(weights)]
        if weights.shape == (1, 1) and not matrix.is_sparse:  # As in every min. Scaling is quicker than a product.
            return matrix * values
        return matrix @ values

    def take(self, values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return values[rows]

    def concat(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(parts))

    def transpose(self, values: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
        return values.permute(axes)

    def max(self, values: torch.Tensor, axis: int, keepdims: bool = False) -> torch.Tensor:
        return values.amax(axis, keepdims)

    def min(self, values: torch.Tensor, axis: int) -> torch.Tensor:
        return values.amin(axis)

    def sum(self, values: torch.Tensor, axis: int, keepdims: bool = False) -> torch.Tensor:
        return values.sum(axis, keepdims)

    def argmax(self, values: torch.Tensor, axis: int) -> torch.Tensor:
        return values.argmax(axis)

    def argmin(self, values: torch.Tensor, axis: int) -> torch.Tensor:
        return values.argmin(axis)

    def exp(self, values: torch.Tensor) -> torch.Tensor:
        return values.exp()

    def log(self, values: torch.Tensor) -> torch.Tensor:
        return values.log()

    def equal(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left == right

    def where(self, condition: torch.Tensor, if_true: torch.Tensor, if_false: torch.Tensor) -> torch.Tensor:
        return torch.where(condition, if_true, if_false)


def _as_tensor(weights: sparse.csr_array) -> torch.Tensor:
    """The weights as a dense or a sparse tensor, whichever multiplies quicker."""
    rows, columns = weights.shape
    if rows * columns <= DENSE_SHARE * weights.nnz:
        return torch.tensor(weights.toarray())
    entries = weights.tocoo()
    places = torch.tensor(np.array(entries.coords))
    return torch.sparse_coo_tensor(places, torch.tensor(entries.data), weights.shape, check_invariants=True)


class DeviceEvaluator:
    """A plan in one type on one device. Its methods take (n, inputs) points, as those of the CPU's `Evaluator` do."""

    def __init__(self, stages: Stages, dtype: torch.dtype, device: torch.device) -> None:
        self.stages = stages
        self.plan = stages.plan
        self.ops = TorchOps(dtype, device)
        self.uses_triton = device.type == "cuda" and importlib.util.find_spec("triton") is not None

    def value(self, X: torch.Tensor) -> torch.Tensor:
        """As (n, outputs)."""
        want = Want()
        values = X.new_empty((len(X), len(self.plan.outputs)))
        for rows in self._batches(len(X), want):
            values[rows] = self._run(X[rows], want).value.transpose(0, 1)
        return values.masked_fill_(_has_nan(X)[:, None], torch.nan)

    def winner(self, X: torch.Tensor) -> torch.Tensor:
        """As (n, outputs), with -1 for a point that holds a NaN."""
        want = Want(winner=True)
        winners = X.new_empty((len(X), len(self.plan.outputs)), dtype=torch.int64)
        for rows in self._batches(len(X), want):
            winners[rows] = self._run(X[rows], want).winner.transpose(0, 1)
        return winners.masked_fill_(_has_nan(X)[:, None], -1)

    def gradient(self, X: torch.Tensor) -> torch.Tensor:
        """As (n, outputs, inputs). At a tie it is the winner's, if there is one."""
        want = Want(winner=self.plan.no_winner is None, gradient=True)
        gradients = X.new_empty((len(X), len(self.plan.outputs), self.plan.inputs))
        for rows in self._batches(len(X), want):
            gradients[rows] = self._run(X[rows], want).gradient.transpose(0, 1)
        return gradients.masked_fill_(_has_nan(X)[:, None, None], torch.nan)

    def _has_kernel(self, want: Want) -> bool:
        """Whether Triton computes the head. Its kernel does everything but the gradient of a log-sum-exp."""
        head = self.plan.head
        return self.uses_triton and head.groups > 0 and (head.tau is None or not want.gradient)

    def _batches(self, count: int, want: Want) -> Iterator[slice]:
        size = self.stages.size(want)
        if not self._has_kernel(want):
            size += len(self.plan.head.b)  # Without the kernel, the value of every piece is stored.
        return batches(count, BATCH_VALUES // size)

    def _run(self, X: torch.Tensor, want: Want) -> Result[torch.Tensor]:
        head = self._head_by_kernel(X, want) if self._has_kernel(want) else self.stages.head(self.ops, X, want)
        return self.stages.run(self.ops, X, want, head)

    def _head_by_kernel(self, X: torch.Tensor, want: Want) -> Result[torch.Tensor]:
        from reluc_runtime.gpu import scan  # It loads Triton.

        head = self.plan.head
        return scan(
            X,
            A=self.ops.constant(head.A),
            b=self.ops.constant(head.b),
            offsets=self.ops.constant(head.offsets),
            tau=None if head.tau is None else self.ops.constant(head.tau),
            winner=not want.only_values,
        )


def _has_nan(X: torch.Tensor) -> torch.Tensor:
    """Which points hold a NaN. The results may not show it, since an output need not use every input."""
    return X.isnan().any(dim=1)
