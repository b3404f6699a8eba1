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
    """Put the file's name on whatever goes wrong while it is read."""
    try:
        yield
    except OSError as cause:
        raise Error(f"cannot read {path}: {cause.strerror or cause}") from None
    except UnicodeDecodeError:
        raise Error(f"{path}: not UTF-8 text; save it again as UTF-8") from None
    except Error as cause:
        raise cause if str(cause).startswith(f"{path}: ") else Error(f"{path}: {cause}") from None


def open_text(path: PathLike) -> TextIO:
    return open(path, encoding="utf-8-sig")


def read_text(path: PathLike) -> str:
    with open_text(path) as file:
        return file.read()


def refuse_overwrite(output: PathLike, *sources: PathLike | None) -> None:
    for source in sources:
        both_exist = source and os.path.exists(source) and os.path.exists(output)
        if source and (os.path.samefile(source, output) if both_exist else os.fspath(source) == os.fspath(output)):
            raise Error(f"the output {output} would overwrite the input {source}; choose another name")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a new file beside `path`, which takes that name only if the block ends well."""
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".reluc-{secrets.token_hex(6)}.tmp")
    try:
        if final.exists() and not (final.is_file() and os.access(final, os.W_OK)):
            raise Error(f"cannot write {path}: it is {'read-only' if final.is_file() else 'not a regular file'}")
        draft.touch(exist_ok=False)
        if final.exists():
            shutil.copymode(final, draft)
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as cause:
        raise Error(f"cannot write {path}: {cause.strerror or cause}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
