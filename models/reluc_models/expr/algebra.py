"""Building nodes from nodes. Affine maps are folded into one another whenever that makes nothing larger."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from reluc_models.expr.nodes import Affine, Input, Matrix, Max, Node, rewrite
from reluc_runtime.base.ragged import in_spans, offsets_of
from reluc_runtime.base.types import Array

SMALL = 1024  # Up to so many entries a matrix stays dense, as numpy's overhead is far below scipy's.
FEW_ARGS = 4


def matrix(values: Any, rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """A matrix from its entries, summing repeats; dense only if it is small."""
    if shape[0] * shape[1] > SMALL:
        return sparse.csr_array((np.broadcast_to(values, rows.shape), (rows, columns)), shape=shape, dtype=np.float64)
    result = np.zeros(shape)
    np.add.at(result, (rows, columns), values)
    return result


def dense(weights: Matrix) -> Array:
    return weights if isinstance(weights, np.ndarray) else weights.toarray()


def entries(weights: Matrix) -> tuple[Array, Array, Array]:
    """The values, rows and columns of a matrix's nonzero entries."""
    if isinstance(weights, np.ndarray):
        rows, columns = weights.nonzero()
        return weights[rows, columns], rows, columns
    triplets = weights.tocoo()
    return triplets.data, triplets.row, triplets.col


def selection(rows: Array, size: int) -> Matrix:
    return matrix(1.0, np.arange(len(rows)), rows, (len(rows), size))


def identity(node: Node) -> Affine:
    size = node.size
    return Affine((node,), np.eye(size) if size**2 <= SMALL else selection(np.arange(size), size), np.zeros(size))


def as_affine(node: Node) -> Affine:
    return node if isinstance(node, Affine) else identity(node)


def constant(values: Array, source: Node) -> Affine:
    """Fixed values, as a function of `source`."""
    shape = (len(values), source.size)
    return Affine((source,), np.zeros(shape) if shape[0] * shape[1] <= SMALL else sparse.csr_array(shape), values)


def _product_size(outer: Matrix, inner: Matrix) -> int:
    full = outer.shape[0] * inner.shape[1]
    if isinstance(outer, np.ndarray) or isinstance(inner, np.ndarray):
        return full
    return min(full, np.diff(inner.indptr)[outer.indices].sum())


def linear(weights: Matrix, node: Node, bias: Any = 0.0) -> Affine:
    """`weights @ node + bias`."""
    if isinstance(node, Affine) and _product_size(weights, node.weights) <= weights.size + node.weights.size + SMALL:
        return Affine(node.args, weights @ node.weights, weights @ node.bias + bias)
    return Affine((node,), weights, np.zeros(weights.shape[0]) + bias)


def take(node: Node, rows: Array) -> Affine:
    """`node[rows]`."""
    if isinstance(node, Affine) and len(rows) <= max(node.size, SMALL // node.weights.shape[1]):
        return Affine(node.args, node.weights[rows], node.bias[rows])
    return linear(selection(rows, node.size), node)


def scale(node: Node, factor: Any) -> Affine:
    """`factor * node`, with one factor or one for each entry."""
    node = as_affine(node)
    if isinstance(factor, float):
        weights = node.weights * factor
    elif isinstance(node.weights, np.ndarray):
        weights = node.weights * factor[:, None]
    else:
        weights = sparse.diags_array(factor, format="csr") @ node.weights
    return Affine(node.args, weights, node.bias * factor)


def shift(node: Node, amount: Any) -> Affine:
    """`node + amount`."""
    node = as_affine(node)
    return Affine(node.args, node.weights, node.bias + amount)


def _merge(parts: Sequence[Affine], first_rows: Array, size: int) -> tuple[tuple[Node, ...], Matrix]:
    """The parts' arguments, each once, and their weights summed into one matrix, each from its own first row."""
    start: dict[Node, int] = {}
    width = 0
    for arg in (arg for part in parts for arg in part.args):
        if arg not in start:
            start[arg] = width
            width += arg.size
    starts, sizes = np.array([(start[arg], arg.size) for part in parts for arg in part.args]).T
    first_columns = offsets_of([part.weights.shape[1] for part in parts])[:-1]
    triplets = [entries(part.weights) for part in parts]
    counts = [len(values) for values, _, _ in triplets]
    values, rows, local = (np.concatenate(column) for column in zip(*triplets))
    rows, local = rows + first_rows.repeat(counts), local + first_columns.repeat(counts)
    return tuple(start), matrix(values, rows, in_spans(starts, sizes, local), (size, width))


def add(left: Node, right: Node) -> Affine:
    """`left + right`, both of one size."""
    a, b = as_affine(left), as_affine(right)
    if a.args == b.args:
        return Affine(a.args, a.weights + b.weights, a.bias + b.bias)
    if a.size > 1 or len(a.args) + len(b.args) > FEW_ARGS or a.weights.size + b.weights.size > SMALL:
        # Running sums, such as a residual network's, would grow with every term if they were written out.
        a, b = identity(left), identity(right)
    return Affine(*_merge([a, b], np.zeros(2, np.int64), a.size), a.bias + b.bias)


def concatenate(nodes: Sequence[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    parts = [as_affine(node) for node in nodes]
    bias = np.concatenate([part.bias for part in parts])
    if all(part.args == parts[0].args and isinstance(part.weights, np.ndarray) for part in parts):
        return Affine(parts[0].args, np.concatenate([part.weights for part in parts]), bias)
    return Affine(*_merge(parts, offsets_of([part.size for part in parts])[:-1], len(bias)), bias)


def compose(outer: Node, inner: Node) -> Node:
    """`outer` with `inner` in place of its input."""

    def substitute(node: Node) -> Node:
        if isinstance(node, Affine) and len(node.args) == 1:
            return linear(node.weights, node.args[0], node.bias)
        return inner if isinstance(node, Input) else node

    return rewrite(outer, substitute)


def extreme(
    sign: float, node: Node, offsets: Array | None = None, members: Array | None = None, numbers: Array | None = None
) -> Node:
    """The max (sign 1) or the min (sign -1) of each group; by default, of all the node's entries."""
    members = np.arange(node.size) if members is None else members
    offsets = np.array([0, len(members)]) if offsets is None else offsets
    if sign > 0:
        return Max((node,), members, offsets, numbers)
    return scale(Max((scale(node, -1.0),), members, offsets, numbers), -1.0)


def elementwise(sign: float, nodes: Sequence[Node]) -> Node:
    """The entrywise max or min of nodes. One of size 1 is compared with every entry."""
    sizes = np.array([node.size for node in nodes])
    size = sizes.max()
    members = offsets_of(sizes)[:-1] + np.arange(size)[:, None] * (sizes > 1)
    return extreme(sign, concatenate(nodes), np.arange(size + 1) * len(nodes), members.ravel())
