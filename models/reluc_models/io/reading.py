"""Reading envelopes from files. Each format is one module with a `read` function."""

import importlib
import os
from pathlib import Path

from reluc_models.envelope import Envelope
from reluc_models.io.detection import _is_formula, detect
from reluc_models.io.files import reading
from reluc_models.io.options import SIGNS, Options
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import PathLike

MODULES = {
    "csv": "io.tables.pieces",
    "npz": "io.npz",
    "json": "io.native",
    "formula": "io.formula",
    "onnx": "io.onnx.importer",
    "sddp": "io.sddp",
    "msppy": "io.tables.msppy",
    "sarsop": "io.sarsop",
    "alpha": "io.alpha",
    "ine": "io.ine",
}
WITH_OPTIONS = ("csv", "npz", "sddp", "msppy")


def read(
    path: PathLike,
    format: str | None = None,
    combine: str | None = None,
    bound: float | None = None,
    *,
    feasibility: bool = False,
) -> Envelope:
    """Read an envelope from a file, or from a formula such as "max(x + 2*y - 1, 0)".

    The content decides the format, unless `format` does. Files of cuts need `combine`, "max" or "min"; they and plain
    pieces take a `bound`, one more constant piece. `feasibility` adds that output to a piecewise-affine law.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file name or a formula; got {type(path).__name__}")
    if bound is not None and finite(bound, "bound").ndim:
        raise Error("bound must be one number")
    format = format and choose("format", format, MODULES)
    options = Options(
        combine and choose("combine", combine, SIGNS), None if bound is None else float(bound), feasibility
    )
    if (format == "formula" and not os.path.exists(path)) or (not format and _is_formula(path)):
        from reluc_models.io.formula import parse

        _refuse_options("formula", options)
        return parse(str(path))
    with reading(path), working(f"reading {Path(path).name}"):
        format = format or detect(path)
        reader = importlib.import_module(f"reluc_models.{MODULES[format]}").read
        f = reader(path, options) if format in WITH_OPTIONS else reader(path)
        _refuse_options(format, options)
        return Envelope(*f) if format == "json" else f


def _refuse_options(format: str, options: Options) -> None:
    if options.feasibility and format != "npz":
        raise Error("only a piecewise-affine law has a feasibility output")
    says_max = format in ("sarsop", "alpha", "ine") and options.combine == "max"
    if format not in WITH_OPTIONS and (options.bound is not None or (options.combine and not says_max)):
        raise Error(f"the {format} format says how its pieces combine, so it takes neither combine nor bound")
