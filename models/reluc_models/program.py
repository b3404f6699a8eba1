"""An envelope as a straight-line program over scalar values.

However a graph was put together, its program handles all the values of one depth in one step. So evaluation and
compilation cost the same for a million pieces in one node as in a million nodes.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.algebra import concatenate, identity, take
from reluc_models.graph import Affine, Input, LogSumExp, Max, Node, the_input, walk
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import in_spans, offsets_of, owners, runs, spans
from reluc_runtime.base.types import Array

UNNUMBERED = -1.0


class Step(NamedTuple):
    """Values of one kind that depend only on earlier steps, and the links into them."""

    values: slice
    links: slice
    is_max: bool


@dataclass(frozen=True, eq=False)
class Program:
    """Value i is a sum, `leaf[i] @ (1, x)` plus `weight * source` over its links, or the max of its links' sources.

    Values are sorted by step, and links by target. A link into a max holds as its weight the member's number (see
    `graph.Max`). A max with tau > 0 is a log-sum-exp. A sum with no links is a piece.
    """

    leaf: Any
    is_max: Array
    tau: Array
    step: Array
    target: Array
    source: Array
    weight: Array
    outputs: Array

    @property
    def size(self) -> int:
        return len(self.step)

    @property
    def inputs(self) -> int:
        return self.leaf.shape[1] - 1

    @functools.cached_property
    def fan_in(self) -> Array:
        return np.bincount(self.target, minlength=self.size)

    @functools.cached_property
    def offsets(self) -> Array:
        """Where each value's links start."""
        return offsets_of(self.fan_in)

    @functools.cached_property
    def uses(self) -> Array:
        return np.bincount(np.concatenate([self.source, self.outputs]), minlength=self.size)

    @functools.cached_property
    def is_piece(self) -> Array:
        return self.fan_in == 0

    @functools.cached_property
    def has_slope(self) -> Array:
        return np.diff(self.leaf.indptr) > (self.bias != 0)

    @functools.cached_property
    def is_constant(self) -> Array:
        return self.is_piece & ~self.has_slope

    @functools.cached_property
    def bias(self) -> Array:
        return self.leaf @ np.eye(1, self.inputs + 1)[0]

    @functools.cached_property
    def pieces(self) -> int:
        """The affine functions that its maxima choose among, and the outputs that are affine."""
        counted, chosen = np.zeros(self.size, bool), self.is_max.copy()
        counted[self.source[self.is_max[self.target]]] = counted[self.outputs[self.is_piece[self.outputs]]] = True
        for step, values, starts in self.linked_steps():
            if not step.is_max:  # A multiple of one max only passes that max on.
                chosen[values] = (self.fan_in[values] == 1) & chosen[self.source[step.links][starts]]
        return int((counted & ~chosen).sum())

    @functools.cached_property
    def steps(self) -> list[Step]:
        bounds = runs(self.step)
        values, links, kinds = bounds.tolist(), self.offsets[bounds].tolist(), self.is_max[bounds[:-1]].tolist()
        return [Step(slice(*values[i : i + 2]), slice(*links[i : i + 2]), kind) for i, kind in enumerate(kinds)]

    def linked_steps(self) -> Iterator[tuple[Step, Array, Array]]:
        """Each step that has links, with its values that do and where their links start within the step's."""
        for step in self.steps:
            if step.links.stop > step.links.start:
                values = self.fan_in[step.values].nonzero()[0] + step.values.start
                yield step, values, self.offsets[values] - step.links.start

    def link_matrix(self, values: Array | slice) -> tuple[Array, Any]:
        """The distinct sources of some sums, and the weights on them as a sparse matrix."""
        counts = self.fan_in[values]
        links = spans(self.offsets[:-1][values], counts)
        sources, columns = np.unique(self.source[links], return_inverse=True)
        return sources, sparse.csr_array((self.weight[links], columns, offsets_of(counts)), (len(counts), len(sources)))

    def relinked(self, target: Array, source: Array, weight: Array, **changes: Any) -> "Program":
        """The program with other links, given in any order, less the values that it then no longer needs."""
        order = np.argsort(target, kind="stable")
        return replace(self, target=target[order], source=source[order], weight=weight[order], **changes).trimmed()

    def without(self, links: Array) -> "Program":
        """The program less the marked links."""
        return self.relinked(self.target[~links], self.source[~links], self.weight[~links]) if links.any() else self

    @staticmethod
    def assembled(leaf: Any, is_max: Array, step: Array, links: list[Array], outputs: Array) -> "Program":
        """A program of sums and maxima from values and links (target, source, weight) in any order."""
        order = step.argsort(kind="stable")
        new, (target, source, weight) = order.argsort(), links
        program = Program(
            leaf[order], is_max[order], np.zeros(len(step)), step[order], target, source, weight, new[outputs]
        )
        return program.relinked(new[target], new[source], weight)

    def trimmed(self) -> "Program":
        """The program less the values that no output needs."""
        if self.uses.all():
            return self
        needed = np.zeros(self.size, bool)
        needed[self.outputs] = True
        for step in reversed(self.steps):
            needed[self.source[step.links][needed[self.target[step.links]]]] = True
        kept, new, links = needed.nonzero()[0], needed.cumsum() - 1, needed[self.target]
        values = self.leaf[kept], self.is_max[kept], self.tau[kept], self.step[kept]
        return Program(*values, new[self.target[links]], new[self.source[links]], self.weight[links], new[self.outputs])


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


def leaf_range(leaf: Any, box: Box) -> tuple[Array, Array]:
    """The least and greatest values on the box of each row of `leaf @ (1, x)`."""
    rows, rising = owners(leaf.indptr), leaf.data > 0
    lo, hi = np.append(1.0, box.lo)[leaf.indices], np.append(1.0, box.hi)[leaf.indices]
    least, greatest = np.where(rising, lo, hi) * leaf.data, np.where(rising, hi, lo) * leaf.data
    return np.bincount(rows, least, leaf.shape[0]) + 0.0, np.bincount(rows, greatest, leaf.shape[0]) + 0.0


@np.errstate(over="ignore", invalid="ignore")
def intervals(program: Program, box: Box) -> tuple[Array, Array]:
    """A lower and an upper bound on every value over the box, by interval arithmetic."""
    lo, hi = leaf_range(program.leaf, box)
    for step, values, starts in program.linked_steps():
        source, weight = program.source[step.links], program.weight[step.links]
        if step.is_max:
            lo[values] = np.maximum.reduceat(lo[source], starts)
            hi[values] = np.maximum.reduceat(hi[source], starts) + program.tau[values] * np.log(program.fan_in[values])
        else:
            ends = weight * lo[source], weight * hi[source]
            lo[values] += np.add.reduceat(np.minimum(*ends), starts)
            hi[values] += np.add.reduceat(np.maximum(*ends), starts)
    return lo, hi
