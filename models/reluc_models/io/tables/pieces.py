"""A table of pieces: a column for each slope, one for the intercept, and optionally others that roles.py knows."""

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.io.sheet import Sheet
from reluc_models.io.sheet_reading import envelope_of
from reluc_models.io.tables.opening import open_table
from reluc_models.io.tables.roles import GROUP_COLUMN, named_intercept, piece_columns
from reluc_models.io.tables.text import TextTable
from reluc_models.io.tables.writing import unguarded
from reluc_models.io.words import (
    ACTION_COLUMN,
    MAX_GROUP_COLUMN,
    NOTE_COLUMN,
    NUMBER_COLUMN,
    OUTPUT_COLUMN,
    POSITION_COLUMN,
    SAME_NOTE,
)
from reluc_models.names import find, natural_order
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array, Names, PathLike


def read(path: PathLike, options: Options) -> Envelope:
    """The max of the pieces; with groups, the max over groups of each group's min."""
    table = open_table(path)
    names = table.names or []
    slopes, intercept, count_columns, label_columns = piece_columns(table)
    if named_intercept(names) is None:
        _refuse_cuts(names, options)

    values, cells = table.read([*slopes, intercept, *count_columns.values()], list(label_columns.values()))
    counts = dict(zip(count_columns, values.T[len(slopes) + 1 :]))
    labels = dict(zip(label_columns, cells))
    if isinstance(table, TextTable):
        labels |= {name: _unguarded(labels[name]) for name in (ACTION_COLUMN, OUTPUT_COLUMN) if name in labels}
    outputs, output_names = _outputs(labels.get(OUTPUT_COLUMN), counts.get(POSITION_COLUMN))
    sheet = Sheet(
        slopes=values[:, : len(slopes)],
        intercepts=values[:, len(slopes)],
        groups=_groups(labels[GROUP_COLUMN]) if GROUP_COLUMN in labels else None,
        max_groups=_groups(labels[MAX_GROUP_COLUMN]) if MAX_GROUP_COLUMN in labels else None,
        numbers=counts.get(NUMBER_COLUMN),
        actions=labels.get(ACTION_COLUMN),
        outputs=outputs,
        notes=_notes(labels[NOTE_COLUMN], outputs) if NOTE_COLUMN in labels else (),
        input_names=tuple(names[column] for column in slopes) if names else None,
        output_names=output_names,
    )
    return envelope_of(sheet, options)


def _unguarded(labels: Array) -> Array:
    spellings, places = np.unique(labels, return_inverse=True)
    return np.array([unguarded(label) for label in spellings], object)[places]


def _outputs(labels: Array | None, positions: Array | None) -> tuple[Array | None, Names]:
    """Each row's output, and their names, in an order that sorting the rows cannot change.

    y0, y1 and so on stand for no names.
    """
    if labels is None:
        return None, None
    names = natural_order(set(labels))
    if positions is not None:
        names.sort(key=dict(zip(labels, positions.tolist())).__getitem__)
    is_unnamed = len(names) > 1 and names == default_names("y", len(names))
    return _positions(labels, names), None if is_unnamed else tuple(names)


def _positions(labels: Array, order: list[str]) -> Array:
    position = {label: i for i, label in enumerate(order)}
    return np.fromiter(map(position.get, labels), np.int64)


def _notes(cells: Array, outputs: Array | None) -> list[str]:
    """Each output's note. Any of its rows may have it, as they may have been sorted."""
    outputs = np.zeros(len(cells), np.int64) if outputs is None else outputs
    is_note = cells != SAME_NOTE
    found = sorted(set(zip(outputs[is_note].tolist(), cells[is_note])))
    if [output for output, _ in found] != list(range(outputs.max() + 1)):
        raise Error(
            f"each output needs one row with its {NOTE_COLUMN}, and {show(SAME_NOTE)} in the others; restore that row, "
            "or delete the column to read the pieces with no domain and no error bound"
        )
    return [note for _, note in found]


def _refuse_cuts(names: list[str], options: Options) -> None:
    """msppy's cuts, saved again without their index, would be read here with the wrong sign."""
    if options.combine and find(names, "rhs") is not None:
        raise Error(
            "a column rhs suggests msppy's cuts, whose slopes are negated, but their row index is missing; "
            'pass format="msppy", or name that column intercept'
        )


def _groups(labels: Array) -> Array:
    """A number for each label. Labels such as "Up" and "up", or "1" and "1.0", are refused."""
    spellings, groups = np.unique(labels.astype(str), return_inverse=True)
    first_spelling: dict[str, str] = {}
    for label in spellings.tolist():
        other = first_spelling.setdefault(label.casefold().removesuffix(".0"), label)
        if other != label:
            raise Error(f"the groups {show(other)} and {show(label)} may be one or two; spell them alike, or apart")
    return _positions(spellings, natural_order(spellings.tolist()))[groups]
