"""The one reader of tables: pieces, points and data.

The first lines settle the delimiter, the header and where the data starts. Arrow then parses the rest in blocks.
"""

import csv
import io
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

from reluc_models.files import PathLike, open_text, reading
from reluc_runtime.arrays import Array
from reluc_runtime.errors import Error, one_line, show
from reluc_runtime.progress import reached

HEAD_LINES = 200
BLOCK_CHARACTERS = 1 << 23
NUMBER = re.compile(r"(?i)[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity)")
PLAIN = re.compile(r"(?i)[-+\u2212]?(?:(?:\d*[.,])?\d+\.?(?:e[-+]?\d+)?|nan|inf|infinity)")
THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
UNITS = "%$\u20ac\u00a3 "  # A column of 5% or $3 is refused as numbers, not passed over as text.
NOTES = re.compile(r"(?i)(note|remark|comment|description|name|label)s?")
COMMENT = re.compile(r"(?m)^#(?![A-Z/0]+[!?]|N/A).*$")  # A spreadsheet's #N/A or #DIV/0! is a cell, not a comment.


def _tidy(text: str, delimiter: str) -> str:
    """The text with one blank between cells, where blanks are the delimiter."""
    if delimiter != " ":
        return text
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the count of lines before it."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num
    except csv.Error as cause:
        raise Error(f"not a table: {cause}") from None


def _has_number(cells: Sequence[str]) -> bool:
    return any(NUMBER.fullmatch(cell) for cell in cells)


def _has_whole_number(rows: list[tuple[int, list[str]]]) -> bool:
    return any(cell.lstrip("+-").isdigit() for _, cells in rows for cell in cells)


def _filled(cells: Sequence[str]) -> list[int]:
    return [i for i, cell in enumerate(cells) if cell]


def _delimiter(text: str) -> str:
    """The delimiter that makes the most numbers of the rows that end the text, which lie below any title."""
    rows = "\n".join([line for line in COMMENT.sub("", text).split("\n") if line.strip()][-20:])

    def numbers(delimiter: str) -> int:
        return sum(
            bool(PLAIN.fullmatch(cell)) for _, cells in _records(_tidy(rows, delimiter), delimiter) for cell in cells
        )

    unquoted = re.sub(r'"[^"]*"', "", rows)
    return max([mark for mark in ";\t," if mark in unquoted] + [",", " "], key=numbers)


