"""Building nodes from nodes. Affine maps are folded into one another unless that adds more than SMALL entries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.expr.nodes import Affine, Input, Matrix, Max, Node, rewrite
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import in_spans, offsets_of
from reluc_runtime.base.types import Array, Precision

SMALL = 1024  # Up to so many entries a matrix stays dense, as numpy's overhead is far below scipy's.
FEW_ARGS = 4

# The two extremes, as the sign s for which each is s * max(s * ...).
MAX = 1.0
MIN = -1.0


class Entries(NamedTuple):
    """The nonzero entries of a matrix."""

    values: Array
    rows: Array
    columns: Array


def matrix(values: Array | Sequence[float] | float, rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """A matrix from its entries, summing repeats; dense only if it is small."""
    if shape[0] * shape[1] > SMALL:
        return sparse.csr_array((np.broadcast_to(values, rows.shape), (rows, columns)), shape=shape, dtype=np.float64)
    result = np.zeros(shape)
    np.add.at(result, (rows, columns), values)
    return result


def dense(weights: Matrix) -> Array:
    return weights if isinstance(weights, np.ndarray) else weights.toarray()


def entries(weights: Matrix) -> Entries:
    if isinstance(weights, np.ndarray):
        rows, columns = weights.nonzero()
        return Entries(weights[rows, columns], rows, columns)
    triplets = weights.tocoo()
    return Entries(triplets.data, triplets.row, triplets.col)


def _selection(rows: Array, size: int) -> Matrix:
    return matrix(1.0, np.arange(len(rows)), rows, (len(rows), size))


def identity(node: Node) -> Affine:
    """The node's own values, as an affine node over it."""
    size = node.size
    weights = np.eye(size) if size**2 <= SMALL else _selection(np.arange(size), size)
    return Affine((node,), weights, np.zeros(size))


def _as_affine(node: Node) -> Affine:
    return node if isinstance(node, Affine) else identity(node)


def constant(values: Array, source: Node) -> Affine:
    """Fixed values, as a function of `source`."""
    shape = (len(values), source.size)
    zeros = np.zeros(shape) if shape[0] * shape[1] <= SMALL else sparse.csr_array(shape)
    return Affine((source,), zeros, values)


def _product_size(outer: Matrix, inner: Matrix) -> int:
    """At most how many entries `outer @ inner` stores."""
    full = outer.shape[0] * inner.shape[1]
    if isinstance(outer, np.ndarray) or isinstance(inner, np.ndarray):
        return full
    return min(full, np.diff(inner.indptr)[outer.indices].sum())


def linear(weights: Matrix, node: Node, bias: Array | float = 0.0) -> Affine:
    """`weights @ node + bias`."""
    if isinstance(node, Affine) and _product_size(weights, node.weights) <= weights.size + node.weights.size + SMALL:
        return Affine(node.args, weights @ node.weights, weights @ node.bias + bias)
    return Affine((node,), weights, np.zeros(weights.shape[0]) + bias)


