"""Writing a table as text, JSON, Parquet or .npy, a block of rows at a time."""

import csv
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from reluc_models.io.tables.layout import NUMBER
from reluc_models.names import printable
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array


class Column(NamedTuple):
    name: str
    values: Array  # Numbers, or text as objects.


Block: TypeAlias = list[Column]  # Some rows. Every block of a table has the same columns.


def write_csv(blocks: Iterable[Block], file: BinaryIO, delimiter: str = ",") -> None:
    """A header, and the rows."""
    on_terminal = file.isatty()
    options = arrow_csv.WriteOptions(include_header=False, batch_size=1 << 14, delimiter=delimiter)
    for number, block in enumerate(blocks):
        if number == 0:
            file.write(_header([_as_text(column.name, on_terminal) for column in block], delimiter))
        cells = {str(i): _cells(column.values, on_terminal) for i, column in enumerate(block)}  # Names may repeat.
        arrow_csv.write_csv(pa.table(cells), file, options)


def _header(names: list[str], delimiter: str) -> bytes:
    """Written by `csv`, which quotes only the names that need it. Arrow would quote them all."""
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(names)
    return line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace") + b"\n"


def _cells(values: Array, on_terminal: bool) -> Array | pa.Array:
    """Numbers as they are, and text made safe. Each distinct text is looked at only once."""
    if values.dtype != object:
        return values
    encoded = pa.array(values).dictionary_encode()
    distinct = [_as_text(text, on_terminal) for text in encoded.dictionary.to_pylist()]
    return pa.array(distinct).take(encoded.indices)


def _as_text(name: str, on_terminal: bool) -> str:
    """A name that neither a spreadsheet nor a terminal will act on."""
    is_guarded = _is_formula(name)
    if on_terminal:
        name = printable(name)
    return f"'{name}" if is_guarded else name


def _is_formula(text: str) -> bool:
    starts_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return starts_formula and not NUMBER.fullmatch(text)


def unguarded(cell: str) -> str:
    """A cell of text, less the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def write_json(blocks: Iterable[Block], file: BinaryIO) -> None:
    """One object: the names of the `columns`, and the `rows`. What is not finite becomes null."""
    for number, block in enumerate(blocks):
        if number == 0:
            names = json.dumps([column.name for column in block])
            opening = f'{{"columns": {names}, "rows": ['
        else:
            opening = ", "
        columns = [_json_values(column.values) for column in block]
        rows = json.dumps(list(zip(*columns)))
        file.write((opening + rows[1:-1]).encode())  # Without its brackets, as all the blocks make one list.
    file.write(b"]}\n")


def _json_values(values: Array) -> list[float | str | None]:
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, np.array(None))
    return values.tolist()


def write_parquet(blocks: Iterable[Block], file: BinaryIO) -> None:
    """A row group for each block."""
    from pyarrow import parquet  # The other formats have no need of it.

    tables = map(_arrow_table, blocks)
    first = next(tables)
    text = [field.name for field in first.schema if pa.types.is_string(field.type)]
    with parquet.ParquetWriter(file, first.schema, use_dictionary=text) as writer:  # Numbers seldom repeat.
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _arrow_table(block: Block) -> pa.Table:
    names = [column.name for column in block]
    if len(set(names)) < len(names):
        raise Error(f"Parquet cannot have two columns named {show(max(names, key=names.count))}; write .csv")
    return pa.table({name.encode(errors="backslashreplace").decode(): values for name, values in block})


def write_npy(blocks: Iterable[Block], file: BinaryIO) -> None:
    """Float64, of shape (rows, columns), or (rows,) for one column. It has no names, and takes no text."""
    rows = 0
    for block in blocks:
        if rows == 0:
            _write_npy_header(file, rows, len(block))
        values = np.column_stack([column.values for column in block])
        file.write(np.ascontiguousarray(values, "<f8").data)
        rows += len(values)
    file.seek(0)
    _write_npy_header(file, rows, len(block))  # numpy leaves room in a header for the count of rows to grow.


def _write_npy_header(file: BinaryIO, rows: int, columns: int) -> None:
    shape = (rows,) if columns == 1 else (rows, columns)
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})


WRITERS: dict[str, Callable[[Iterable[Block], BinaryIO], None]] = {
    ".csv": write_csv,
    ".tsv": functools.partial(write_csv, delimiter="\t"),
    ".json": write_json,
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".npy": write_npy,
}
