"""What both the compiled solver and its callers need to know. Unlike `parts`, it does not load numba."""

from typing import NamedTuple

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import Float64Matrix, Float64Vector, Int64Vector

MANY_VARIABLES = 16  # With so many, a variable that does not matter may stay at 0. With fewer, points are vertices.
LONG_RANGE = 256  # So many rows are read sooner than they are looked up in a tree.


class RowTree(NamedTuple):
    """A full binary tree over the first rows. Node i has the rows `starts[i]:stops[i]`, and children 2i + 1 and 2i + 2.

    With u = turn @ z - anchors[i], none of its rows is violated by more than
    `peaks[i] + sum(max(least[i] * u, most[i] * u))`, nor at all if that is negative.
    A leaf has at most LONG_RANGE rows.
    """

    starts: Int64Vector
    stops: Int64Vector
    anchors: Float64Matrix
    peaks: Float64Vector
    least: Float64Matrix
    most: Float64Matrix
    turn: Float64Matrix

    def of_rows(self, rows: Array) -> "RowTree":
        """The tree for a table that has only these of the rows, which are sorted."""
        return self._replace(starts=rows.searchsorted(self.starts), stops=rows.searchsorted(self.stops))


NO_TREE = RowTree(
    starts=np.zeros(0, np.int64),
    stops=np.zeros(0, np.int64),
    anchors=np.zeros((0, 0)),
    peaks=np.zeros(0),
    least=np.zeros((0, 0)),
    most=np.zeros((0, 0)),
    turn=np.zeros((0, 0)),
)
