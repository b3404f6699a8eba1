"""Saving an envelope in the format that the file's name asks for.

JSON holds any envelope. The other formats have a row for each piece, so they are refused for whatever would read back
as another function. `Envelope.save` calls this module, so it cannot import `Envelope`.
"""

import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np

from reluc_models.io import native
from reluc_models.io.files import replacing
from reluc_models.io.native import Stored
from reluc_models.io.sheet import Sheet, sheet_of
from reluc_models.io.suffixes import TABLES, chosen_suffix, suffix_of
from reluc_models.io.words import (
    ACTION_COLUMN,
    MAX_GROUP_COLUMN,
    NOTE_COLUMN,
    NPZ_INPUTS,
    NPZ_OUTPUTS,
    NUMBER_COLUMN,
    OUTPUT_COLUMN,
    POSITION_COLUMN,
    SAME_NOTE,
)
from reluc_models.ir.plain import NotPlain
from reluc_models.names import natural_order
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.ragged import runs
from reluc_runtime.base.types import Array, Names, PathLike

SUFFIXES = (".json", ".npz", *TABLES)
MOST_CELL_CHARACTERS = 1 << 17  # What Python's csv module reads.


def save(f: Stored, path: PathLike) -> None:
    if suffix_of(path) == ".onnx":
        raise Error(f"cannot write {path}: save does not compile; use reluc.export(f, path), or save it as .json")
    suffix = chosen_suffix(path, "an envelope", SUFFIXES)
    if suffix == ".json":
        native.write(f, path)
        return
    try:
        sheet = sheet_of(f)
    except NotPlain as reason:
        raise no_table_error(path, f"this envelope, which is not a max, a min or a max of mins: {reason}") from None
    with replacing(path) as draft:
        if suffix == ".npz":
            _write_npz(sheet, draft, path)
        else:
            _write_table(sheet, draft, path)


def require_names_kept(names: list[str], path: PathLike) -> None:
    """Refuse now the input names that `save` would refuse later, by writing a table of one piece."""
    if suffix_of(path) in TABLES:
        piece = Sheet(slopes=np.ones((1, len(names))), intercepts=np.ones(1), input_names=tuple(names))
        with tempfile.TemporaryDirectory(prefix="reluc-") as folder:
            _write_table(piece, Path(folder) / "trial", path)


def no_table_error(path: PathLike, lost: str) -> Error:
    return Error(f"cannot write {path}: a table of pieces cannot hold {lost}; save it as .json")


def _write_npz(sheet: Sheet, draft: Path, path: PathLike) -> None:
    numeric = {
        "A": sheet.slopes,
        "b": sheet.intercepts,
        "groups": sheet.groups,
        MAX_GROUP_COLUMN: sheet.max_groups,
        NUMBER_COLUMN: sheet.numbers,
        OUTPUT_COLUMN: sheet.outputs,
    }
    text = {
        ACTION_COLUMN: sheet.actions,
        NOTE_COLUMN: sheet.notes or None,
        NPZ_INPUTS: sheet.input_names,
        NPZ_OUTPUTS: sheet.output_names,
    }
    arrays = {name: array for name, array in numeric.items() if array is not None}
    arrays |= {name: _text_array(labels, path) for name, labels in text.items() if labels is not None}
    with open(draft, "wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _text_array(labels: Collection[str], path: PathLike) -> Array:
    for label in set(labels):
        if label.endswith("\0"):  # numpy pads its text with that character.
            raise no_table_error(path, f"the text {show(label)}")
    return np.array(labels, str)


def _write_table(sheet: Sheet, draft: Path, path: PathLike) -> None:
    from reluc_models.io.tables.writing import WRITERS, Column  # It loads Arrow, which takes a while.

    suffix = suffix_of(path)
    names = list(sheet.input_names or default_names("x", sheet.slopes.shape[1]))
    numeric = {
        "intercept": sheet.intercepts,
        "group": sheet.groups,
        MAX_GROUP_COLUMN: sheet.max_groups,
        NUMBER_COLUMN: sheet.numbers,
        POSITION_COLUMN: None if _is_in_natural_order(sheet.output_names) else sheet.outputs,
    }
    text = _text_columns(sheet)
    _require_text_kept(text, path)
    others = [Column(name, values) for name, values in (numeric | text).items() if values is not None]
    block = [*map(Column, names, sheet.slopes.T), *others]
    is_bare_array = suffix == ".npy" and not sheet.input_names and len(others) == 1
    lost_names = no_table_error(path, f"the input names {show(names)}, which it would read back as something else")
    if len({column.name for column in block}) < len(block):
        raise lost_names
    with open(draft, "wb") as file:
        if suffix == ".npy" and not is_bare_array:
            np.save(file, _with_fields(dict(block)))
        else:
            WRITERS[suffix]([block], file)
    if not is_bare_array and _inputs_read_back(draft) != names:
        raise lost_names
    if sheet.output_names and not text:
        message = f"{path} does not keep the output's name {show(sheet.output_names[0])}; a .json or .npz file would"
        warnings.warn(message, stacklevel=4)  # The caller of Envelope.save.


def _is_in_natural_order(names: Names) -> bool:
    return names is None or natural_order(names) == list(names)


def _text_columns(sheet: Sheet) -> dict[str, Array]:
    """One output's name is not worth a column of text, if the table is otherwise all numbers."""
    outputs = np.zeros(len(sheet.intercepts), np.int64) if sheet.outputs is None else sheet.outputs
    columns = {}
    if sheet.actions is not None:
        columns[ACTION_COLUMN] = sheet.actions
    if sheet.outputs is not None or (sheet.output_names and (columns or sheet.notes)):
        names = sheet.output_names or default_names("y", outputs.max() + 1)
        columns[OUTPUT_COLUMN] = np.array(names, object)[outputs]
    if sheet.notes:
        columns[NOTE_COLUMN] = np.full(len(outputs), SAME_NOTE, object)
        columns[NOTE_COLUMN][runs(outputs)[:-1]] = sheet.notes
    return columns


def _require_text_kept(columns: dict[str, Array], path: PathLike) -> None:
    """Refuse a label that would read back as another. A reader strips each cell, and a line break may be rewritten."""
    from reluc_models.io.tables.writing import unguarded

    suffix = suffix_of(path)
    if columns and suffix == ".npy":
        raise Error(
            f"cannot write {path}: .npy holds no actions, domain, error bound or several outputs; "
            "save it as .csv, .parquet, .npz or .json"
        )
    for label in sorted(set().union(*columns.values())):
        is_too_long = len(label) > MOST_CELL_CHARACTERS and suffix in (".csv", ".tsv")
        if not label or not label.isprintable() or unguarded(label.strip()) != label or is_too_long:
            raise Error(f"cannot write {path}: a cell cannot hold the text {show(label)}; save it as .npz or .json")


def _with_fields(columns: dict[str, Array]) -> Array:
    """A structured array, which is how .npy names its columns."""
    fields = [(name, values.dtype) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=fields)


def _inputs_read_back(draft: Path) -> list[str] | None:
    """The inputs that a reader would find. It would take one named `group`, `bias` or `2024` for something else."""
    from reluc_models.io.tables.opening import open_table
    from reluc_models.io.tables.roles import piece_columns

    try:
        table = open_table(draft)
        return table.names and [table.names[column] for column in piece_columns(table).slopes]
    except Error:
        return None
