"""A table of data to fit."""

from collections.abc import Sequence

from reluc_models.files import PathLike, reading
from reluc_models.formats.table import Table, find
from reluc_runtime.arrays import Array
from reluc_runtime.errors import Error, show


def positions(names: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    """Where some names are. Each entry of `wanted` is a name, or several with commas between them."""
    found = []
    for entry in wanted or []:
        for name in [entry] if find(names, entry) is not None else entry.split(","):
            if (position := find(names, name)) is None:
                raise Error(f"there is no {show(name)} among {show(list(names))}")
            found.append(position)
    return list(dict.fromkeys(found))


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
