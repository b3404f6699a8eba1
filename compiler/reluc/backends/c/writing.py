"""From a program to a C file and its header on disk. A failure at any point leaves both old files as they were."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from reluc.backends.c.code import Code
from reluc.backends.c.names import function_name
from reluc.backends.c.running import CannotRun, run_code
from reluc.backends.c.tables import plan_for_c, to_tables
from reluc.checks.contents import Contents
from reluc.checks.exports import require_within_tolerance
from reluc.report import Report, describe
from reluc.source import Source
from reluc_models.io.detection import MARKS
from reluc_models.io.files import reading, replacing
from reluc_models.ir.program import Program
from reluc_runtime.base.errors import Error
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import Array, PathLike, Precision
from reluc_runtime.base.unpacking import C_MARK
from reluc_runtime.cpu.in_numpy import Staged
from reluc_runtime.staged.ops import VALUE, Want


def write_c(
    program: Program, path: PathLike, source: Source, precision: Precision, want: Want, tolerance: float
) -> Report:
    """Write a source's program as C, unless running it shows more error than the tolerance. Returns the report."""
    name = function_name(path)
    _refuse_replacing_law(Path(path))
    header_path = Path(path).with_suffix(".h")
    old_header = _own_header(header_path)
    if program.tau.any():
        raise Error(
            'a log-sum-exp needs exp and log, and the C form calls no library. Export it with form="fast", or export '
            "the envelope from before smoothing"
        )
    plan = plan_for_c(program)
    if want.winner and plan.no_winner:
        raise Error(plan.no_winner)
    code = Code(name, to_tables(plan), source, np.dtype(precision), want)
    report = _described(code)

    not_run = None

    def run(points: Array) -> Array:
        nonlocal not_run
        try:
            return run_code(code, points)
        except CannotRun as cause:
            not_run = str(cause)
            return _simulated(code, points)

    with working("checking the file"):
        rounding = require_within_tolerance(run, source, precision, tolerance, Contents(program))
    report = replace(report, rounding_bound=rounding.bound, rounding_domain=rounding.box.to_json())
    text = code.text.encode("ascii")
    header = code.header(report).encode("ascii")  # Before the run's findings, so that it is the same on every machine.
    _write_both(path, text, header_path, header, old_header)
    return replace(report, rounding_error=None if not_run else rounding.seen, not_run=not_run, file_size=len(text))


@np.errstate(all="ignore")
def _simulated(code: Code, points: Array) -> Array:
    """The plan's values in the file's type. Even without a compiler, they show what that type cannot hold."""
    return Staged(code.tables.plan, code.dtype).run(points.astype(code.dtype), VALUE).astype(np.float64)


def _described(code: Code) -> Report:
    report = describe(code.source)
    scratch = [cost["ram_bytes"] for cost in code.costs.values()]
    return replace(
        report,
        form="c",
        dtype=code.dtype.name,
        outside=None if report.domain is None else "nan",
        functions=code.costs,
        flash_bytes=sum(array.nbytes for array in code.arrays.values()),
        ram_bytes=max(scratch) if code.is_reentrant else sum(scratch),  # Static memory is not shared among them.
        operations=code.costs[code.name]["operations"],
        reentrant=code.is_reentrant,
    )


def _refuse_replacing_law(path: Path) -> None:
    """MPT's file is often the source of this very export, and its regions cannot be had back from ours."""
    with reading(path):
        old_text = path.read_text("latin-1") if path.is_file() else ""
    if not old_text.startswith(C_MARK.decode()) and re.search(MARKS["mpt"], old_text):
        raise Error(f"the output {path} would overwrite a controller that MPT wrote; choose another name")


def _own_header(path: Path) -> bytes | None:
    """What an earlier export wrote there, if one did. The user never named this file, so any other is refused."""
    with reading(path):
        if not path.is_file():
            return None
        content = path.read_bytes()
    if not content.removeprefix(b"\xef\xbb\xbf").startswith(C_MARK):  # An editor may have added a byte-order mark.
        raise Error(
            f"the header {path} would overwrite a file that reluc did not write; move it, or choose another name"
        )
    return content


def _write_both(path: PathLike, text: bytes, header_path: Path, header: bytes, old_header: bytes | None) -> None:
    """Two files cannot take their names at once. So if the second fails to, the first is put back."""
    is_header_new = False
    try:
        with replacing(path) as draft:
            draft.write_bytes(text)
            _write(header_path, header)
            is_header_new = True
    except BaseException:
        if is_header_new and old_header is not None:
            _write(header_path, old_header)
        elif is_header_new:
            header_path.unlink()
        raise


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
