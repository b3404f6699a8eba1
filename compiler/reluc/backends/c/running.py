"""Compiling an exported file with this machine's C compiler, and running it at some points."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from reluc.backends.c.code import Code
from reluc.backends.c.template import filled
from reluc_runtime.base.errors import CheckFailed, one_line, show
from reluc_runtime.base.types import Array

COMPILERS = ("cc", "gcc", "clang")
EMPTY_PROGRAM = "#include <stdio.h>\nint main(void) { return 0; }\n"


class CannotRun(Exception):
    """No C program can be built and run here. The message says why."""


def run_code(code: Code, points: Array) -> Array:
    """The values that the C file gives at (n, inputs) points, as (n, outputs)."""
    compiler = _compiler()
    outputs = len(code.tables.outputs)
    words = {"name": code.name, "real": code.real, "inputs": points.shape[1], "outputs": outputs}
    sources = {"exported.c": code.text, "driver.c": filled("driver.c.in", {}, words)}
    with tempfile.TemporaryDirectory(prefix="reluc-") as name:
        folder = Path(name)
        points.astype(code.dtype).tofile(folder / "points")
        if failure := _build_and_run(compiler, sources, folder):
            # A compiler for another processor fails on any program, and that is no fault of the file.
            if cause := _build_and_run(compiler, {"empty.c": EMPTY_PROGRAM}, folder):
                raise CannotRun(f"{show(shlex.join(compiler))} makes no program that runs here ({cause})")
            raise CheckFailed(f"export refused: the C file failed to build or run ({failure}); try another name or CC")
        return np.fromfile(folder / "values", code.dtype).reshape(len(points), outputs).astype(np.float64)


def _compiler() -> list[str]:
    """The command in CC, which may have arguments; or else the first of the usual ones that is installed."""
    command = os.environ.get("CC", "").strip()
    if not command:
        for name in COMPILERS:
            if shutil.which(name):
                return [name]
        raise CannotRun("no C compiler was found; install one, or name it in CC")
    try:
        return [command] if shutil.which(command) else shlex.split(command)
    except ValueError as cause:
        raise CannotRun(f"CC is not a command ({cause})") from None


def _build_and_run(compiler: list[str], sources: dict[str, str], folder: Path) -> str | None:
    """Returns what went wrong, if anything did."""
    for name, text in sources.items():
        (folder / name).write_text(text, "ascii")
    program = str(folder / "program.exe")  # Windows needs the suffix, and nothing else minds it.
    build = [*compiler, "-std=c99", "-O1", *(str(folder / name) for name in sources), "-o", program]
    for command in (build, [program, str(folder / "points"), str(folder / "values")]):
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        except OSError as cause:
            return one_line(cause.strerror)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line] or [done.stderr]
            return one_line(errors[0].replace(f"{folder}{os.sep}", "")) or f"exit status {done.returncode}"
    return None
