"""Compiling numba functions on first use, and running them on several threads.

numba's own thread pools are unsafe either across a fork or between threads, so the functions release the GIL and
share a plain pool of Python threads.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("NUMBA_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


THREADS = _thread_count()
_pool = ThreadPoolExecutor(THREADS, "reluc")
_compiling = threading.RLock()
_compiled: dict[tuple[Callable[..., Any], Any], Any] = {}


def _after_fork() -> None:
    global _pool
    _pool = ThreadPoolExecutor(THREADS, "reluc")
    _compiling.release()


if hasattr(os, "register_at_fork"):  # A child must not inherit numba's locks while they are held.
    os.register_at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_after_fork)


def compiled(function: Callable[..., Any], signature: str, dtype: Any = np.float64) -> Any:
    """`function` as machine code, from the disk cache if it is there.

    The signature has a word for each argument: `int`, `float`, or a C-ordered array as its element (`T` for dtype,
    `f` float64, `i` int64, `j` int32, `b` bool) and its number of axes, with `!` if it is written to.
    """
    key = function, dtype
    if key not in _compiled:
        with _compiling:
            _compiled[key] = _compiled.get(key) or _compile(function, signature, np.dtype(dtype).name)
    return _compiled[key]


def _compile(function: Callable[..., Any], signature: str, dtype: str) -> Any:
    import numba

    elements = {"T": getattr(numba, dtype), "f": numba.float64, "i": numba.int64, "j": numba.int32, "b": numba.boolean}
    scalars = {"int": numba.int64, "float": numba.float64}
    arguments = tuple(
        scalars.get(word) or numba.types.Array(elements[word[0]], int(word[1]), "C", readonly="!" not in word)
        for word in signature.split()
    )
    try:
        dispatcher = numba.njit(arguments, nogil=True, error_model="numpy", cache=True)(function)
    except Exception:  # The cache may be read-only, full or damaged. Any other fault shows again without it.
        dispatcher = numba.njit(arguments, nogil=True, error_model="numpy")(function)
    return dispatcher


def share(function: Any, threads: int, *args: Any) -> Any:
    """Run `function(counters, *args)` on up to so many threads, which claim their work through `counters[0]`.

    Returns `counters[1]`, for whatever the function counts there.
    """
    counters = np.zeros(2, np.int64)
    helpers = [_pool.submit(function, counters, *args) for _ in range(min(threads, THREADS) - 1)] if threads > 1 else ()
    function(counters, *args)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return counters[1]
