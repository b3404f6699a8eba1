"""From a schedule to the layers' matrices.

This walks through time, and holds each live value as a row over (1, x, the last layer's units). At each time it forms
the sums that are due, by adding rows, and asks carry.py how they are to cross. It then makes the next layer out of the
rows, and restates each row that lives on over that layer's units.

For example, with one input x, old units g0, g1, g2, and new units h0, h1:

    a live row          v = 1 - x + g1
    `basis`             x = g0 - g2         since x itself crossed the last layer, as relu(x) and relu(-x)
    what v sends        z = -x + g1         if it crosses whole
    the new layer       h0 = relu(z) = relu(-g0 + g1 + g2),  and h1 = relu(-z)
    the row restated    v = 1 + h0 - h1
"""

import numpy as np
from scipy import sparse

from reluc.lower.carry import Carries, Choice, Pending, choose_carries
from reluc.lower.rows import Rows
from reluc.lower.schedule import Moment, Schedule
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import spans
from reluc_runtime.base.types import Array

NO_ROW = -1
ONE = Rows.constants(np.array([0]), np.array([1.0]))  # Row 0 is the constant 1.


def assemble(schedule: Schedule, box: Box, optimize: bool = True) -> list[sparse.csr_array]:
    """The hidden layers and then the output layer. Each is a matrix over (1, the layer before), bias first."""
    program = schedule.trees.program
    box = box.near_sides()
    live = _LiveValues(schedule)
    pending_leaves = _PendingLeaves(program, schedule.due)
    has_x = True
    layers = []

    def choose(time: int, pending: Pending | None) -> Choice:
        is_carried = live.survive(time) & ~schedule.is_unit(live.values, time)
        return choose_carries(live.rows, is_carried, box, pending, optimize)

    for time, moment in enumerate(schedule.moments()):
        live.form(moment, time)
        if time == schedule.trees.depth:
            break
        choice = choose(time, pending_leaves.summary(time) if has_x else None)
        if has_x and not choice.keeps_x:
            # x stops here. So the leaves that would need it later are formed now, and cross by themselves.
            has_x = False
            if len(stranded := pending_leaves.values(time)):
                live.add(born=stranded, due=stranded)
                choice = choose(time, None)
        layers.append(live.cross(choice, time))
    return [*layers, live.read(program.outputs)]


class _PendingLeaves:
    """Which leaves with a slope are due after a given time."""

    def __init__(self, program: Program, due: Array) -> None:
        self.due = np.where(program.has_slope, due[: program.size], 0)
        later = self.due.nonzero()[0]
        self.sorted_times = np.sort(self.due[later])
        entries = Rows.of(program.leaf[later])
        last_use = np.zeros(1 + program.inputs, np.int64)
        np.maximum.at(last_use, entries.column, self.due[later][entries.row])
        self.last_use_of_input = last_use[1:]

    def summary(self, time: int) -> Pending:
        count = len(self.sorted_times) - int(self.sorted_times.searchsorted(time, "right"))
        return Pending(count, uses_input=self.last_use_of_input > time)

    def values(self, time: int) -> Array:
        return np.flatnonzero(self.due > time)


