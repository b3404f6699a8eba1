"""From a graph of vector-valued nodes to a program of scalar values, and back.

Each entry of each node becomes one value. Nodes of one kind and depth become one step.
"""

from enum import IntEnum

import numpy as np
from scipy import sparse

from reluc_models.expr.algebra import concatenate, identity, select
from reluc_models.expr.nodes import Affine, Groups, Input, LogSumExp, Max, Node, the_input, walk
from reluc_models.ir.program import Links, Program, Step
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import in_spans, offsets_of, owners, spans
from reluc_runtime.base.types import Array, Names

UNNUMBERED = -1.0


class Kind(IntEnum):
    """The steps of one depth, in order."""

    SUM = 0
    MAX = 1
    LOG_SUM_EXP = 2


KIND_OF = {Input: Kind.SUM, Affine: Kind.SUM, Max: Kind.MAX, LogSumExp: Kind.LOG_SUM_EXP}


def flatten(root: Node, input_names: Names = None) -> Program:
    """The graph's program. Maxima keep the members that they were written with."""
    step = _steps(root)
    nodes = sorted(step, key=step.__getitem__)
    x = nodes[0]
    sizes = [node.size for node in nodes]
    first = dict(zip(nodes, offsets_of(sizes).tolist()))  # The value that each node's first entry becomes.

    # The first values are the inputs. A program has no such kind, so each is written as the piece 1 * input: an
    # identity node over x fills those same rows. They stay only where a max or an output uses an input directly.
    x_as_pieces = identity(x)
    first[x_as_pieces] = 0
    sums = _sum_matrix([x_as_pieces, *(node for node in nodes if isinstance(node, Affine))], first, sum(sizes))
    between = sums[:, 1 + x.size :]  # The columns before these, the bias and the inputs, are the leaves.
    links = [Links.terms(owners(between.indptr), between.indices + x.size, between.data)]
    if maxima := [node for node in nodes if isinstance(node, Max | LogSumExp)]:
        links.append(_members(maxima, first))

    program = Program(
        leaf=sums[:, : 1 + x.size],
        is_max=np.repeat([isinstance(node, Groups) for node in nodes], sizes),
        tau=np.repeat([node.tau if isinstance(node, LogSumExp) else 0.0 for node in nodes], sizes),
        step=np.repeat([step[node] for node in nodes], sizes),
        links=Links.joined(links).by_target(),
        outputs=first[root] + np.arange(root.size),
        input_names=input_names,
    ).trimmed()
    _number_members(program)
    return program


def _steps(root: Node) -> dict[Node, int]:
    """The step of each node: by its depth, and then by its kind."""
    depth: dict[Node, int] = {}
    for node in walk(root):
        depth[node] = 1 + max([depth[arg] for arg in node.args], default=-1)
    kinds = len(Kind)
    return {node: kinds * depth[node] + KIND_OF[type(node)] for node in depth}


def _sum_matrix(nodes: list[Affine], first: dict[Node, int], size: int) -> sparse.csr_array:
    """All the affine nodes as one matrix, with a row for each value, over (1, the values)."""
    row_counts = np.array([node.size for node in nodes])
    rows = spans(np.array([first[node] for node in nodes]), row_counts)
    lengths, columns, weights = _stacked_entries(nodes)

    # A node's columns count through its own arguments. Set all the nodes' arguments side by side, find each entry's
    # column there, and look up which value that is. With arguments (v5, v6) and then (v2), column 0 of the second
    # node is place 2 side by side, which is v2.
    args = [arg for node in nodes for arg in node.args]
    node_starts = offsets_of([node.weights.shape[1] for node in nodes])[:-1]
    side_by_side = node_starts.repeat(row_counts).repeat(lengths) + columns
    arg_columns = np.array([1 + first[arg] for arg in args])
    columns = in_spans(arg_columns, np.array([arg.size for arg in args]), side_by_side).astype(np.int32)

    counts = np.zeros(size, np.int64)
    counts[rows] = lengths
    bias = np.zeros(size)
    bias[rows] = np.concatenate([node.bias for node in nodes])
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise Error("a weight of the envelope has overflowed float64; scale the function down")
    shape = (size, 1 + size)
    matrix = sparse.csr_array((weights, columns, offsets_of(counts).astype(np.int32)), shape)
    first_column = sparse.csr_array((bias, np.zeros(size, np.int32), np.arange(size + 1, dtype=np.int32)), shape)
    return matrix + first_column  # The sum also merges repeated entries and drops zeros.


