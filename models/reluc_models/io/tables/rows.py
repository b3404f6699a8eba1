"""Splitting a table's text into rows of cells, in Python. This serves its first lines, and error messages."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from reluc_runtime.base.errors import Error

BLANKS = " "  # As a delimiter, this stands for any run of blanks and tabs.


class Row(NamedTuple):
    line: int  # How many lines come before it.
    cells: list[str]

    @property
    def number(self) -> int:
        """The row as messages name it, counting from 1."""
        return self.line + 1


def tidy(text: str, delimiter: str) -> str:
    """The text with one blank between cells, where blanks are the delimiter."""
    if delimiter != BLANKS:
        return text
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Each row of a tidy text that is not empty, with its cells stripped."""
    return (row for row in every_row(text, delimiter) if any(row.cells))


def every_row(text: str, delimiter: str) -> Iterator[Row]:
    """As `split_rows`, but with the empty ones too."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 0
    try:
        for padded in reader:
            yield Row(line, [cell.strip() for cell in padded])
            line = reader.line_num  # A quoted cell may span several lines.
    except csv.Error as cause:
        raise Error(f"not a table: {cause}") from None


def whole_rows_length(text: str, delimiter: str) -> int:
    """The length of a tidy text, less any last row in which a quoted cell is still open.

    >>> whole_rows_length('1,"a"\\n2,"b\\n', ",")
    6
    """
    if '"' not in text:
        return len(text)
    closed_quotes = r' *+"(?>(?:[^"]+|"")*)"'  # Python before 3.11.5 mishandles a possessive group.
    cell = rf'(?:{closed_quotes}|(?! *"))[^{delimiter}\n]*+'  # A quote that does not start its cell is plain text.
    row = rf"(?>{cell}(?:{delimiter}{cell})*(?:\n|\Z))"
    whole_rows = re.match(f"{row}*", text)
    return whole_rows.end() if whole_rows else 0
