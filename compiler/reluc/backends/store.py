"""Where the `relu` form keeps its values between the round that makes them and the rounds that read them.

Each round makes one tensor, as [values, N], and reads from one. If what it reads lies in several, those are joined.
A joined tensor also takes along what later rounds will read, so that the tensors in use stay few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc.backends.builder import Tensor
from reluc.backends.columns import gather
from reluc_runtime.base.types import Array
from reluc_runtime.staged.routing import NOWHERE, Locations

# A tensor is taken along only if it has at most so many rows for each that is read, and so many more. Otherwise a wide
# tensor that is read a little at a time would be copied in every round.
MOST_PER_READ = 8
MOST_SPARE = 256


class Rows(NamedTuple):
    """Some values, as rows of one tensor."""

    tensor: Tensor
    size: int  # All the tensor's rows.
    rows: Array


class Store:
    """Tensors of values. `reads` lists the values that each call of `next_read` will ask for."""

    def __init__(self, values: int, reads: Sequence[Array]) -> None:
        self._reads = enumerate(reads)
        self._last_read = np.full(values, NOWHERE)
        for number, read in enumerate(reads):
            self._last_read[read] = number
        self._locations = Locations(values)
        self._tensors: list[Tensor] = []
        self._contents: list[Array] = []  # The values of each.

    @property
    def is_read(self) -> Array:
        """Which values any round reads."""
        return self._last_read != NOWHERE

    def add(self, values: Array, tensor: Tensor) -> None:
        self._locations.add(values)
        self._tensors.append(tensor)
        self._contents.append(values)
        tensor.graph.note_width(len(values))

    def next_read(self) -> Rows:
        number, values = next(self._reads)
        locations = self._locations
        holder = locations.array[values]
        holders = np.unique(holder)
        if len(holders) > 1:
            kept = [self._worth_keeping(i, values[holder == i], number) for i in holders]
            parts = [gather(self._tensors[i], locations.sizes[i], rows) for i, rows in zip(holders, kept)]
            contents = [self._contents[i][rows] for i, rows in zip(holders, kept)]
            self.add(np.concatenate(contents), parts[0].graph.op("Concat", *parts, axis=0))
        array = locations.array[values[0]]
        return Rows(self._tensors[array], locations.sizes[array], locations.row[values])

    def _worth_keeping(self, array: int, wanted: Array, number: int) -> Array:
        """The rows of a tensor that go into a joined one, for the read with this number."""
        contents = self._contents[array]
        if len(contents) > MOST_PER_READ * len(wanted) + MOST_SPARE:
            return np.unique(self._locations.row[wanted])
        needed = np.flatnonzero(self._last_read[contents] >= number)
        is_worth_a_node = len(contents) > 2 * len(needed)
        return needed if is_worth_a_node else np.arange(len(contents))
