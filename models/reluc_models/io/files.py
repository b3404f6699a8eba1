"""Reading users' files, and replacing them without ever leaving half of one."""

import contextlib
import gzip
import io
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from reluc_models.io.suffixes import SPREADSHEETS, is_gzip_name, suffix_of
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike
from reluc_runtime.base.unpacking import open_bytes, read_bytes

ZIP_START = b"PK\x03\x04"
PARQUET_START = b"PAR1\x15"  # With the tag of its first field, or a table's first column could not be named PAR1.
NPY_START = b"\x93NUMPY"
OLD_OFFICE_START = b"\xd0\xcf\x11\xe0"
SPREADSHEET_MEMBER = re.compile(rb"xl/(workbook|worksheets|_rels|styles|theme)|vnd\.oasis\.opendocument\.spreadsheet")
GZIP_LEVEL = 6  # As the gzip command has it. Python's 9 is several times slower.

# How the formats start that reluc does not read, and what to do about them.
UNREAD = {
    b"ARROW1\0": "an Arrow or Feather file; save it as Parquet",
    b"\x89HDF": "an HDF5 file; save the table as CSV, Parquet or .npy",
    b"BZh91AY": "packed with bzip2; unpack it, or pack it with gzip",
    b"\xfd7zXZ": "packed with xz; unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it, or pack it with gzip",
}


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Put the file's name on whatever goes wrong while it is read. These blocks may nest; the name is put on once."""
    try:
        yield
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror or cause}") from None
    except UnicodeDecodeError:
        raise Error(f"{path}: not UTF-8 text; save it again as UTF-8") from None
    except Error as cause:
        if str(cause).startswith((f"{path}: ", f"cannot read {path}: ")):
            raise cause from None
        raise type(cause)(f"{path}: {cause}") from None


@contextlib.contextmanager
def open_content(path: PathLike) -> Iterator[io.BufferedReader]:
    """A file's bytes, unpacked if it is gzipped. A format that no reader takes is refused by name."""
    with open_bytes(path) as file:
        _refuse_unread(file.peek(), path)
        yield file


def _refuse_unread(head: bytes, path: PathLike) -> None:
    is_workbook = head.startswith(ZIP_START) and (SPREADSHEET_MEMBER.search(head) or suffix_of(path) in SPREADSHEETS)
    if is_workbook or head.startswith(OLD_OFFICE_START):
        raise Error("this is an Excel or OpenDocument spreadsheet, which reluc does not read; save the sheet as CSV")
    for start, problem in UNREAD.items():
        if head.startswith(start):
            raise Error(f"this is {problem}")


@contextlib.contextmanager
def on_disk(path: PathLike, file: io.BufferedReader) -> Iterator[Path]:
    """Where the content of an open file lies, for a reader that seeks. A pipe or a gzipped file is copied out."""
    if file.seekable():
        yield Path(path)
        return
    with tempfile.TemporaryDirectory(prefix="reluc-") as folder:
        unpacked = Path(folder) / "unpacked"
        with open(unpacked, "wb") as copy:
            shutil.copyfileobj(file, copy)
        yield unpacked


def as_text(file: io.BufferedReader | io.BytesIO) -> TextIO:
    """UTF-8 text, with or without a byte-order mark."""
    return io.TextIOWrapper(file, encoding="utf-8-sig")


def read_text(path: PathLike) -> str:
    content = read_bytes(path)
    _refuse_unread(content, path)
    return as_text(io.BytesIO(content)).read()


def refuse_overwrite(output: PathLike, *sources: PathLike | None) -> None:
    """Refuse an output that is one of the sources, under any name."""
    for source in sources:
        if source and _is_same_file(source, output):
            raise Error(f"the output {output} would overwrite the input {source}; choose another name")


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.fspath(first) == os.fspath(second)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a new file beside `path`, which takes that name only if the block ends well.

    If the name ends in .gz, what the block wrote is then gzipped.
    """
    final = Path(os.path.realpath(path))  # A link stays a link, and its target is replaced.
    try:
        _require_replaceable(final, path)
        with _draft_of(final) as draft:
            if is_gzip_name(path):
                with _draft_of(final) as unpacked:
                    yield unpacked
                    _pack(unpacked, draft)
            else:
                yield draft
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())  # Or a crash could leave the name on a file that never reached the disk.
            os.replace(draft, final)
    except OSError as cause:
        raise Error(f"cannot write {path}: {cause.strerror or cause}") from None


@contextlib.contextmanager
def _draft_of(final: Path) -> Iterator[Path]:
    """An empty file beside `final`, with its permissions. It goes when the block ends."""
    draft = final.with_name(f".reluc-{secrets.token_hex(6)}.tmp")
    try:
        draft.touch(exist_ok=False)
        if final.exists():
            shutil.copymode(final, draft)
        yield draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _pack(unpacked: Path, packed: Path) -> None:
    """With no name and no time in the header, so that the same input gives the same bytes."""
    with (
        open(unpacked, "rb") as source,
        open(packed, "wb") as file,
        gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) as packing,
    ):
        shutil.copyfileobj(source, packing)


def _require_replaceable(final: Path, name: PathLike) -> None:
    """Renaming would replace even a device or a read-only file."""
    if not final.exists():
        return
    if not final.is_file():
        raise Error(f"cannot write {name}: it is not a regular file")
    if not os.access(final, os.W_OK):
        raise Error(f"cannot write {name}: it is read-only")
