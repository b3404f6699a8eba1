"""Running a model on a table of points, and writing the results as a table."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from reluc.cli.options import printable
from reluc_models.io.tables.layout import NUMBER
from reluc_models.io.tables.table import Table
from reluc_models.names import find, positions
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.sessions import Model

BLOCK_VALUES = 1 << 22
Block = list[tuple[str, Array]]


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
    columns = [i for i in range(table.width) if table.is_numeric[i] or table.width == inputs]
    if len(columns) != inputs:
        raise Error(
            f"{table.path}: the model takes {inputs} inputs, but the table has {len(columns)} columns of numbers"
        )
    return columns


def score(
    model: Any, points: PathLike, select: list[str] | None, winner: bool, action: bool, gradient: bool
) -> Iterator[Block]:
    """The columns of results of an envelope or a loaded model, a block of rows at a time."""
    if action and not model.actions:
        raise Error("the model has no actions; a policy has them, and so has its fast form with a winner output")
    table, d, done = Table(points, model.inputs == 1), model.inputs, 0
    columns = input_columns(table, d, model.named_inputs)
    names = list(model.named_outputs or default_names("y", model.size))
    chosen = positions(names, select) or range(model.size)
    actions = np.array([*(model.actions or ()), ""], object)  # The last is for a point with NaN.
    for block, _ in table.blocks(columns, finite=False):
        if isinstance(model, Model):
            model.domain.require(block, done)
        done += len(block)
        for rows in batches(len(block), BLOCK_VALUES // (model.size * (d if gradient else 1))):
            X, results = block[rows], []
            values = model(X).reshape(len(X), -1)
            winners = model.winner(X).reshape(len(X), -1) if winner or action else None
            slopes = model.gradient(X).reshape(len(X), -1, d) if gradient else None
            for k in chosen:
                prefix = f"{names[k]}_" if len(chosen) > 1 else ""
                results.append((names[k], values[:, k]))
                if winners is not None:
                    results += [(f"{prefix}winner", winners[:, k])] if winner else []
                    results += [(f"{prefix}action", actions.take(winners[:, k], mode="wrap"))] if model.actions else []
                if slopes is not None:
                    labels = (f"{prefix}gradient_{name}" for name in model.named_inputs or default_names("x", d))
                    results += zip(labels, slopes[:, k].T)
            yield results


def write_csv(blocks: Iterator[Block], file: BinaryIO) -> None:
    def as_text(name: str) -> str:
        """A name that neither a spreadsheet nor a terminal will act on."""
        active = name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r"))
        name = printable(name) if file.isatty() else name
        return f"'{name}" if active and not NUMBER.fullmatch(name) else name

    def column(values: Array) -> Any:
        if values.dtype != object:
            return values
        labels = pa.array(values).dictionary_encode()
        return pa.array([as_text(label) for label in labels.dictionary.to_pylist()]).take(labels.indices)

    for i, block in enumerate(blocks):
        if i == 0:
            header = io.StringIO()
            csv.writer(header).writerow(as_text(name) for name, _ in block)
            file.write(header.getvalue().removesuffix("\r\n").encode(errors="backslashreplace") + b"\n")
        table = pa.table({str(i): column(values) for i, (_, values) in enumerate(block)})
        arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(include_header=False, batch_size=1 << 14))


def write_json(blocks: Iterator[Block], file: BinaryIO) -> None:
    """One object: the names of the `columns`, and the `rows`. What is not finite becomes null."""
    for i, block in enumerate(blocks):
        opening = ", " if i else f'{{"columns": {json.dumps([name for name, _ in block])}, "rows": ['
        columns = [np.where(np.isfinite(c), c, np.array(None)) if c.dtype.kind == "f" else c for _, c in block]
        file.write((opening + json.dumps(list(zip(*(column.tolist() for column in columns))))[1:-1]).encode())
    file.write(b"]}\n")
