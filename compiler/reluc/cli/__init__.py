"""The command line. Everything heavy is imported inside the commands, so that --help is quick."""

import atexit
import gc
import os
import signal
import sys
import warnings

import typer

from reluc.cli import compiling, modelling, running
from reluc.cli.options import printable
from reluc_runtime.base.errors import CheckFailed, Error, one_line

app = typer.Typer(
    help="Compile max/min envelopes into exact ReLU networks, export them to ONNX and evaluate them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (compiling.compile, running.run, compiling.inspect, compiling.check, modelling.fit, modelling.plot):
    app.command()(command)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {printable(str(message).replace(chr(10), ' '))}", file=sys.stderr)


def main() -> None:
    """Exits with 0, with 1 for a failed check, or with 2 for bad input."""
    # A run is mostly imports, and collecting among their objects, then and at exit, takes a tenth of a short one.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that drafts are removed.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **kwargs: _say("warning", message)
            try:
                app(prog_name="reluc")
            finally:
                sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
    except (Error, MemoryError, OSError, UnicodeEncodeError) as cause:
        _say("error", cause if isinstance(cause, Error) else one_line(cause) or "out of memory")
        sys.exit(1 if isinstance(cause, CheckFailed) else 2)
    finally:
        signal.signal(signal.SIGTERM, previous)
