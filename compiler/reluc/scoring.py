"""Running a model on a table of points, and writing the results as a table."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from reluc_models.envelope import Envelope, default_names
from reluc_models.files import PathLike
from reluc_models.formats.table import Table, find
from reluc_runtime.errors import Error, show
from reluc_runtime.sessions import Model

Block = dict[str, Any]


def input_columns(table: Table, inputs: int, names: Sequence[str] | None) -> list[int]:
    """The table's column for each input: by name where both sides have names, else by position."""
    if table.names:
        found = [find(table.names, name) for name in names or default_names("x", inputs)]
        if None not in found and len(set(found)) == inputs:
            return [column for column in found if column is not None]
        if names:
            raise Error(
                f"{table.path}: no column is named {show(names[found.index(None) if None in found else 0])}. "
                f"The model's inputs are {show(names)}, and the columns are {show(table.names)}"
            )
    if table.width != inputs:
        raise Error(f"{table.path}: the model takes {inputs} inputs, but the table has {table.width} columns")
    return list(range(inputs))


def score(model: Envelope | Model, points: PathLike) -> Iterator[Block]:
    """The results' columns by name, a block of rows at a time."""
    table = Table(points)
    columns = input_columns(table, model.inputs, model.named_inputs)
    done = 0
    for X, _ in table.blocks(columns, finite=False):
        if isinstance(model, Model):
            model.domain.require(X, done)
        values = model(X)
        values = values[:, None] if values.ndim == 1 else values
        done += len(X)
        yield dict(zip(model.named_outputs or default_names("y", values.shape[1]), values.T))


def as_text(name: str) -> str:
    """A name that a spreadsheet will not run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name


def write_csv(blocks: Iterator[Block], file: BinaryIO) -> None:
    for i, block in enumerate(blocks):
        if i == 0:
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow(map(as_text, block))
            file.write(header.getvalue().encode())
        arrow_csv.write_csv(pa.table(block), file, arrow_csv.WriteOptions(include_header=False, batch_size=1 << 16))


def write_json(blocks: Iterator[Block], file: BinaryIO) -> None:
    """One object: the names of the `columns`, and the `rows`. What is not finite becomes null."""
    separator = ""
    for i, block in enumerate(blocks):
        if i == 0:
            file.write(f'{{"columns": {json.dumps(list(block))}, "rows": ['.encode())
        columns = [np.where(np.isfinite(c), c, np.array(None)) if c.dtype.kind == "f" else c for c in block.values()]
        if rows := list(zip(*(column.tolist() for column in columns))):
            file.write((separator + json.dumps(rows)[1:-1]).encode())
            separator = ", "
    file.write(b"]}\n")
