"""The plan: an envelope as the arrays that the evaluators run.

Nearly all the work of evaluating an envelope is in its maxima of many pieces. A plan sets those apart as its *head*,
which a kernel reduces without ever storing a piece's value. All the rest is its *tail*.

Every value has a numbered *slot*: first the inputs, then one for each group of the head, then the tail's.

>>> print(reluc.parse("min(max(x, y, 1 - x), 2*y)").plan)
s0 = x
s1 = y
s2 = max(x, y, 1 - x)  (head)
s3 = -s2
s4 = -2*s1
s5 = max(s3, s4)
s6 = -s5  -> output 0
"""

from dataclasses import dataclass

import numpy as np

from reluc_runtime.base.errors import ensure
from reluc_runtime.base.printing import input_labels, listing, max_text, output_mark, sum_text
from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array, Names


@dataclass(frozen=True, eq=False)
class Head:
    """Groups of pieces `A @ x + b`, each reduced to one value."""

    A: Array  # (pieces, inputs)
    b: Array  # (pieces,)
    offsets: Array  # Group g is the pieces offsets[g]:offsets[g + 1].
    numbers: Array  # What `winner` calls each piece. They rise within a group, so the first of a tie is the lowest.
    tau: Array | None  # None if the groups are maxima; else the temperature of each one's log-sum-exp.

    @property
    def groups(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """A head, and a tail of sums and maxima over earlier slots.

    A sum is its `bias` plus `coefficient * source` over its links. A max is the largest of its links' sources, and
    its winner is that link's `number` plus the source's own winner. The winner of an input is 0.
    """

    head: Head
    steps: Array  # Step i of the tail is the slots steps[i]:steps[i + 1]. They are of one kind, and read earlier steps.

    # For each slot. Only the tail's entries count; the others are 0.
    is_max: Array
    tau: Array  # A max with tau > 0 is a log-sum-exp.
    bias: Array
    follows: Array  # The slot whose winner a sum passes on.
    offsets: Array  # A slot has the links offsets[slot]:offsets[slot + 1].

    # For each link.
    source: Array
    coefficient: Array  # 1 in a max.
    number: Array  # 0 in a sum.

    outputs: Array  # Their slots.
    no_winner: str | None  # Why the outputs have no winner, if they have none.
    highest_number: float  # No winner is higher.
    input_names: Names = None  # For printing.

    @staticmethod
    def of_head(head: Head) -> "Plan":
        """The plan with no tail, whose outputs are the head's groups."""
        inputs = head.A.shape[1]
        slots = inputs + head.groups
        return Plan(
            head=head,
            steps=np.array([slots]),
            is_max=np.zeros(slots, bool),
            tau=np.zeros(slots),
            bias=np.zeros(slots),
            follows=np.zeros(slots, np.int64),
            offsets=np.zeros(slots + 1, np.int64),
            source=np.zeros(0, np.int64),
            coefficient=np.zeros(0),
            number=np.zeros(0),
            outputs=np.arange(inputs, slots),
            no_winner=None,
            highest_number=head.numbers.max(initial=0),
        )

    @property
    def inputs(self) -> int:
        return self.head.A.shape[1]

    @property
    def slots(self) -> int:
        return len(self.bias)

    @property
    def sign(self) -> int:
        """1 for a plain max of pieces, -1 for a plain min, and 0 for anything else."""
        group = self.inputs  # The slot of the head's first group.
        last = self.slots - 1
        if self.head.groups != 1 or self.head.tau is not None or self.outputs.tolist() != [last]:
            return 0
        if last == group:
            return 1
        only_negates = self.source.tolist() == [group] and self.coefficient.tolist() == [-1] and not self.bias.any()
        return -1 if only_negates else 0

    def links_of(self, slots: Array) -> tuple[Array, Array]:
        """The links of these slots, one slot after another; and how many each has."""
        fan_in = self.offsets[slots + 1] - self.offsets[slots]
        return spans(self.offsets[slots], fan_in), fan_in

    def slopes_of(self, slots: Array) -> Array:
        """A row for each of these slots, which are inputs or sums of inputs."""
        slopes = np.zeros((len(slots), self.inputs))
        links, fan_in = self.links_of(slots)
        np.add.at(slopes, (owners(offsets_of(fan_in)), self.source[links]), self.coefficient[links])
        inputs = np.flatnonzero(slots < self.inputs)
        slopes[inputs, slots[inputs]] = 1
        return slopes

    def __str__(self) -> str:
        names = input_labels(self.input_names, self.inputs)

        def line(slot: int) -> str:
            if slot < self.inputs:
                formula = names[slot]
            elif slot < self.steps[0]:
                formula = self._group_text(slot - self.inputs, names)
            else:
                formula = self._tail_text(slot)
            return f"s{slot} = {formula}{output_mark(self.outputs, slot)}"

        return listing(self.slots, line)

    def _group_text(self, group: int, names: list[str]) -> str:
        head = self.head
        rows = range(head.offsets[group], head.offsets[group + 1])
        tau = 0.0 if head.tau is None else head.tau[group]
        return max_text(tau, len(rows), lambda i: sum_text(head.b[rows[i]], head.A[rows[i]], names)) + "  (head)"

    def _tail_text(self, slot: int) -> str:
        links = slice(self.offsets[slot], self.offsets[slot + 1])
        sources = self.source[links]
        if self.is_max[slot]:
            return max_text(self.tau[slot], len(sources), lambda i: f"s{sources[i]}")
        return sum_text(self.bias[slot], self.coefficient[links], [f"s{source}" for source in sources])

    def validate(self) -> None:
        """Check the invariants that the evaluators rely on."""
        head = self.head
        ensure(head.offsets[0] == 0 and head.offsets[-1] == len(head.A) == len(head.b), "the groups cover the pieces")
        ensure((np.diff(head.offsets) > 0).all(), "no group of the head is empty")
        same_group = np.diff(owners(head.offsets)) == 0
        ensure((np.diff(head.numbers)[same_group] >= 0).all(), "numbers rise within a group")

        first = self.inputs + head.groups
        ensure(self.steps[0] == first and self.steps[-1] == self.slots, "the steps cover the slots after the head")
        ensure(self.offsets[first] == 0 and self.offsets[-1] == len(self.source), "only the tail has links")
        step_start = np.append(np.arange(first), self.steps[owners(self.steps)])  # For each slot.
        target = owners(self.offsets)
        ensure((self.source < step_start[target]).all(), "a link comes from an earlier step")
        ensure((self.is_max == self.is_max[step_start]).all(), "a step is all sums or all maxima")
        ensure(np.diff(self.offsets)[self.is_max].all(), "a max has a member")
        ensure((self.coefficient[self.is_max[target]] == 1).all(), "a member has no coefficient")
        ensure(not self.number[~self.is_max[target]].any(), "a term has no number")
        ensure((self.follows[first:] < step_start[first:]).all(), "a sum follows an earlier step")
        ensure(((self.outputs >= 0) & (self.outputs < self.slots)).all(), "every output is a slot")
