"""NumPy archives: pieces as `A` and `b`, or a piecewise-affine law as `H`, `h`, `offsets`, `F` and `g`."""

import zipfile
import zlib

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.io.files import on_disk, open_content
from reluc_models.io.law import StoredLaw
from reluc_models.io.options import Options
from reluc_models.io.sheet import Sheet
from reluc_models.io.sheet_reading import envelope_of
from reluc_models.io.words import (
    ACTION_COLUMN,
    MAX_GROUP_COLUMN,
    NOTE_COLUMN,
    NPZ_INPUTS,
    NPZ_OUTPUTS,
    NUMBER_COLUMN,
    OUTPUT_COLUMN,
)
from reluc_models.laws.law import Law
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import Array, PathLike

MOST_BYTES = 1 << 31
LAW = ("H", "h", "offsets", "F", "g")
SAVED = (MAX_GROUP_COLUMN, NUMBER_COLUMN, ACTION_COLUMN, OUTPUT_COLUMN, NOTE_COLUMN, NPZ_INPUTS, NPZ_OUTPUTS)


def read(path: PathLike, options: Options) -> Envelope | StoredLaw:
    with open_content(path) as file, on_disk(path, file) as stored:
        arrays = _load(stored)
    return _pieces(arrays, options) if "A" in arrays else _law(arrays, options)


def _load(path: PathLike) -> dict[str, Array]:
    """The arrays of a law, or else those of pieces. Any others stay unread."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise Error(f"it unpacks to more than the limit of {MOST_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in _wanted(list(arrays))}
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as cause:
        raise Error(f"not a readable .npz archive of numbers: {one_line(cause)}") from None


def _wanted(found: list[str]) -> list[str]:
    # A law comes first, as its file may also hold the plant's matrix A.
    if all(name in found for name in LAW):
        return list(LAW)
    if "A" in found and "b" in found:
        return [name for name in ("A", "b", "groups", *SAVED) if name in found]
    raise Error(f"expected the arrays A and b, or H, h, offsets, F and g; found {show(found)}")


def _pieces(arrays: dict[str, Array], options: Options) -> Envelope:
    options.refuse_those_of_a_law()
    inputs, outputs = (arrays[name].tolist() if name in arrays else None for name in (NPZ_INPUTS, NPZ_OUTPUTS))
    sheet = Sheet(
        slopes=arrays["A"],
        intercepts=arrays["b"],
        groups=arrays.get("groups"),
        max_groups=arrays.get(MAX_GROUP_COLUMN),
        numbers=arrays.get(NUMBER_COLUMN),
        actions=arrays.get(ACTION_COLUMN),
        outputs=arrays.get(OUTPUT_COLUMN),
        notes=np.ravel(arrays.get(NOTE_COLUMN, [])).tolist(),
        input_names=inputs,
        output_names=outputs,
    )
    return envelope_of(sheet, options)


def _law(arrays: dict[str, Array], options: Options) -> StoredLaw:
    H = finite(arrays["H"], "H")
    h = finite(arrays["h"], "h")
    starts = finite(arrays["offsets"], "offsets")
    F = finite(arrays["F"], "F")
    g = finite(arrays["g"], "g")
    offsets = np.append(starts, h.size).astype(np.int64)  # The file has no closing offset.
    in_order = offsets[0] == 0 and (np.diff(offsets) >= 0).all()
    if not (in_order and _shapes_agree(H, h, starts, F, g)):
        raise Error(
            "expected H (rows, d), h (rows,), F (regions, outputs, d), g (regions, outputs), and offsets (regions,)"
        )
    return StoredLaw(Law(H, h, offsets, F, g), options)


def _shapes_agree(H: Array, h: Array, starts: Array, F: Array, g: Array) -> bool:
    if F.ndim != 3 or not F.size or h.ndim != 1:
        return False
    regions, outputs, d = F.shape
    return H.shape == (len(h), d) and g.shape == (regions, outputs) and starts.shape == (regions,)