def select(node: Node, rows: Array) -> Affine:
    """`node[rows]`."""
    if isinstance(node, Affine) and len(rows) <= max(node.size, SMALL // node.weights.shape[1]):
        return Affine(node.args, node.weights[rows], node.bias[rows])
    return linear(_selection(rows, node.size), node)


def scale(node: Node, factor: Array | float) -> Affine:
    """`factor * node`, with one factor or one for each entry."""
    node = _as_affine(node)
    if not isinstance(factor, np.ndarray):
        weights = node.weights * factor
    elif isinstance(node.weights, np.ndarray):
        weights = node.weights * factor[:, None]
    else:
        weights = sparse.diags_array(factor, format="csr") @ node.weights
    return Affine(node.args, weights, node.bias * factor)


def shift(node: Node, amount: Array | float) -> Affine:
    """`node + amount`."""
    node = _as_affine(node)
    return Affine(node.args, node.weights, node.bias + amount)


def _merged(parts: Sequence[Affine], first_rows: Array, bias: Array) -> Affine:
    """One node over all the parts' arguments. Each part's weights are added in, from its own first row down."""
    args = [arg for part in parts for arg in part.args]
    distinct = tuple(dict.fromkeys(args))
    column_offsets = offsets_of([arg.size for arg in distinct])
    first_column = dict(zip(distinct, column_offsets.tolist()))

    own = [entries(part.weights) for part in parts]
    counts = [len(each.values) for each in own]
    values = np.concatenate([each.values for each in own])
    rows = np.concatenate([each.rows for each in own]) + first_rows.repeat(counts)
    # Set all the parts' arguments side by side, find each entry's column there, and look up its new column.
    part_starts = offsets_of([part.weights.shape[1] for part in parts])[:-1]
    side_by_side = np.concatenate([each.columns for each in own]) + part_starts.repeat(counts)
    arg_starts = np.array([first_column[arg] for arg in args])
    columns = in_spans(arg_starts, np.array([arg.size for arg in args]), side_by_side)
    return Affine(distinct, matrix(values, rows, columns, (len(bias), int(column_offsets[-1]))), bias)


def add(left: Node, right: Node) -> Affine:
    """`left + right`, both of one size."""
    a = _as_affine(left)
    b = _as_affine(right)
    if a.args == b.args:
        return Affine(a.args, a.weights + b.weights, a.bias + b.bias)
    if a.size > 1 or len(a.args) + len(b.args) > FEW_ARGS or a.weights.size + b.weights.size > SMALL:
        # Running sums, such as a residual network's, would grow with every term if they were written out. So only
        # a short scalar sum is, as a formula has. A vector's weights would be copied for each of its entries.
        a = identity(left)
        b = identity(right)
    return _merged([a, b], np.zeros(2, np.int64), a.bias + b.bias)


def concatenate(nodes: Sequence[Node]) -> Node:
    """The nodes' entries, one after another."""
    if len(nodes) == 1:
        return nodes[0]
    parts = [_as_affine(node) for node in nodes]
    bias = np.concatenate([part.bias for part in parts])
    args = parts[0].args
    if all(part.args == args for part in parts):
        if all(isinstance(part.weights, np.ndarray) for part in parts):
            return Affine(args, np.concatenate([part.weights for part in parts]), bias)
        if len(bias) * parts[0].weights.shape[1] > SMALL:
            weights = sparse.vstack([sparse.csr_array(part.weights) for part in parts], format="csr")
            weights.sum_duplicates()
            return Affine(args, weights, bias)
    return _merged(parts, offsets_of([part.size for part in parts])[:-1], bias)


def compose(outer: Node, inner: Node) -> Node:
    """`outer` with `inner` in place of its input."""

    def substitute(node: Node) -> Node:
        if isinstance(node, Affine) and len(node.args) == 1:
            return linear(node.weights, node.args[0], node.bias)
        return inner if isinstance(node, Input) else node

    return rewrite(outer, substitute)


def rounded(root: Node, precision: Precision) -> Node:
    """The graph with its weights rounded to a type. They are still stored as float64."""

    def rule(node: Node) -> Node:
        if not isinstance(node, Affine):
            return node
        if max(abs(node.weights).max(), abs(node.bias).max()) > float(np.finfo(precision).max):
            raise Error(f"a weight is too large for {precision}; keep float64, or scale the function down")
        weights = node.weights.astype(precision).astype(float)
        return replace(node, weights=weights, bias=node.bias.astype(precision).astype(float))

    return rewrite(root, rule)


def extreme(
    sign: float, node: Node, offsets: Array | None = None, members: Array | None = None, numbers: Array | None = None
) -> Node:
    """The MAX or the MIN of each group of the node's entries; by default, of all of them. See `nodes.Max`."""
    if members is None:
        members = np.arange(node.size)
    if offsets is None:
        offsets = np.array([0, len(members)])
    if sign == MAX:
        return Max((node,), members, offsets, numbers)
    return scale(Max((scale(node, -1.0),), members, offsets, numbers), -1.0)


def elementwise(sign: float, nodes: Sequence[Node]) -> Node:
    """The entrywise MAX or MIN of nodes. One of size 1 is compared with every entry."""
    sizes = np.array([node.size for node in nodes])
    size = sizes.max()
    # Row i lists entry i of each node, or its only entry, by its place among all their entries.
    members = offsets_of(sizes)[:-1] + np.arange(size)[:, None] * (sizes > 1)
    return extreme(sign, concatenate(nodes), np.arange(size + 1) * len(nodes), members.ravel())
