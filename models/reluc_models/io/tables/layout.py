"""Working out from a table's first lines how it is laid out: its delimiter, its header, and where its data starts."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

from reluc_runtime.base.errors import Error, show

NUMBER = re.compile(r"(?i)[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity)")
PLAIN = re.compile(r"(?i)[-+\u2212]?(?:(?:\d*[.,])?\d+\.?(?:e[-+]?\d+)?|nan|inf|infinity)")
THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
UNITS = "%$\u20ac\u00a3 "  # A column of 5% or $3 is refused as numbers, not passed over as text.
NOTES = re.compile(r"(?i)(note|remark|comment|description|name|label)s?")
COMMENT = re.compile(r"(?m)^#(?![A-Z/0]+[!?]|N/A).*$")  # A spreadsheet's #N/A or #DIV/0! is a cell, not a comment.


def tidy(text: str, delimiter: str) -> str:
    """The text with one blank between cells, where blanks are the delimiter."""
    if delimiter != " ":
        return text
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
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
            bool(PLAIN.fullmatch(cell)) for _, cells in records(tidy(rows, delimiter), delimiter) for cell in cells
        )

    unquoted = re.sub(r'"[^"]*"', "", rows)
    return max([mark for mark in ";\t," if mark in unquoted] + [",", " "], key=numbers)


class Layout:
    """The data starts after `start` lines and has `cells` in a row, of which `columns` count and `blank` are empty.

    `names` is None without a header, and `indexed` says that a row index was left out. `one_column` says that a lone
    name above rows such as 1,5 heads decimal commas.
    """

    def __init__(self, head: str, one_column: bool) -> None:
        if "\0" in head:
            raise Error("not a table of UTF-8 text")
        lone = one_column and re.fullmatch(r"\s*[^\W\d][^,;\t\n]*\n([-+eE\d \n]|(?<=\d),(?=\d))+", head)
        self.delimiter = ";" if lone else _delimiter(head)
        self._lay_out(list(records(tidy(head, self.delimiter), self.delimiter)))
        self.uncommented(head, 0)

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
        self.start, self.cells = numeric[0][0], len(numeric[0][1])
        used = {i for _, cells in numeric for i in _filled(cells) if i < self.cells}
        numbered = [cells[0] for _, cells in numeric] in (
            [str(i + first) for i in range(len(numeric))] for first in (0, 1)
        )
        header = self._header([row for row in rows if row[0] < self.start], used, numbered and len(numeric) > 1)
        self.indexed = header is not None and header[min(used)] in ("", "Unnamed: 0")  # The second is pandas' name.
        self.columns = sorted(used - {min(used)} if self.indexed else used | set(_filled(header or [])))
        self.blank = sorted(set(range(self.cells)) - used - set(self.columns))
        self.names = header and [header[i] for i in self.columns]
        if self.names and len(set(self.names)) < len(self.names):
            raise Error(f"two columns are named {show(max(self.names, key=self.names.count))}")
        self.is_numeric = [
            _has_number([cells[i].strip(UNITS) for _, cells in numeric if i < len(cells)]) for i in self.columns
        ]

        # A semicolon suggests decimal commas, and any other delimiter points. The other mark may group thousands.
        self.doubtful = "." if self.delimiter == ";" else ","
        marked = [cell for _, cells in numeric for cell in cells if self.doubtful in cell and NUMBER.fullmatch(cell)]
        self.settled = not all(re.match(THOUSANDS, cell) for cell in marked)

    def _header(self, above: list[tuple[int, list[str]]], used: set[int], numbered: bool) -> list[str] | None:
        """The row above the data that names its columns. Rows of one cell, and any higher up, are titles."""
        candidates = []
        for line, cells in above:
            comment = cells[0].startswith("#")
            if comment:  # numpy.savetxt writes its header as a comment.
                cells = cells[1:] if cells[0] == "#" and self.delimiter == " " else [cells[0][1:].strip(), *cells[1:]]
            if numbered and self.delimiter == " " and len(cells) == self.cells - 1 > 1:
                cells = ["", *cells]  # Between blanks, the index's empty name cannot be seen.
            named = set(_filled(cells))
            fits = used - {min(used)} <= named and max(named, default=self.cells) < self.cells
            cells = cells + [""] * (self.cells - len(cells))
            if fits and (len(named) > 1 or len(used) == 1 or min(used) not in named):
                candidates.append((line, cells, comment))
            elif (
                line == above[-1][0]
                and len(named) > 1
                and not comment
                and (self.delimiter != " " or line + 1 == self.start)
            ):
                raise Error(f"row {line + 1} names {len(named)} columns, but row {self.start + 1} has {len(used)}")
        if len(used) > 1 and len(candidates) > 1 and not candidates[-2][2] and self.delimiter != " ":
            raise Error(f"rows {candidates[-2][0] + 1} and {candidates[-1][0] + 1} could both be the header; keep one")
        return candidates[-1][1] if candidates else None

    def is_note(self, column: int) -> bool:
        """Whether a column holds remarks. Other text may be a misspelt group, so it is never passed over."""
        return bool(self.names and NOTES.fullmatch(self.names[column]) and not self.is_numeric[column])

    @property
    def width(self) -> int:
        return len(self.columns)

    def uncommented(self, block: str, before: int) -> str:
        if "#" not in block:
            return block
        for match in COMMENT.finditer(block) if 0 in self.columns and not self.is_numeric[0] else ():
            for _, cells in records(tidy(match[0], self.delimiter), self.delimiter):
                if len(cells) == self.cells and _has_number(cells[1:]):
                    row = before + block.count("\n", 0, match.start()) + 1
                    raise Error(
                        f"row {row} could be a comment, or data with the label {show(cells[0])}; quote or delete it"
                    )
        return COMMENT.sub("", block)
