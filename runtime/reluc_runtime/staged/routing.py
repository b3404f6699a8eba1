"""Finding slots among the arrays that the stages have made.

The slots of a plan do not lie in one array, because an ONNX graph cannot write into a tensor. Each stage makes an
array of its own, with a row for each of its slots. The arrays are numbered in the order in which they are made.

>>> locations = Locations(5)
>>> locations.add(np.array([0, 1]))  # Array 0 holds the slots 0 and 1.
0
>>> locations.add(np.array([2, 3, 4]))
1
>>> route = locations.route(np.array([4, 0, 2]))
>>> [(part.array, part.rows.tolist()) for part in route.parts]  # These rows, joined, are the slots 0, 4, 2.
[(0, [0]), (1, [2, 0])]
>>> route.order
array([1, 0, 2])
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import offsets_of, runs
from reluc_runtime.base.types import Array
from reluc_runtime.staged.ops import Ops, T

NOWHERE = -1


def joined(ops: Ops[T], parts: Sequence[T]) -> T:
    """`ops.concat`, without the copy if there is one part."""
    return parts[0] if len(parts) == 1 else ops.concat(parts)


def is_every_row(rows: Array, size: int) -> bool:
    """Whether taking these rows of an array with `size` rows would change nothing."""
    return len(rows) == size and bool((rows == np.arange(size)).all())


class Part(NamedTuple):
    """Some rows of one array."""

    array: int
    rows: Array | None  # None is all of them, in order.
    size: int  # The rows of the whole array.


@dataclass(frozen=True, eq=False)
class Route:
    """The way to some slots: join the parts, and then take the rows `order` of that."""

    parts: list[Part]
    order: Array | None  # None if the joined parts are in order already.

    def reads(self, array: int) -> bool:
        return any(part.array == array for part in self.parts)

    def is_whole(self, array: int) -> bool:
        """Whether the slots are just those of this array, in order."""
        first, *others = self.parts
        return first.array == array and first.rows is None and not others and self.order is None

    @property
    def size(self) -> int:
        """How many rows it collects."""
        return sum(part.size if part.rows is None else len(part.rows) for part in self.parts)

    def collect(self, ops: Ops[T], arrays: Mapping[int, T]) -> T:
        """The slots as the rows of one array."""
        parts = [_taken(ops, arrays[part.array], part.rows) for part in self.parts]
        return _taken(ops, joined(ops, parts), self.order)

    @functools.cached_property
    def returns(self) -> dict[int, sparse.csr_array]:
        """The transpose of `collect`, as a matrix for each array that it reads.

        Entry (r, i) is 1 if row i of what is collected came from the array's row r. So a product with the matrix sends
        each row back to where it came from, and adds up those that came from one place.
        """
        part_rows = [np.arange(part.size) if part.rows is None else part.rows for part in self.parts]
        offsets = offsets_of([len(rows) for rows in part_rows])
        count = offsets[-1]
        destination = np.arange(count) if self.order is None else self.order.argsort()  # For each joined row.
        matrices = {}
        for i, (part, rows) in enumerate(zip(self.parts, part_rows)):
            columns = destination[offsets[i] : offsets[i + 1]]
            matrices[part.array] = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (part.size, count))
        return matrices


def _taken(ops: Ops[T], values: T, rows: Array | None) -> T:
    return values if rows is None else ops.take(values, ops.constant(rows))


class Locations:
    """Where each slot is: in row `row[slot]` of array `array[slot]`, or NOWHERE yet."""

    def __init__(self, slots: int) -> None:
        self.array = np.full(slots, NOWHERE)
        self.row = np.full(slots, NOWHERE)
        self.sizes: list[int] = []  # The rows of each array.

    def add(self, slots: Array) -> int:
        """Note that the next array holds these slots. Returns its number."""
        array = len(self.sizes)
        self.array[slots] = array
        self.row[slots] = np.arange(len(slots))
        self.sizes.append(len(slots))
        return array

    def route(self, slots: Array) -> Route:
        """The way to these slots, which may repeat. It reads each array once."""
        by_array = self.array[slots].argsort(kind="stable")
        arrays = self.array[slots[by_array]]
        rows = self.row[slots[by_array]]
        bounds = runs(arrays).tolist()
        parts = [self._part(int(arrays[start]), rows[start:stop]) for start, stop in zip(bounds, bounds[1:])]
        order = by_array.argsort()  # This undoes the sorting.
        return Route(parts, None if is_every_row(order, len(slots)) else order)

    def columns_for(self, slots: Array) -> tuple[Route, Array]:
        """For a product with these slots, which may repeat: the way to some rows, and which of them each slot is.

        Any order will do, and so will a few rows too many. With no slots it is the first input, which has the n points.
        """
        distinct, columns = np.unique(slots, return_inverse=True)
        if not len(distinct):
            return self.route(np.zeros(1, np.int64)), columns
        array = int(self.array[distinct[0]])
        if (self.array[distinct] == array).all() and self.sizes[array] <= 2 * len(distinct):
            return Route([Part(array, None, self.sizes[array])], None), self.row[slots]
        by_place = np.lexsort((self.row[distinct], self.array[distinct]))
        return self.route(distinct[by_place]), by_place.argsort()[columns]

    def _part(self, array: int, rows: Array) -> Part:
        size = self.sizes[array]
        return Part(array, None if is_every_row(rows, size) else rows, size)
