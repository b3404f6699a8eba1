"""Saving an envelope in the format that the file's name asks for.

JSON holds any envelope. The other formats hold only pieces, so they are refused for whatever would read back as
another function. `Envelope.save` calls this module, so it cannot import `Envelope`.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from reluc_models.io import native
from reluc_models.io.files import replacing
from reluc_models.io.native import Stored
from reluc_models.io.plain import Pieces, plain_pieces
from reluc_models.io.suffixes import TABLES, chosen_suffix, suffix_of
from reluc_models.io.words import NPZ_INPUTS, NPZ_OUTPUTS
from reluc_models.ir.flatten import flatten
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array, Names, PathLike

SUFFIXES = (".json", ".npz", *TABLES)


def save(f: Stored, path: PathLike) -> None:
    if suffix_of(path) == ".onnx":
        raise Error(f"cannot write {path}: save does not compile; use reluc.export(f, path), or save it as .json")
    suffix = chosen_suffix(path, "an envelope", SUFFIXES)
    if suffix == ".json":
        native.write(f, path)
        return
    pieces = _pieces(f, path)
    with replacing(path) as draft:
        if suffix == ".npz":
            _write_npz(f, pieces, draft)
        else:
            _write_table(f.metadata.named_inputs, pieces, draft, path)
        _warn_of_lost_labels(f, pieces, path, suffix)  # Within the block, as a warning may be set to raise.


def require_names_kept(names: list[str], path: PathLike) -> None:
    """Refuse now the input names that `save` would refuse later, by writing a table of one piece."""
    if suffix_of(path) in TABLES:
        piece = Pieces(slopes=np.ones((1, len(names))), intercepts=np.ones(1), groups=None, numbers=np.zeros(1))
        with tempfile.TemporaryDirectory(prefix="reluc-") as folder:
            _write_table(tuple(names), piece, Path(folder) / "trial", path)


def no_table_error(path: PathLike, lost: str) -> Error:
    return Error(f"cannot write {path}: a table of pieces cannot hold {lost}; save it as .json")


def _pieces(f: Stored, path: PathLike) -> Pieces:
    is_present = {
        f"{f.node.size} outputs": f.node.size > 1,
        "the envelope's domain": f.metadata.domain is not None,
        "the envelope's error bound": f.error is not None,
        "the policy's actions": f.metadata.actions is not None,
    }
    if lost := [part for part, present in is_present.items() if present]:
        raise no_table_error(path, " or ".join(lost))
    pieces = plain_pieces(flatten(f.node))
    if pieces is None:
        raise no_table_error(path, "this envelope, which is not a max, a min or a max of mins")
    if not (np.isfinite(pieces.slopes).all() and np.isfinite(pieces.intercepts).all()):
        raise no_table_error(path, "weights that overflow once they are multiplied out")
    return pieces


def _write_npz(f: Stored, pieces: Pieces, draft: Path) -> None:
    arrays = {
        "A": pieces.slopes,
        "b": pieces.intercepts,
        "groups": pieces.groups,
        NPZ_INPUTS: f.metadata.named_inputs,
        NPZ_OUTPUTS: f.metadata.named_outputs,
    }
    present = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
    with open(draft, "wb") as file:
        np.savez(file, **present)  # type: ignore[arg-type]


def _write_table(named_inputs: Names, pieces: Pieces, draft: Path, path: PathLike) -> None:
    from reluc_models.io.tables.writing import WRITERS, Column  # It loads Arrow, which takes a while.

    suffix = suffix_of(path)
    names = list(named_inputs or default_names("x", pieces.slopes.shape[1]))
    block = [*map(Column, names, pieces.slopes.T), Column("intercept", pieces.intercepts)]
    if pieces.groups is not None:
        block.append(Column("group", pieces.groups))
    is_bare_array = suffix == ".npy" and not named_inputs and pieces.groups is None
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


def _warn_of_lost_labels(f: Stored, pieces: Pieces, path: PathLike, suffix: str) -> None:
    """These leave the function as it is."""
    lost = []
    if f.metadata.named_outputs and suffix != ".npz":
        lost.append(f"the output's name {show(f.metadata.named_outputs[0])}")
    if not np.array_equal(pieces.numbers, np.arange(len(pieces.numbers))):
        lost.append("the pieces' numbers, so winners will count by row")
    if lost:
        message = f"{path} does not keep {' or '.join(lost)}; a .json file would"
        warnings.warn(message, stacklevel=4)  # The caller of Envelope.save.
