"""The max of bare pieces, for algorithms whose pieces change too often to be worth an envelope."""

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.in_numpy import plain_max, table_starts
from reluc_runtime.cpu.loading import VALUE_WORK, uses_kernels
from reluc_runtime.plan import Head, Plan


def best_pieces(A: Array, b: Array, X: Array) -> tuple[Array, Array]:
    """The max of the pieces `A @ x + b` at each of some finite float64 points, and the row that gives it."""
    pieces, inputs = A.shape
    if not uses_kernels(X.dtype, len(X) * pieces * (inputs + VALUE_WORK)):
        values, rows = plain_max(X, np.ascontiguousarray(A).T, b, table_starts(len(X), pieces))
        return values[:, 0], rows[:, 0]

    from reluc_runtime.cpu.kernel import Kernel

    head = Head(A=A, b=b, offsets=np.array([0, pieces]), numbers=np.arange(pieces), tau=None)
    columns, _ = Kernel(Plan.of_head(head), X.dtype).values_and_winners(np.ascontiguousarray(X))
    values, rows = columns.T
    return values, rows.astype(np.int64)
