"""The one reader of tables: pieces, points and data.

The first lines settle its layout. Arrow then parses the rest in blocks.
"""

import itertools
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from reluc_models.io.files import open_text, reading
from reluc_models.io.tables.layout import THOUSANDS, Layout, records, tidy
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.progress import reached
from reluc_runtime.base.types import Array, PathLike

HEAD_LINES = 200
BLOCK_CHARACTERS = 1 << 23


class Table(Layout):
    """A table in a text file or a pipe, to be read once."""

    def __init__(self, path: PathLike, one_column: bool = False) -> None:
        self.path = path
        with reading(path):
            self._file = open_text(path)
            weakref.finalize(self, self._file.close)
            self._head = list(itertools.islice(self._file, HEAD_LINES))
            super().__init__("".join(self._head), one_column)

    def blocks(
        self, numbers: Sequence[int], text: int | None = None, finite: bool = True
    ) -> Iterator[tuple[Array, Any]]:
        """Yield the `numbers` columns as floats, and the `text` column if one is asked for, a block at a time."""
        self._marks: set[str] = set()
        with reading(self.path):
            file, line, head = self._file, self.start, ["".join(self._head[self.start :])]
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            while block := (head.pop() if head else "") + file.read(BLOCK_CHARACTERS) + file.readline():
                block = tidy(self.uncommented(block, line), self.delimiter)
                self._block = block, line
                cells = self._cells(block)
                values = np.empty((len(numbers), len(cells[0])))
                for i, column in enumerate(numbers):
                    values[i] = self._numbers(cells[self.columns[column]], column, finite)
                labels = None if text is None else cells[self.columns[text]].to_numpy()
                if labels is not None and (labels == "").any():
                    raise self._fault(int((labels == "").argmax()), text, "is empty")
                yield np.ascontiguousarray(values.T), labels
                line += block.count("\n")
                reached(file.buffer.tell() / size if size else 0.0)

    def read(self, numbers: Sequence[int], text: int | None = None) -> tuple[Array, Any]:
        """All the blocks, joined."""
        values, labels = zip(*self.blocks(numbers, text))
        return np.concatenate(values), None if text is None else np.concatenate(labels)

    def _cells(self, block: str) -> list[Any]:
        """The block's columns as trimmed text, less its empty rows."""
        names, delimiter = [str(i) for i in range(self.cells)], self.delimiter
        if '"' in block:  # Arrow takes a quote for text unless it starts the cell.
            block = re.sub(rf'(?m)(^|{delimiter}) +"', r'\1"', block)
        data = block.encode() + b"\n"
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{delimiter}') else "skip",
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as cause:
            for line, row in records(block, delimiter):
                if len(row) != self.cells:
                    raise Error(
                        f"row {self._block[1] + line + 1} has {len(row)} cells, but row {self.start + 1} has "
                        f"{self.cells}: the table is ragged"
                    ) from None
            raise Error(f"not a table: {one_line(cause)}") from None
        cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
        filled = np.array([pc.binary_length(column).to_numpy() > 0 for column in cells])
        rows = filled.any(axis=0)
        if filled[self.blank].any():
            stray = int(filled[self.blank][:, rows].max(axis=0).argmax())
            raise self._fault(stray, None, "has a value in a column that is empty in the rows above")
        return cells if rows.all() else [column.filter(rows) for column in cells]

    def _numbers(self, cells: Any, column: int, finite: bool) -> Array:
        try:
            values = cells.cast(pa.float64()).to_numpy()
            marks = {"."} if "." not in self._marks and pc.any(pc.match_substring(cells, ".")).as_py() else set()
        except pa.ArrowInvalid:
            values, marks = self._local_numbers(cells, column)
        if len(self._marks | marks) > 1:
            mark = min(marks - self._marks)
            row = int(pc.match_substring(cells, mark).to_numpy().argmax())
            raise self._fault(row, column, "is ambiguous: the table has both decimal points and decimal commas")
        if self.doubtful in marks - self._marks and not self.settled:
            marked = pc.match_substring(cells, self.doubtful).to_numpy()
            if (pc.match_substring_regex(cells, THOUSANDS).to_numpy() == marked).all():
                problem = f"is ambiguous: its {show(self.doubtful)} may mark decimals or thousands"
                raise self._fault(int(marked.argmax()), column, problem)
        self._marks |= marks
        if finite and not np.isfinite(values).all():
            raise self._fault(int(np.isfinite(values).argmin()), column, "is not a finite number")
        return values

    def _local_numbers(self, cells: Any, column: int) -> tuple[Array, set[str]]:
        """Numbers with decimal commas or typographic minus signs, and the decimal marks among them."""
        plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
        valid = pc.match_substring_regex(plain, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$")
        if not pc.all(valid).as_py():
            row = int(valid.to_numpy().argmin())
            grouped = re.fullmatch(r"[-+]?\d+([.,\s']\d+){2,}", cells[row].as_py())
            raise self._fault(
                row, column, "has thousands separators; save without them" if grouped else "is not a number"
            )
        marks = {mark for mark in ".," if pc.any(pc.match_substring(cells, mark)).as_py()}
        return plain.cast(pa.float64()).to_numpy(), marks

    def _fault(self, row: int, column: int | None, problem: str) -> Error:
        """An error about one cell of the current block, or about a whole row."""
        block, before = self._block
        line, cells = next(itertools.islice(records(block, self.delimiter), row, None), (row, []))
        if column is None or len(cells) != self.cells:
            return Error(f"row {before + line + 1} {problem}")
        name = show(self.names[column]) if self.names else column + 1
        return Error(f"row {before + line + 1}, column {name}: {show(cells[self.columns[column]])} {problem}")
