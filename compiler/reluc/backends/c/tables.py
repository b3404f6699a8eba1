"""A plan as the tables that the C loops read.

The plan's slots are regrouped into *steps* of `rows` values of one kind, each with the same `fan_in`. So no loop's
length depends on the point. A step writes consecutive slots, and has a stretch of each table:

| kind      | each row is                      | weights                            | sources        | numbers      |
|-----------|----------------------------------|------------------------------------|----------------|--------------|
| HEAD      | a max of pieces                  | for each row, its pieces as DENSE  |                | each piece's |
| DENSE     | a sum of the same run of slots   | the biases, then column by column  |                |              |
| SPARSE    | a sum of slots of its own        | row by row, each with its bias     | row by row     |              |
| NEGATIONS | the negative of a slot           |                                    | one for a row  |              |
| MAXIMA    | a max of slots                   |                                    | row by row     | each link's  |

Going column by column puts the weights of neighbouring rows side by side, which is what vector instructions load.
"""

import itertools
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from reluc_models.ir.program import Program
from reluc_models.ir.to_plan import HeadRule, to_plan
from reluc_runtime.base.ragged import by_key, offsets_of, owners, spans
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Plan

DENSE_SHARE = 2  # A row is stored with its zeros if that takes at most so many times its weights.
LONGEST_GROUP = 256  # A group's pieces are held in RAM until their max is taken.
# The head saves RAM, as its pieces take no slots. But short groups are quicker among the other sums.
SMALL_PROGRAM = 4096
SHORTEST_IN_SMALL_PROGRAM = 32
SHORTEST = 3


class Kind(IntEnum):
    HEAD = 0
    DENSE = 1
    SPARSE = 2
    NEGATIONS = 3
    MAXIMA = 4


class Step(NamedTuple):
    """A row of the table of steps. The last three say where its stretch of each other table starts."""

    kind: Kind
    slot: int  # The first that it writes.
    rows: int
    fan_in: int
    weights: int
    sources: int  # A DENSE step has the first slot that it reads instead.
    numbers: int


@dataclass(frozen=True, eq=False)
class Tables:
    plan: Plan
    steps: list[Step]
    weights: Array
    sources: Array
    numbers: Array
    follows: Array  # For each slot, the one whose winner it passes on if it is a sum.
    outputs: Array

    def of_kind(self, *kinds: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind in kinds]

    def rows(self, *kinds: Kind) -> int:
        return sum(step.rows for step in self.of_kind(*kinds))

    def links(self, *kinds: Kind) -> int:
        """The terms, members or pieces of all the rows of these kinds."""
        return sum(step.rows * step.fan_in for step in self.of_kind(*kinds))

    def widest(self, kind: Kind) -> int:
        return max((step.fan_in for step in self.of_kind(kind)), default=0)


def plan_for_c(program: Program) -> Plan:
    """A piece that several maxima share stays out of the head, which would store it again for each."""
    shortest = SHORTEST_IN_SMALL_PROGRAM if program.size <= SMALL_PROGRAM else SHORTEST
    return to_plan(program, HeadRule(shortest, LONGEST_GROUP, tail_cost_per_entry=DENSE_SHARE, tail_cost_per_piece=0))


def to_tables(plan: Plan) -> Tables:
    layout = _Layout(plan)
    for size, groups in by_key(np.diff(plan.head.offsets)):
        layout.add_head(groups, size)
    for start, stop in itertools.pairwise(plan.steps):
        slots = np.arange(start, stop)
        if plan.is_max[start]:
            layout.add_maxima(slots)
        else:
            layout.add_sums(slots)

    follows = np.zeros(plan.slots, np.int64)
    follows[layout.place] = layout.place[plan.follows]
    return Tables(
        plan=plan,
        steps=layout.steps,
        weights=layout.weights.joined(),
        sources=layout.sources.joined(),
        numbers=layout.numbers.joined(),
        follows=follows,
        outputs=layout.place[plan.outputs],
    )


class _Table:
    """A table that grows a stretch at a time."""

    def __init__(self) -> None:
        self.stretches = [np.zeros(0, np.int64)]
        self.size = 0

    def add(self, entries: Array) -> int:
        """Returns where the entries start."""
        self.stretches.append(entries.ravel())
        self.size += entries.size
        return self.size - entries.size

    def joined(self) -> Array:
        return np.concatenate(self.stretches)


