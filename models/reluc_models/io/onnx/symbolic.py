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
from reluc_models.expr.nodes import Affine, Node
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array

MOST_ENTRIES = 1 << 26
NOT_LINEAR = "both factors depend on the input, so the product is not piecewise linear"
# A node cannot hold an infinity, so these stand in place of an index. Such an element may be moved, and may lose a max
# or a min. Anything else refuses it.
MINUS_INFINITY = -1
PLUS_INFINITY = -2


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


def require_no_infinity(index: Array) -> None:
    if index.min(initial=0) < 0:
        raise Error("an infinite constant may only lose a max or a min; use a finite one")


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

    @property
    def is_whole_node(self) -> bool:
        """Whether its elements are just the node's entries, in row-major order."""
        return np.array_equal(self.index.ravel(), np.arange(self.node.size))

    def flat(self, shape: tuple[int, ...] | None = None) -> Node:
        """The elements as a node, in row-major order, after broadcasting to `shape`."""
        require_no_infinity(self.index)
        spread = SymbolicTensor(self.node, np.broadcast_to(self.index, self.shape if shape is None else shape))
        return self.node if spread.is_whole_node else algebra.select(self.node, spread.index.ravel())

    def weighted_sum(self, index: Array, weights: Array) -> "SymbolicTensor":
        """`(weights * node[index]).sum(axis=-1)`. Each sum is a row of one matrix."""
        require_no_infinity(self.index)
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
        """The MAX or MIN of `node[index]` over the last axis."""
        shape = index.shape[:-1]
        offsets = np.arange(math.prod(shape) + 1) * index.shape[-1]
        return SymbolicTensor.of(self.group_extremes(sign, index.ravel(), offsets), shape)

    def group_extremes(self, sign: float, members: Array, offsets: Array) -> Node:
        """The MAX or MIN of each group of the node's entries, leaving out the infinities that lose."""
        loses = members == (MINUS_INFINITY if sign == algebra.MAX else PLUS_INFINITY)
        kept = members[~loses]
        require_no_infinity(kept)
        kept_offsets = offsets - np.flatnonzero(loses).searchsorted(offsets)  # Less the losers before each.
        if not np.diff(kept_offsets).all():
            raise Error("it takes the max or min of no finite values")
        return algebra.extreme(sign, self.node, kept_offsets, kept)


Value: TypeAlias = SymbolicTensor | Array


def renumbered(index: Array, new_index: Array) -> Array:
    """The new indices, except that the infinities stay."""
    return np.where(index < 0, index, new_index)


def _with_infinities(tensor: SymbolicTensor, constant: Array) -> SymbolicTensor:
    """The tensor, made infinite wherever the constant is."""
    is_infinite = [constant == -np.inf, constant == np.inf]
    return SymbolicTensor(tensor.node, np.select(is_infinite, [MINUS_INFINITY, PLUS_INFINITY], tensor.index))


def _finite_part(constant: Array, name: str) -> Array:
    return finite(np.where(np.isinf(constant), 0, constant), name)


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
    if isinstance(source, Affine):  # Constants take its argument, so that the joined node does not hold it twice.
        source = source.args[0]
    tensors = [_as_symbolic(value, source) for value in values]
    nodes = list(dict.fromkeys(tensor.node for tensor in tensors))
    joined = algebra.concatenate(nodes)
    first_entry = dict(zip(nodes, offsets_of([node.size for node in nodes])))
    return [SymbolicTensor(joined, renumbered(t.index, t.index + first_entry[t.node])) for t in tensors]


def _as_symbolic(value: Value, source: Node) -> SymbolicTensor:
    if isinstance(value, SymbolicTensor):
        return value
    node = algebra.constant(_finite_part(value, "a constant").ravel(), source)
    return _with_infinities(SymbolicTensor.of(node, value.shape), value)


def add(a: Value, b: Value) -> SymbolicTensor:
    """The sum, with broadcasting. One of the two must be symbolic."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    require_size(shape)
    if not isinstance(a, SymbolicTensor):
        assert isinstance(b, SymbolicTensor)
        return add(b, a)
    if isinstance(b, SymbolicTensor):
        return SymbolicTensor.of(algebra.add(a.flat(shape), b.flat(shape)), shape)
    bias = np.broadcast_to(_finite_part(b, "a bias"), shape).ravel()
    return _with_infinities(SymbolicTensor.of(algebra.shift(a.flat(shape), bias), shape), b)


def times(value: Value, factor: Array | float) -> Value:
    if isinstance(value, SymbolicTensor):
        return value.times(factor)
    return value.astype(np.float64) * factor


def elementwise(sign: float, values: Sequence[Value]) -> SymbolicTensor:
    """The MAX or MIN, with broadcasting."""
    tensors = over_one_node(values)
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    require_size((*shape, len(tensors)))
    indices = np.broadcast_arrays(*(tensor.index for tensor in tensors))
    return tensors[0].extreme(sign, np.stack(indices, axis=-1))
