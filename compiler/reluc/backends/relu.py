"""The `relu` form: the trees as they are, with skip connections, in linear operators and Relu.

Each comparison is `v + Relu(u - v)`. A tensor holds many values, as [values, N], so a few nodes make many comparisons.

The trees are written level by level: first the level's comparisons, and then the sums of those. Only their lowest
levels go another way. Those are so wide that their values would not stay in the cache. So they are written from the
top down, with all the u before any v. The pieces then come in *slabs*, and the runtime finishes one before it starts
the next. With two such levels there are two slabs, each of two products:

    slab(a, b) = b(x) + Relu((a - b)(x))          for two tables of pieces, a and b
    result     = slab(c, d) + Relu(slab(a, b) - slab(c, d))
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc.backends.builder import FEW_INPUTS, Graph, Output, Tensor
from reluc.backends.columns import by_kind, by_point, gather, is_dense, product
from reluc.backends.guard import guarded_by_overflow
from reluc.backends.leaves import PointsFirst, ValuesFirst
from reluc.backends.store import Store
from reluc.lower.trees import Trees, operands
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import runs
from reluc_runtime.base.types import Array, Precision

# Narrower slabs are quicker on large batches. But they take more nodes, and on one point the nodes take the time.
MOST_SLAB_LEVELS = 5
MOST_PIECES_PER_TREE = 12  # On average, over the trees of the slabs' last level.
WIDE_SLAB = 1024  # With so many values, a node's work outweighs its call even on one point.
LEAST_SLAB_WIDTH = 6  # Each slab reads x again, so it must also be half as wide as x.
MOST_PICKED = 32  # Among so few values, a product that picks the operands is quicker than gathering them.


class _Round(NamedTuple):
    """Comparisons, or sums, that need only earlier rounds."""

    values: Array
    sources: Array  # The values that they read from tensors.


def relu_form(trees: Trees, precision: Precision, guard: Box | None) -> Graph:
    """The graph of some trees. If there is a `guard`, it gives NaN outside that."""
    program = trees.program
    graph = Graph(program.inputs, precision)
    leaves = ValuesFirst(graph.x)
    pieces_below = _pieces_in_slabs(trees)
    rounds = _rounds(trees, np.flatnonzero(pieces_below == 0))
    store = Store(program.size, reads=[*(round_.sources for round_ in rounds), program.outputs])

    # With the largest trees first, each slab has its comparisons before its lone pieces, and nothing is reordered.
    roots = np.flatnonzero(store.is_read & (pieces_below > 0))
    roots = roots[np.argsort(-pieces_below[roots], kind="stable")]
    if _is_quicker_with_points_first(program, roots):
        store.add(roots, _in_slabs(program, roots, PointsFirst(graph.x)).transpose())
    else:
        store.add(roots, _in_slabs(program, roots, leaves))
    for values, _ in rounds:
        is_max = program.is_max[values[0]]
        store.add(values, _comparisons(program, values, store) if is_max else _sums(program, values, store, leaves))

    y = gather(*store.next_read())
    if guard is not None:
        y = guarded_by_overflow(y, guard, leaves.evaluate)
        graph.is_guarded = True
    outputs = len(program.outputs)
    graph.add_output(Output("y", (outputs,), graph.dtype), by_point(y, outputs))
    return graph


def _pieces_in_slabs(trees: Trees) -> Array:
    """For each value that the slabs compute, the pieces in its tree; and 0 for any other value.

    Those are the pieces, and the comparisons of such values at the levels that are wide enough.
    """
    program = trees.program
    count = program.is_piece.astype(np.int64)
    may_be_inside = program.is_piece | (program.uses == 1)  # A shared piece is worked out again, but no comparison.
    pieces = program.uses[program.is_piece].sum()
    least_width = max(min(pieces / MOST_PIECES_PER_TREE, WIDE_SLAB), LEAST_SLAB_WIDTH, program.inputs / 2)
    for level in range(1, MOST_SLAB_LEVELS + 1):
        values = np.flatnonzero(program.is_max & (trees.level == level))
        u, v = operands(program, values)
        fits = (count[u] > 0) & (count[v] > 0) & may_be_inside[u] & may_be_inside[v]
        if level > 1 and fits.sum() < least_width:
            break
        count[values[fits]] = count[u[fits]] + count[v[fits]]
    return count


def _is_quicker_with_points_first(program: Program, roots: Array) -> bool:
    """Whether the slabs should be [N, values]. Every node then shares its work among threads in the same way.

    That layout is slow at gathering, and its result must be transposed. So the result should be narrow, or x wide.
    """
    is_worth_transposing = int(program.is_piece.sum()) > 2 * len(roots) or program.inputs > FEW_INPUTS
    return is_worth_transposing and is_dense(program.leaf[program.is_piece]) and _are_in_order(program, roots)


def _are_in_order(program: Program, values: Array) -> bool:
    """Whether the comparisons come before the pieces, here and in every slab below."""
    is_comparison = program.is_max[values]
    count = is_comparison.sum()
    if not is_comparison[:count].all():
        return False
    return not count or all(_are_in_order(program, side) for side in operands(program, values[:count]))


def _in_slabs(program: Program, values: Array, leaves: ValuesFirst | PointsFirst) -> Tensor:
    """Pieces, and trees of comparisons that have nothing but pieces below them."""

    def of_one_kind(positions: Array) -> Tensor:
        chosen = values[positions]
        if program.is_piece[chosen[0]]:
            return leaves.evaluate(program.leaf[chosen])
        u, v = operands(program, chosen)
        if program.is_piece[u].all() and program.is_piece[v].all():
            # u - v is a piece as well, so the subtraction is done here and not in the file.
            leaf_v = program.leaf[v]
            excess = leaves.evaluate(program.leaf[u] - leaf_v).relu()
            # In float32 onnxruntime would fuse an Add into the product, and then copy `excess` on one thread.
            return excess - leaves.evaluate(-leaf_v) if leaf_v.nnz else excess
        return _compared(_in_slabs(program, u, leaves), _in_slabs(program, v, leaves))

    return by_kind(program.is_piece[values], of_one_kind, leaves.axis)


def _rounds(trees: Trees, values: Array) -> list[_Round]:
    """These values by level. In a level the comparisons come first, and a sum comes after the sums that it uses."""
    program = trees.program
    turn = np.zeros(program.size, np.int64)  # Within the level.
    for step in program.linked_steps:
        if not step.is_max:
            links = step.links
            is_same_level = trees.level[links.source] == trees.level[links.target]
            turn[step.linked] = 1 + step.largest(turn[links.source] * is_same_level)
    when = trees.level[values] * (turn.max() + 1) + turn[values]
    order = when.argsort(kind="stable")
    bounds = runs(when[order])
    groups = [values[order[start:stop]] for start, stop in zip(bounds, bounds[1:])]
    return [_Round(group, _sources(program, group)) for group in groups]


def _sources(program: Program, values: Array) -> Array:
    if not program.is_max[values[0]]:
        return program.link_matrix(values)[0]
    u, v = operands(program, values)
    return u if program.is_constant[v].all() else np.append(v, u)


def _comparisons(program: Program, values: Array, store: Store) -> Tensor:
    """`v + relu(u - v)` for each, in the fewest nodes that the operands' places allow."""
    tensor, size, rows = store.next_read()
    graph = tensor.graph
    count = len(values)
    if len(rows) == count:  # Every v is a constant, as in a network's own ReLUs.
        floor = program.bias[operands(program, values)[1], None]
        u = gather(tensor, size, rows)
        return _compared(u, graph.constant(floor)) if floor.any() else u.relu()
    if size <= MOST_PICKED:
        picks_v, picks_u = np.split(np.eye(size)[rows], 2)
        excess = graph.product(picks_u - picks_v, tensor).relu()
        return graph.product(picks_v, tensor, plus=excess)
    if np.array_equal(rows, np.arange(size)):
        v, u = tensor.halves(axis=0)
        return _compared(u, v)
    return _compared(gather(tensor, size, rows[count:]), gather(tensor, size, rows[:count]))


def _compared(u: Tensor, v: Tensor) -> Tensor:
    return v + (u - v).relu()


def _sums(program: Program, values: Array, store: Store, leaves: ValuesFirst) -> Tensor:
    """`terms + leaf` for each."""
    tensor, size, rows = store.next_read()
    _, weights = program.link_matrix(values)
    on_rows = sparse.csr_array((weights.data, rows[weights.indices], weights.indptr), (len(values), size))
    if program.has_slope[values].any():
        return product(on_rows, tensor, plus=leaves.evaluate(program.leaf[values]))
    bias = program.bias[values, None]
    return product(on_rows, tensor, plus=tensor.graph.constant(bias) if bias.any() else None)
