"""Tensors that depend on the model's input, and the arithmetic on them.

Each element of such a tensor is an entry of a node, so the tensor is that node and an array of indices. Reshaping,
slicing and transposing move only the indices. A tensor that does not depend on the input is a plain array.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from reluc_models.expr import algebra
from reluc_models.expr.nodes import Node
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array

MOST_ENTRIES = 1 << 26
NOT_LINEAR = "both factors depend on the input, so the product is not piecewise linear"
ABSENT = -1  # In place of an index: an element that takes no part in a max or a min.


class TooLarge(Error):
    """A model would take too much memory as an envelope."""

    @staticmethod
    def of(what: str, limit: int) -> "TooLarge":
        advice = "`reluc rewrite` gives a network's ReLU form at its own size"
        return TooLarge(f"{what} is past the limit of {limit:,} entries; {advice}")


def require_size(shape: Sequence[int], what: str = "a tensor") -> None:
    """Refuse a vast array before it is made. A small file can describe one of any size."""
    sizes = [int(size) for size in shape]  # Python's integers cannot overflow.
    if math.prod(sizes) > MOST_ENTRIES or max(sizes, default=0) > MOST_ENTRIES:
        raise TooLarge.of(f"{what} of shape {sizes}", MOST_ENTRIES)


@dataclass(frozen=True, eq=False)
class SymbolicTensor:
    """The tensor `node[index]`, a function of the model's input."""

    node: Node
    index: Array

    @staticmethod
    def of(node: Node, shape: tuple[int, ...]) -> "SymbolicTensor":
        """All the node's entries, in row-major order."""
        return SymbolicTensor(node, np.arange(node.size).reshape(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    def flat(self, shape: tuple[int, ...] | None = None) -> Node:
        """The elements as a node, in row-major order, after broadcasting to `shape`."""
        rows = np.broadcast_to(self.index, self.shape if shape is None else shape).ravel()
        is_whole_node = np.array_equal(rows, np.arange(self.node.size))
        return self.node if is_whole_node else algebra.select(self.node, rows)

    def weighted_sum(self, index: Array, weights: Array) -> "SymbolicTensor":
        """`(weights * node[index]).sum(axis=-1)`. Each sum is a row of one matrix."""
        weights = finite(weights, "a weight")
        shape = np.broadcast_shapes(index.shape, weights.shape)
        require_size(shape, "a linear map")
        is_nonzero = np.broadcast_to(weights != 0, shape)
        values = np.broadcast_to(weights, shape)[is_nonzero]
        columns = np.broadcast_to(index, shape)[is_nonzero]
        offsets = offsets_of(is_nonzero.sum(axis=-1).ravel())
        matrix = sparse.csr_array((values, columns, offsets), (len(offsets) - 1, self.node.size))
        matrix.sum_duplicates()
        # A sparse entry takes the room of two dense ones.
        is_dense = math.prod(matrix.shape) <= max(2 * matrix.nnz, algebra.SMALL)
        node = algebra.linear(matrix.toarray() if is_dense else matrix, self.node)
        return SymbolicTensor.of(node, shape[:-1])

    def times(self, factor: Array | float) -> "SymbolicTensor":
        """The elementwise product with a constant: sums of one term each."""
        return self.weighted_sum(self.index[..., None], np.asarray(factor)[..., None])

    def extreme(self, sign: float, index: Array) -> "SymbolicTensor":
        """The MAX or MIN of `node[index]` over the last axis, leaving out what is ABSENT."""
        is_present = index != ABSENT
        sizes = is_present.sum(axis=-1).ravel()
        if not sizes.all():
            raise Error("it takes the max or min of no values")
        node = algebra.extreme(sign, self.node, offsets_of(sizes), index[is_present])
        return SymbolicTensor.of(node, index.shape[:-1])


Value: TypeAlias = SymbolicTensor | Array


def elements(value: Value) -> Array:
    """The array to rearrange: a constant's own numbers, or a symbolic tensor's indices."""
    return value.index if isinstance(value, SymbolicTensor) else value


def with_elements(value: Value, rearranged: Array) -> Value:
    """The value that a rearrangement of `elements(value)` stands for."""
    return SymbolicTensor(value.node, rearranged) if isinstance(value, SymbolicTensor) else rearranged


def constants(values: Sequence[Value | None]) -> list[Array | None]:
    """Inputs that must not depend on the model's input. None is one that was left out."""
    arrays = [value for value in values if not isinstance(value, SymbolicTensor)]
    if len(arrays) < len(values):
        raise Error("a weight, divisor or index of it depends on the model's input, which is not piecewise linear")
    return arrays


def over_one_node(values: Sequence[Value]) -> list[SymbolicTensor]:
    """The same values as tensors of a single node, so that their indices can be mixed. One must be symbolic."""
    source = next(value.node for value in values if isinstance(value, SymbolicTensor))
    tensors = [_as_symbolic(value, source) for value in values]
    nodes = list(dict.fromkeys(tensor.node for tensor in tensors))
    joined = algebra.concatenate(nodes)
    first_entry = dict(zip(nodes, offsets_of([node.size for node in nodes])))
    return [SymbolicTensor(joined, tensor.index + first_entry[tensor.node]) for tensor in tensors]


def _as_symbolic(value: Value, source: Node) -> SymbolicTensor:
    if isinstance(value, SymbolicTensor):
        return value
    node = algebra.constant(finite(value, "a constant").ravel(), source)
    return SymbolicTensor.of(node, value.shape)


def add(a: Value, b: Value) -> SymbolicTensor:
    """The sum, with broadcasting. One of the two must be symbolic."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    require_size(shape)
    if not isinstance(a, SymbolicTensor):
        assert isinstance(b, SymbolicTensor)
        return add(b, a)
    if isinstance(b, SymbolicTensor):
        return SymbolicTensor.of(algebra.add(a.flat(shape), b.flat(shape)), shape)
    bias = np.broadcast_to(finite(b, "a bias"), shape).ravel()
    return SymbolicTensor.of(algebra.shift(a.flat(shape), bias), shape)


def times(value: Value, factor: Array | float) -> Value:
    if isinstance(value, SymbolicTensor):
        return value.times(factor)
    return value.astype(np.float64) * factor


def elementwise(sign: float, values: Sequence[Value]) -> SymbolicTensor:
    """The MAX or MIN, with broadcasting. A constant that is infinite on the losing side takes no part."""
    operands: list[Value] = []
    always_loses: list[Array | bool] = []
    for value in values:
        if isinstance(value, SymbolicTensor):
            operands.append(value)
            always_loses.append(False)
        else:
            loses = sign * value == -np.inf
            operands.append(np.where(loses, 0, value))  # A node cannot hold an infinity, even an unused one.
            always_loses.append(loses)

    tensors = over_one_node(operands)
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    require_size((*shape, len(tensors)))
    indices = [np.where(loses, ABSENT, tensor.index) for tensor, loses in zip(tensors, always_loses)]
    return tensors[0].extreme(sign, np.stack(np.broadcast_arrays(*indices), axis=-1))
