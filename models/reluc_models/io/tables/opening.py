"""The one way to open a table of pieces, points or data. Its content says whether it is text, Parquet or .npy."""

import contextlib
import weakref

from reluc_models.io.files import NPY_START, PARQUET_START, ZIP_START, on_disk, open_content, reading
from reluc_models.io.tables.binary import NpyTable, ParquetTable
from reluc_models.io.tables.table import Table
from reluc_models.io.tables.text import TextTable
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike


def open_table(path: PathLike, one_column: bool = False) -> Table:
    """The table in a file or a pipe, which stays open while the table is in use. `one_column` is for `find_layout`."""
    with reading(path), contextlib.ExitStack() as held:
        file = held.enter_context(open_content(path))
        head = file.peek()
        table: Table
        if head.startswith(PARQUET_START):
            table = ParquetTable(path, held.enter_context(on_disk(path, file)))
        elif head.startswith(NPY_START):
            table = NpyTable(path, held.enter_context(on_disk(path, file)))
        elif head.startswith(ZIP_START):
            raise Error("this is a .zip or .npz archive, not a table; give one table, as CSV, Parquet or .npy")
        else:
            table = TextTable(path, file, one_column)
        weakref.finalize(table, held.pop_all().close)
    return table
