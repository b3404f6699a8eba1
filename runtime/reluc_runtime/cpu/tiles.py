"""The inner loop of both kernels: four affine functions at once, on a tile of lanes.

The four are a *quad*. They share each load of an input, and their four sums keep the processor's multipliers busy.
A quad is packed in the order in which it is read. For the rows `bias, weight 0, weight 1` of p, q, r and s:

    p.bias q.bias r.bias s.bias   p.w0 q.w0 r.w0 s.w0   p.w1 q.w1 r.w1 s.w1
"""

import numpy as np
from numba.extending import register_jitable

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.simd import Lanes, fma, inline, load, splat

QUAD = 4
CACHE_LINE = 64  # Bytes.

BLOCK_WORK = 1 << 19  # Multiply-adds that a thread claims at once.
THREAD_WORK = 1 << 22  # Those that repay waking a thread.


def interleaved(rows: Array, count: int) -> Array:
    """The rows, `count` at a time, column by column.

    >>> interleaved(np.array([[1, 2], [3, 4], [5, 6], [7, 8]]), 2)
    array([1, 3, 2, 4, 5, 7, 6, 8])
    """
    return rows.reshape(-1, count, rows.shape[1]).transpose(0, 2, 1).ravel()


@register_jitable
def ceil_divide(count: int, size: int) -> int:
    """How many parts of `size` it takes to hold `count`."""
    return (count + size - 1) // size


@register_jitable
def aligned_empty(size: int, dtype: np.dtype) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    room = np.empty(size + CACHE_LINE // 4, dtype)  # No float has fewer than 4 bytes.
    bytes_to_line = -np.int64(room.ctypes.data) % CACHE_LINE
    start = bytes_to_line // room.itemsize
    return room[start : start + size]


@inline
def quad_values(packed: Array, at: int, slots: Array, first: int, width: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The quad that starts at `packed[at]`, as functions of the `width` slots from `first` on."""
    p = splat(packed, at)
    q = splat(packed, at + 1)
    r = splat(packed, at + 2)
    s = splat(packed, at + 3)
    for slot in range(first, first + width):
        at += QUAD
        x = load(slots, slot)
        p = fma(splat(packed, at), x, p)
        q = fma(splat(packed, at + 1), x, q)
        r = fma(splat(packed, at + 2), x, r)
        s = fma(splat(packed, at + 3), x, s)
    return p, q, r, s
