"""NumPy archives: pieces as `A` and `b`, or a piecewise-affine law as `H`, `h`, `offsets`, `F` and `g`."""

import zipfile
import zlib
from typing import Any

import numpy as np

from reluc_models.builders import extreme_affine
from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import PathLike

MOST_BYTES = 1 << 31
LAW = ("H", "h", "offsets", "F", "g")


def _arrays(path: PathLike) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise Error(f"it unpacks to more than the limit of {MOST_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            wanted = LAW if set(LAW) <= set(arrays) else ("A", "b", "groups") if {"A", "b"} <= set(arrays) else ()
            if not wanted:
                raise Error(f"expected the arrays A and b, or H, h, offsets, F and g; found {show(list(arrays))}")
            return {name: arrays.get(name) for name in wanted}
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as cause:
        raise Error(f"not a readable .npz archive of numbers: {one_line(cause)}") from None


def read(path: PathLike, options: Options) -> Envelope:
    arrays = _arrays(path)
    if "A" in arrays:
        if options.feasibility:
            raise Error("only a piecewise-affine law has a feasibility output")
        return options.bounded(extreme_affine(options.sign, **arrays))
    from reluc_models.laws.piecewise import from_arrays

    if options.combine or options.bound is not None:
        raise Error("a piecewise-affine law takes neither combine nor bound")
    H, h, starts, F, g = (finite(arrays[name], name) for name in LAW)
    offsets = np.append(starts, h.size).astype(np.int64)  # The file has no closing offset.
    fits = (
        F.ndim == 3
        and F.size
        and (H.shape, g.shape, starts.shape) == ((*h.shape, F.shape[2]), F.shape[:2], F.shape[:1])
    )
    if not fits or h.ndim != 1 or offsets[0] or (np.diff(offsets) < 0).any():
        raise Error(
            "expected H (rows, d), h (rows,), F (regions, outputs, d), g (regions, outputs), and offsets (regions,)"
        )
    return from_arrays(H, h, offsets, F, g, feasibility=options.feasibility)
