"""Reading users' files, and replacing them without ever leaving half of one."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike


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
        if str(cause).startswith(f"{path}: "):
            raise cause from None
        raise Error(f"{path}: {cause}") from None


def open_text(path: PathLike) -> TextIO:
    """Open UTF-8 text, with or without a byte-order mark."""
    return open(path, encoding="utf-8-sig")


def read_text(path: PathLike) -> str:
    with open_text(path) as file:
        return file.read()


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
    """Yield a new file beside `path`, which takes that name only if the block ends well."""
    final = Path(os.path.realpath(path))  # A link stays a link, and its target is replaced.
    draft = final.with_name(f".reluc-{secrets.token_hex(6)}.tmp")
    try:
        _require_replaceable(final, path)
        draft.touch(exist_ok=False)
        if final.exists():
            shutil.copymode(final, draft)
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())  # Or a crash could leave the name on a file that never reached the disk.
        os.replace(draft, final)
    except OSError as cause:
        raise Error(f"cannot write {path}: {cause.strerror or cause}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _require_replaceable(final: Path, name: PathLike) -> None:
    """Renaming would replace even a device or a read-only file."""
    if not final.exists():
        return
    if not final.is_file():
        raise Error(f"cannot write {name}: it is not a regular file")
    if not os.access(final, os.W_OK):
        raise Error(f"cannot write {name}: it is read-only")
