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

from reluc_runtime.base.ragged import offsets_of, runs, spans
from reluc_runtime.base.types import Array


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
