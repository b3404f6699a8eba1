"""The `relu` form: the trees as they are, with skip connections, in linear operators and Relu.

Each comparison is `v + Relu(u - v)`. One tensor holds many values, so a few nodes make many comparisons.

A tree is written from the root down. To get some comparisons we get their operands, which are mostly comparisons too,
and so on down to the pieces. So most values are computed *on demand*, in just the order in which their user needs
them, and nothing has to be gathered. The other values are *stored*: each is computed once, in a tensor with the rest
of its step, and gathered from there.

Near the root, u and v are computed as one tensor and then split, which keeps the nodes few. But no such tensor grows
past `slab` values: from there down, u and v are computed apart. So the pieces come in *slabs* of about that width, and
the runtime finishes one slab while it is in the cache.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc.backends.builder import Graph, Output, Tensor
from reluc.backends.columns import by_kind, gather, product
from reluc.backends.guard import guarded_by_overflow
from reluc.lower.trees import Trees, operands
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array, Precision
from reluc_runtime.staged.routing import NOWHERE, Locations

SLABS = 32  # About how many slabs the pieces are cut into.
MANY_INPUTS = 16  # With so many, the widest part of the trees is quicker with the points first.
MOST_NESTED = 32  # Comparisons that are computed on demand, one inside another. It bounds the recursion here.

# The kinds of value that are not stored. The kind of a stored value is the number of its tensor, from 0 up.
COMPARISON = -2
SUM = -1


def relu_form(trees: Trees, precision: Precision, guard: Box | None) -> Graph:
    """The graph of some trees. If there is a `guard`, it gives NaN outside that."""
    program = trees.program
    graph = Graph(program.inputs, precision)
    writer = _writer(graph, program)
    is_stored = _stored_values(trees)
    for step in program.steps:
        values = step.values.start + is_stored[step.values].nonzero()[0]
        if len(values):
            writer.store(values)
    y = writer.fetch(program.outputs)
    if guard is not None:
        y = guarded_by_overflow(y, guard, writer.layout.leaves)
        graph.is_guarded = True
    graph.add_output(Output("y", (len(program.outputs),), graph.dtype), y.transpose())
    return graph


def _stored_values(trees: Trees) -> Array:
    """Which values are stored. The others are constants, or are used by one comparison and by nothing else."""
    program = trees.program
    is_shared = (program.uses != 1) & ~program.is_constant
    ends_nesting = program.is_max & (trees.level % MOST_NESTED == 0)
    is_stored = is_shared | ends_nesting
    is_stored[program.links.source[~program.is_member]] = True  # The terms of sums.
    is_stored[program.outputs] = True
    return is_stored


def _writer(graph: Graph, program: Program) -> "_Writer":
    """Choose the width of a slab, and whether the widest part of the trees has the points first."""
    pieces = int(program.is_piece.sum())
    slab = max(1, pieces // SLABS)
    slopes_are_dense = 2 * program.leaf.nnz > pieces * program.inputs
    if program.inputs < MANY_INPUTS or not slopes_are_dense:
        return _Writer(program, _ValuesFirst(graph), slab)
    slab = max(slab, MANY_INPUTS)
    return _Writer(program, _ValuesFirst(graph), slab, wide_writer=_Writer(program, _PointsFirst(graph), slab))


@dataclass(eq=False)
class _ValuesFirst:
    """The usual layout of a tensor, [values, N]; see columns.py."""

    graph: Graph
    axis = 0  # The one that the values lie along.

    @functools.cached_property
    def one_and_x(self) -> Tensor:
        """(1, x), so that one product adds the bias too. The ones are 0 * x[0] + 1, which takes no other operator."""
        graph = self.graph
        x = graph.x.transpose()
        zeros = gather(x, graph.inputs, np.array([0])) * graph.constant([[0.0]])
        return graph.op("Concat", zeros + graph.constant([[1.0]]), x, axis=0)

    def leaves(self, leaf: sparse.csr_array) -> Tensor:
        """The values of some rows over (1, x)."""
        return product(leaf, self.one_and_x)

    def constants(self, values: Array) -> Tensor:
        """One number for each value, to add at every point."""
        return self.graph.constant(values[:, None])


@dataclass(eq=False)
class _PointsFirst:
    """The layout [N, values], with the same methods, for wide trees of pieces in many inputs.

    There, transposing x would cost more than transposing the trees' results.
    """

    graph: Graph
    axis = 1

    @functools.cached_property
    def one_and_x(self) -> Tensor:
        graph = self.graph
        zeros = graph.x @ graph.constant(np.zeros((graph.inputs, 1)))
        return graph.op("Concat", zeros + graph.constant([[1.0]]), graph.x, axis=1)

    def leaves(self, leaf: sparse.csr_array) -> Tensor:
        self.graph.note_width(leaf.shape[0])
        return self.one_and_x @ self.graph.constant(leaf.toarray().T)

    def constants(self, values: Array) -> Tensor:
        return self.graph.constant(values[None, :])


class _Writer:
    """Writes the nodes for a program's values. Its methods take an array of values, and return one tensor of them."""

    def __init__(
        self, program: Program, layout: _ValuesFirst | _PointsFirst, slab: int, wide_writer: "_Writer | None" = None
    ) -> None:
        self.program = program
        self.graph = layout.graph
        self.layout = layout
        self.slab = slab
        self.wide_writer = wide_writer  # If given, it takes over past the slab's width, with the points first.
        self.stored: list[Tensor] = []
        self.locations = Locations(program.size)  # Which of those tensors holds each value, and where.

    def store(self, values: Array) -> None:
        self.stored.append(self.fetch(values))
        self.locations.add(values)

    def fetch(self, values: Array) -> Tensor:
        """Any values: gathered from where they are stored, or else computed here."""
        kind = self.locations.array[values]
        not_stored = kind == NOWHERE
        kind[not_stored] = np.where(self.program.is_max[values[not_stored]], COMPARISON, SUM)

        def build(positions: Array) -> Tensor:
            return self._of_one_kind(kind[positions[0]], values[positions])

        return by_kind(kind, build, self.layout.axis)

    def _of_one_kind(self, kind: int, values: Array) -> Tensor:
        if kind == COMPARISON:
            return self._comparisons(values)
        if kind == SUM:
            return self._sums(values)
        return gather(self.stored[kind], self.locations.sizes[kind], self.locations.row[values])

    def _comparisons(self, values: Array) -> Tensor:
        """`v + relu(u - v)` for each."""
        program = self.program
        fits_in_slab = 2 * len(values) <= self.slab  # All the u and the v together.
        # The wide writer has the other layout, so it could not read a stored value.
        if self.wide_writer is not None and not fits_in_slab and not self.stored:
            return self.wide_writer.fetch(values).transpose()

        u, v = operands(program, values)
        if program.is_constant[v].all():
            # As in a network's own ReLUs. A constant v needs no tensor with a column for each point.
            excess = self._relu(self._plus(self.fetch(u), -program.bias[v]))
            return self._plus(excess, program.bias[v])
        if program.is_piece[u].all() and program.is_piece[v].all():
            # u - v is a piece as well, so the subtraction is done here and not in the file.
            leaf_v = program.leaf[v]
            excess = self._relu(self.layout.leaves(program.leaf[u] - leaf_v))
            return self.layout.leaves(leaf_v) + excess

        # Fetched together, the comparisons in u and in v share their nodes. If a side has none, nothing is shared.
        if fits_in_slab and program.is_max[u].any() and program.is_max[v].any():
            u_tensor, v_tensor = self.fetch(np.append(u, v)).halves(self.layout.axis)
        else:
            u_tensor = self.fetch(u)
            v_tensor = self.fetch(v)
        return v_tensor + self._relu(u_tensor - v_tensor)

    def _sums(self, values: Array) -> Tensor:
        """`terms + leaf` for each."""
        program = self.program
        if program.is_piece[values].all():
            return self.layout.leaves(program.leaf[values])
        # `product` knows only the usual layout. The wide writer never gets here, since terms are always stored.
        sources, weights = program.link_matrix(values)
        terms = product(weights, self.fetch(sources))
        if program.has_slope[values].any():
            return terms + self.layout.leaves(program.leaf[values])
        return self._plus(terms, program.bias[values])

    def _plus(self, tensor: Tensor, constants: Array) -> Tensor:
        return tensor + self.layout.constants(constants) if constants.any() else tensor

    def _relu(self, tensor: Tensor) -> Tensor:
        return self.graph.op("Relu", tensor)
