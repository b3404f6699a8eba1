"""The stages' operations in torch."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse

from reluc_runtime.base.types import Array
from reluc_runtime.staged.numpy import sparse_slopes

DENSE_SHARE = 16  # A dense product is quicker while at least one weight in so many is nonzero.

Multiplier: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


class TorchOps:
    """`Ops` for torch tensors of one floating-point type, on one device."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype = dtype
        self.device = device
        self._constants: dict[int, torch.Tensor] = {}
        self._products: dict[int, Multiplier] = {}

    def constant(self, array: Array) -> torch.Tensor:
        if id(array) not in self._constants:
            tensor = torch.tensor(np.array(array, order="C"))
            self._constants[id(array)] = tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)
        return self._constants[id(array)]

    def for_each_point(self, constant: Array, X: torch.Tensor) -> torch.Tensor:
        return self.constant(constant).expand(len(constant), len(X), *constant.shape[2:])

    def table(self, X: torch.Tensor, weights: Array) -> torch.Tensor:
        matrix = self.constant(weights)
        if weights.ndim == 2:
            return torch.addmm(matrix[0], X, matrix[1:])
        return torch.baddbmm(matrix[:, :1], X.expand(len(matrix), -1, -1), matrix[:, 1:])

    def largest_piece(self, X: torch.Tensor, weights: Array) -> torch.Tensor:
        return self.table(X, weights).amax(-1, keepdim=True)

    def product(self, weights: sparse.csr_array, values: torch.Tensor) -> torch.Tensor:
        if id(weights) not in self._products:
            self._products[id(weights)] = self._multiplier(weights)
        return self._products[id(weights)](values)

    def _multiplier(self, weights: sparse.csr_array) -> Multiplier:
        """The quickest way to multiply by these weights."""
        rows, columns = weights.shape
        if (np.diff(weights.indptr) == 1).all():  # As in every min, each row only scales one source.
            scales = self._floats(weights.data[:, None])
            if np.array_equal(weights.indices, np.arange(columns)):
                return scales.mul
            sources = torch.tensor(weights.indices, dtype=torch.int64, device=self.device)
            return lambda values: values[sources].mul_(scales)
        if rows * columns <= DENSE_SHARE * weights.nnz:
            return self._floats(weights.toarray()).matmul
        return self._sparse(weights).matmul

    def _floats(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=self.dtype, device=self.device)

    def _sparse(self, weights: sparse.csr_array) -> torch.Tensor:
        entries = weights.tocoo()
        places = torch.tensor(np.array(entries.coords))
        matrix = torch.sparse_coo_tensor(places, torch.tensor(entries.data), weights.shape, check_invariants=True)
        return matrix.coalesce().to(self.device, self.dtype)  # Or every product would sort the entries again.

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

    def max_and_position(self, values: torch.Tensor, axis: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        top, position = values.max(axis, keepdim=True)
        return top, position

    def argmin(self, values: torch.Tensor, axis: int, length: int) -> torch.Tensor:
        return values.argmin(axis, keepdim=True)

    def at_least(self, values: torch.Tensor, floor: Array) -> torch.Tensor:
        return torch.maximum(values, self.constant(floor))

    def minimum(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return torch.minimum(left, right)

    def exp(self, values: torch.Tensor) -> torch.Tensor:
        return values.exp()

    def log(self, values: torch.Tensor) -> torch.Tensor:
        return values.log()

    def equal(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left == right

    def where(self, condition: torch.Tensor, if_true: torch.Tensor, if_false: torch.Tensor) -> torch.Tensor:
        return torch.where(condition, if_true, if_false)


class SparseTorchOps(TorchOps):
    """For points with an infinite input. A dense product makes NaN of 0 * inf; a sparse one skips the weight 0."""

    def table(self, X: torch.Tensor, weights: Array) -> torch.Tensor:
        if id(weights) not in self._products:
            self._products[id(weights)] = self._multiplier(sparse_slopes(weights))
        by_group = self._products[id(weights)](X.T).reshape(*weights.shape[:-2], weights.shape[-1], len(X))
        return by_group.transpose(-1, -2) + self.constant(weights)[..., :1, :]

    def _multiplier(self, weights: sparse.csr_array) -> Multiplier:
        return self._sparse(weights).matmul
