"""Plain outputs, each at the points that chose it, at the cost of its own pieces.

The results are right wherever the value is finite. At a point that is not finite, no piece is, and so no value.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np

from reluc_runtime.base.ragged import offsets_of, runs, spans
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.in_numpy import BATCH_VALUES
from reluc_runtime.cpu.loading import VALUE_WORK, uses_kernels
from reluc_runtime.plain_outputs import NOT_PLAIN, PlainOutputs
from reluc_runtime.staged.ops import VALUE, WINNER, Want

if TYPE_CHECKING:
    from reluc_runtime.cpu.chosen_kernel import ChosenKernel

GATHER_WORK = 8  # What numpy spends on copying a slope for a point, in multiply-adds.
POINT_WORK = 128  # What the kernel spends on sorting and moving a point.
SAMPLE = 256  # So many points tell how much work a call is.


class ChosenPieces:
    """Plain outputs in one type."""

    def __init__(self, plain: PlainOutputs, dtype: np.dtype) -> None:
        self.is_plain = plain.group != NOT_PLAIN
        self.all_are_plain = bool(self.is_plain.all())
        self._plain = plain
        self._dtype = dtype
        self._A = plain.pieces.A.astype(dtype, copy=False)
        self._b = plain.pieces.b.astype(dtype, copy=False)
        self._scale = plain.scale.astype(dtype)
        self._shift = plain.shift.astype(dtype)
        self._starts = plain.pieces.offsets[plain.group]
        self._sizes = np.diff(plain.pieces.offsets)[plain.group]
        self._for_one_point: dict[int, tuple[Array, Array]] = {}  # For each group that was used, by its first row.
        self._kernel_can_count = self._sizes.max() < 2 ** np.finfo(dtype).nmant
        self._work_so_far = 0  # Many small calls repay loading the kernel as well as one large call does.

    @functools.cached_property
    def kernel(self) -> "ChosenKernel":
        from reluc_runtime.cpu.chosen_kernel import ChosenKernel

        return ChosenKernel(self._plain, self._dtype)

    def run(self, X: Array, want: Want, chosen: Array) -> tuple[Array, Array]:
        """What is wanted at one point or more, and their values."""
        sample = self._sizes[chosen[:: 1 + len(X) // SAMPLE]]
        pieces = int(sample.sum()) * len(X) // len(sample)
        work = pieces * (X.shape[1] + VALUE_WORK) + POINT_WORK * len(X)
        self._work_so_far += GATHER_WORK * work
        if self._kernel_can_count and uses_kernels(self._dtype, self._work_so_far):
            values, rows = self.kernel.run(X, chosen, want is not VALUE, work)
        else:
            values, rows = self._in_numpy(X, chosen)
        return self._wanted(want, values, rows, chosen), values

    @np.errstate(all="ignore")
    def run_one(self, x: Array, want: Want, output: int) -> tuple[Array, Array]:
        """The same for a single point, where each call into numpy counts."""
        start = self._starts.item(output)
        slopes, intercepts = self._for_one_point.get(start) or self._keep_for_one_point(start, self._sizes[output])
        table = x.dot(slopes)
        table += intercepts
        best = table.argmax()
        value = table[best] * self._scale[output] + self._shift[output]
        return self._wanted(want, value, start + best, output), value

    def _keep_for_one_point(self, start: int, size: int) -> tuple[Array, Array]:
        """A group's slopes and intercepts. The product is quicker with a column for each piece."""
        rows = slice(start, start + size)
        self._for_one_point[start] = (np.ascontiguousarray(self._A[rows].T), self._b[rows])
        return self._for_one_point[start]

    def _wanted(self, want: Want, values: Array, rows: Array | np.intp, chosen: Array | int) -> Array:
        if want is VALUE:
            return values
        if want is WINNER:
            return self._plain.pieces.numbers[rows]
        slopes = self._A.take(rows, axis=0)
        slopes *= self._scale[chosen, None]
        slopes += 0  # A min's slope of 0 would show as -0.
        return slopes

    @np.errstate(all="ignore")
    def _in_numpy(self, X: Array, chosen: Array) -> tuple[Array, Array]:
        """The values and the winning rows, in batches whose pieces fit in the cache."""
        tops = np.empty(len(X), self._dtype)
        rows = np.empty(len(X), np.int64)
        bounds = runs(self._sizes[chosen].cumsum() * X.shape[1] // BATCH_VALUES).tolist()
        for batch in map(slice, bounds[:-1], bounds[1:]):
            tops[batch], rows[batch] = self._maxima(X[batch], chosen[batch])
        return tops * self._scale[chosen] + self._shift[chosen], rows

    def _maxima(self, X: Array, chosen: Array) -> tuple[Array, Array]:
        """From a ragged table, in which each point has an entry for each piece of its output."""
        sizes = self._sizes[chosen]
        rows = spans(self._starts[chosen], sizes)
        table = np.einsum("ij,ij->i", self._A.take(rows, axis=0), X.repeat(sizes, axis=0))
        table += self._b[rows]
        starts = offsets_of(sizes)[:-1]
        tops = np.maximum.reduceat(table, starts)
        last_row = len(self._b) - 1
        return tops, np.minimum.reduceat(np.where(table < tops.repeat(sizes), last_row, rows), starts)
