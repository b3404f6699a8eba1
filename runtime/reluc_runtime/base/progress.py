"""A progress line on a terminal, for work that turns out to be long."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

DELAY = 1.5  # Seconds. Quicker work shows nothing.

_state = threading.local()


class _Line:
    def __init__(self, text: str) -> None:
        self.text, self.share = text, 0.0
        self.stopped = threading.Event()

    def show(self) -> None:
        if self.stopped.wait(DELAY):
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
        )
        quiet: dict[str, Any] = {
            "transient": True,
            "redirect_stdout": False,
            "redirect_stderr": False,
            "auto_refresh": False,
        }
        with progress.Progress(*columns, console=Console(stderr=True), **quiet) as display:
            task = display.add_task(self.text, total=None)
            while not self.stopped.wait(0.1):
                display.tasks[task].total = 1.0 if self.share else None
                display.update(task, description=self.text, completed=self.share, refresh=True)


@contextlib.contextmanager
def working(text: str) -> Iterator[None]:
    """Name the work under way. The outermost use owns the line; one inside it only changes the words."""
    line: _Line | None = getattr(_state, "line", None)
    if line:
        before, line.text, line.share = (line.text, line.share), text, 0.0
        try:
            yield
        finally:
            line.text, line.share = before
    elif sys.stderr is not None and sys.stderr.isatty():
        _state.line = line = _Line(text)
        thread = threading.Thread(target=line.show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            _state.line = None
            line.stopped.set()
            thread.join()
    else:
        yield


def reached(share: float) -> None:
    """Say how much of the work under way is done, from 0 to 1."""
    if line := getattr(_state, "line", None):
        line.share = min(share, 0.999)
