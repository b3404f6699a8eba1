"""The progress line."""

import os
import sys

from reluc_runtime.base import progress


def test_long_work_shows_progress_on_a_terminal_and_names_stay_text(monkeypatch):
    reader, writer = os.openpty()
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    with open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        with progress.working("reading [bold]cuts[/nothing]"):
            progress.reached(0.5)
            shown = b""
            while b"reading" not in shown:
                shown += os.read(reader, 4096)
    os.close(reader)
    assert b"[bold]cuts[/nothing]" in shown
