"""Affine functions of the points, in either layout. They are given as rows over (1, x).

One product then adds the bias too, whereas Gemm takes a further pass to spread it. The ones are 0 * x + 1, which needs
no other operator.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc.backends.builder import FEW_INPUTS, Tensor
from reluc.backends.columns import gather, product


@dataclass(eq=False)
class ValuesFirst:
    """Tensors of shape [values, N], for points `X` of shape [N, inputs]."""

    X: Tensor
    axis = 0  # The one that the values lie along.

    @functools.cached_property
    def one_and_x(self) -> Tensor:
        graph = self.X.graph
        x = self.X.transpose()
        if graph.inputs <= FEW_INPUTS:
            identity = np.eye(1 + graph.inputs)
            return graph.product(identity[:, 1:], x, plus=graph.constant(identity[:, :1]))
        ones = graph.product(np.zeros((1, 1)), gather(x, graph.inputs, np.array([0])), plus=graph.constant([[1.0]]))
        return graph.op("Concat", ones, x, axis=0)

    def evaluate(self, rows: sparse.csr_array) -> Tensor:
        return product(rows, self.one_and_x)


@dataclass(eq=False)
class PointsFirst:
    """Tensors of shape [N, values]."""

    X: Tensor
    axis = 1

    @functools.cached_property
    def one_and_x(self) -> Tensor:
        graph = self.X.graph
        if graph.inputs <= FEW_INPUTS:
            identity = np.eye(1 + graph.inputs)
            return graph.affine(self.X, graph.constant(identity[1:]), plus=graph.constant(identity[0]))
        ones = graph.affine(self.X, graph.constant(np.zeros((graph.inputs, 1))), plus=graph.constant([1.0]))
        return graph.op("Concat", ones, self.X, axis=1)

    def evaluate(self, rows: sparse.csr_array) -> Tensor:
        graph = self.X.graph
        graph.note_width(rows.shape[0])
        return graph.affine(self.one_and_x, graph.constant(rows.toarray().T))