def _stacked_entries(nodes: list[Affine]) -> tuple[Array, Array, Array]:
    """The row lengths, columns and weights of the nodes' matrices, one after another."""
    lengths: list[Array] = []
    columns: list[Array] = []
    weights: list[Array] = []
    patterns: dict[tuple[int, ...], tuple[Array, Array]] = {}  # Many small dense matrices have one shape.
    for node in nodes:
        matrix = node.weights
        if isinstance(matrix, np.ndarray):
            if matrix.shape not in patterns:
                height, width = matrix.shape
                patterns[matrix.shape] = np.full(height, width), np.tile(np.arange(width, dtype=np.int32), height)
            row_lengths, row_columns = patterns[matrix.shape]
            lengths.append(row_lengths)
            columns.append(row_columns)
            weights.append(matrix.ravel())
        else:
            lengths.append(np.diff(matrix.indptr))
            columns.append(matrix.indices)
            weights.append(matrix.data)
    return np.concatenate(lengths), np.concatenate(columns), np.concatenate(weights)


def _members(nodes: list[Max | LogSumExp], first: dict[Node, int]) -> Links:
    """The links into the nodes' maxima."""
    maxima = spans(np.array([first[node] for node in nodes]), np.array([node.size for node in nodes]))
    fan_in = np.concatenate([node.offsets[1:] - node.offsets[:-1] for node in nodes])
    counts = [len(node.members) for node in nodes]
    source = np.concatenate([node.members for node in nodes])
    source += np.repeat([first[node.args[0]] for node in nodes], counts)
    links = Links.members(maxima.repeat(fan_in), source, UNNUMBERED)
    for node, start in zip(nodes, offsets_of(counts)):
        if isinstance(node, Max) and node.numbers is not None:
            links.number[start : start + len(node.members)] = node.numbers
    return links


def _number_members(program: Program) -> None:
    """Fill in the numbers that are missing: a member comes after all the pieces under the members before it.

    In max(max(a, b, c), d, e) the outer max's members get the numbers 0, 3 and 4.
    """
    winners = np.ones(program.size)  # How many different winners each value can have.
    for step in program.linked_steps:
        under = winners[step.links.source]
        if step.is_max:
            before = under.cumsum() - under
            before_in_own_max = before - before[step.starts].repeat(step.fan_in)
            np.copyto(step.links.number, before_in_own_max, where=step.links.number == UNNUMBERED)
        winners[step.linked] = np.minimum(step.largest(step.links.number + under), 2.0**63)


def unflatten(program: Program) -> Node:
    """A graph with a node for each of the program's steps."""
    nodes: list[Node] = []
    step_starts = np.array([step.values.start for step in program.steps])

    def locate(values: Array) -> tuple[list[Node], Array]:
        """The nodes that hold some values, and the values' places among those nodes' entries."""
        steps, holder = np.unique(np.searchsorted(step_starts, values, "right") - 1, return_inverse=True)
        args = [nodes[step] for step in steps]
        arg_starts = offsets_of([arg.size for arg in args])[:-1]
        return args, values + (arg_starts - step_starts[steps])[holder]

    for step in program.steps:
        args, places = locate(step.links.source)
        build = _max_node if step.is_max else _affine_node
        nodes.append(build(program, step, args, places))
    args, places = locate(program.outputs)
    return select(concatenate(args), places)


def _affine_node(program: Program, step: Step, args: list[Node], places: Array) -> Node:
    offsets = offsets_of(program.fan_in[step.values])
    shape = (len(offsets) - 1, sum(arg.size for arg in args))
    terms = sparse.csr_array((step.links.coefficient, places, offsets), shape)
    weights = sparse.hstack([program.leaf[step.values][:, 1:], terms], format="csr")
    x = the_input(program.inputs)
    return Affine((x, *args), weights if args else weights.toarray(), program.bias[step.values])


def _max_node(program: Program, step: Step, args: list[Node], places: Array) -> Node:
    offsets = offsets_of(step.fan_in)
    taus = program.tau[step.values]
    if not taus.any():
        numbers = step.links.number.clip(0, 2.0**53 - 1).astype(np.int64)
        return Max((concatenate(args),), places, offsets, numbers)
    # A node has one temperature. So take every group at each temperature, and select the right one for each.
    distinct = np.unique(taus)
    parts = [LogSumExp((concatenate(args),), places, offsets, tau) for tau in distinct.tolist()]
    return select(concatenate(parts), np.searchsorted(distinct, taus) * len(taus) + np.arange(len(taus)))
