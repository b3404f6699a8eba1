"""The program: an envelope as a list of numbered scalar values, each a sum or a max of earlier ones.

    value  ::=  leaf + coefficient * value + ...      a sum; one that is only its leaf is a *piece*
             |  max(value, ...)                       a max of its *members*
             |  logsumexp[tau](value, ...)            a smoothed max
    leaf   ::=  bias + slope * input + ...

>>> print(reluc.parse("max(x, y, 1 - x)").program)
v0 = x
v1 = y
v2 = 1 - x
v3 = max(v0, v1, v2)  -> output 0

A program is stored as arrays, with an entry for each value or for each *link*: one use of a value by another. Values
of one kind that are equally deeply nested form a *step*, and a pass loops over the steps, never over the values. So a
pass is as quick on a million pieces that were written one by one as on a single node of them.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from reluc_runtime.base.errors import ensure
from reluc_runtime.base.printing import input_labels, listing, max_text, output_mark, sum_text
from reluc_runtime.base.ragged import offsets_of, runs, spans
from reluc_runtime.base.types import Array, Names


@dataclass(slots=True, eq=False)
class Links:
    """Link i says that value `target[i]` uses value `source[i]`.

    A link into a sum is a *term*, and has a coefficient. A link into a max is a *member*, and has a number: when the
    member wins, the max's winner is that number plus the member's own winner.
    """

    target: Array
    source: Array
    coefficient: Array  # 1 for a member.
    number: Array  # 0 for a term. They are floats, since shared maxima can stand for more pieces than int64 counts.

    @staticmethod
    def terms(target: Array, source: Array, coefficient: Array | float) -> "Links":
        return Links(target, source, np.full(len(target), coefficient, float), np.zeros(len(target)))

    @staticmethod
    def members(target: Array, source: Array, number: Array | float = 0.0) -> "Links":
        return Links(target, source, np.ones(len(target)), np.full(len(target), number, float))

    @staticmethod
    def joined(parts: Sequence["Links"]) -> "Links":
        return Links(
            target=np.concatenate([part.target for part in parts]),
            source=np.concatenate([part.source for part in parts]),
            coefficient=np.concatenate([part.coefficient for part in parts]),
            number=np.concatenate([part.number for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, chosen: Array | slice) -> "Links":
        return Links(self.target[chosen], self.source[chosen], self.coefficient[chosen], self.number[chosen])

    def by_target(self) -> "Links":
        """The links sorted by target. Those into one value keep their order."""
        is_sorted = (self.target[:-1] <= self.target[1:]).all()
        return self if is_sorted else self[self.target.argsort(kind="stable")]

    def renumbered(self, new: Array) -> "Links":
        """The same links, where value i is now called `new[i]`."""
        return Links(new[self.target], new[self.source], self.coefficient, self.number)


@dataclass(slots=True, eq=False)
class Step:
    """Values of one kind that use only earlier steps, and the links into them."""

    is_max: bool
    values: slice
    links: Links
    linked: Array  # Those of the values that have links. In a step of maxima that is all of them.
    starts: Array  # Where in `links` each linked value's links start.
    fan_in: Array  # How many it has.

    def largest(self, per_link: Array) -> Array:
        """For each linked value, the largest of a quantity over its links."""
        return np.maximum.reduceat(per_link, self.starts)

    def smallest(self, per_link: Array) -> Array:
        return np.minimum.reduceat(per_link, self.starts)

    def total(self, per_link: Array) -> Array:
        return np.add.reduceat(per_link, self.starts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Program:
    """Values sorted by step, and links sorted by target."""

    # For each value.
    leaf: sparse.csr_array  # Rows over (1, x): the bias, then the slopes. The row of a max is empty.
    is_max: Array
    tau: Array  # A max with tau > 0 is a log-sum-exp.
    step: Array  # Values with equal entries form a step. The entries rise, but need not be consecutive.

    links: Links
    outputs: Array  # The value that each output is.
    input_names: Names = None  # For printing.

    @property
    def size(self) -> int:
        return len(self.step)

    @property
    def inputs(self) -> int:
        return self.leaf.shape[1] - 1

    @functools.cached_property
    def fan_in(self) -> Array:
        """How many links each value has."""
        return np.bincount(self.links.target, minlength=self.size)

    @functools.cached_property
    def offsets(self) -> Array:
        """Value i has the links `offsets[i]:offsets[i + 1]`."""
        return offsets_of(self.fan_in)

    @functools.cached_property
    def uses(self) -> Array:
        """How many links and outputs use each value."""
        return np.bincount(np.concatenate([self.links.source, self.outputs]), minlength=self.size)

    @functools.cached_property
    def is_member(self) -> Array:
        """Which links go into a max."""
        return self.is_max[self.links.target]

    @functools.cached_property
    def is_hard_max(self) -> Array:
        return self.is_max & (self.tau == 0)

    @functools.cached_property
    def is_piece(self) -> Array:
        return self.fan_in == 0

    @functools.cached_property
    def bias(self) -> Array:
        return self.leaf @ np.eye(1, self.inputs + 1)[0]  # Column 0. A product is quicker than slicing it out.

    @property
    def leaf_entries(self) -> Array:
        """How many nonzero entries each leaf has."""
        return np.diff(self.leaf.indptr)

    @functools.cached_property
    def has_slope(self) -> Array:
        return self.leaf_entries > (self.bias != 0)

    @functools.cached_property
    def is_constant(self) -> Array:
        return self.is_piece & ~self.has_slope

    @functools.cached_property
    def steps(self) -> list[Step]:
        bounds = runs(self.step)
        linked = self.fan_in.nonzero()[0]
        starts = self.offsets[linked]
        fan_in = self.fan_in[linked]
        # Where each step starts among the values, the links and the linked values.
        value_at = bounds.tolist()
        link_at = self.offsets[bounds].tolist()
        linked_at = linked.searchsorted(bounds).tolist()
        steps = []
        for i, is_max in enumerate(self.is_max[bounds[:-1]].tolist()):
            own = slice(linked_at[i], linked_at[i + 1])
            step = Step(
                is_max=is_max,
                values=slice(value_at[i], value_at[i + 1]),
                links=self.links[link_at[i] : link_at[i + 1]],
                linked=linked[own],
                starts=starts[own] - link_at[i],
                fan_in=fan_in[own],
            )
            steps.append(step)
        return steps

    @functools.cached_property
    def linked_steps(self) -> list[Step]:
        """The steps that hold more than pieces."""
        return [step for step in self.steps if len(step.linked)]

    def links_of(self, value: int) -> Links:
        return self.links[self.offsets[value] : self.offsets[value + 1]]

    def link_matrix(self, sums: Array | slice) -> tuple[Array, sparse.csr_array]:
        """The distinct sources of some sums, and the coefficients as a matrix of shape (sums, sources)."""
        counts = self.fan_in[sums]
        links = spans(self.offsets[:-1][sums], counts)
        sources, columns = np.unique(self.links.source[links], return_inverse=True)
        shape = (len(counts), len(sources))
        return sources, sparse.csr_array((self.links.coefficient[links], columns, offsets_of(counts)), shape)

    def relinked(self, links: Links) -> "Program":
        """The program with other links, given in any order, less the values that it then no longer needs."""
        return replace(self, links=links.by_target()).trimmed()

    def without(self, dropped: Array) -> "Program":
        """The program less the marked links."""
        return self.relinked(self.links[~dropped]) if dropped.any() else self

    def trimmed(self) -> "Program":
        """The program less the values that no output needs."""
        if self.uses.all():
            return self
        needed = np.zeros(self.size, bool)
        needed[self.outputs] = True
        for step in reversed(self.linked_steps):
            needed[step.links.source[needed[step.links.target]]] = True
        kept = needed.nonzero()[0]
        new = needed.cumsum() - 1
        return replace(
            self,
            leaf=self.leaf[kept],
            is_max=self.is_max[kept],
            tau=self.tau[kept],
            step=self.step[kept],
            links=self.links[needed[self.links.target]].renumbered(new),
            outputs=new[self.outputs],
        )

    def formula(self, value: int) -> str:
        """The right-hand side of a value's line."""
        links = self.links_of(value)
        if self.is_max[value]:
            return max_text(self.tau[value], len(links), lambda i: f"v{links.source[i]}")
        bias, *slopes = self.leaf[[value]].toarray()[0]
        names = input_labels(self.input_names, self.inputs) + [f"v{source}" for source in links.source]
        return sum_text(bias, np.append(slopes, links.coefficient), names)

    def __str__(self) -> str:
        return listing(self.size, lambda value: f"v{value} = {self.formula(value)}{output_mark(self.outputs, value)}")

    def validate(self) -> None:
        """Check the invariants that every pass may assume and must keep."""
        links = self.links
        ensure(self.leaf.shape[0] == len(self.is_max) == len(self.tau) == self.size, "each value has every field")
        ensure(len(links.source) == len(links.coefficient) == len(links.number) == len(links), "so has each link")
        ensure((np.diff(self.step) >= 0).all(), "values are sorted by step")
        ensure((np.diff(links.target) >= 0).all(), "links are sorted by target")
        ensure((self.step[links.source] < self.step[links.target]).all(), "a link comes from an earlier step")
        same_step = np.diff(self.step) == 0
        ensure(not np.diff(self.is_max)[same_step].any(), "a step is all sums or all maxima")
        ensure(not np.diff(self.tau > 0)[same_step].any(), "a step is all hard or all smooth")
        ensure(self.fan_in[self.is_max].all(), "a max has a member")
        ensure(not self.leaf_entries[self.is_max].any(), "a max has no leaf")
        ensure(not self.tau[~self.is_max].any(), "a sum has no temperature")
        ensure((links.coefficient[self.is_member] == 1).all(), "a member has no coefficient")
        ensure((links.number >= 0).all() and not links.number[~self.is_member].any(), "only members have numbers")
        ensure(self.leaf.data.all(), "a leaf stores no zeros")
        ensure(len(self.outputs) and self.uses.all(), "some output needs each value")
