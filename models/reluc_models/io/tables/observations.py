"""A table of data to fit."""

from collections.abc import Sequence

from reluc_models.io.files import reading
from reluc_models.io.tables.table import Table
from reluc_models.names import positions
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array, PathLike


def read_observations(path: PathLike, target: str, inputs: Sequence[str] | None) -> tuple[Array, Array, list[str], str]:
    """X, y and their names. By default the inputs are all the other columns that hold numbers."""
    table = Table(path)
    with reading(path):
        if not table.names:
            raise Error("the table needs a header that names its columns")
        response, *others = positions(table.names, [target])
        columns = positions(table.names, inputs) or [
            i for i in range(table.width) if table.is_numeric[i] and i != response
        ]
        if others or response in columns or not columns:
            raise Error("fitting needs one target column, and at least one other column as an input")
    values, _ = table.read([*columns, response])
    return values[:, :-1], values[:, -1], [table.names[i] for i in columns], table.names[response]