class Table:
    """A table in a text file or a pipe, to be read once. `names` is None without a header, and `indexed` says that a
    row index was left out. `one_column` says that a lone name above rows such as 1,5 heads decimal commas."""

    def __init__(self, path: PathLike, one_column: bool = False) -> None:
        self.path = path
        with reading(path):
            self._file = open_text(path)
            weakref.finalize(self, self._file.close)
            self._head = list(itertools.islice(self._file, HEAD_LINES))
            head = "".join(self._head)
            if "\0" in head:
                raise Error("not a table of UTF-8 text")
            lone = one_column and re.fullmatch(r"\s*[^\W\d][^,;\t\n]*\n([-+eE\d \n]|(?<=\d),(?=\d))+", head)
            self._delimiter = ";" if lone else _delimiter(head)
            self._lay_out(list(_records(_tidy(head, self._delimiter), self._delimiter)))
            self._uncommented(head, 0)

    def _lay_out(self, rows: list[tuple[int, list[str]]]) -> None:
        plain = [(line, cells) for line, cells in rows if not COMMENT.match(cells[0])]
        numeric = [(line, cells) for line, cells in plain if _has_number(cells)]
        if not numeric:
            raise Error("the table has no rows of numbers" if rows else "the file is empty")
        last = numeric[-1][1]

        def is_title(cells: list[str]) -> bool:  # Such as "Stage,3" or "Cuts of 3 May", above a wider table.
            words = [cell for cell in cells if cell]
            return len(words) < len(_filled(last)) or (len(cells) != len(last) and not NUMBER.fullmatch(words[0]))

        headed = [line for line, cells in plain if not _has_number(cells) and len(_filled(cells)) >= len(_filled(last))]
        titles = max((line for line in headed if line < numeric[-1][0]), default=0)
        numeric = list(itertools.dropwhile(lambda row: row[0] < titles and is_title(row[1]), numeric))
        counting = [str(i) for i in range(len(numeric[0][1]))]
        if len(numeric) > 1 and numeric[0][1] == ["", *counting[:-1]] and numeric[1][1][0]:
            numeric = numeric[1:]  # The header that pandas writes for columns without names.
        elif numeric[0][1] == counting and min(len(counting), len(numeric)) > 1 and not _has_whole_number(numeric[1:]):
            raise Error(
                f"row {numeric[0][0] + 1} ({show(','.join(counting))}) could be a header or data; "
                "name the columns, or delete that row, or write its numbers with a decimal point"
            )
        self._start, self._width = numeric[0][0], len(numeric[0][1])
        used = {i for _, cells in numeric for i in _filled(cells) if i < self._width}
        numbered = [cells[0] for _, cells in numeric] in (
            [str(i + first) for i in range(len(numeric))] for first in (0, 1)
        )
        header = self._header([row for row in rows if row[0] < self._start], used, numbered and len(numeric) > 1)
        self.indexed = header is not None and header[min(used)] in ("", "Unnamed: 0")  # The second is pandas' name.
        self._columns = sorted(used - {min(used)} if self.indexed else used | set(_filled(header or [])))
        self._blank = sorted(set(range(self._width)) - used - set(self._columns))
        self.names = header and [header[i] for i in self._columns]
        if self.names and len(set(self.names)) < len(self.names):
            raise Error(f"two columns are named {show(max(self.names, key=self.names.count))}")
        self.is_numeric = [
            _has_number([cells[i].strip(UNITS) for _, cells in numeric if i < len(cells)]) for i in self._columns
        ]

        # A semicolon suggests decimal commas, and any other delimiter points. The other mark may group thousands.
        self._doubtful = "." if self._delimiter == ";" else ","
        marked = [cell for _, cells in numeric for cell in cells if self._doubtful in cell and NUMBER.fullmatch(cell)]
        self._settled = not all(re.match(THOUSANDS, cell) for cell in marked)

    def _header(self, above: list[tuple[int, list[str]]], used: set[int], numbered: bool) -> list[str] | None:
        """The row above the data that names its columns. Rows of one cell, and any higher up, are titles."""
        candidates = []
        for line, cells in above:
            comment = cells[0].startswith("#")
            if comment:  # numpy.savetxt writes its header as a comment.
                cells = cells[1:] if cells[0] == "#" and self._delimiter == " " else [cells[0][1:].strip(), *cells[1:]]
            if numbered and self._delimiter == " " and len(cells) == self._width - 1 > 1:
                cells = ["", *cells]  # Between blanks, the index's empty name cannot be seen.
            named = set(_filled(cells))
            fits = used - {min(used)} <= named and max(named, default=self._width) < self._width
            cells = cells + [""] * (self._width - len(cells))
            if fits and (len(named) > 1 or len(used) == 1 or min(used) not in named):
                candidates.append((line, cells, comment))
            elif (
                line == above[-1][0]
                and len(named) > 1
                and not comment
                and (self._delimiter != " " or line + 1 == self._start)
            ):
                raise Error(f"row {line + 1} names {len(named)} columns, but row {self._start + 1} has {len(used)}")
        if len(used) > 1 and len(candidates) > 1 and not candidates[-2][2] and self._delimiter != " ":
            raise Error(f"rows {candidates[-2][0] + 1} and {candidates[-1][0] + 1} could both be the header; keep one")
        return candidates[-1][1] if candidates else None

    def is_note(self, column: int) -> bool:
        """Whether a column holds remarks. Other text may be a misspelt group, so it is never passed over."""
        return bool(self.names and NOTES.fullmatch(self.names[column]) and not self.is_numeric[column])

    @property
    def width(self) -> int:
        return len(self._columns)

    def blocks(
        self, numbers: Sequence[int], text: int | None = None, finite: bool = True
    ) -> Iterator[tuple[Array, Any]]:
        """Yield the `numbers` columns as floats, and the `text` column if one is asked for, a block at a time."""
        self._marks: set[str] = set()
        with reading(self.path):
            file, line, head = self._file, self._start, ["".join(self._head[self._start :])]
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            while block := (head.pop() if head else "") + file.read(BLOCK_CHARACTERS) + file.readline():
                block = _tidy(self._uncommented(block, line), self._delimiter)
                self._block = block, line
                cells = self._cells(block)
                values = np.empty((len(numbers), len(cells[0])))
                for i, column in enumerate(numbers):
                    values[i] = self._numbers(cells[self._columns[column]], column, finite)
                labels = None if text is None else cells[self._columns[text]].to_numpy()
                if labels is not None and (labels == "").any():
                    raise self._fault(int((labels == "").argmax()), text, "is empty")
                yield np.ascontiguousarray(values.T), labels
                line += block.count("\n")
                reached(file.buffer.tell() / size if size else 0.0)

    def read(self, numbers: Sequence[int], text: int | None = None) -> tuple[Array, Any]:
        """All the blocks, joined."""
        values, labels = zip(*self.blocks(numbers, text))
        return np.concatenate(values), None if text is None else np.concatenate(labels)

    def _uncommented(self, block: str, before: int) -> str:
        if "#" not in block:
            return block
        for match in COMMENT.finditer(block) if 0 in self._columns and not self.is_numeric[0] else ():
            for _, cells in _records(_tidy(match[0], self._delimiter), self._delimiter):
                if len(cells) == self._width and _has_number(cells[1:]):
                    row = before + block.count("\n", 0, match.start()) + 1
                    raise Error(
                        f"row {row} could be a comment, or data with the label {show(cells[0])}; quote or delete it"
                    )
        return COMMENT.sub("", block)

    def _cells(self, block: str) -> list[Any]:
        """The block's columns as trimmed text, less its empty rows."""
        names, delimiter = [str(i) for i in range(self._width)], self._delimiter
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
            for line, row in _records(block, delimiter):
                if len(row) != self._width:
                    raise Error(
                        f"row {self._block[1] + line + 1} has {len(row)} cells, but row {self._start + 1} has "
                        f"{self._width}: the table is ragged"
                    ) from None
            raise Error(f"not a table: {one_line(cause)}") from None
        cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
        filled = np.array([pc.binary_length(column).to_numpy() > 0 for column in cells])
        rows = filled.any(axis=0)
        if filled[self._blank].any():
            stray = int(filled[self._blank][:, rows].max(axis=0).argmax())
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
        if self._doubtful in marks - self._marks and not self._settled:
            marked = pc.match_substring(cells, self._doubtful).to_numpy()
            if (pc.match_substring_regex(cells, THOUSANDS).to_numpy() == marked).all():
                problem = f"is ambiguous: its {show(self._doubtful)} may mark decimals or thousands"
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
        line, cells = next(itertools.islice(_records(block, self._delimiter), row, None), (row, []))
        if column is None or len(cells) != self._width:
            return Error(f"row {before + line + 1} {problem}")
        name = show(self.names[column]) if self.names else column + 1
        return Error(f"row {before + line + 1}, column {name}: {show(cells[self._columns[column]])} {problem}")