class _Layout:
    """The tables so far."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.fan_in = np.diff(plan.offsets)
        self.place = np.arange(plan.slots)  # Of each of the plan's slots, among those of the C file.
        self.placed = plan.inputs
        self.steps: list[Step] = []
        self.weights = _Table()
        self.sources = _Table()
        self.numbers = _Table()

    def _add_step(
        self, kind: Kind, slots: Array, fan_in: int, weights: int = 0, sources: int = 0, numbers: int = 0
    ) -> None:
        self.steps.append(Step(kind, self.placed, len(slots), fan_in, weights, sources, numbers))
        self.place[slots] = self.placed + np.arange(len(slots))
        self.placed += len(slots)

    def _add_sources(self, links: Array) -> int:
        return self.sources.add(self.place[self.plan.source[links]])

    def add_head(self, groups: Array, size: int) -> None:
        head = self.plan.head
        pieces = spans(head.offsets[groups], np.full(len(groups), size))
        rows = np.column_stack([head.b[pieces], head.A[pieces]]).reshape(len(groups), size, -1)
        weights = self.weights.add(rows.transpose(0, 2, 1))
        numbers = self.numbers.add(head.numbers[pieces])
        self._add_step(Kind.HEAD, self.plan.inputs + groups, size, weights=weights, numbers=numbers)

    def add_maxima(self, slots: Array) -> None:
        """Members go in the order of their numbers. So where there are no winners, a tie can go to the first."""
        plan = self.plan
        for fan_in, rows in by_key(self.fan_in[slots]):
            links = plan.links_of(slots[rows])[0].reshape(-1, fan_in)
            links = np.take_along_axis(links, plan.number[links].argsort(axis=1, kind="stable"), axis=1)
            numbers = self.numbers.add(plan.number[links])
            self._add_step(Kind.MAXIMA, slots[rows], fan_in, sources=self._add_sources(links), numbers=numbers)

    def add_sums(self, slots: Array) -> None:
        plan = self.plan
        is_negation = (self.fan_in[slots] == 1) & (plan.bias[slots] == 0)
        is_negation[is_negation] = plan.coefficient[plan.offsets[slots[is_negation]]] == -1
        negations = slots[is_negation]
        dense = self._dense_among(slots[~is_negation])
        if len(negations):
            self._add_step(Kind.NEGATIONS, negations, 1, sources=self._add_sources(plan.offsets[negations]))
        if len(dense):
            self._add_dense(dense)
        self._add_sparse(np.setdiff1d(slots[~is_negation], dense))

    def _dense_among(self, slots: Array) -> Array:
        """The sums that read most of one run of slots. A sum that is spread thinly does not widen that run."""
        slots = slots[self.fan_in[slots] > 0]
        links, fan_in = self.plan.links_of(slots)
        places = self.place[self.plan.source[links]]
        starts = offsets_of(fan_in)[:-1]
        first = np.minimum.reduceat(places, starts)
        last = np.maximum.reduceat(places, starts)
        is_compact = DENSE_SHARE * fan_in > last - first
        if not is_compact.any():
            return slots[:0]
        width = last[is_compact].max() - first[is_compact].min() + 1
        return slots[is_compact & (DENSE_SHARE * fan_in >= width)]

    def _add_dense(self, slots: Array) -> None:
        plan = self.plan
        links, fan_in = plan.links_of(slots)
        places = self.place[plan.source[links]]
        first = int(places.min())
        width = int(places.max()) - first + 1
        columns = np.zeros((1 + width, len(slots)))
        columns[0] = plan.bias[slots]
        np.add.at(columns, (1 + places - first, owners(offsets_of(fan_in))), plan.coefficient[links])
        self._add_step(Kind.DENSE, slots, width, weights=self.weights.add(columns), sources=first)

    def _add_sparse(self, slots: Array) -> None:
        plan = self.plan
        for fan_in, rows in by_key(self.fan_in[slots]):
            links = plan.links_of(slots[rows])[0].reshape(len(rows), fan_in)
            weights = self.weights.add(np.column_stack([plan.bias[slots[rows]], plan.coefficient[links]]))
            self._add_step(Kind.SPARSE, slots[rows], fan_in, weights=weights, sources=self._add_sources(links))
