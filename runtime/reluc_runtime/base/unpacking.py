"""Opening a file that may be gzipped, whatever its name. What goes wrong is an OSError, as for any other file."""

import gzip
import io
import math
import os
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from reluc_runtime.base.types import PathLike

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

GZIP_START = b"\x1f\x8b"
C_MARK = b"/* Written by reluc."  # How an exported C file and its header start.
HEAD_BYTES = 1 << 16  # What `peek` shows of a file that has just been opened.

# Real files unpack to about 10 times their size, and a file that is made to exhaust memory to 1,000 times.
MOST_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 1 << 26
MOST_WHOLE_BYTES = 1 << 31


def open_bytes(path: PathLike) -> io.BufferedReader:
    """A file or a pipe as a stream of bytes, unpacked as they are read. It is `seekable` only if it is a plain file."""
    file = open(path, "rb", buffering=HEAD_BYTES)  # noqa: SIM115 (The caller closes it.)
    assert isinstance(file, io.BufferedReader)
    if file.peek().startswith(C_MARK):
        file.close()
        raise OSError("it is exported C, which only a C compiler reads; use its source, or export that to .onnx")
    if file.peek().startswith(GZIP_START):
        return io.BufferedReader(_Unpacking(file), HEAD_BYTES)
    return file


def read_bytes(path: PathLike) -> bytes:
    """The whole of a file, unpacked."""
    with open_bytes(path) as file:
        if file.seekable():
            return Path(path).read_bytes()  # Joining the rest to the head that was peeked at would copy it all.
        if isinstance(file.raw, _Unpacking):
            file.raw.most = MOST_WHOLE_BYTES
        return file.read()


def share_read(file: io.BufferedReader) -> float:
    """How far through a file from `open_bytes` its reader is, from 0 to 1. For a pipe it is always 0."""
    stored = file.raw.packed.file if isinstance(file.raw, _Unpacking) else file
    size = os.fstat(stored.fileno()).st_size if stored.seekable() else 0
    return stored.tell() / size if size else 0.0


class _Counted(io.RawIOBase):
    """A stream that counts its bytes, since a pipe cannot `tell`."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file = file
        self.count = 0

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self.file.readinto(buffer)
        self.count += count
        return count


class _Unpacking(io.RawIOBase):
    """A gzip stream that stops once it has grown too much. The size that a file states for itself may be false."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.packed = _Counted(file)
        self.unpacked = gzip.GzipFile(fileobj=self.packed, mode="rb")
        self.most = math.inf
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        try:
            count = self.unpacked.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise OSError("its gzip data is cut short or damaged") from None
        self.count += count
        if self.count > max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * self.packed.count):
            raise _past_limit(f"{ALWAYS_ALLOWED_BYTES >> 20} MiB and {MOST_GROWTH} times its packed size")
        if self.count > self.most:
            raise _past_limit(f"{MOST_WHOLE_BYTES >> 30} GiB")
        return count

    def close(self) -> None:
        self.unpacked.close()
        self.packed.file.close()
        super().close()


def _past_limit(limit: str) -> OSError:
    return OSError(f"it unpacks to more than the limit of {limit}; if you trust it, gunzip it first")
