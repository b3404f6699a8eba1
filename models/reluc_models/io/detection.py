"""Telling a file's format from its content."""

import os
import re
from pathlib import Path

from reluc_models.io.files import NPY_START, PARQUET_START, ZIP_START, open_content, reading
from reluc_models.io.suffixes import suffix_of
from reluc_models.io.words import Format
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike
from reluc_runtime.base.unpacking import HEAD_BYTES

PICKLE_START = b"\x80"
ONNX_START = b"\x08"  # The tag of a model's first field, its IR version.
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".ckpt")
TABLE_SUFFIXES = (".csv", ".tsv")

# What gives each text format away. They are tried in order, on the file's first lines less their comments.
MARKS: dict[Format, str] = {
    "sddp": r"\A\[\s*\{",  # A list of objects.
    "json": r'\A(\{\s*["}]|\[\s*[\[\]])',  # Other JSON, so that its reader can say what is wrong with it.
    "sarsop": r"(?i)\A<([?!]|policy|pomdpx)",  # XML, but not a table's title such as <Cuts>.
    "mpt": r"\bMPT_[A-Z]+\s*\[[^=;{]{0,200}=\s*\{",  # One of its C tables.
    "ine": r"(?im)^[ \t]*begin\s+[\d*]",
    "alpha": r"\A([^\s,;]+[ \t]*\n[-+.\deE \t]+\n\s*\n){2}",  # Twice: an action, a vector and an empty line.
}

# Files that users take for a format that reluc reads.
LOOK_ALIKES = {
    r"policyType\s*=>": "this is APPL's old text policy, where an absent entry is not 0; solve again to get XML",
    r"(?m)^[ \t]*(discount|states|observations)[ \t]*:": "this is a POMDP model; reluc reads its policy",
    r"\(declare-(const|network)": "this is a VNN-LIB property; give it with --property, beside its network",
}

# For a file too short or too damaged to show its mark. pomdp-solve numbers its suffixes: .alpha1, .alpha2, ...
SUFFIXES: dict[Format, str] = {"alpha": r"\.alpha\d*", "ine": r"\.ine\d*", "json": r"\.json\d*", "mpt": r"\.[ch](pp)?"}
CALL_OR_PRODUCT = r"(?i)\b(max|min|abs|relu|clip|stack)\s*\(|\*"


def detect(path: PathLike) -> Format:
    """A file's format, from its content. Text that is nothing else is taken for a table."""
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise Error("a pipe can be read only once, so its format cannot be detected; name the format")
    with open_content(path) as file:
        head = file.read(HEAD_BYTES)
    suffix = suffix_of(path)
    return _binary_format(head, suffix) or _text_format(head, suffix) or _table_format(path)


def _binary_format(head: bytes, suffix: str) -> Format | None:
    if head.startswith(PARQUET_START):
        return "parquet"
    if head.startswith(NPY_START):
        return "npy"
    if suffix in PICKLE_SUFFIXES or head.startswith(PICKLE_START):
        raise Error("a pickle can run code, so reluc does not open one; load the module, and use reluc.from_torch")
    if head.startswith(ZIP_START):
        return "npz"
    if head.startswith(ONNX_START) or suffix == ".onnx":
        return "onnx"
    return None


def _text_format(head: bytes, suffix: str) -> Format | None:
    if not head.strip():
        raise Error("the file is empty")
    if suffix == ".pg":
        raise Error("this is pomdp-solve's policy graph; the values are in the .alpha file beside it")
    text = _first_lines(head)
    for format, mark in MARKS.items():
        if re.search(mark, text):
            return format

    # The signs that remain are weak. A table's title or notes could show any of them.
    if suffix in TABLE_SUFFIXES:
        return None
    for mark, message in LOOK_ALIKES.items():
        if re.search(mark, text):
            raise Error(message)
    for format, pattern in SUFFIXES.items():
        if re.fullmatch(pattern, suffix):
            return format
    return "formula" if re.search(CALL_OR_PRODUCT, text) else None


def _first_lines(head: bytes) -> str:
    """The text with plain line endings and no comments. It ends in an empty line, as an .alpha file's entries do."""
    text = head.decode("utf-8-sig", errors="replace")
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub(r"(?m)^[ \t]*#.*\n", "", text)
    return text.strip() + "\n\n"


def _table_format(path: PathLike) -> Format:
    from reluc_models.io.tables.msppy import is_msppy  # It loads Arrow, which takes a while.

    return "msppy" if is_msppy(path) else "csv"


def is_formula(source: PathLike) -> bool:
    """Whether this is a formula itself, and not a mistyped file name.

    >>> is_formula("max(x, 0.5)"), is_formula("cuts (1).csv")
    (True, False)
    """
    if not isinstance(source, str) or os.path.exists(source):
        return False
    has_operator = re.search(r"[(*+^]| - | -> ", source)
    has_suffix = re.search(r"\.[A-Za-z]{2}\w*$", source[-99:])  # Only the end, as a formula can be megabytes long.
    return bool(has_operator and not has_suffix)


def is_onnx(path: PathLike) -> bool:
    """Whether a source is an ONNX file. A pipe is left unread."""
    with reading(path):
        return not is_formula(path) and not Path(path).is_fifo() and detect(path) == "onnx"
