"""From trees to a schedule: when each value is formed, and so which values have to cross each layer.

*Time* t is the gap after hidden layer t, and time 0 is before the first. Sums are formed in those gaps, for free:
they become part of the next layer's weights. So each comparison is restated as two sums around one layer:

    time t - 1:  unit = u - v         layer t replaces it with its ReLU
    time t:      result = v + unit

A value is *alive* from when it gets its first term until its last use. It crosses each layer in between, and
crossing costs units (see carry.py). So a good schedule keeps lives short. A piece is formed from x when it is due,
and is not alive before that; if carry.py drops x sooner, layers.py forms the piece at that point instead.

>>> trees = reluc.compile(reluc.parse("max(x, y, 1 - x)")).trees
>>> print(schedule(trees))
layer 1: the units of v3; carries v2
layer 2: the units of v4; carries v3
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc.lower.trees import Trees, operands
from reluc_models.ir.program import Links, Program
from reluc_runtime.base.errors import ensure
from reluc_runtime.base.printing import MOST_TERMS, abridged, listing
from reluc_runtime.base.ragged import offsets_of, runs
from reluc_runtime.base.types import Array


class Moment(NamedTuple):
    """What happens at one time, in this order."""

    born: Array  # These values come alive, as 0.
    due: Array  # These get their leaves.
    turns: list[Links]  # These terms are added, a turn at a time. No turn reads a value that it adds to.


@dataclass(frozen=True, eq=False, kw_only=True)
class Schedule:
    """The trees as sums alone. Its values are the trees' own, and after them the unit of each comparison."""

    trees: Trees

    # For each value.
    due: Array  # When it is complete. For a unit, that is u - v, just before its layer.
    born: Array
    dies: Array  # It crosses layer t + 1 if born <= t < dies.

    # For each term.
    terms: Links
    added: Array  # When it is added to its target.

    def is_unit(self, values: Array, time: int) -> Array:
        """Which of some values are the units of the layer after this time."""
        return (values >= self.trees.program.size) & (self.due[values] == time)

    def moments(self) -> Iterator[Moment]:
        """The moments from time 0 to the time after the last layer."""
        program = self.trees.program
        times = self.trees.depth + 1
        born = _by_time(self.born, times)
        due = _by_time(self.due[: program.size], times)
        # Within a time, terms go in the order of their targets' steps. Units come last, as nothing yet uses them.
        step = np.append(program.step, np.full(len(self.due) - program.size, program.step[-1] + 1))
        turn = step[self.terms.target]
        order = np.lexsort((turn, self.added))
        offsets = offsets_of(np.bincount(self.added, minlength=times))
        for time in range(times):
            now = order[offsets[time] : offsets[time + 1]]
            bounds = runs(turn[now]).tolist()
            turns = [self.terms[now[start:stop]] for start, stop in zip(bounds, bounds[1:])]
            yield Moment(born[time], due[time], turns)

    def __str__(self) -> str:
        size = self.trees.program.size
        comparisons = self.trees.comparisons

        def names(values: Array) -> str:
            def name(i: int) -> str:
                return f"v{values[i]}" if values[i] < size else f"the unit of v{comparisons[values[i] - size]}"

            return ", ".join(abridged(len(values), name, MOST_TERMS)) or "nothing"

        def line(time: int) -> str:
            alive = np.flatnonzero((self.born <= time) & (time < self.dies))
            is_unit = self.is_unit(alive, time)
            compared = comparisons[alive[is_unit] - size]
            return f"layer {time + 1}: the units of {names(compared)}; carries {names(alive[~is_unit])}"

        return listing(self.trees.depth, line)

    def validate(self) -> None:
        """Check that every term is added while both of its ends are there."""
        program = self.trees.program
        source = self.terms.source
        target = self.terms.target
        known = self.due + (np.arange(len(self.due)) >= program.size)
        ensure((self.due[: program.size] >= self.trees.level).all(), "no value is due before its level")
        ensure(((known[source] <= self.added) & (self.added <= self.dies[source])).all(), "a source is known and alive")
        ensure(((self.born[target] <= self.added) & (self.added <= self.due[target])).all(), "a target is being formed")
        ensure(((self.born >= 0) & (self.born <= self.due) & (known <= self.dies)).all(), "a value is due in its life")
        ensure((self.dies[program.outputs] == self.trees.depth).all(), "the outputs live to the end")


def schedule(trees: Trees, optimize: bool = True) -> Schedule:
    """Decide when each value is formed.

    The *plain* schedule forms everything as soon as it can be, except that an affine function of x waits until it is
    needed. The bound on units (checks/bounds.py) is what that schedule can cost. Three rules of thumb shorten lives:
    `_best_due_times`, `_merge_results_into_sums` and `_early_terms`. They are dropped if they could exceed that.
    """
    program = trees.program
    plain_due = _postponed(trees, movable=trees.level == 0)

    due = _best_due_times(trees, plain_due)
    improved = _timed(trees, due, merge=optimize, add_early=True, copy_carried=not optimize)

    # A constant crosses in the bias, at no cost. The textbook network does not know that.
    takes_units = ~program.is_constant if optimize else np.ones(program.size, bool)
    _, carried = operands(program, trees.comparisons)
    # At most this many: the waits, which end just before a comparison's layer, and that layer for each carried v.
    plain_crossings = _waits(program, plain_due)[takes_units].sum() + takes_units[carried].sum()
    if _crossings(improved, takes_units) <= plain_crossings:
        return improved
    return _timed(trees, plain_due, merge=False, add_early=False, copy_carried=not optimize)


