"""The command line. Whatever loads numpy is imported inside the commands, so that --help is quick."""

import atexit
import gc
import os
import signal
import sys
import warnings
from types import FrameType
from typing import NoReturn

import typer

from reluc.cli import compiling, modelling, rewriting, running
from reluc.cli.options import with_groups_expanded
from reluc.cli.output import say
from reluc_runtime.base.errors import CheckFailed, Error, one_line

FAILED_CHECK = 1
BAD_INPUT = 2

app = typer.Typer(
    help="Compile max/min envelopes into exact ReLU networks, export them to ONNX and evaluate them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS = (
    compiling.compile,
    rewriting.rewrite,
    running.run,
    compiling.inspect,
    compiling.check,
    modelling.fit,
    modelling.plot,
)
for command in COMMANDS:
    app.command()(with_groups_expanded(command))


def main() -> None:
    """Exits with 0, with 1 for a failed check, or with 2 for bad input."""
    # A run is mostly imports, and collecting among their objects, then and at exit, takes a tenth of a short one.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    previous_handler = signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        _run_command()
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
    except Error as cause:
        say("error", cause)
        sys.exit(FAILED_CHECK if isinstance(cause, CheckFailed) else BAD_INPUT)
    except (MemoryError, OSError, UnicodeEncodeError) as cause:
        say("error", one_line(cause) or "out of memory")
        sys.exit(BAD_INPUT)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _run_command() -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *args, **kwargs: say("warning", message)
        try:
            app(prog_name="reluc")
        finally:
            sys.stdout.flush()  # So that a closed pipe or a full disk shows while it can still be reported.


def _exit_on_signal(number: int, frame: FrameType | None) -> NoReturn:
    """Exit by an exception, so that drafts are removed, and with the status that a shell gives to this signal."""
    sys.exit(128 + number)
