"""From a graph of nodes to a program, and back."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from reluc_models.expr.algebra import concatenate, identity, take
from reluc_models.expr.nodes import Affine, Input, LogSumExp, Max, Node, the_input, walk
from reluc_models.ir.program import Program
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import in_spans, offsets_of, owners, spans
from reluc_runtime.base.types import Array

UNNUMBERED = -1.0


def _weight_entries(nodes: list[Affine]) -> tuple[Array, Array, Array]:
    """The row lengths, columns and values of the nodes' weights, one matrix after another."""
    lengths, columns, values = [], [], []
    patterns: dict[tuple[int, int], tuple[Array, Array]] = {}
    for node in nodes:
        weights = node.weights
        if isinstance(weights, np.ndarray):
            rows, width = shape = weights.shape
            if shape not in patterns:
                patterns[shape] = np.full(rows, width), np.tile(np.arange(width, dtype=np.int32), rows)
            length, column, value = *patterns[shape], weights.ravel()
        else:
            length, column, value = np.diff(weights.indptr), weights.indices, weights.data
        lengths.append(length)
        columns.append(column)
        values.append(value)
    return np.concatenate(lengths), np.concatenate(columns), np.concatenate(values)


def _sums(nodes: list[Affine], first: dict[Node, int], size: int) -> Any:
    """All affine nodes as one (size, 1 + size) matrix. Column 0 holds the biases."""
    rows = np.array([node.size for node in nodes])
    ids = spans(np.array([first[node] for node in nodes]), rows)
    lengths, columns, values = _weight_entries(nodes)
    starts, sizes = np.array([(1 + first[arg], arg.size) for node in nodes for arg in node.args]).T
    shifts = offsets_of([node.weights.shape[1] for node in nodes])[:-1].repeat(rows)
    columns = in_spans(starts, sizes, shifts.repeat(lengths) + columns).astype(np.int32)
    counts, bias = np.zeros(size, np.int64), np.zeros(size)
    counts[ids], bias[ids] = lengths, np.concatenate([node.bias for node in nodes])
    if not (np.isfinite(values).all() and np.isfinite(bias).all()):
        raise Error("a weight of the envelope has overflowed float64; scale the function down")
    weights = sparse.csr_array((values, columns, offsets_of(counts).astype(np.int32)), (size, 1 + size))
    biases = sparse.csr_array((bias, np.zeros(size, np.int32), np.arange(size + 1, dtype=np.int32)), weights.shape)
    return weights + biases  # The sum also merges repeated entries and drops zeros.


def flatten(root: Node) -> Program:
    """The graph's program. Maxima keep the members they were written with."""
    step: dict[Node, int] = {}
    for node in walk(root):
        rank = 1 + max([step[arg] for arg in node.args], default=-1) // 3
        step[node] = 3 * rank + isinstance(node, Max) + 2 * isinstance(node, LogSumExp)
    nodes = sorted(step, key=step.__getitem__)
    sizes = [node.size for node in nodes]
    starts = offsets_of(sizes)
    first, size, inputs = dict(zip(nodes, starts.tolist())), int(starts[-1]), sizes[0]

    first[as_sum := identity(nodes[0])] = 0
    sums = _sums([as_sum] + [node for node in nodes if isinstance(node, Affine)], first, size)
    between = sums[:, 1 + inputs :]
    links = [(owners(between.indptr), between.indices + inputs, between.data)]
    if groups := [node for node in nodes if not isinstance(node, Input | Affine)]:
        counts = np.array([len(node.members) for node in groups])
        ids = spans(*np.array([(first[node], node.size) for node in groups]).T)
        members = np.concatenate([node.members for node in groups])
        members += np.repeat([first[node.args[0]] for node in groups], counts)
        numbers, ends = np.full(len(members), UNNUMBERED), counts.cumsum()
        for node, end in zip(groups, ends):
            if isinstance(node, Max) and node.numbers is not None:
                numbers[end - len(node.members) : end] = node.numbers
        group_sizes = np.concatenate([node.offsets[1:] - node.offsets[:-1] for node in groups])
        links.append((ids.repeat(group_sizes), members, numbers))
    steps = np.repeat([step[node] for node in nodes], sizes)
    tau = np.repeat([node.tau if isinstance(node, LogSumExp) else 0.0 for node in nodes], sizes)
    target, source, weight = (np.concatenate(column) for column in zip(*links))
    outputs = first[root] + np.arange(root.size)
    program = Program(sums[:, : 1 + inputs], steps % 3 > 0, tau, steps, target, source, weight, outputs)
    return _numbered(program.relinked(target, source, weight))


def _numbered(program: Program) -> Program:
    """Number the members that have no number: each comes after all the pieces under those before it."""
    weight, pieces = program.weight.copy(), np.ones(program.size)
    for step, values, starts in program.linked_steps():
        under = pieces[program.source[step.links]]
        if step.is_max:
            before = under.cumsum() - under
            numbers = weight[step.links]
            np.copyto(numbers, before - before[starts].repeat(program.fan_in[values]), where=numbers == UNNUMBERED)
            under += numbers
        pieces[values] = np.minimum(np.maximum.reduceat(under, starts), 2.0**63)
    return replace(program, weight=weight)


def unflatten(program: Program) -> Node:
    """A graph with a node for each of the program's steps."""
    x, nodes = the_input(program.inputs), list[Node]()
    starts = np.array([step.values.start for step in program.steps])

    def joined(values: Array) -> tuple[list[Node], Array]:
        """The nodes that hold some values, and the values' places among those nodes' entries."""
        homes, which = np.unique(np.searchsorted(starts, values, "right") - 1, return_inverse=True)
        args = [nodes[home] for home in homes]
        return args, values + (offsets_of([arg.size for arg in args])[:-1] - starts[homes])[which]

    for step in program.steps:
        args, places = joined(program.source[step.links])
        weight, offsets = (
            program.weight[step.links],
            program.offsets[step.values.start : step.values.stop + 1] - step.links.start,
        )
        if not step.is_max:
            links = sparse.csr_array((weight, places, offsets), (len(offsets) - 1, sum(arg.size for arg in args)))
            weights = sparse.hstack([program.leaf[step.values][:, 1:], links], format="csr")
            nodes.append(Affine((x, *args), weights if args else weights.toarray(), program.bias[step.values]))
        elif (taus := program.tau[step.values]).any():
            kinds = np.unique(taus)  # A node has one temperature.
            parts = [LogSumExp((concatenate(args),), places, offsets, tau) for tau in kinds.tolist()]
            nodes.append(take(concatenate(parts), np.searchsorted(kinds, taus) * len(taus) + np.arange(len(taus))))
        else:
            nodes.append(Max((concatenate(args),), places, offsets, weight.clip(0, 2.0**53 - 1).astype(np.int64)))
    args, places = joined(program.outputs)
    return take(concatenate(args), places)