class _LiveValues:
    """The values that are alive. Value `values[i]` is row i of `rows`, over (1, x, the last layer's units).

    A layer cannot see x, but only the layer before it. So `basis` spells each of those columns over
    (1, the layer before). At time 0 there are no units, the layer before is x itself, and `basis` is the identity.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.program = schedule.trees.program
        self.values = np.zeros(0, np.int64)
        self.rows = Rows.ones(self.values, self.values)  # No entries yet.
        self.basis = sparse.eye_array(1 + self.program.inputs, format="csr")
        inputs = np.arange(self.program.inputs)
        self.x = Rows.ones(inputs, 1 + inputs)  # Each input as a row of its own, for when it crosses a layer.
        self.row_of = np.full(len(schedule.due), NO_ROW)
        self.has_leaf = np.zeros(self.program.size, bool)

    def survive(self, time: int) -> Array:
        """Which rows are needed after this time."""
        return self.schedule.dies[self.values] > time

    def add(self, born: Array, due: Array) -> None:
        """Give rows to the values `born`, and add in the leaves of the values `due`, unless that is already done."""
        born = born[self.row_of[born] == NO_ROW]
        self.row_of[born] = len(self.values) + np.arange(len(born))
        self.values = np.concatenate([self.values, born])

        due = due[~self.has_leaf[due]]
        self.has_leaf[due] = True
        leaf = self.program.leaf
        counts = leaf.indptr[due + 1] - leaf.indptr[due]
        if counts.any():
            entries = spans(leaf.indptr[due], counts)
            leaves = Rows(self.row_of[due].repeat(counts), leaf.indices[entries], leaf.data[entries])
            self.rows = Rows.joined([self.rows, leaves])

    def form(self, moment: Moment, time: int) -> None:
        """Do all that is scheduled for this time."""
        self.add(moment.born, moment.due)
        if not moment.turns:
            return
        count = len(self.values)
        matrix = self.rows.matrix(count, self.basis.shape[0])
        for terms in moment.turns:
            # row[target] += coefficient * row[source] for all of a turn's terms, as one product.
            kept = np.arange(count)
            if terms is moment.turns[-1] and time < self.schedule.trees.depth:
                kept = kept[self.survive(time)]  # The others have had their last use, and copying them is slow.
            additions = Rows(self.row_of[terms.target], self.row_of[terms.source], terms.coefficient)
            matrix = Rows.joined([Rows.ones(kept, kept), additions]).matrix(count, count) @ matrix
        self.rows = Rows.of(matrix)

    def read(self, values: Array) -> sparse.csr_array:
        """Some live values, over (1, the last layer)."""
        return self.rows.matrix(len(self.values), self.basis.shape[0])[self.row_of[values]] @ self.basis

    def cross(self, choice: Choice, time: int) -> sparse.csr_array:
        """Make the layer after this time, and move on to the far side of it."""
        d = self.program.inputs
        is_unit = self.schedule.is_unit(self.values, time)
        survives = self.survive(time)

        # A comparison's unit is relu(row), constant and all. A carried value sends only the parts that carry.py chose.
        row = self.rows.row
        column = self.rows.column
        is_sent = is_unit[row] | (column > d) | ((column > 0) & choice.values.whole[row])
        values = choice.values._replace(positive=choice.values.positive | is_unit)

        # Inputs and values cross alike. So list them together as *senders*: the d inputs, and then the values.
        sent = Rows.joined([self.x, self.rows[is_sent].moved_down(d)])
        carries = Carries(*map(np.concatenate, zip(choice.inputs, values)))
        layer, received = _through_layer(sent, carries, self.basis)

        stayed = self.rows[~is_sent & survives[row]]
        self._restate_x(received[received.row < d], width=layer.shape[0])
        self._restate_values(stayed, received[received.row >= d].moved_down(-d), survives)
        return layer

    def _restate_x(self, x: Rows, width: int) -> None:
        """Make the new basis, from the inputs over (1, the new units). It has a row for 1, each input and each unit."""
        d = self.program.inputs
        units = np.arange(width)
        parts = [ONE, x.moved_down(1), Rows.ones(1 + d + units, 1 + units)]
        self.basis = Rows.joined(parts).matrix(1 + d + width, 1 + width)

    def _restate_values(self, stayed: Rows, received: Rows, survives: Array) -> None:
        """Each surviving row is what `stayed` out of the layer, plus what it `received`, over (1, the new units)."""
        d = self.program.inputs
        columns = np.where(received.column > 0, d + received.column, 0)  # In a row, x stands between 1 and the units.
        rows = Rows.joined([stayed, Rows(received.row, columns, received.weight)])
        new_row = survives.cumsum() - 1
        self.rows = Rows(new_row[rows.row], rows.column, rows.weight)
        self.values = self.values[survives]
        self.row_of[self.values] = np.arange(len(self.values))


def _through_layer(sent: Rows, carries: Carries, basis: sparse.csr_array) -> tuple[sparse.csr_array, Rows]:
    """The layer that takes each sender's row across; and that row as it is received, over (1, the layer's units)."""
    senders = len(carries.shift)
    shifted = carries.shift.nonzero()[0]
    shift = carries.shift[shifted]

    # Unit i is relu(sign[i] * z[sender[i]]): first all the relu(z), and then all the relu(-z).
    positive = carries.positive.nonzero()[0]
    sender = np.concatenate([positive, carries.negative.nonzero()[0]], dtype=np.int32)
    width = len(sender)
    sign = np.ones(width)
    sign[len(positive) :] = -1

    # Going in, z = sent - shift.
    z = Rows.joined([sent, Rows.constants(shifted, -shift)]).matrix(senders, basis.shape[0])
    one_in_each_row = np.arange(width + 1, dtype=np.int32)
    layer = sparse.csr_array((sign, sender, one_in_each_row), (width, senders)) @ z @ basis

    # Coming out, sent = shift + relu(z) - relu(-z).
    received = Rows.joined([Rows.constants(shifted, shift), Rows(sender, 1 + np.arange(width), sign)])
    return layer, received
