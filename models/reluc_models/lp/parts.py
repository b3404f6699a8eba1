"""What the compiled parts of the solver share. See `simplex` for the method."""

from typing import NamedTuple

import numba
from numba.extending import register_jitable

from reluc_runtime.base.types import Array

SIDE = -1  # In place of a row's number: a side of the box.
NONE = -1  # In place of a position: there is none.

# Marks a step whose source is pasted into its caller, which compiles sooner than an `inline` function for each. Like
# the function that it lands in, a step counts no references to its arrays, and cannot allocate one.
step = numba.njit(inline="always")


class Problem(NamedTuple):
    columns: Array  # G transposed, so that a scan reads memory in order.
    h: Array
    starts: Array  # Its rows are `starts[i]:stops[i]`, for each i.
    stops: Array
    c: Array
    lo: Array
    hi: Array
    floor: float


@register_jitable(forceinline=True, _nrt=False, no_cfunc_wrapper=True, fastmath={"reassoc", "contract"})
def dot(a: Array, b: Array) -> float:
    """The sum may be taken in any order, so that it vectorises."""
    total = 0.0
    for k in range(len(b)):
        total += a[k] * b[k]
    return total
