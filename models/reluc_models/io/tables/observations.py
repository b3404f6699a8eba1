"""A table of data to fit."""

from collections.abc import Sequence
from typing import NamedTuple

from reluc_models.io.files import reading
from reluc_models.io.tables.opening import open_table
from reluc_models.names import find, positions
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array, PathLike


class Observations(NamedTuple):
    X: Array  # (n, d)
    y: Array  # (n,)
    input_names: list[str]
    target_name: str


def read_observations(path: PathLike, target: str, inputs: Sequence[str] | None) -> Observations:
    """The columns with these names. By default the inputs are all the other columns that hold numbers."""
    table = open_table(path)
    names = table.names or default_names("x", table.width)
    with reading(path):
        if not table.names and find(names, target) is None:
            raise Error(f"the table needs a header that names its columns; without one, they are {show(names)}")
        target_column, *more_targets = positions(names, [target])
        numeric = [column for column in range(table.width) if table.is_numeric[column] and column != target_column]
        input_columns = positions(names, inputs) or numeric
        if more_targets or target_column in input_columns or not input_columns:
            raise Error("fitting needs one target column, and at least one other column as an input")
    values, _ = table.read([*input_columns, target_column])
    return Observations(
        X=values[:, :-1],
        y=values[:, -1],
        input_names=[names[column] for column in input_columns],
        target_name=names[target_column],
    )
