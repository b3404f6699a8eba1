"""Splitting a table's text into rows of cells, in Python. This serves its first lines, and error messages."""

import csv
import io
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
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 0
    try:
        for padded in reader:
            cells = [cell.strip() for cell in padded]
            if any(cells):
                yield Row(line, cells)
            line = reader.line_num  # A quoted cell may span several lines.
    except csv.Error as cause:
        raise Error(f"not a table: {cause}") from None
