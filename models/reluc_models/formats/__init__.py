"""Reading envelopes from files. Each format is one module with a `read` function."""

import importlib
import os
import re
from pathlib import Path

from reluc_models.envelope import Envelope
from reluc_models.files import PathLike, reading
from reluc_runtime.errors import Error, choose

MODULES = {
    "csv": "formats.pieces",
    "npz": "formats.npz",
    "json": "formats.native",
    "formula": "formats.formula",
    "onnx": "networks.importer",
}
HEAD_BYTES = 1 << 16


def detect(path: PathLike) -> str:
    """A file's format, from its content."""
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    text = head.decode("utf-8-sig", errors="replace").strip()
    if not text:
        raise Error("the file is empty")
    if Path(path).suffix.lower() in (".pt", ".pth", ".pkl", ".ckpt") or head.startswith(b"\x80"):
        raise Error("a pickle can run code, so reluc does not open one; load the module, and use reluc.from_torch")
    if head.startswith(b"PK\x03\x04"):
        return "npz"
    if head.startswith(b"\x08") or Path(path).suffix.lower() == ".onnx":  # A model starts with its IR version.
        return "onnx"
    if re.match(r'\{\s*["}]|\[\s*[\[{\]]', text):
        return "json"
    if Path(path).suffix.lower() not in (".csv", ".tsv") and re.search(r"(?i)\b(max|min|abs|relu|clip)\s*\(|\*", text):
        return "formula"
    return "csv"


def _is_formula(source: PathLike) -> bool:
    """Whether this is a formula itself, and not a mistyped file name."""
    if not isinstance(source, str) or os.path.exists(source):
        return False
    return bool(re.search(r"[(*+^]| - ", source)) and not re.search(r"\.[A-Za-z]{2,}\w*$", source)


def is_onnx(path: PathLike) -> bool:
    with reading(path):
        return not _is_formula(path) and detect(path) == "onnx"


def read(path: PathLike, format: str | None = None) -> Envelope:
    """Read an envelope from a file, or from a formula such as "max(x + 2*y - 1, 0)"."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file name or a formula; got {type(path).__name__}")
    if format is not None:
        choose("format", format, MODULES)
    if (format == "formula" and not os.path.exists(path)) or (format is None and _is_formula(path)):
        from reluc_models.formats.formula import parse

        return parse(str(path))
    with reading(path):
        return importlib.import_module(f"reluc_models.{MODULES[format or detect(path)]}").read(path)
