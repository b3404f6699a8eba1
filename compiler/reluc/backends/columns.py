"""Linear operators on ONNX tensors of shape [values, N], in which a range of values is one block of memory."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from reluc.backends.builder import Graph
from reluc_runtime.base.ragged import ceil_log2, padded, runs
from reluc_runtime.base.types import Array

DENSE_SHARE = 16  # A product beats gathering while at least one weight in so many is nonzero.


def take(graph: Graph, tensor: str, size: int, rows: Array, axis: int = 0) -> str:
    graph.widest = max(graph.widest, len(rows))
    if len(rows) == size and (rows == np.arange(size)).all():
        return tensor
    return graph.op("Gather", tensor, graph.integers(rows), axis=axis)


def by_kind(graph: Graph, kind: Array, build: Callable[[Array], str], axis: int = 0) -> str:
    """Build the values of each kind apart, from their positions, and put them back in order."""
    order = kind.argsort(kind="stable")
    tensors = [build(part) for part in np.split(order, runs(kind[order])[1:-1])]
    if len(tensors) == 1:
        return tensors[0]
    return take(graph, graph.op("Concat", *tensors, axis=axis), len(kind), order.argsort(), axis)


def product(graph: Graph, weights: sparse.csr_array, tensor: str) -> str:
    """`weights @ tensor` for sparse weights, in a size that follows their count."""
    (rows, columns), counts = weights.shape, np.diff(weights.indptr)
    graph.widest = max(graph.widest, rows)
    if rows * columns <= DENSE_SHARE * (weights.nnz + rows) and counts.max() > 1:
        return graph.op("MatMul", graph.constant(weights.toarray()), tensor)
    return by_kind(graph, ceil_log2(counts.clip(1)), lambda part: _gathered(graph, weights[part], tensor))


def _gathered(graph: Graph, weights: sparse.csr_array, tensor: str) -> str:
    """Rows of about equal length, padded with zeros: gather their terms, then add halves until one is left."""
    terms = 2 ** int(ceil_log2(np.diff(weights.indptr).clip(1).max()))
    entries, real = padded(weights.indptr, np.arange(weights.shape[0]), terms)
    entries = np.where(real, entries, weights.nnz).ravel()
    tensor = take(graph, tensor, weights.shape[1], np.append(weights.indices, 0)[entries])
    tensor = graph.op("Mul", tensor, graph.constant(np.append(weights.data, 0.0)[entries, None]))
    while terms := terms // 2:
        tensor = graph.op("Add", *graph.many("Split", 2, tensor, axis=0))
    return tensor
