"""A program's values as ONNX tensors of shape [values, N], built from linear operators alone.

With values on the leading axis, a part of a tensor is one block of memory.
"""

import functools
from collections.abc import Iterator

import numpy as np

from reluc.forms.graph import Graph
from reluc_models.graph import Matrix
from reluc_models.program import Program
from reluc_runtime.arrays import Array, ceil_log2, runs

DENSE_SHARE = 16  # A product beats gathering while at least one weight in so many is nonzero.


class Columns:
    """Keeps track of the tensor and row that hold each value."""

    axis = 0

    def __init__(self, graph: Graph, program: Program, x: str = "x") -> None:
        self.graph, self.program, self.x = graph, program, x
        self.tensors: list[tuple[str, int]] = []
        self.home = np.full(program.size, -1)
        self.row = np.zeros(program.size, np.int64)

    @functools.cached_property
    def transposed(self) -> str:
        return self.graph.op("Transpose", self.x, perm=[1, 0])

    @functools.cached_property
    def homogeneous(self) -> str:
        """(1, x), so that one product adds the bias too."""
        graph = self.graph
        first = self.transposed if graph.inputs == 1 else graph.op("Gather", self.transposed, graph.integers([0]))
        ones = graph.op("Add", graph.op("Mul", first, graph.constant([[0.0]])), graph.constant([[1.0]]))
        return graph.op("Concat", ones, self.transposed, axis=0)

    def store(self, ids: Array, tensor: str) -> None:
        self.home[ids], self.row[ids] = len(self.tensors), np.arange(len(ids))
        self.tensors.append((tensor, len(ids)))

    def take(self, tensor: str, size: int, rows: Array) -> str:
        self.graph.widest = max(self.graph.widest, len(rows))
        if len(rows) == size and (rows == np.arange(size)).all():
            return tensor
        return self.graph.op("Gather", tensor, self.graph.integers(rows), axis=self.axis)

    def parts(self, kind: Array) -> Iterator[Array]:
        """The positions of each kind, in the order in which `join` expects their tensors."""
        order = kind.argsort(kind="stable")
        bounds = runs(kind[order])
        return (order[start:stop] for start, stop in zip(bounds[:-1], bounds[1:]))

    def join(self, kind: Array, tensors: list[str]) -> str:
        if len(tensors) == 1:
            return tensors[0]
        joined = self.graph.op("Concat", *tensors, axis=self.axis)
        return self.take(joined, len(kind), kind.argsort(kind="stable").argsort())

    def fetch(self, ids: Array) -> str:
        """The values, gathered from where they are stored or else computed now."""
        home = self.home[ids]
        kind = np.where(home < 0, -1 - self.program.is_max[ids], home)
        tensors = []
        for part in self.parts(kind):
            if (first := kind[part[0]]) >= 0:
                tensor, size = self.tensors[first]
                tensors.append(self.take(tensor, size, self.row[ids[part]]))
            else:
                tensors.append(self.sums(ids[part]) if first == -1 else self.maxima(ids[part]))
        return self.join(kind, tensors)

    def maxima(self, ids: Array) -> str:
        raise NotImplementedError

    def sums(self, ids: Array) -> str:
        graph, program = self.graph, self.program
        if program.is_piece[ids].all():
            return self.leaves(program.leaf[ids])
        sources, weights = program.link_matrix(ids)
        tensor = self.product(weights, self.fetch(sources))
        if program.has_slope[ids].any():
            return graph.op("Add", tensor, self.leaves(program.leaf[ids]))
        return self.shifted(tensor, program.bias[ids])

    def shifted(self, tensor: str, bias: Array) -> str:
        return (
            self.graph.op("Add", tensor, self.graph.constant(np.expand_dims(bias, 1 - self.axis)))
            if bias.any()
            else tensor
        )

    def leaves(self, leaf: Matrix) -> str:
        """`leaf @ (1, x)`."""
        return self.product(leaf, self.homogeneous)

    def product(self, weights: Matrix, tensor: str) -> str:
        """`weights @ tensor`, in a size that follows the nonzero weights."""
        graph, (rows, columns) = self.graph, weights.shape
        graph.widest = max(graph.widest, rows)
        counts = np.diff(weights.indptr)
        if columns == 1 and rows == 1:
            return graph.op("Mul", tensor, graph.constant(weights.toarray()))
        if rows * columns <= DENSE_SHARE * (weights.nnz + rows) and counts.max() > 1:
            return graph.op("MatMul", graph.constant(weights.toarray()), tensor)
        heights = ceil_log2(counts.clip(1))
        return self.join(heights, [self._gathered(weights[part], tensor) for part in self.parts(heights)])

    def _gathered(self, weights: Matrix, tensor: str) -> str:
        """Rows of about equal length, padded with zeros: gather their terms, then add halves until one is left."""
        graph, counts = self.graph, np.diff(weights.indptr)
        terms = 2 ** int(ceil_log2(counts.clip(1).max()))
        present = np.arange(terms)[:, None] < counts
        entry = np.where(present, weights.indptr[:-1] + np.arange(terms)[:, None], weights.nnz).ravel()
        tensor = self.take(tensor, weights.shape[1], np.append(weights.indices, 0)[entry])
        tensor = graph.op("Mul", tensor, graph.constant(np.append(weights.data, 0.0)[entry, None]))
        while (terms := terms // 2) > 0:
            tensor = graph.op("Add", *graph.many("Split", 2, tensor, axis=0))
        return tensor
