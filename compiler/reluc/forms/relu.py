"""The `relu` form: the trees with skip connections, in linear operators and Relu."""

import functools

import numpy as np

from reluc.forms.columns import Columns
from reluc.forms.graph import Graph
from reluc.trees import Trees, operands
from reluc_models.graph import Matrix
from reluc_models.program import Program
from reluc_runtime.arrays import Array

SLABS = 32
MANY_INPUTS = 16
MOST_NESTED = 32  # Comparisons that are computed on demand, one inside another.


class _Comparisons(Columns):
    """Computes a tree from the root down. Below a certain width it takes u and v apart, as separate slabs of
    pieces, so that the runtime finishes one slab while it is in the cache and copies nothing."""

    def __init__(self, graph: Graph, program: Program) -> None:
        super().__init__(graph, program)
        self.slab = max(1, int(program.is_piece.sum()) // SLABS)
        self.is_constant = program.is_piece & ~program.has_slope
        self.slabs: _Slabs | None = None

    def maxima(self, ids: Array) -> str:
        graph, program = self.graph, self.program
        u, v = operands(program, ids)
        if self.slabs and 2 * len(ids) > self.slab and not self.tensors:
            return graph.op("Transpose", self.slabs.maxima(ids), perm=[1, 0])
        if self.is_constant[v].all():
            return self.shifted(graph.op("Relu", self.shifted(self.fetch(u), -program.bias[v])), program.bias[v])
        if program.is_piece[u].all() and program.is_piece[v].all():
            carried = program.leaf[v]
            excess = graph.op("Relu", self.leaves(program.leaf[u] - carried))
            return graph.op("Add", self.leaves(carried), excess)
        if 2 * len(ids) <= self.slab and program.is_max[u].any() and program.is_max[v].any():
            first, second = graph.many("Split", 2, self.fetch(np.append(u, v)), axis=self.axis)
        else:
            first, second = self.fetch(u), self.fetch(v)
        return graph.op("Add", second, graph.op("Relu", graph.op("Sub", first, second)))


class _Slabs(_Comparisons):
    """Trees of pieces as [N, values]. With many inputs, transposing x would cost more than transposing their result."""

    axis = 1

    @functools.cached_property
    def homogeneous(self) -> str:
        graph = self.graph
        zeros = graph.op("MatMul", self.x, graph.constant(np.zeros((graph.inputs, 1))))
        return graph.op("Concat", graph.op("Add", zeros, graph.constant([[1.0]])), self.x, axis=1)

    def leaves(self, leaf: Matrix) -> str:
        self.graph.widest = max(self.graph.widest, leaf.shape[0])
        return self.graph.op("MatMul", self.homogeneous, self.graph.constant(leaf.toarray().T))


def relu_form(trees: Trees, dtype: str) -> Graph:
    program = trees.program
    graph = Graph(program.inputs, dtype)
    columns = _Comparisons(graph, program)
    if program.inputs >= MANY_INPUTS and 2 * program.leaf.nnz > program.is_piece.sum() * program.inputs:
        columns.slabs = _Slabs(graph, program)
        columns.slab = columns.slabs.slab = max(columns.slab, MANY_INPUTS)
    # What one comparison alone uses is computed when that is; so is a constant.
    on_demand = program.uses == 1
    on_demand[program.outputs] = False
    on_demand &= ~program.is_max | (trees.level % MOST_NESTED > 0)
    on_demand |= columns.is_constant
    on_demand[program.source[~program.is_max[program.target]]] = False
    for step in program.steps:
        ids = (~on_demand[step.values]).nonzero()[0] + step.values.start
        if len(ids):
            columns.store(ids, columns.fetch(ids))
    graph.output("y", graph.op("Transpose", columns.fetch(program.outputs), perm=[1, 0]), [len(program.outputs)])
    return graph
