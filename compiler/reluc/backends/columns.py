"""Linear operators on ONNX tensors of shape [values, N], which have a column for each point.

In this layout a range of values is one block of memory, so gathering and splitting them is cheap.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from reluc.backends.builder import INT32, Tensor
from reluc_runtime.base.ragged import ceil_log2, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.staged.routing import is_every_row

DENSE_SHARE = 32  # A product beats gathering while at least one weight in so many is nonzero.


def gather(tensor: Tensor, size: int, chosen: Array, axis: int = 0) -> Tensor:
    """Some of the `size` values that lie along an axis of the tensor. Choosing all of them, in order, adds no node."""
    graph = tensor.graph
    graph.note_width(len(chosen))
    if is_every_row(chosen, size):
        return tensor
    return graph.op("Gather", tensor, graph.integers(chosen, INT32), axis=axis)


def by_point(tensor: Tensor, size: int) -> Tensor:
    """From [size, N] to [N, size], which is how a file gives its outputs."""
    return tensor.reshape((-1, 1)) if size == 1 else tensor.transpose()


def by_kind(kind: Array, build: Callable[[Array], Tensor], axis: int = 0) -> Tensor:
    """Build the values of each kind apart, and put them back in order.

    `build` gets the positions of one kind's values. For the kinds [1, 0, 1] it gets [1], and then [0, 2].
    """
    order = kind.argsort(kind="stable")
    boundaries = runs(kind[order])[1:-1]
    parts = [build(positions) for positions in np.split(order, boundaries)]
    if len(parts) == 1:
        return parts[0]
    in_order_of_kind = parts[0].graph.op("Concat", *parts, axis=axis)
    return gather(in_order_of_kind, len(kind), order.argsort(), axis)


def is_dense(weights: sparse.csr_array) -> bool:
    """Whether `product` multiplies by the whole matrix, zeros and all. For a diagonal it only scales each row."""
    rows, columns = weights.shape
    is_diagonal = is_every_row(weights.indices, columns) and is_every_row(weights.indptr, columns + 1)
    return bool(rows * columns <= DENSE_SHARE * (weights.nnz + rows)) and not (is_diagonal and rows > 1)


def product(weights: sparse.csr_array, tensor: Tensor, plus: Tensor | None = None) -> Tensor:
    """`weights @ tensor + plus`. ONNX has no sparse product, yet the size of this follows the nonzero weights."""
    graph = tensor.graph
    graph.note_width(weights.shape[0])
    if is_dense(weights):
        return graph.product(weights.toarray(), tensor, plus)
    # Padding the shorter half of the rows at most doubles the work, and spares the nodes of their own products.
    size_class = ceil_log2(np.diff(weights.indptr).clip(1))
    size_class = size_class.clip(np.quantile(size_class, 0.5, method="lower"))
    result = by_kind(size_class, lambda positions: _product_by_gathering(weights[positions], tensor))
    return result if plus is None else result + plus


def _product_by_gathering(weights: sparse.csr_array, tensor: Tensor) -> Tensor:
    """The product for rows of about equal length, each padded with zeros to the longest.

    The terms are laid out as every row's first, then every row's second, and so on. So a product with a row of ones
    adds them up. For the rows a and b:

        a0 b0
        a1 b1   ->   a b
        a2 b2
    """
    graph = tensor.graph
    rows, columns = weights.shape
    length = int(np.diff(weights.indptr).clip(1).max())
    entries, is_real = padded(weights.indptr, np.arange(rows), length)

    # Padding is one more entry, after the real ones: 0 times the first value.
    entries = np.where(is_real, entries, weights.nnz).ravel()
    sources = np.append(weights.indices, 0)[entries]
    coefficients = np.append(weights.data, 0.0)[entries]

    terms = gather(tensor, columns, sources) * graph.constant(coefficients[:, None])
    if length == 1:
        return terms
    return graph.product(np.ones((1, length)), terms.reshape((length, -1))).reshape((rows, -1))
