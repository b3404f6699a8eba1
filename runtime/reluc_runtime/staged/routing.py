"""Finding slots among the arrays that the stages have made."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import runs
from reluc_runtime.base.types import Array
from reluc_runtime.staged.ops import Ops


def _joined(ops: Ops, parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else ops.apply("concat", parts, axis=0)


def _mapped(ops: Ops, weights: Any, values: Any, width: int) -> Any:
    """A sparse matrix applied to the first axis of [slots, n, width]."""
    rows, columns = weights.shape
    return ops.product(weights, values.reshape((columns, -1))).reshape((rows, -1, width))


@dataclass(frozen=True, eq=False)
class Route:
    """How to collect some slots from the arrays that hold them: rows of each array, then an order. None means all."""

    parts: list[tuple[int, Array | None]]
    order: Array | None
    sizes: list[int]  # Of all the arrays.

    def collect(self, ops: Ops, arrays: list[Any]) -> Any:
        def taken(array: Any, rows: Array | None) -> Any:
            return array if rows is None else ops.apply("take", array, ops.constant(rows), axis=0)

        return taken(_joined(ops, [taken(arrays[home], rows) for home, rows in self.parts]), self.order)

    @functools.cached_property
    def _transposed(self) -> list[tuple[int, Any]]:
        rows = [np.arange(self.sizes[home]) if rows is None else rows for home, rows in self.parts]
        ends = np.cumsum([len(part) for part in rows])
        places = np.split(np.arange(ends[-1]) if self.order is None else self.order.argsort(), ends[:-1])
        return [
            (home, sparse.csr_array((np.ones(len(part)), (part, columns)), (self.sizes[home], ends[-1])))
            for (home, _), part, columns in zip(self.parts, rows, places)
        ]

    def spread(self, ops: Ops, values: Any, totals: list[Any], width: int) -> None:
        """The transpose of `collect`: add each slot's values to its place in `totals`, where None stands for 0."""
        for home, matrix in self._transposed:
            part = _mapped(ops, matrix, values, width)
            totals[home] = part if totals[home] is None else totals[home] + part


class Homes:
    """Which array holds each slot, and in which row."""

    def __init__(self, slots: int) -> None:
        self.home, self.row = np.full((2, slots), -1)
        self.sizes: list[int] = []
        self.reads_first = False

    def add(self, slots: Array) -> None:
        self.home[slots], self.row[slots] = len(self.sizes), np.arange(len(slots))
        self.sizes.append(len(slots))

    def route(self, slots: Array) -> Route:
        def unless_all(rows: Array, size: int) -> Array | None:
            return None if len(rows) == size and (rows == np.arange(size)).all() else rows

        order = self.home[slots].argsort(kind="stable")
        home, row = self.home[slots[order]], self.row[slots[order]]
        bounds = runs(home).tolist()
        self.reads_first |= bool(home[0] == 0)
        parts = [(int(home[a]), unless_all(row[a:b], self.sizes[home[a]])) for a, b in zip(bounds, bounds[1:])]
        return Route(parts, unless_all(order.argsort(), len(order)), self.sizes)
