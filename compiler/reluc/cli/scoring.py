"""Running a model on a table of points, a block of rows at a time."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

import numpy as np

from reluc.cli.output_column import OutputColumn
from reluc_models.io.tables.opening import open_table
from reluc_models.io.tables.table import Table
from reluc_models.io.tables.writing import Block, Column
from reluc_models.names import find, positions
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.sessions import Model

if TYPE_CHECKING:  # Running an ONNX file has no need of envelopes, which load scipy.
    from reluc_models.envelope import Envelope

Function: TypeAlias = Union["Envelope", Model]

BLOCK_VALUES = 1 << 22


class Extras(NamedTuple):
    """Which columns to give beside each output's values."""

    winner: bool  # In a policy, the action comes with it.
    action: bool
    gradient: bool
    takes_text: bool  # Whether the file of results can hold actions.


def score(
    f: Function, path: PathLike, extras: Extras, select: list[str] | None = None, output_column: str | None = None
) -> Iterator[Block]:
    """The results at the points in a table, for the outputs that `select` names, or else for all.

    With `output_column`, each row has only the one of those that its cell names.
    """
    if extras.action and not f.actions:
        raise Error("the model has no actions; a policy has them, and so has its fast form with a winner output")
    if f.actions and (extras.action or extras.winner) and not extras.takes_text:
        raise Error("a .npy array holds only numbers, and a policy's actions are text; write .csv or .parquet")
    table = open_table(path, one_column=f.inputs == 1 and output_column is None)
    outputs = _selected_outputs(f, select)
    naming = None
    label_column = None
    outputs_per_point = f.size
    if output_column is not None:
        naming = OutputColumn(table, output_column, list(outputs.values()), are_selected=bool(select))
        label_column = naming.position
        outputs_per_point = 1
        outputs = {0: "y"}
    columns = _input_columns(table, f.inputs, f.named_inputs, label_column)
    values_per_point = outputs_per_point * (f.inputs if extras.gradient else 1)
    for points, labels, row_number in table.blocks(columns, label_column, finite=False):
        chosen = None if naming is None or labels is None else naming.names(labels, row_number)
        for rows in batches(len(points), BLOCK_VALUES // values_per_point):
            try:
                block = _results(f, points[rows], outputs, extras, None if chosen is None else chosen[rows])
            except Error as error:
                if error.refusal is None:
                    raise
                row = row_number(rows.start + error.refusal.point)
                raise Error(f"{path}: row {row}: the point{error.refusal.words}") from None
            yield block


def _input_columns(table: Table, inputs: int, names: Sequence[str] | None, taken: int | None) -> list[int]:
    """The table's column for each input: by name where both sides have names, else by position.

    The column `taken` names the outputs, so it serves no input.
    """
    if not table.names:
        _refuse_names_in_title(table, names or [])
        return _columns_by_position(table, inputs, taken)
    matches = [find(table.names, name) for name in names or default_names("x", inputs)]
    columns = [column for column in matches if column is not None]
    if names and taken is not None and taken in columns:
        raise Error(f"{table.path}: the column {show(table.names[taken])} is an input, so it cannot name the outputs")
    if len(set(columns) - {taken}) == inputs:
        return columns
    if not names:
        return _columns_by_position(table, inputs, taken)
    unmatched = names[matches.index(None)] if None in matches else names[0]
    raise Error(
        f"{table.path}: no column is named {show(unmatched)}. "
        f"The model's inputs are {show(names)}, and the columns are {show(table.names)}"
    )


def _refuse_names_in_title(table: Table, names: Sequence[str]) -> None:
    """A header that does not fit its rows, such as `# y x` above `1,2`, was taken for a title. It still has a say."""
    words = re.split(r"""[\s,;|#"']+""", table.title.casefold())
    wanted = [name.casefold() for name in names]
    listed = list(dict.fromkeys(word for word in words if word in wanted))
    if listed != wanted and len(listed) == len(wanted):
        raise Error(
            f"{table.path}: the line {show(table.title)} has the inputs {show(names)} in another order, but does not "
            "fit the rows as a header; give it one name for each column, with the rows' delimiter between them"
        )


def _columns_by_position(table: Table, inputs: int, taken: int | None) -> list[int]:
    """All the free columns if there are just enough, and else those that hold numbers."""
    free = [i for i in range(table.width) if i != taken]
    if len(free) == inputs:
        return free
    columns = [i for i in free if table.is_numeric[i]]
    if len(columns) != inputs:
        other = "" if taken is None else " other"
        raise Error(
            f"{table.path}: the model takes {inputs} inputs, but the table has {len(columns)}{other} columns of numbers"
        )
    return columns


def _selected_outputs(f: Function, select: list[str] | None) -> dict[int, str]:
    """The name of each output to give, by its position."""
    names = list(f.named_outputs or default_names("y", f.size))
    return {output: names[output] for output in positions(names, select) or range(f.size)}


def _results(f: Function, points: Array, outputs: dict[int, str], extras: Extras, chosen: Array | None) -> Block:
    """For each output in turn: its values, its winner, its action and its gradient. Those `chosen` count as one."""
    count = len(points)
    values = f(points, output=chosen).reshape(count, -1)
    winners = f.winner(points, output=chosen).reshape(count, -1) if extras.winner or extras.action else None
    gradients = f.gradient(points, output=chosen).reshape(count, -1, f.inputs) if extras.gradient else None
    actions = np.array([*(f.actions or ()), ""], object)  # A point with a NaN has the winner -1, and so the empty one.
    input_names = f.named_inputs or default_names("x", f.inputs)

    block = []
    for output, name in outputs.items():
        prefix = f"{name}_" if len(outputs) > 1 else ""
        block.append(Column(name, values[:, output]))
        if winners is not None and extras.winner:
            block.append(Column(f"{prefix}winner", winners[:, output]))
        if winners is not None and f.actions:
            block.append(Column(f"{prefix}action", actions.take(winners[:, output], mode="wrap")))
        if gradients is not None:
            for input_name, slopes in zip(input_names, gradients[:, output].T):
                block.append(Column(f"{prefix}gradient_{input_name}", slopes))
    return block
