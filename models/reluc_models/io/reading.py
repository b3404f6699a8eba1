"""`read`, and the table of formats.

To add a format, write a module with a `read` function, give it a row in FORMATS and a mark in detection.py, and list
its name in words.py.
"""

import importlib
import os
from pathlib import Path
from typing import NamedTuple, get_args

from reluc_models.envelope import Envelope
from reluc_models.io.detection import detect, is_formula
from reluc_models.io.files import reading
from reluc_models.io.law import StoredLaw
from reluc_models.io.options import Options
from reluc_models.io.words import Combine, Format
from reluc_models.output_keys import OutputKey
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Domain
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import PathLike


class Reader(NamedTuple):
    """Where a format is read, and which of the user's options it takes."""

    module: str  # Imported on first use, as some load Arrow or ONNX.
    takes_options: bool = False  # Whether it takes combine and bound, as `read(path, options)`. If not, `read(path)`.
    may_be_law: bool = False
    may_have_softmax: bool = False  # Then it is given the options too.
    own_combine: Combine | None = None  # How its pieces always combine. The user may say the same.


FORMATS: dict[Format, Reader] = {
    "csv": Reader("reluc_models.io.tables.pieces", takes_options=True),
    "parquet": Reader("reluc_models.io.tables.pieces", takes_options=True),
    "npy": Reader("reluc_models.io.tables.pieces", takes_options=True),
    "npz": Reader("reluc_models.io.npz", takes_options=True, may_be_law=True),
    "json": Reader("reluc_models.io.saved"),
    "formula": Reader("reluc_models.io.formula"),
    "onnx": Reader("reluc_models.io.onnx.importer", may_have_softmax=True),
    "sddp": Reader("reluc_models.io.sddp", takes_options=True),
    "msppy": Reader("reluc_models.io.tables.msppy", takes_options=True),
    "sarsop": Reader("reluc_models.io.sarsop", own_combine="max"),
    "alpha": Reader("reluc_models.io.alpha", own_combine="max"),
    "ine": Reader("reluc_models.io.ine", own_combine="max"),
    "mpt": Reader("reluc_models.io.mpt", takes_options=True, may_be_law=True),
}


def read(
    path: PathLike,
    format: Format | None = None,
    combine: Combine | None = None,
    bound: float | None = None,
    *,
    feasibility: bool = False,
    domain: Domain = None,
    outputs: OutputKey | None = None,
    tolerance: float | None = None,
    drop_softmax: bool = False,
) -> Envelope:
    """Read an envelope from a file, or from a formula such as "max(x + 2*y - 1, 0)".

    docs/formats.md says what each format holds, and what its inputs and outputs are.

    Args:
        path: The file, or the formula itself.
        format: The file's format. By default its content decides.
        combine: Whether to take the "max" or the "min" of the pieces. Files of cuts need it: a minimising model takes
            "max". Plain pieces take "max" by default.
        bound: One more, constant, piece for cuts or plain pieces, such as a model's bound on the cost-to-go.
        feasibility: Whether a piecewise-affine law gets one more output, which is positive outside its regions.
        domain: The box on which to read a law. The result refuses points outside it, and the law may jump there.
        outputs: The outputs to keep: a position, a name, or a list of them. A law's other outputs may jump.
        tolerance: For a law, as in `piecewise`.
        drop_softmax: Whether to read an ONNX model without its final Softmax or LogSoftmax.

    >>> np.savetxt("pieces.csv", [[2, 0], [-1, 3]], delimiter=",", header="x,intercept")
    >>> reluc.read("pieces.csv")([[0], [4]])
    array([3., 8.])
    >>> reluc.read("pieces.csv", combine="min", bound=1)([[-1], [1], [4]])
    array([-2.,  1., -1.])
    """
    content = open_source(path, format, combine, bound, feasibility, tolerance, drop_softmax)
    return part_of(content, path, domain, outputs)


def open_source(
    path: PathLike,
    format: Format | None,
    combine: Combine | None,
    bound: float | None,
    feasibility: bool,
    tolerance: float | None,
    drop_softmax: bool,
) -> Envelope | StoredLaw:
    """The first half of `read`: all that the source holds. A law is left as its regions."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file name or a formula; got {type(path).__name__}")
    if bound is not None:
        bound = _one_number(bound)
    if format:
        format = choose("format", format, FORMATS)
    if combine is not None:
        combine = choose("combine", combine, get_args(Combine))
    options = Options(combine, bound, feasibility, tolerance, drop_softmax)

    if _is_given_in_place(path, format):
        from reluc_models.io.formula import parse

        _refuse_other_options("formula", options)
        return parse(str(path))

    with reading(path), working(f"reading {Path(path).name}"):
        format = format or detect(path)
        reader = FORMATS[format]
        module = importlib.import_module(reader.module)
        needs_options = reader.takes_options or reader.may_have_softmax
        content = module.read(path, options) if needs_options else module.read(path)
        _refuse_other_options(format, options)
        return content


def part_of(content: Envelope | StoredLaw, path: PathLike, domain: Domain, outputs: OutputKey | None) -> Envelope:
    """The second half of `read`: the envelope of what is wanted from the source."""
    if isinstance(content, StoredLaw):
        with reading(path), working(f"reading {Path(path).name}"):
            return content.envelope(domain, outputs)
    if domain is not None:
        raise Error("only a piecewise-affine law is read on a domain; give the domain when you prune or compile")
    return content if outputs is None else content[outputs]


def _one_number(bound: float) -> float:
    if finite(bound, "bound").ndim:
        raise Error("bound must be one number")
    return float(bound)


def _is_given_in_place(path: PathLike, format: Format | None) -> bool:
    """Whether `path` is a formula's text, and not the name of a file."""
    if format:
        return format == "formula" and not os.path.exists(path)
    return is_formula(path)


def _refuse_other_options(format: Format, options: Options) -> None:
    """Refuse an option that the format does not take, so that none is silently ignored."""
    reader = FORMATS[format]
    if options.drop_softmax and not reader.may_have_softmax:
        raise Error("only an ONNX model has a Softmax to drop; leave --drop-softmax (drop_softmax) out")
    if not reader.may_be_law:
        options.refuse_those_of_a_law()
    if reader.takes_options:
        return
    if options.bound is not None or (options.combine and options.combine != reader.own_combine):
        raise Error(f"the {format} format says how its pieces combine, so it takes neither combine nor bound")
