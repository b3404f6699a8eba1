"""A progress line on a terminal, for work that turns out to be long.

The work only sets the line's words and its share. A thread of the line's own draws it.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator

DELAY = 1.5  # Seconds. Quicker work shows nothing.
REFRESH = 0.1  # Seconds between redrawings.
NEARLY_DONE = 0.999  # At 1, rich would take the work for finished and stop its clock.


class _Line:
    def __init__(self, text: str) -> None:
        self.text = text
        self.share = 0.0  # While it is 0, the bar only pulses.
        self.stopped = threading.Event()

    def draw_until_stopped(self) -> None:
        if self.stopped.wait(DELAY):
            return
        from rich import progress
        from rich.console import Console

        display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),  # A file's name may have brackets.
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            auto_refresh=False,
        )
        with display:
            task = display.add_task(self.text, total=None)
            while not self.stopped.wait(REFRESH):
                display.tasks[task].total = 1.0 if self.share else None
                display.update(task, description=self.text, completed=self.share, refresh=True)


class _PerThread(threading.local):
    line: _Line | None = None


_current = _PerThread()


def working(text: str) -> contextlib.AbstractContextManager[None]:
    """Name the work of a `with` block. The outermost block owns the line; one inside it only changes the words."""
    if _current.line is not None:
        return _reworded(_current.line, text)
    if sys.stderr is not None and sys.stderr.isatty():
        return _new_line(text)
    return contextlib.nullcontext()


def reached(share: float) -> None:
    """Say how much of the work under way is done, from 0 to 1."""
    if _current.line is not None:
        _current.line.share = min(share, NEARLY_DONE)


@contextlib.contextmanager
def _new_line(text: str) -> Iterator[None]:
    line = _Line(text)
    _current.line = line
    thread = threading.Thread(target=line.draw_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        _current.line = None
        line.stopped.set()
        thread.join()


@contextlib.contextmanager
def _reworded(line: _Line, text: str) -> Iterator[None]:
    outer_text = line.text
    outer_share = line.share
    line.text = text
    line.share = 0.0
    try:
        yield
    finally:
        line.text = outer_text
        line.share = outer_share
