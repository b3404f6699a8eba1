"""A table of text. The first lines settle its layout, and Arrow then parses the rest in blocks.

Where the blocks are cut changes neither what is read nor whether it is refused.
"""

import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from reluc_models.io.files import as_text, reading
from reluc_models.io.tables.blocks import Block, Column, NumberParser
from reluc_models.io.tables.gaps import GapFinder
from reluc_models.io.tables.layout import find_layout
from reluc_models.io.tables.rows import tidy, whole_rows_length
from reluc_models.io.tables.table import Cells, Table
from reluc_runtime.base.errors import Error
from reluc_runtime.base.progress import reached
from reluc_runtime.base.types import PathLike
from reluc_runtime.base.unpacking import share_read

HEAD_LINES = 200
BLOCK_CHARACTERS = 1 << 23
MOST_OPEN_CHARACTERS = 1 << 24  # A quoted cell that runs on for longer is taken never to close.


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

    def _cells(self, numbers: Sequence[int], text: Sequence[int], finite: bool) -> Iterator[Cells]:
        layout = self._layout
        parser = NumberParser(layout.doubtful_mark, finite)
        gaps = GapFinder(layout.delimiter)
        with reading(self.path):
            if not finite:  # A gap may also lie above the first row.
                above = "".join(self._head[layout.below_titles : layout.start])
                gaps.look(self._cleaned(above, layout.below_titles), layout.below_titles, rows=0)
            parsed = []
            for block in self._unparsed_blocks():
                cells = block.columns()
                if not finite:
                    gaps.look(block.text, block.lines_before, len(cells[0]))
                values = np.empty((len(numbers), len(cells[0])))
                for i, position in enumerate(numbers):
                    values[i] = parser.parse(Column(block, position, cells[position]))
                labels = [Column(block, position, cells[position]).labels() for position in text]
                parsed.append(Cells(np.ascontiguousarray(values.T), labels, block.row_number))
                if parser.doubt is None:  # Numbers that may have been misread are held back.
                    yield from parsed
                    parsed.clear()
            if parser.doubt is not None:
                raise parser.doubt

    def _unparsed_blocks(self) -> Iterator[Block]:
        """Whole rows. One whose quoted cell runs over the end of a block is left for the next."""
        layout = self._layout
        lines_before = layout.start
        open_row = ""
        lines = "".join(self._head[layout.start :]) + self._more_lines()
        while lines and len(open_row) <= MOST_OPEN_CHARACTERS:
            text = self._cleaned(open_row + lines, lines_before)
            whole = whole_rows_length(text, layout.delimiter)
            yield Block(text[:whole], lines_before, layout)
            open_row = text[whole:]
            lines_before += text.count("\n", 0, whole)
            reached(share_read(self._bytes))
            lines = self._more_lines()
        if open_row:
            raise Error(f"row {lines_before + 1} opens a quote that is never closed; close it, or delete it")

    def _cleaned(self, text: str, lines_before: int) -> str:
        return tidy(self._layout.without_comments(text, lines_before), self._layout.delimiter)

    def _more_lines(self) -> str:
        """A block's worth of text, up to the end of a line."""
        return self._file.read(BLOCK_CHARACTERS) + self._file.readline()
