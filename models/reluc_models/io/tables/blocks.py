"""Parsing a block of a table's rows with Arrow: first into cells of text, and then into numbers."""

import itertools
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from reluc_models.io.tables.layout import THOUSANDS, Layout
from reluc_models.io.tables.rows import Row, split_rows
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import Array

FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan(\(\w*\))?|inf|infinity)$"  # All that Arrow takes.
GROUPED_DIGITS = r"[-+]?\d+([.,\s']\d+){2,}"  # Such as 1,250.5 or 1 000 000.


@dataclass(frozen=True)
class Block:
    """Some whole lines of data, tidy and without comments. Its rows count from 0, and leave out the empty ones."""

    text: str
    lines_before: int
    layout: Layout

    def columns(self) -> list[pa.ChunkedArray]:
        """The cells of each column, as stripped text."""
        by_place = [pc.utf8_trim_whitespace(cells) for cells in self._split()]
        is_filled = np.array([pc.binary_length(cells).to_numpy() > 0 for cells in by_place])  # (places, lines)
        is_row = is_filled.any(axis=0)
        has_stray = is_filled[self.layout.empty_places][:, is_row].any(axis=0)
        if has_stray.any():
            row = int(has_stray.argmax())
            raise self.fault(row, None, "has a value in a column that is empty in the rows above")
        columns = [by_place[place] for place in self.layout.places]
        return columns if is_row.all() else [cells.filter(is_row) for cells in columns]

    def fault(self, row: int, column: int | None, problem: str) -> Error:
        """An error about one cell, or about a whole row."""
        layout = self.layout
        found = self._find(row)
        number = self.lines_before + found.number
        if column is None or len(found.cells) != layout.row_length:
            return Error(f"row {number} {problem}")
        name = show(layout.names[column]) if layout.names else column + 1
        cell = found.cells[layout.places[column]]
        return Error(f"row {number}, column {name}: {show(cell)} {problem}")

    def row_number(self, row: int) -> int:
        """What messages call a row: its line in the file."""
        return self.lines_before + self._find(row).number

    def _find(self, row: int) -> Row:
        """Arrow keeps no line numbers, so the text is split again."""
        rows_from_there = itertools.islice(split_rows(self.text, self.layout.delimiter), row, None)
        return next(rows_from_there, Row(row, []))

    def _split(self) -> list[pa.ChunkedArray]:
        """The cells at each place."""
        delimiter = self.layout.delimiter
        text = self.text
        if '"' in text:  # Arrow takes a quote for text unless it starts the cell.
            text = re.sub(rf'(?m)(^|{delimiter}) +"', r'\1"', text)

        def on_wrong_length(row: arrow_csv.InvalidRow) -> Literal["skip", "error"]:
            has_content = row.text.strip(f' \t"{delimiter}')
            return "error" if has_content else "skip"

        data = f"\n{text}\n".encode()  # Arrow would drop a byte-order mark from the very start.
        names = [str(place) for place in range(self.layout.row_length)]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                arrow_csv.ParseOptions(delimiter=delimiter, invalid_row_handler=on_wrong_length),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as cause:
            raise self._ragged_row(text) or Error(f"not a table: {one_line(cause)}") from None
        return table.columns

    def _ragged_row(self, text: str) -> Error | None:
        """An error about the first row of the wrong length, if there is one."""
        layout = self.layout
        for row in split_rows(text, layout.delimiter):
            if len(row.cells) != layout.row_length:
                return Error(
                    f"row {self.lines_before + row.number} has {len(row.cells)} cells, "
                    f"but row {layout.start + 1} has {layout.row_length}: the table is ragged"
                )
        return None


@dataclass(frozen=True)
class Column:
    """The cells of one column in one block."""

    block: Block
    position: int
    cells: pa.ChunkedArray

    def has(self, mark: str) -> bool:
        """Whether any cell has this character."""
        return bool(pc.any(pc.match_substring(self.cells, mark)).as_py())

    def rows_with(self, mark: str) -> Array:
        """For each cell, whether it has this character."""
        return pc.match_substring(self.cells, mark).to_numpy()

    def fault(self, is_wrong: Array, problem: str) -> Error:
        """An error about the first cell that is wrong."""
        return self.block.fault(int(is_wrong.argmax()), self.position, problem)

    def labels(self) -> Array:
        """The cells as text. None may be empty."""
        labels = self.cells.to_numpy()
        is_empty = labels == ""
        if is_empty.any():
            raise self.fault(is_empty, "is empty")
        return labels


class NumberParser:
    """Turns columns into floats. One serves a whole table, as all its numbers must have the same decimal mark."""

    def __init__(self, doubtful_mark: str | None, finite: bool) -> None:
        self.doubtful_mark = doubtful_mark
        self.finite = finite
        self.marks: set[str] = set()  # The decimal mark, once one has been seen.
        self.doubt: Error | None = None  # What to raise if no later number shows that `doubtful_mark` marks decimals.

    def parse(self, column: Column) -> Array:
        try:
            values = column.cells.cast(pa.float64()).to_numpy()
            possible_marks = {"."}
        except pa.ArrowInvalid:
            values = _local_numbers(column)
            possible_marks = {".", ","}
        new_marks = {mark for mark in possible_marks - self.marks if column.has(mark)}
        self.marks |= new_marks
        if len(self.marks) > 1:
            problem = "is ambiguous: the table has both decimal points and decimal commas"
            raise column.fault(column.rows_with(min(new_marks)), problem)
        if self.doubtful_mark is not None and self.doubtful_mark in self.marks:
            self._weigh(column, self.doubtful_mark)
        if self.finite and not np.isfinite(values).all():
            raise column.fault(~np.isfinite(values), "is not a finite number")
        return values

    def _weigh(self, column: Column, mark: str) -> None:
        """A number such as 1,234 raises a doubt, and one such as 1,25 settles it for the whole table."""
        is_marked = column.rows_with(mark)
        may_be_thousands = pc.match_substring_regex(column.cells, THOUSANDS).to_numpy()
        if (is_marked & ~may_be_thousands).any():
            self.doubtful_mark = None
            self.doubt = None
        elif self.doubt is None:
            self.doubt = column.fault(is_marked, f"is ambiguous: its {show(mark)} may mark decimals or thousands")


def _local_numbers(column: Column) -> Array:
    """Numbers that Arrow cannot read as they are: those with decimal commas or typographic minus signs."""
    plain = pc.replace_substring(column.cells, ",", ".")
    plain = pc.replace_substring(plain, "\N{MINUS SIGN}", "-")
    is_number = pc.match_substring_regex(plain, FLOAT)
    if not pc.all(is_number).as_py():
        is_wrong = ~is_number.to_numpy()
        first_wrong = column.cells[int(is_wrong.argmax())].as_py()
        if re.fullmatch(GROUPED_DIGITS, first_wrong):
            raise column.fault(is_wrong, "has thousands separators; save without them")
        raise column.fault(is_wrong, "is not a number")
    return plain.cast(pa.float64()).to_numpy()
