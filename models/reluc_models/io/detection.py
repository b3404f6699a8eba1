"""Telling a file's format from its content."""

import os
import re
from pathlib import Path

from reluc_models.io.files import reading
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import PathLike

HEAD_BYTES = 1 << 16
LOOK_ALIKES = {
    r"policyType\s*=>": "this is APPL's old text policy, where an absent entry is not 0; solve again to get XML",
    r"(?m)^[ \t]*(discount|states|observations)[ \t]*:": "this is a POMDP model; reluc reads its policy",
    r"\(declare-(const|network)": "this is a VNN-LIB property; give it with --property, beside its network",
}
# Tried in order, on the file's first lines less their comments.
MARKS = {
    "sddp": r"\A\[\s*\{",
    "json": r'\A(\{\s*["}]|\[\s*[\[\]])',
    "sarsop": r"(?i)\A<([?!]|policy|pomdpx)",
    "ine": r"(?im)^[ \t]*begin\s+[\d*]",
    "alpha": r"\A([^\s,;]+[ \t]*\n[-+.\deE \t]+\n\s*\n){2}",
}


def detect(path: PathLike) -> str:
    """A file's format, from its content."""
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise Error("a pipe can be read only once, so its format cannot be detected; name the format")
    with open(path, "rb") as file:
        head, suffix = file.read(HEAD_BYTES), Path(path).suffix.lower()
    if suffix in (".pt", ".pth", ".pkl", ".ckpt") or head.startswith(b"\x80"):
        raise Error("a pickle can run code, so reluc does not open one; load the module, and use reluc.from_torch")
    if head.startswith(b"PK\x03\x04"):
        return "npz"
    if head.startswith(b"\x08") or suffix == ".onnx":  # A model starts with its IR version.
        return "onnx"
    text = (
        re.sub(r"(?m)^[ \t]*#.*\n", "", re.sub(r"\r\n?", "\n", head.decode("utf-8-sig", errors="replace"))).strip()
        + "\n\n"
    )
    if not head.strip():
        raise Error("the file is empty")
    if suffix == ".pg":
        raise Error("this is pomdp-solve's policy graph; the values are in the .alpha file beside it")
    if found := next((name for name, pattern in MARKS.items() if re.search(pattern, text)), None):
        return found
    if suffix not in (".csv", ".tsv"):
        for pattern, message in LOOK_ALIKES.items():
            if re.search(pattern, text):
                raise Error(message)
        if known := re.fullmatch(r"\.(alpha|ine|json)\d*", suffix):
            return known[1]
        if re.search(r"(?i)\b(max|min|abs|relu|clip)\s*\(|\*", text):
            return "formula"
    from reluc_models.io.tables.msppy import is_msppy

    return "msppy" if is_msppy(path) else "csv"


def _is_formula(source: PathLike) -> bool:
    """Whether this is a formula itself, and not a mistyped file name."""
    if not isinstance(source, str) or os.path.exists(source):
        return False
    return bool(re.search(r"[(*+^]| - ", source)) and not re.search(r"\.[A-Za-z]{2}\w*$", source[-99:])


def is_onnx(path: PathLike) -> bool:
    with reading(path):
        return not _is_formula(path) and not Path(path).is_fifo() and detect(path) == "onnx"
