"""The `relu` form: the trees with skip connections, in linear operators and Relu.

A tree is written from the root down. Past a certain width u and v are computed apart, as separate slabs of pieces,
so that the runtime finishes one slab while it is in the cache and copies nothing.
"""

import functools

import numpy as np
from scipy import sparse

from reluc.backends.builder import Graph
from reluc.backends.columns import by_kind, product, take
from reluc.lower.trees import Trees, operands
from reluc_models.ir.program import Program
from reluc_runtime.base.types import Array
from reluc_runtime.staged.routing import Homes

SLABS = 32
MANY_INPUTS = 16
MOST_NESTED = 32  # Comparisons that are computed on demand, one inside another.


class _Values:
    """A program's values as tensors of shape [values, N]."""

    axis = 0

    def __init__(self, graph: Graph, program: Program, slab: int) -> None:
        self.graph, self.program, self.slab = graph, program, slab
        self.homes = Homes(program.size)
        self.tensors: list[str] = []
        self.slabs: _Slabs | None = None

    def store(self, ids: Array) -> None:
        self.tensors.append(self.fetch(ids))
        self.homes.add(ids)

    def fetch(self, ids: Array) -> str:
        """The values, gathered from where they are stored or else computed now."""

        def build(positions: Array) -> str:
            part = ids[positions]
            if (home := self.homes.home[part[0]]) >= 0:
                return take(self.graph, self.tensors[home], self.homes.sizes[home], self.homes.row[part])
            return self.maxima(part) if self.program.is_max[part[0]] else self.sums(part)

        home = self.homes.home[ids]
        return by_kind(self.graph, np.where(home < 0, -1 - self.program.is_max[ids], home), build, self.axis)

    def maxima(self, ids: Array) -> str:
        graph, program = self.graph, self.program
        if self.slabs and 2 * len(ids) > self.slab and not self.tensors:
            return graph.op("Transpose", self.slabs.maxima(ids), perm=[1, 0])
        u, v = operands(program, ids)
        if program.is_constant[v].all():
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

    def sums(self, ids: Array) -> str:
        program = self.program
        if program.is_piece[ids].all():
            return self.leaves(program.leaf[ids])
        sources, weights = program.link_matrix(ids)
        tensor = product(self.graph, weights, self.fetch(sources))
        if program.has_slope[ids].any():
            return self.graph.op("Add", tensor, self.leaves(program.leaf[ids]))
        return self.shifted(tensor, program.bias[ids])

    def shifted(self, tensor: str, bias: Array) -> str:
        if not bias.any():
            return tensor
        return self.graph.op("Add", tensor, self.graph.constant(np.expand_dims(bias, 1 - self.axis)))

    @functools.cached_property
    def homogeneous(self) -> str:
        """(1, x), so that one product adds the bias too."""
        graph = self.graph
        x = graph.op("Transpose", "x", perm=[1, 0])
        zeros = graph.op("Mul", take(graph, x, graph.inputs, np.zeros(1, int)), graph.constant([[0.0]]))
        return graph.op("Concat", graph.op("Add", zeros, graph.constant([[1.0]])), x, axis=0)

    def leaves(self, leaf: sparse.csr_array) -> str:
        return product(self.graph, leaf, self.homogeneous)


class _Slabs(_Values):
    """Trees of pieces as [N, values]. With many inputs, transposing x costs more than transposing their results."""

    axis = 1

    @functools.cached_property
    def homogeneous(self) -> str:
        graph = self.graph
        zeros = graph.op("MatMul", "x", graph.constant(np.zeros((graph.inputs, 1))))
        return graph.op("Concat", graph.op("Add", zeros, graph.constant([[1.0]])), "x", axis=1)

    def leaves(self, leaf: sparse.csr_array) -> str:
        self.graph.widest = max(self.graph.widest, leaf.shape[0])
        return self.graph.op("MatMul", self.homogeneous, self.graph.constant(leaf.toarray().T))


def relu_form(trees: Trees, dtype: str) -> Graph:
    program, pieces = trees.program, int(trees.program.is_piece.sum())
    graph = Graph(program.inputs, dtype)
    values = _Values(graph, program, max(1, pieces // SLABS))
    if program.inputs >= MANY_INPUTS and 2 * program.leaf.nnz > pieces * program.inputs:
        values.slab = max(values.slab, MANY_INPUTS)
        values.slabs = _Slabs(graph, program, values.slab)
    # What one comparison alone uses is computed when that is; so is a constant.
    on_demand = (program.uses == 1) & (~program.is_max | (trees.level % MOST_NESTED > 0)) | program.is_constant
    on_demand[program.links.source[~program.is_max[program.links.target]]] = on_demand[program.outputs] = False
    for step in program.steps:
        if len(ids := (~on_demand[step.values]).nonzero()[0] + step.values.start):
            values.store(ids)
    graph.output("y", graph.op("Transpose", values.fetch(program.outputs), perm=[1, 0]), [len(program.outputs)])
    return graph
