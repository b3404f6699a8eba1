"""The stages' operations in numpy."""

from typing import Any

import numpy as np
from scipy import sparse

from reluc_runtime.base.types import Array


class NumpyOps:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._constants: dict[int, Any] = {}

    def constant(self, array: Any) -> Any:
        if id(array) not in self._constants:
            full = not isinstance(array, np.ndarray) and array.shape[0] * array.shape[1] <= 8 * array.nnz
            value = array.toarray() if full else array
            self._constants[id(array)] = value.astype(self.dtype, copy=False) if array.dtype.kind == "f" else value
        return self._constants[id(array)]

    def apply(self, name: str, *args: Any, **options: Any) -> Array:
        return getattr(np, name)(*args, **options)

    def product(self, weights: Any, values: Array) -> Array:
        return self.constant(weights) @ values

    def table(self, X: Array, weights: Array) -> Array:
        table = X @ self.constant(weights)[:-1]
        table += self.constant(weights)[-1]
        return table

    def broadcast(self, constant: Array, X: Array) -> Array:
        return np.broadcast_to(self.constant(constant), (len(constant), len(X), *constant.shape[2:]))


class SparseOps(NumpyOps):
    """For points with an infinite input, which a weight of 0 must leave alone and not turn to NaN."""

    def product(self, weights: Any, values: Array) -> Array:
        return sparse.csr_array(weights, dtype=self.dtype) @ values

    def table(self, X: Array, weights: Array) -> Array:
        return self.product(weights[:-1].T, X.T).T + self.constant(weights)[-1]
