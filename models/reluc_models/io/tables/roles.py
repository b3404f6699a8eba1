"""Which columns of a table of pieces hold the slopes, the intercept, the group, and what `save` adds."""

from typing import NamedTuple

from reluc_models.io.tables.table import Table
from reluc_models.io.words import (
    ACTION_COLUMN,
    MAX_GROUP_COLUMN,
    NOTE_COLUMN,
    NUMBER_COLUMN,
    OUTPUT_COLUMN,
    POSITION_COLUMN,
)
from reluc_models.names import find
from reluc_runtime.base.errors import Error, show

INTERCEPT_NAMES = ("intercept", "bias", "constant", "const", "offset")
GROUP_COLUMN = "group"
COUNT_NAMES = (NUMBER_COLUMN, POSITION_COLUMN)
LABEL_NAMES = (GROUP_COLUMN, MAX_GROUP_COLUMN, ACTION_COLUMN, OUTPUT_COLUMN, NOTE_COLUMN)


class PieceColumns(NamedTuple):
    slopes: list[int]
    intercept: int
    counts: dict[str, int]  # Those of COUNT_NAMES that it has.
    labels: dict[str, int]  # Those of LABEL_NAMES that it has.


def piece_columns(table: Table) -> PieceColumns:
    names = table.names or []
    counts = _found(names, COUNT_NAMES)
    labels = _found(names, LABEL_NAMES)
    others = {*counts.values(), *labels.values()}
    columns = [column for column in range(table.width) if column not in others and not table.is_note(column)]
    if len(columns) < 2:
        raise Error("a table of pieces needs a column for each slope and one for the intercept; found only one")
    intercept = named_intercept(names)
    if intercept is None:
        intercept = columns[-1]
    return PieceColumns([column for column in columns if column != intercept], intercept, counts, labels)


def _found(names: list[str], wanted: tuple[str, ...]) -> dict[str, int]:
    return {name: column for name in wanted if (column := find(names, name)) is not None}


def named_intercept(names: list[str]) -> int | None:
    """The column whose name says that it is the intercept. `b` says so only if no other name does."""
    matches = [find(names, name) for name in INTERCEPT_NAMES]
    found = [column for column in matches if column is not None]
    if len(found) > 1:
        raise Error(f"the columns {show([names[i] for i in found])} could each be the intercept; rename all but one")
    if found:
        return found[0]
    if all(find(names, letter) is not None for letter in "abc"):
        raise Error("with columns a, b and c, the intercept could be b or the last one; name it 'intercept'")
    return find(names, "b")
