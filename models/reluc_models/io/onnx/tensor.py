"""A tensor that depends on the input: each element is an entry of a node. Reshaping only moves the indices."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from reluc_models.expr import algebra
from reluc_models.expr.nodes import Node
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array

MOST_ENTRIES = 1 << 26


def require_size(shape: Any, what: str = "a tensor") -> None:
    if math.prod(int(size) for size in shape) > MOST_ENTRIES or max(shape, default=0) > MOST_ENTRIES:
        raise Error(f"{what} of shape {[int(size) for size in shape]} is past the limit of {MOST_ENTRIES:,} entries")


@dataclass(frozen=True, eq=False)
class Tensor:
    node: Node
    index: Array

    @staticmethod
    def of(node: Node, shape: tuple[int, ...]) -> "Tensor":
        return Tensor(node, np.arange(node.size).reshape(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    def flat(self, shape: tuple[int, ...] | None = None) -> Node:
        """The elements as a node, in row-major order, after broadcasting to `shape`."""
        rows = np.broadcast_to(self.index, self.shape if shape is None else shape).ravel()
        return self.node if np.array_equal(rows, np.arange(self.node.size)) else algebra.select(self.node, rows)

    def weighted(self, index: Array, weights: Any) -> "Tensor":
        """Sums over the last axis of `weights` times the node's entries `index`, the two broadcast together."""
        weights = finite(weights, "a weight")
        require_size(shape := np.broadcast_shapes(index.shape, weights.shape), "a linear map")
        present = np.broadcast_to(weights != 0, shape)
        values, columns = (np.broadcast_to(array, shape)[present] for array in (weights, index))
        offsets = offsets_of(present.sum(axis=-1).ravel())
        matrix = sparse.csr_array((values, columns, offsets), (len(offsets) - 1, self.node.size))
        matrix.sum_duplicates()
        full = matrix.shape[0] * matrix.shape[1] <= max(2 * matrix.nnz, algebra.SMALL)
        return Tensor.of(algebra.linear(matrix.toarray() if full else matrix, self.node), shape[:-1])

    def times(self, factor: Any) -> "Tensor":
        return self.weighted(self.index[..., None], np.asarray(factor)[..., None])

    def extreme(self, sign: float, index: Array) -> "Tensor":
        """The max or min over the last axis of the node's entries `index`, leaving out those that are -1."""
        sizes = (index >= 0).sum(axis=-1).ravel()
        if not sizes.all():
            raise Error("it takes the max or min of no values")
        return Tensor.of(algebra.extreme(sign, self.node, offsets_of(sizes), index[index >= 0]), index.shape[:-1])


def shared(values: list[Tensor | Array]) -> list[Tensor]:
    """Tensors and constants as tensors over one node."""
    source = next(value.node for value in values if isinstance(value, Tensor))
    tensors = [
        value
        if isinstance(value, Tensor)
        else Tensor.of(algebra.constant(finite(value, "a constant").ravel(), source), value.shape)
        for value in values
    ]
    nodes = list(dict.fromkeys(tensor.node for tensor in tensors))
    node, first = algebra.concatenate(nodes), dict(zip(nodes, offsets_of([node.size for node in nodes])))
    return [Tensor(node, tensor.index + first[tensor.node]) for tensor in tensors]


def add(a: Tensor | Array, b: Tensor | Array) -> Tensor:
    require_size(shape := np.broadcast_shapes(a.shape, b.shape))
    a, b = (a, b) if isinstance(a, Tensor) else (b, a)
    assert isinstance(a, Tensor)
    if isinstance(b, Tensor):
        return Tensor.of(algebra.add(a.flat(shape), b.flat(shape)), shape)
    return Tensor.of(algebra.shift(a.flat(shape), np.broadcast_to(finite(b, "a bias"), shape).ravel()), shape)


def times(value: Tensor | Array, factor: Any) -> Any:
    return value.times(factor) if isinstance(value, Tensor) else value.astype(np.float64) * factor


def elementwise(sign: float, values: list[Tensor | Array]) -> Tensor:
    """The max or min. A constant that is infinite on the losing side takes no part."""
    absent = [False if isinstance(value, Tensor) else sign * value == -np.inf for value in values]
    tensors = shared(
        [value if isinstance(value, Tensor) else np.where(out, 0, value) for value, out in zip(values, absent)]
    )
    require_size((*np.broadcast_shapes(*(tensor.shape for tensor in tensors)), len(tensors)))
    indices = np.broadcast_arrays(*(np.where(out, -1, tensor.index) for tensor, out in zip(tensors, absent)))
    return tensors[0].extreme(sign, np.stack(indices, axis=-1))
