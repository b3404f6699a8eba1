"""Threads that help with a call, for as long as the process lives.

The standard ThreadPoolExecutor refuses work once the main thread has ended, and cannot even be imported then. But a
server's threads and atexit handlers still evaluate. These threads are daemons instead, so nothing has to stop them.
"""

import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial


class Pool:
    """Up to `size` threads, which start as they are needed."""

    def __init__(self, size: int) -> None:
        self._unstarted = threading.Semaphore(size)
        self._jobs: queue.SimpleQueue[tuple[Future[None], Callable[[], object]]] = queue.SimpleQueue()
        self._has_thread = False

    def offer(self, function: Callable[..., object], *args: object) -> Future[None]:
        """Let a thread run `function(*args)`. There may be none, so cancel the future before waiting for it."""
        if self._unstarted.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # Python is exiting, or the system has no thread to give.
                threading.Thread(target=self._serve, name="reluc", daemon=True).start()
                self._has_thread = True
        future: Future[None] = Future()
        if self._has_thread:  # Or else the queue would keep the arguments for ever.
            self._jobs.put((future, partial(function, *args)))
        return future

    def _serve(self) -> None:
        while True:
            _run(*self._jobs.get())  # In a function of its own, so that an idle thread holds no arrays.


def _run(future: Future[None], job: Callable[[], object]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        job()
    except Exception as cause:
        future.set_exception(cause)
    else:
        future.set_result(None)
