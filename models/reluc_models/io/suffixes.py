"""What a file's name promises about its content. Whatever reluc writes keeps that promise, or is refused."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from reluc_runtime.base.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]  # The runtime's own would load numpy, and so slow down --help.

GZIP = ".gz"
TABLES = (".csv", ".tsv", ".parquet", ".pq", ".npy")
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")

# The suffixes that name a format. Any other, such as .txt or .v2, promises nothing.
KNOWN = {
    *TABLES,
    *SPREADSHEETS,
    *PICTURES,
    *(".json", ".npz", ".onnx", ".vnnlib", ".alpha", ".ine", ".policy"),
    *(".feather", ".arrow", ".orc", ".avro", ".h5", ".hdf5", ".nc", ".mat", ".rds", ".jld2", ".sqlite", ".db"),
    *(".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".toml", ".html", ".docx", ".gif", ".tif", ".tiff"),
    *(".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib"),
    *(".safetensors", ".pt2", ".keras", ".tflite", ".ort", ".nnet", ".lp", ".mps", ".py", ".c", ".h", ".cpp"),
    *(GZIP, ".zip", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".tar", ".tgz", ".gzip", ".zstd", ".rar"),
    *(".webp", ".bmp", ".eps", ".svgz", ".ipc", ".hdf", ".dta", ".sav", ".rdata", ".msgpack", ".pb"),
}


def is_gzip_name(path: PathLike) -> bool:
    return Path(path).suffix.lower() == GZIP


def without_gzip(path: PathLike) -> Path:
    return Path(path).with_suffix("") if is_gzip_name(path) else Path(path)


def suffix_of(path: PathLike) -> str:
    """The suffix that names a file's format, in lower case.

    >>> suffix_of("Cuts.CSV.gz"), suffix_of("cuts")
    ('.csv', '')
    """
    return without_gzip(path).suffix.lower()


def chosen_suffix(path: PathLike, what: str, allowed: Sequence[str]) -> str:
    """Which of the `allowed` formats to write `what` in. A name that promises nothing gets the first.

    >>> chosen_suffix("out.txt", "a table", [".csv", ".npy"])
    '.csv'
    """
    suffix = suffix_of(path)
    if suffix in allowed:
        return suffix
    if suffix not in KNOWN:
        return allowed[0]
    *others, last = allowed
    choices = f"{', '.join(others)} or {last}" if others else last
    kind = f"an Excel or OpenDocument spreadsheet ({suffix})" if suffix in SPREADSHEETS else suffix
    raise Error(f"cannot write {path}: reluc does not write {what} as {kind}; end the name in {choices}")


def require_property_name(path: PathLike) -> None:
    chosen_suffix(path, "a property", [".vnnlib"])


def require_property_with(property_output: PathLike | None, vnnlib: PathLike | None) -> None:
    """A name for the one-clause property must suit one, and come with the property that it is made from."""
    if property_output and vnnlib is None:
        raise Error("--property-output needs --property, the property to fold into the network")
    if property_output:
        require_property_name(property_output)
