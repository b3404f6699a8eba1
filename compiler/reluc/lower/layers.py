"""Lowering trees to strict layers, in which everything needed later has to cross through units.

Between two layers each live value is a row over (1, x, the last layer's units). Its constant crosses in the bias.
The rest crosses as (relu(z), relu(-z)), or in one unit if its sign is known. Where it is cheaper, x crosses once for
all values, and each value sends only its part over the units: a sum of ReLUs, usually of one sign.
"""

from typing import Any

import numpy as np
from scipy import sparse

from reluc.lower.schedule import Lifetimes
from reluc.lower.trees import Trees
from reluc_models.ir.analysis import leaf_range
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import offsets_of, owners, runs, spans
from reluc_runtime.base.types import Array


def _rows(values: Array, columns: Array, counts: Array, width: int) -> Any:
    return sparse.csr_array((values, columns, offsets_of(counts).astype(columns.dtype)), (len(counts), width))


def _entries(values: list[Array], rows: list[Array], columns: list[Array], shape: tuple[int, int]) -> Any:
    """A matrix from lists of entries. Unlike scipy's own conversion, it costs little when the matrix is small."""
    row = np.concatenate(rows)
    order = row.argsort(kind="stable")
    column = np.concatenate(columns, dtype=np.int32)
    return _rows(np.concatenate(values)[order], column[order], np.bincount(row, minlength=shape[0]), shape[1])


def _by_time(times: Array, depth: int) -> list[Array]:
    """For each time, the positions that hold it."""
    return np.split(times.argsort(kind="stable"), np.bincount(times, minlength=depth + 1).cumsum()[:-1])


class _Frontier:
    """The live values at one time. The first d rows are x itself; row d + i is value `ids[i]`."""

    def __init__(self, trees: Trees, life: Lifetimes, box: Box, textbook: bool) -> None:
        program = self.program = trees.program
        self.life, self.box, self.textbook, self.d = life, box, textbook, program.inputs
        self.born, self.due = _by_time(life.born, trees.depth), _by_time(life.due[: program.size], trees.depth)
        self.links = np.searchsorted(life.fires, np.arange(trees.depth + 2))
        self.row = np.zeros(len(life.due), np.int64)
        self.ids = np.zeros(0, np.int64)
        self.rows = sparse.csr_array((self.d, 1 + self.d))
        self.basis = sparse.eye_array(1 + self.d, format="csr")  # The rows' columns, over (1, the last layer).
        self.has_x = True
        # Leaves that are not yet due need x for as long as they wait.
        leaf_due = life.due[: program.size]
        self.waiting = program.has_slope.sum() - np.bincount(leaf_due, program.has_slope, trees.depth + 1).cumsum()
        self.last_use = np.zeros(1 + self.d, np.int64)
        later = program.leaf[(leaf_due > 0).nonzero()[0]]
        np.maximum.at(self.last_use, later.indices, leaf_due[leaf_due > 0][owners(later.indptr)])
        self.added = np.zeros(program.size, bool)
        self.narrowed = not box.everywhere and not textbook

    def admit(self, ids: Array, leaves: Array) -> None:
        """Give rows to new values, and add the leaves of some values to theirs."""
        ids, leaves = ids[self.row[ids] == 0], leaves[~self.added[leaves]]
        self.row[ids] = self.d + len(self.ids) + np.arange(len(ids))
        self.ids, self.added[leaves] = np.append(self.ids, ids), True
        leaf, rows = self.program.leaf, self.rows
        counts = leaf.indptr[leaves + 1] - leaf.indptr[leaves]
        taken = spans(leaf.indptr[leaves], counts)
        self.rows = _entries(
            [rows.data, leaf.data[taken]],
            [owners(rows.indptr), self.row[leaves].repeat(counts)],
            [rows.indices, leaf.indices[taken]],
            (self.d + len(self.ids), rows.shape[1]),
        )

    def advance(self, time: int) -> None:
        """Form all that is due at this time."""
        self.admit(self.born[time], self.due[time])
        life, first, count = self.life, self.links[time], self.rows.shape[0]
        alive = np.append(np.ones(self.d, bool), (life.dies[self.ids] > time) | (time == len(self.due) - 1))
        turns = first + runs(life.turn[first : self.links[time + 1]])
        for start, stop in zip(turns[:-1], turns[1:]):
            links = slice(start, stop)
            kept = alive.nonzero()[0] if stop == turns[-1] else np.arange(count)
            targets, sources = self.row[life.target[links]], self.row[life.source[links]]
            sums = _entries([np.ones(len(kept)), life.weight[links]], [kept, targets], [kept, sources], (count, count))
            self.rows = sums @ self.rows

    def cross(self, time: int) -> Any:
        """Make the next layer, as a matrix over (1, the last layer), and restate the rows over its units."""
        crossing = _Crossing(self, time)
        if self.has_x and not crossing.keeps_x:
            self.has_x = False
            if self.waiting[time]:
                waiting = (~self.added & self.program.has_slope).nonzero()[0]
                self.admit(waiting, waiting)
                crossing = _Crossing(self, time)
        layer, alive = crossing.layer() @ self.basis, crossing.alive[self.d :]
        self.rows = crossing.restated()
        self.ids = self.ids[alive]
        self.row[self.ids] = self.d + np.arange(len(self.ids))
        x, width = self.rows.indptr[self.d], layer.shape[0]
        self.basis = _rows(
            np.concatenate([[1.0], self.rows.data[:x], np.ones(width)]),
            np.concatenate([[0], (self.rows.indices[:x] - self.d).clip(0), 1 + np.arange(width)], dtype=np.int32),
            np.concatenate([[1], np.diff(self.rows.indptr[: self.d + 1]), np.ones(width, np.int64)]),
            1 + width,
        )
        return layer


