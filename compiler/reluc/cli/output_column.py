"""The column of a table that names an output for each row.

Its cells are names, never positions. A name that is a number may be spelt as a spreadsheet would: 7, 7.0, 7,0 or 007.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from reluc_models.io.tables.layout import THOUSANDS
from reluc_models.io.tables.table import Table
from reluc_models.names import find
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array

NUMERAL = re.compile(r"(?ai)[-+]?\d+([.,]\d*)?(e[-+]?\d{1,3})?")
DEFAULT_NAME = re.compile(r"(?a)y\d+")


class OutputColumn:
    """The column `heading` of a table, whose cells are among the names `outputs`: all, or those selected."""

    def __init__(self, table: Table, heading: str, outputs: Sequence[str], are_selected: bool) -> None:
        self.position = _position(table, heading)
        self._path = table.path
        self._heading = show(table.names[self.position]) if table.names else self.position + 1
        self._outputs = outputs
        self._noun = "selected output" if are_selected else "output"
        self._name_of = {name: name for name in outputs}  # It also keeps the other spellings that have come.
        self._by_number = _by_number(outputs)

    def names(self, cells: Array, row_number: Callable[[int], int]) -> Array:
        """The output that each of a block's cells means. Each distinct cell is looked at only once."""
        encoded = pa.array(cells, pa.string()).dictionary_encode()
        codes = encoded.indices.to_numpy()
        names = np.empty(len(encoded.dictionary), object)
        for code, cell in enumerate(encoded.dictionary.to_pylist()):
            try:
                names[code] = self._name(cell)
            except Error as cause:
                row = row_number(int((codes == code).argmax()))
                raise Error(f"{self._path}: row {row}, column {self._heading}: {cause}") from None
        return names[codes]

    def _name(self, cell: str) -> str:
        if cell not in self._name_of:
            matches = [name for number in _readings(cell) for name in self._by_number.get(number, [])]
            if len(matches) > 1:
                raise Error(f"{show(cell)} could be any of the outputs {show(matches)}; write the name exactly")
            self._name_of[cell] = matches[0] if matches else self._in_any_case(cell)
        return self._name_of[cell]

    def _in_any_case(self, cell: str) -> str:
        position = find(self._outputs, cell)
        if position is None:
            raise Error(f"no {self._noun} is named {show(cell)}; the {self._noun}s are {show(list(self._outputs))}")
        return self._outputs[position]


def _position(table: Table, heading: str) -> int:
    """Without a header, columns go by their numbers from 1, as in messages."""
    if table.names:
        position = find(table.names, heading)
        if position is None:
            raise Error(f"{table.path}: no column is named {show(heading)}; the columns are {show(table.names)}")
        return position
    numbers = [str(number) for number in range(1, table.width + 1)]
    if heading not in numbers:
        raise Error(
            f"{table.path}: the table has no header, so --output-column must be a column's number, "
            f"from 1 to {table.width}; got {show(heading)}"
        )
    return numbers.index(heading)


def _by_number(outputs: Sequence[str]) -> dict[Decimal, list[str]]:
    """The outputs whose names are numbers. Among y0, y1 and so on, 1 can only mean y1."""
    are_default = all(DEFAULT_NAME.fullmatch(name) for name in outputs)
    by_number: dict[Decimal, list[str]] = {}
    for name in outputs:
        numeral = name.removeprefix("y") if are_default else name
        if NUMERAL.fullmatch(numeral) and "," not in numeral:
            by_number.setdefault(Decimal(numeral), []).append(name)
    return by_number


def _readings(cell: str) -> list[Decimal]:
    """The numbers that a cell may be. 1,000 may be two."""
    if not NUMERAL.fullmatch(cell):
        return []
    number = Decimal(cell.replace(",", "."))
    return [number, 1000 * number] if re.match(THOUSANDS, cell) else [number]
