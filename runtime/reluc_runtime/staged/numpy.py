"""The stages' operations in numpy."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from reluc_runtime.base.types import Array

DENSE_SHARE = 8  # A dense product is quicker while at least one weight in so many is nonzero.


class NumpyOps:
    """`Ops` for numpy arrays of one floating-point type."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self._constants: dict[int, Array] = {}
        self._matrices: dict[int, Array | sparse.csr_array] = {}

    def constant(self, array: Array) -> Array:
        if id(array) not in self._constants:
            self._constants[id(array)] = array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array
        return self._constants[id(array)]

    def for_each_point(self, constant: Array, X: Array) -> Array:
        return np.broadcast_to(self.constant(constant), (len(constant), len(X), *constant.shape[2:]))

    def table(self, X: Array, weights: Array) -> Array:
        weights = self.constant(weights)
        table = X @ weights[..., 1:, :]
        table += weights[..., :1, :]
        return table

    def largest_piece(self, X: Array, weights: Array) -> Array:
        return self.max(self.table(X, weights), axis=-1, keepdims=True)

    def product(self, weights: sparse.csr_array, values: Array) -> Array:
        if id(weights) not in self._matrices:
            rows, columns = weights.shape
            matrix = weights.toarray() if rows * columns <= DENSE_SHARE * weights.nnz else weights
            self._matrices[id(weights)] = matrix.astype(self.dtype, copy=False)
        return self._matrices[id(weights)] @ values

    def take(self, values: Array, rows: Array) -> Array:
        return values.take(rows, axis=0)

    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts)

    def transpose(self, values: Array, axes: tuple[int, ...]) -> Array:
        return values.transpose(axes)

    def max(self, values: Array, axis: int, keepdims: bool = False) -> Array:
        return np.max(values, axis=axis, keepdims=keepdims)

    def min(self, values: Array, axis: int) -> Array:
        return values.min(axis=axis)

    def sum(self, values: Array, axis: int, keepdims: bool = False) -> Array:
        return np.sum(values, axis=axis, keepdims=keepdims)

    def max_and_position(self, values: Array, axis: int, length: int) -> tuple[Array, Array]:
        return np.max(values, axis=axis, keepdims=True), np.argmax(values, axis=axis, keepdims=True)

    def argmin(self, values: Array, axis: int, length: int) -> Array:
        return np.argmin(values, axis=axis, keepdims=True)

    def at_least(self, values: Array, floor: Array) -> Array:
        return np.maximum(values, self.constant(floor))

    def minimum(self, left: Array, right: Array) -> Array:
        return np.minimum(left, right)

    def exp(self, values: Array) -> Array:
        return np.exp(values)

    def log(self, values: Array) -> Array:
        return np.log(values)

    def equal(self, left: Array, right: Array) -> Array:
        return left == right

    def where(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        return np.where(condition, if_true, if_false)


def sparse_slopes(weights: Array) -> sparse.csr_array:
    """The slopes in the weights of a table, with a row for each piece."""
    slopes = weights[..., 1:, :].swapaxes(-1, -2)
    return sparse.csr_array(slopes.reshape(-1, slopes.shape[-1]))


class SparseOps(NumpyOps):
    """For points with an infinite input. A dense product makes NaN of 0 * inf; a sparse one skips the weight 0."""

    def table(self, X: Array, weights: Array) -> Array:
        products = sparse_slopes(weights).astype(self.dtype) @ X.T
        by_group = products.reshape(*weights.shape[:-2], weights.shape[-1], len(X))
        return by_group.swapaxes(-1, -2) + self.constant(weights)[..., :1, :]

    def product(self, weights: sparse.csr_array, values: Array) -> Array:
        return sparse.csr_array(weights, dtype=self.dtype) @ values
