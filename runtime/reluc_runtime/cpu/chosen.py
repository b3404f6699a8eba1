"""Plain outputs, each at the points that chose it, at the cost of its own pieces.

The results are right wherever the value is finite. At a point that is not finite, no piece is, and so no value.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from reluc_runtime.base.ragged import batches, by_key, offsets_of, runs, spans
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.in_numpy import BATCH_VALUES, plain_max, table_starts
from reluc_runtime.cpu.loading import VALUE_WORK, uses_kernels
from reluc_runtime.plain_outputs import NOT_PLAIN, PlainOutputs
from reluc_runtime.staged.ops import VALUE, WINNER, Want

if TYPE_CHECKING:
    from reluc_runtime.cpu.chosen_kernel import ChosenKernel

POINT_WORK = 128  # What the kernel spends on sorting and moving a point, in multiply-adds.
PRODUCT_WORK = 1 << 13  # From so much work on, an output repays a matrix product of its own in numpy.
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
        self._work_per_piece = self._A.shape[1] + VALUE_WORK
        self._transposed: dict[int, tuple[Array, Array]] = {}  # For each group that was used, by its first row.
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
        work = pieces * self._work_per_piece + POINT_WORK * len(X)
        self._work_so_far += work
        if self._kernel_can_count and uses_kernels(self._dtype, self._work_so_far):
            values, rows = self.kernel.run(X, chosen, want is not VALUE, work)
        else:
            values, rows = self._in_numpy(X, chosen)
        return self._wanted(want, values, rows, chosen), values

    @np.errstate(all="ignore")
    def run_one(self, x: Array, want: Want, output: int) -> tuple[Array, Array]:
        """The same for a single point, where each call into numpy counts."""
        slopes, intercepts = self._for_product(output)
        table = x.dot(slopes)
        table += intercepts
        best = table.argmax()
        value = table[best] * self._scale[output] + self._shift[output]
        return self._wanted(want, value, self._starts.item(output) + best, output), value

    def _for_product(self, output: int) -> tuple[Array, Array]:
        """An output's slopes and intercepts. The product is quicker with a column for each piece."""
        start = self._starts.item(output)
        if start not in self._transposed:
            rows = slice(start, start + self._sizes[output])
            self._transposed[start] = (np.ascontiguousarray(self._A[rows].T), self._b[rows])
        return self._transposed[start]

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
        """The values and the winning rows. Outputs with little to do share a table, as a call for each costs more."""
        tops = np.empty(len(X), self._dtype)
        rows = np.empty(len(X), np.int64)
        work = np.bincount(chosen)[chosen] * self._sizes[chosen] * self._work_per_piece  # Of each point's output.
        is_large = work >= PRODUCT_WORK
        for points in self._batches_of_one_output(np.flatnonzero(is_large), chosen):
            tops[points], rows[points] = self._maxima_by_product(X[points], chosen.item(points[0]))
        for points in self._mixed_batches(np.flatnonzero(~is_large), chosen):
            tops[points], rows[points] = self._maxima_by_gathering(X[points], chosen[points])
        return tops * self._scale[chosen] + self._shift[chosen], rows

    def _batches_of_one_output(self, points: Array, chosen: Array) -> Iterator[Array]:
        """These points, so that a batch shares its output and its pieces' values fit in the cache."""
        for output, places in by_key(chosen[points]):
            for batch in batches(len(places), BATCH_VALUES // self._sizes.item(output)):
                yield points[places[batch]]

    def _mixed_batches(self, points: Array, chosen: Array) -> Iterator[Array]:
        """These points, so that the slopes that a batch gathers fit in the cache."""
        slopes_so_far = self._sizes[chosen[points]].cumsum() * self._A.shape[1]
        for start, stop in itertools.pairwise(runs(slopes_so_far // BATCH_VALUES).tolist()):
            yield points[start:stop]

    def _maxima_by_product(self, X: Array, output: int) -> tuple[Array, Array]:
        slopes, intercepts = self._for_product(output)
        tops, best = plain_max(X, slopes, intercepts, table_starts(len(X), len(intercepts)))
        return tops[:, 0], self._starts.item(output) + best[:, 0]

    def _maxima_by_gathering(self, X: Array, chosen: Array) -> tuple[Array, Array]:
        """From a ragged table, in which each point has an entry for each piece of its output."""
        sizes = self._sizes[chosen]
        rows = spans(self._starts[chosen], sizes)
        table = np.einsum("ij,ij->i", self._A.take(rows, axis=0), X.repeat(sizes, axis=0))
        table += self._b[rows]
        starts = offsets_of(sizes)[:-1]
        tops = np.maximum.reduceat(table, starts)
        last_row = len(self._b) - 1
        return tops, np.minimum.reduceat(np.where(table < tops.repeat(sizes), last_row, rows), starts)
