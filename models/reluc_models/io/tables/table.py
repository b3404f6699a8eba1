"""What every table gives, whatever its format: named columns, and their numbers a block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reluc_models.io.tables.layout import NOTES
from reluc_runtime.base.types import Array, PathLike


class Rows(NamedTuple):
    """A block of a table."""

    values: Array  # (rows, the columns that were asked for)
    labels: Array | None  # (rows,)
    number: Callable[[int], int]  # What messages call the block's row i. The file's first row is 1.


class Cells(NamedTuple):
    """As `Rows`, with any number of columns of labels."""

    values: Array
    labels: list[Array]
    number: Callable[[int], int]


class Table(ABC):
    """A table in a file or a pipe, to be read once. `open_table` makes one."""

    path: PathLike
    names: list[str] | None  # Of each column, or None without a header.
    is_numeric: list[bool]  # For each column, whether its first rows have any number.
    has_index: bool  # Whether a row index was left out of the columns.
    title = ""  # The last line above the data, if there is one.

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.is_numeric)

    def is_note(self, column: int) -> bool:
        """Whether a column holds remarks. Other text may be a misspelt group, so it is never passed over."""
        return bool(self.names and NOTES.fullmatch(self.names[column]) and not self.is_numeric[column])

    @abstractmethod
    def _cells(self, numbers: Sequence[int], text: Sequence[int], finite: bool) -> Iterator[Cells]:
        """What a format must give. The arguments are as for `blocks`."""

    def blocks(self, numbers: Sequence[int], text: int | None = None, finite: bool = True) -> Iterator[Rows]:
        """Yield the rows, a block at a time.

        Args:
            numbers: The columns to read as floats.
            text: The column to read as labels, if any.
            finite: Whether to refuse NaN and infinities. If not, a row of empty cells could be NaN, so it is refused.
        """
        for values, labels, number in self._cells(numbers, [] if text is None else [text], finite):
            yield Rows(values, labels[0] if labels else None, number)

    def read(self, numbers: Sequence[int], text: Sequence[int] = ()) -> tuple[Array, list[Array]]:
        """The values and the labels of all the blocks, joined."""
        values, labels, _ = zip(*self._cells(numbers, text, finite=True))
        return np.concatenate(values), [np.concatenate(blocks) for blocks in zip(*labels)]
