"""The one reader of tables: pieces, points and data.

The first lines settle its layout. Arrow then parses the rest in blocks.
"""

import itertools
import os
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from reluc_models.io.files import open_text, reading
from reluc_models.io.tables.blocks import Block, Column, NumberParser
from reluc_models.io.tables.layout import find_layout
from reluc_models.io.tables.rows import tidy
from reluc_runtime.base.progress import reached
from reluc_runtime.base.types import Array, PathLike

HEAD_LINES = 200
BLOCK_CHARACTERS = 1 << 23


class Table:
    """A table in a text file or a pipe, to be read once. `one_column` is as for `find_layout`."""

    def __init__(self, path: PathLike, one_column: bool = False) -> None:
        self.path = path
        with reading(path):
            self._file = open_text(path)
            weakref.finalize(self, self._file.close)
            self._head = list(itertools.islice(self._file, HEAD_LINES))  # Kept, as a pipe cannot be read again.
            self.layout = find_layout("".join(self._head), one_column)

    @property
    def width(self) -> int:
        """The number of columns. A row index is not one."""
        return len(self.layout.places)

    @property
    def names(self) -> list[str] | None:
        """The name of each column, or None without a header."""
        return self.layout.names

    @property
    def is_numeric(self) -> list[bool]:
        """For each column, whether its first lines have any number."""
        return self.layout.is_numeric

    def blocks(
        self, numbers: Sequence[int], text: int | None = None, finite: bool = True
    ) -> Iterator[tuple[Array, Array | None]]:
        """Yield the values and the labels of the rows, a block at a time.

        Args:
            numbers: The columns to read as floats. The values have shape (rows, len(numbers)).
            text: The column to read as labels, of shape (rows,). Without it, the labels are None.
            finite: Whether to refuse NaN and infinities.
        """
        parser = NumberParser(self.layout.doubtful_mark, finite)
        with reading(self.path):
            for block in self._unparsed_blocks():
                cells = block.columns()
                values = np.empty((len(numbers), len(cells[0])))
                for i, position in enumerate(numbers):
                    values[i] = parser.parse(Column(block, position, cells[position]))
                labels = None if text is None else Column(block, text, cells[text]).labels()
                yield np.ascontiguousarray(values.T), labels

    def read(self, numbers: Sequence[int], text: int | None = None) -> tuple[Array, Array | None]:
        """All the blocks, joined."""
        values, labels = zip(*self.blocks(numbers, text))
        return np.concatenate(values), None if text is None else np.concatenate(labels)

    def _unparsed_blocks(self) -> Iterator[Block]:
        file = self._file
        layout = self.layout
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        lines_before = layout.start
        text = "".join(self._head[layout.start :]) + self._more_lines()
        while text:
            text = tidy(layout.without_comments(text, lines_before), layout.delimiter)
            yield Block(text, lines_before, layout)
            lines_before += text.count("\n")
            reached(file.buffer.tell() / size if size else 0.0)
            text = self._more_lines()

    def _more_lines(self) -> str:
        """A block's worth of text, up to the end of a line."""
        return self._file.read(BLOCK_CHARACTERS) + self._file.readline()