def _crossings(timed: Schedule, takes_units: Array) -> int:
    """How often the values that cost units are carried across a layer."""
    life = timed.dies - timed.born
    size = timed.trees.program.size
    of_units = life[size:] - 1  # A unit is not carried across its own layer.
    return int(life[:size][takes_units].sum() + of_units.sum())


def _postponed(trees: Trees, movable: Array) -> Array:
    """Each value's level as its due time; but for the movable values, the latest time that their users allow."""
    due = np.full(trees.program.size, trees.depth)
    for step in reversed(trees.program.steps):
        due[step.values] = np.where(movable[step.values], due[step.values], trees.level[step.values])
        layers_between = 1 if step.is_max else 0  # A comparison needs its operands one time before it is due.
        np.minimum.at(due, step.links.source, due[step.links.target] - layers_between)
    return due


def _waits(program: Program, due: Array) -> Array:
    """How many layers each value waits, from when it is due until a sum, a unit or an output last needs it."""
    links = program.links
    last_needed = due.copy()
    last_needed[program.outputs] = due.max()
    layers_between = np.where(program.is_member, 1, 0)
    np.maximum.at(last_needed, links.source, due[links.target] - layers_between)
    return last_needed - due


def _best_due_times(trees: Trees, plain_due: Array) -> Array:
    """Form everything as late as possible instead, if that saves more waiting than it costs to carry x all the way.

    It does in a deep nest such as min(max(a, b), max(max(c, d), min(max(e, f), ...))). Formed early, all of the small
    maxima would wait side by side.
    """
    program = trees.program
    cost_of_x = 2 * program.inputs * trees.depth
    waiting = _waits(program, plain_due).sum()
    if waiting <= cost_of_x:
        return plain_due
    late_due = _postponed(trees, movable=np.ones(program.size, bool))
    return late_due if waiting - _waits(program, late_due).sum() > cost_of_x else plain_due


def _timed(trees: Trees, trees_due: Array, *, merge: bool, add_early: bool, copy_carried: bool) -> Schedule:
    """The schedule for these due times of the trees' values.

    A term is added when its target is due, or earlier. A value is born with its first term, and dies with its last use.
    """
    program = trees.program
    results = trees.comparisons
    units = program.size + np.arange(len(results))
    u, v = operands(program, results)
    # A unit is due, as u - v, just before its layer, and is known just after it. Any other value is known when due.
    due = np.append(trees_due, trees_due[results] - 1)
    known = np.append(trees_due, trees_due[results])

    of_sums = program.links[~program.is_member]
    into = results
    factor = np.ones(len(results))
    if merge:
        of_sums, into, factor = _merge_results_into_sums(program, of_sums, results)
    unit_from_u = Links.terms(units, u, 1.0)
    unit_from_v = Links.terms(units, v, -1.0)
    result_from_unit = Links.terms(into, units, factor)
    result_from_v = Links.terms(into, v, factor)
    terms = Links.joined([of_sums, unit_from_u, unit_from_v, result_from_unit, result_from_v])

    def last_uses(sources: Array, times: Array) -> Array:
        last = known.copy()
        last[program.outputs] = trees.depth
        np.maximum.at(last, sources, times)
        return last

    added = due[terms.target]
    if add_early:
        is_constant = np.append(program.is_constant, np.zeros(len(units), bool))
        early = _early_terms(terms, waits=(known[terms.source] < added) & ~is_constant[terms.source])
        # An early term is added at the last time when its source is alive anyway. Any later would keep the source alive
        # for longer, and any sooner the running total.
        alive_until = last_uses(terms.source[~early], added[~early])
        added[early] = np.minimum(added[early], alive_until[terms.source[early]])
    if copy_carried:  # In the textbook, each result takes its own copy of v before the layer, and carries that.
        is_from_v = slice(len(terms) - len(result_from_v), None)  # Those terms were joined last.
        added[is_from_v] = due[units]

    born = due.copy()
    np.minimum.at(born, terms.target, added)
    return Schedule(trees=trees, due=due, born=born, dies=last_uses(terms.source, added), terms=terms, added=added)


def _merge_results_into_sums(program: Program, terms: Links, results: Array) -> tuple[Links, Array, Array]:
    """Skip each result that only one sum uses: s = 3 * result + ... becomes s = 3 * v + 3 * unit + ...

    The result stays as a value, but has no terms and no uses, so it crosses nothing.

    Then `_early_terms` can let s cross a layer in place of many carried operands. Returns the terms that remain,
    and for each result the value that its v and its unit go into, and their coefficient there.
    """
    is_skipped = program.is_max[terms.source] & (program.uses[terms.source] == 1)
    skipped = terms[is_skipped]
    into = np.arange(program.size)
    into[skipped.source] = skipped.target
    factor = np.ones(program.size)
    factor[skipped.source] = skipped.coefficient
    return terms[~is_skipped], into[results], factor[results]


def _early_terms(terms: Links, waits: Array) -> Array:
    """Of the terms whose source is known before their target is due, those to add early.

    Such a term keeps one of its ends alive meanwhile: the source, or else the target as a running total. The end that
    has more such terms serves more of them. In s = a + b + c, carrying s is better than carrying a, b and c.
    """
    values = max(terms.target.max(initial=0), terms.source.max(initial=0)) + 1
    waiting_into = np.bincount(terms.target[waits], minlength=values)
    waiting_from = np.bincount(terms.source[waits], minlength=values)
    return waits & (waiting_into[terms.target] > waiting_from[terms.source])


def _by_time(times: Array, count: int) -> list[Array]:
    """For each time below `count`, the positions that hold it."""
    return np.split(times.argsort(kind="stable"), offsets_of(np.bincount(times, minlength=count))[1:-1])
