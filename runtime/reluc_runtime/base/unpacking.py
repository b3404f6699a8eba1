"""Opening a file that may be gzipped, whatever its name. What goes wrong is an OSError, as for any other file."""

import gzip
import io
import os
import zlib
from typing import TYPE_CHECKING

from reluc_runtime.base.types import PathLike

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

GZIP_START = b"\x1f\x8b"
HEAD_BYTES = 1 << 16  # What `peek` shows of a file that has just been opened.

# Real files unpack to about 10 times their size, and a file that is made to exhaust memory to 1,000 times.
MOST_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 1 << 26
MOST_WHOLE_BYTES = 1 << 31


def open_bytes(path: PathLike) -> io.BufferedReader:
    """A file or a pipe as a stream of bytes, unpacked as they are read. It is `seekable` only if it is a plain file."""
    file = open(path, "rb", buffering=HEAD_BYTES)  # noqa: SIM115 (The caller closes it.)
    assert isinstance(file, io.BufferedReader)
    if file.peek().startswith(GZIP_START):
        return io.BufferedReader(_Unpacking(file), HEAD_BYTES)
    return file


def read_bytes(path: PathLike) -> bytes:
    """The whole of a file, unpacked."""
    with open_bytes(path) as file:
        if isinstance(file.raw, _Unpacking):
            file.raw.limit = min(file.raw.limit, MOST_WHOLE_BYTES)
        return file.read()


def share_read(file: io.BufferedReader) -> float:
    """How far through a file from `open_bytes` its reader is, from 0 to 1. For a pipe it is always 0."""
    stored = file.raw.packed if isinstance(file.raw, _Unpacking) else file
    size = _size(stored)
    return stored.tell() / size if size else 0.0


def _size(file: io.BufferedReader) -> int:
    return os.fstat(file.fileno()).st_size if file.seekable() else 0


class _Unpacking(io.RawIOBase):
    """A gzip stream that stops at a limit. The size that the file states for itself may be false, so it counts."""

    def __init__(self, packed: io.BufferedReader) -> None:
        self.packed = packed
        self.unpacked = gzip.GzipFile(fileobj=packed, mode="rb")
        self.limit = max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * _size(packed))
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        try:
            count = self.unpacked.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise OSError("its gzip data is cut short or damaged") from None
        self.count += count
        if self.count > self.limit:
            raise OSError(f"it unpacks to more than the limit of {self.limit >> 20:,} MiB; if you trust it, gunzip it")
        return count

    def close(self) -> None:
        self.unpacked.close()
        self.packed.close()
        super().close()
