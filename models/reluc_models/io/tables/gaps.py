"""Refusing a line such as `,` or `""` above other rows. It is how pandas writes a point that is all NaN.

Skipping it would give each later point the result of another. At the end of a table, it does no harm.
"""

import re

from reluc_models.io.tables.rows import BLANKS, every_row
from reluc_runtime.base.errors import Error


class GapFinder:
    """One serves a whole table, as a gap may end one block and the row below it come in any later one."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._marks = '"' + delimiter.strip(BLANKS)
        self._gap: int | None = None  # The number of the first one so far.

    def look(self, text: str, lines_before: int, rows: int) -> None:
        """Take in the next whole rows, tidy and without comments. `rows` is how many are not empty."""
        if rows:
            self._refuse_gap()
        is_any_line_skipped = rows <= text.count("\n", 0, -1)
        if not is_any_line_skipped or not re.search(rf"(?m)^(?=.*[{self._marks}])(?:[{self._marks}]|[^\S\n])+$", text):
            return
        lines = text.split("\n")
        for row in every_row(text, self._delimiter):  # The line that was found may be part of a quoted cell.
            if any(row.cells):
                self._refuse_gap()
            elif self._gap is None and any(mark in lines[row.line] for mark in self._marks):
                self._gap = lines_before + row.number

    def _refuse_gap(self) -> None:
        if self._gap is not None:
            raise Error(f"row {self._gap} has only empty cells; delete it, or write nan in each")
