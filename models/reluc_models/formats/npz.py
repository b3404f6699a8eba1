"""NumPy archives: pieces as `A` and `b`."""

import zipfile
import zlib

import numpy as np

from reluc_models.builders import max_affine
from reluc_models.envelope import Envelope
from reluc_models.files import PathLike
from reluc_runtime.errors import Error, one_line, show

MOST_BYTES = 1 << 32


def read(path: PathLike) -> Envelope:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise Error(f"the archive unpacks to more than the limit of {MOST_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            if {"A", "b"} <= set(arrays):
                return max_affine(arrays["A"], arrays["b"], arrays.get("groups"))
            raise Error(f"expected the arrays A and b; found {show(list(arrays))}")
    except Error:
        raise
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as cause:
        raise Error(f"not a readable .npz archive of numbers: {one_line(cause)}") from None