class _Crossing:
    """How each live row crosses one layer."""

    def __init__(self, frontier: _Frontier, time: int) -> None:
        rows, d, life = frontier.rows, frontier.d, frontier.life
        count, row, column = rows.shape[0], owners(rows.indptr), rows.indices
        x = np.arange(d)
        self.alive = np.append(np.ones(d, bool), life.dies[frontier.ids] > time)
        is_unit = np.append(x < 0, (frontier.ids >= frontier.program.size) & (life.due[frontier.ids] == time))
        carried = self.alive & ~is_unit
        carried[:d] = False

        def rows_with(entries: Array) -> Array:
            return (np.bincount(row[entries], minlength=count) > 0) & carried

        on_x = (column > 0) & (column <= d)
        sloped, up, down = (
            rows_with(on_x),
            rows_with((column > d) & (rows.data > 0)),
            rows_with((column > d) & (rows.data < 0)),
        )
        # On a domain, the part over x is at least `floor`, so the row less that keeps the sign of its other part.
        floor, ceiling = np.full(count, -np.inf), np.full(count, np.inf)
        if frontier.narrowed and sloped.any():
            slopes = on_x & carried[row]
            part = _rows(rows.data[slopes], column[slopes], np.bincount(row[slopes], minlength=count), 1 + d)
            floor, ceiling = leaf_range(part, frontier.box)
        if frontier.narrowed:
            floor[:d], ceiling[:d] = frontier.box.lo, frontier.box.hi
        rises = ~down & (floor > -np.inf)
        falls = ~up & (ceiling < np.inf) & ~rises
        whole_cost, part_cost = np.where(rises | falls, 1, 2), up.astype(int) + down
        if frontier.textbook:  # Its values cross whole. Only leaves that are still waiting can keep x.
            sloped, part_cost = carried.copy(), whole_cost
        needed = frontier.last_use > time
        needed[column[on_x & (sloped & (part_cost < whole_cost))[row]]] = True
        saved = (whole_cost - part_cost)[sloped].clip(0).sum() + 2 * frontier.waiting[time]
        self.keeps_x = frontier.has_x and whole_cost[:d][needed[1:]].sum() < saved

        whole = sloped & (part_cost >= whole_cost) if self.keeps_x else sloped
        whole[:d] = needed[1:] & self.keeps_x
        up, down = np.where(whole, ~falls, up) | is_unit, np.where(whole, ~rises, down)
        self.up, self.down = up.nonzero()[0], down.nonzero()[0]
        self.shifted = (whole & (rises | falls)).nonzero()[0]
        self.shift = np.where(rises, floor, ceiling)[self.shifted]
        self.x = x[whole[:d]]
        self.sent = (column > d) | is_unit[row] | (on_x & whole[row])
        self.sent &= row >= d
        self.kept = ~self.sent & carried[row]
        self.rows, self.row, self.d = rows, row, d

    def layer(self) -> Any:
        rows, sent, count = self.rows, self.sent, self.rows.shape[0]
        parts = _entries(
            [np.ones(len(self.x)), rows.data[sent], -self.shift],
            [self.x, self.row[sent], self.shifted],
            [1 + self.x, rows.indices[sent], np.zeros_like(self.shifted)],
            rows.shape,
        )
        return _rows(self.signs(), np.append(self.up, self.down), np.ones(len(self.signs()), np.int64), count) @ parts

    def signs(self) -> Array:
        return np.repeat([1.0, -1.0], [len(self.up), len(self.down)])

    def restated(self) -> Any:
        signs, new = self.signs(), self.alive.cumsum() - 1
        return _entries(
            [self.rows.data[self.kept], self.shift, signs],
            [new[self.row[self.kept]], new[self.shifted], new[np.append(self.up, self.down)]],
            [self.rows.indices[self.kept], np.zeros_like(self.shifted), 1 + self.d + np.arange(len(signs))],
            (new[-1] + 1, 1 + self.d + len(signs)),
        )


def lower(trees: Trees, life: Lifetimes, box: Box, textbook: bool) -> list[Any]:
    """The layers, each a sparse matrix over (1, the layer before): column 0 is its bias."""
    frontier, layers = _Frontier(trees, life, box.near_sides(), textbook), []
    for time in range(trees.depth):
        frontier.advance(time)
        layers.append(frontier.cross(time))
    frontier.advance(trees.depth)
    return [*layers, frontier.rows[frontier.row[trees.program.outputs]] @ frontier.basis]
