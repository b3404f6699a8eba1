"""Compiling numba functions on first use, and running them on several threads.

A compiled function states its argument types in its annotations, with `bool`, `int`, `float` and the aliases below:

    def scale(counters: Counters, factor: float, X: Matrix, out: Written[Matrix]) -> None: ...

    share(compiled(scale, np.dtype("float32")), threads, 2.0, X, out)

numba's own thread pools are unsafe either across a fork or between threads, so the functions release the GIL and
share a plain pool of Python threads.
"""

import inspect
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.pool import Pool

if TYPE_CHECKING:
    import numba

Function: TypeAlias = Callable[..., bool | None]


class Layout(NamedTuple):
    """A C-ordered array, as the compiled code sees it."""

    axes: int
    element: np.dtype | None = None  # None for the float type that the function is compiled for.


FLOAT64 = np.dtype(np.float64)
INT64 = np.dtype(np.int64)
INT32 = np.dtype(np.int32)

Vector: TypeAlias = Annotated[Array, Layout(1)]
Matrix: TypeAlias = Annotated[Array, Layout(2)]
Float64Vector: TypeAlias = Annotated[Array, Layout(1, FLOAT64)]
Float64Matrix: TypeAlias = Annotated[Array, Layout(2, FLOAT64)]
Int64Vector: TypeAlias = Annotated[Array, Layout(1, INT64)]
Int64Matrix: TypeAlias = Annotated[Array, Layout(2, INT64)]
Int32Vector: TypeAlias = Annotated[Array, Layout(1, INT32)]
Int32Matrix: TypeAlias = Annotated[Array, Layout(2, INT32)]

_T = TypeVar("_T")

# An array is read-only unless it is marked, as in `Written[Matrix]`.
_WRITTEN = "written"
Written: TypeAlias = Annotated[_T, _WRITTEN]

# numba takes a microsecond to recognise a NamedTuple, on every call. So for `Fields[Pair]` the caller passes
# `tuple(pair)`, and the function starts with `pair = Pair(*fields)`. The class's annotations give the fields' types.
_FIELDS = "fields"
Fields: TypeAlias = Annotated[_T, _FIELDS]

# The threads of one call share two counters, which start at 0 and which `simd.claim` advances.
Counters: TypeAlias = Written[Int64Vector]
NEXT_BLOCK = 0  # The first block of work that no thread has claimed.
TALLY = 1  # Whatever the function counts. `share` returns it.


def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("NUMBA_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores


THREADS = _thread_count()
_pool = Pool(THREADS - 1)
_compiling = threading.RLock()
_compiled: dict[tuple[Function, np.dtype], Function] = {}


def _after_fork() -> None:
    global _pool
    _pool = Pool(THREADS - 1)  # A child has none of its parent's threads.
    _compiling.release()


if hasattr(os, "register_at_fork"):  # A child must not inherit numba's locks while they are held.
    os.register_at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_after_fork)


def compiled(function: Function, dtype: np.dtype = FLOAT64) -> Function:
    """`function` as machine code, from the disk cache if it is there. `Vector` and `Matrix` hold `dtype`."""
    key = (function, dtype)
    if key not in _compiled:
        with _compiling:
            if key not in _compiled:  # Another thread may have compiled it meanwhile.
                _compiled[key] = _compile(function, dtype)
    return _compiled[key]


def _compile(function: Function, dtype: np.dtype) -> Function:
    import numba

    parameters = inspect.signature(function).parameters.values()
    signature = tuple(_numba_type(parameter.annotation, dtype) for parameter in parameters)
    try:
        return numba.njit(signature, nogil=True, error_model="numpy", cache=True)(function)
    except Exception:  # The cache may be read-only, full or damaged. Any other fault shows again without it.
        return numba.njit(signature, nogil=True, error_model="numpy")(function)


def _numba_type(annotation: type, dtype: np.dtype) -> "numba.types.Type":
    import numba

    if annotation is bool:
        return numba.boolean
    if annotation is int:
        return numba.int64
    if annotation is float:
        return numba.float64
    base, *marks = get_args(annotation)
    if _FIELDS in marks:
        return numba.types.Tuple([_numba_type(field, dtype) for field in inspect.get_annotations(base).values()])
    layout = marks[0]
    element = dtype if layout.element is None else layout.element
    return numba.types.Array(numba.from_dtype(element), layout.axes, "C", readonly=_WRITTEN not in marks)


def share(function: Function, threads: int, *args: object) -> int:
    """Run `function(counters, *args)` on up to so many threads, this one among them, and return their tally."""
    counters = np.zeros(2, INT64)
    if threads > 1:
        helpers = [_pool.offer(function, counters, *args) for _ in range(min(threads, THREADS) - 1)]
        function(counters, *args)
        for helper in helpers:
            if not helper.cancel():  # One that has not started would find no work left.
                helper.result()
    else:
        function(counters, *args)
    return counters.item(TALLY)
