"""A table of text. The first lines settle its layout, and Arrow then parses the rest in blocks."""

import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from reluc_models.io.files import as_text, reading
from reluc_models.io.tables.blocks import Block, Column, NumberParser
from reluc_models.io.tables.layout import find_layout
from reluc_models.io.tables.rows import tidy
from reluc_models.io.tables.table import Rows, Table
from reluc_runtime.base.progress import reached
from reluc_runtime.base.types import PathLike
from reluc_runtime.base.unpacking import share_read

HEAD_LINES = 200
BLOCK_CHARACTERS = 1 << 23


class TextTable(Table):
    """`one_column` is as for `find_layout`."""

    def __init__(self, path: PathLike, file: io.BufferedReader, one_column: bool) -> None:
        self.path = path
        self._bytes = file
        self._file = as_text(file)
        self._head = list(itertools.islice(self._file, HEAD_LINES))  # Kept, as a pipe cannot be read again.
        self._layout = find_layout("".join(self._head), one_column)
        self.names = self._layout.names
        self.is_numeric = self._layout.is_numeric
        self.has_index = self._layout.has_index
        _, _, self.title = "".join(self._head[: self._layout.start]).strip().rpartition("\n")

    def blocks(self, numbers: Sequence[int], text: int | None = None, finite: bool = True) -> Iterator[Rows]:
        parser = NumberParser(self._layout.doubtful_mark, finite)
        with reading(self.path):
            if self.names and not finite:  # A gap may also lie between the header and the first row.
                above = self._layout.start - 1
                Block("".join(self._head[above : above + 2]), above, self._layout).refuse_gap(1)
            for block in self._unparsed_blocks():
                cells = block.columns()
                if not finite:
                    block.refuse_gap(len(cells[0]))
                values = np.empty((len(numbers), len(cells[0])))
                for i, position in enumerate(numbers):
                    values[i] = parser.parse(Column(block, position, cells[position]))
                labels = None if text is None else Column(block, text, cells[text]).labels()
                yield Rows(np.ascontiguousarray(values.T), labels, block.row_number)

    def _unparsed_blocks(self) -> Iterator[Block]:
        layout = self._layout
        lines_before = layout.start
        text = "".join(self._head[layout.start :]) + self._more_lines()
        while text:
            text = tidy(layout.without_comments(text, lines_before), layout.delimiter)
            yield Block(text, lines_before, layout)
            lines_before += text.count("\n")
            reached(share_read(self._bytes))
            text = self._more_lines()

    def _more_lines(self) -> str:
        """A block's worth of text, up to the end of a line."""
        return self._file.read(BLOCK_CHARACTERS) + self._file.readline()
