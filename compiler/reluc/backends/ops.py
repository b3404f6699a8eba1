"""The runtime's array operations as ONNX nodes: running a plan's stages on these writes its graph.

No int64 is computed with, since WebGPU cannot. Positions are int32.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from reluc.backends import columns
from reluc.backends.builder import FEW_INPUTS, INT32, Graph, Tensor
from reluc.backends.leaves import PointsFirst
from reluc.options import Target
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

# onnxruntime shares a wide product among its threads by columns, but a reduction by rows. So a long row is cut into
# parts of about this length. Both are then shared by parts, and each thread reduces what is in its own cache.
CPU_COLUMNS = 384
MOST_FLOAT64_PARTS = 48
TALL = 256  # Rows of a product, beside which one more small product costs nothing.


def float64_columns(pieces: int) -> int:
    """How many of these pieces go into one product in float64, so that the parts are about equal."""
    return math.ceil(pieces / min(math.ceil(pieces / CPU_COLUMNS), MOST_FLOAT64_PARTS))


@dataclass(frozen=True, eq=False)
class OnnxOps:
    """`Ops` for the tensors of one graph. With `for_few_points`, fewer nodes count for more than fewer passes."""

    graph: Graph
    target: Target
    for_few_points: bool
    _leaves: dict[Tensor, PointsFirst] = field(default_factory=dict)

    def constant(self, array: Array) -> Tensor:
        return self.graph.constant(array) if array.dtype.kind == "f" else self.graph.integers(array, array.dtype)

    def one_and(self, X: Tensor) -> Tensor:
        """The points, with a column of ones before them."""
        return self._leaves.setdefault(X, PointsFirst(X)).one_and_x

    def zeros_or_nan(self, X: Tensor, outputs: int = 1, plus: Tensor | None = None) -> Tensor:
        """As [N, outputs], 0 for each finite point and NaN for any other."""
        return self.graph.affine(X, self.graph.constant(np.zeros((self.graph.inputs, outputs))), plus)

    def for_each_point(self, constant: Array, X: Tensor) -> Tensor:
        # Adding a zero for each point repeats the constant, with no need to ask for the number of points.
        zeros = self.zeros_or_nan(X).reshape((1, -1) if constant.ndim == 2 else (1, -1, 1))
        if constant.dtype.kind != "f":
            zeros = zeros.cast(constant.dtype)
        return zeros + self.constant(constant)

    def table(self, X: Tensor, weights: Array) -> Tensor:
        stored = self.constant(weights)
        if weights.ndim == 3:
            return self._tables(X, stored, groups=len(weights), length=weights.shape[2])
        if not self.for_few_points:
            return self.one_and(X) @ stored
        # The runtime takes these parts when it loads the file, which then holds the weights only once.
        return self.graph.affine(X, stored.part(1, len(weights), axis=0), plus=stored.part(0, 1, axis=0))

    def _tables(self, X: Tensor, weights: Tensor, groups: int, length: int) -> Tensor:
        """For weights with three axes. OpenVINO does not repeat the points for each group unless there are four."""
        tables = self.one_and(X) @ weights.reshape((1, groups, -1, length))
        return tables.reshape((groups, -1, length))

    def largest_piece(self, X: Tensor, weights: Array) -> Tensor:
        last_axis = weights.ndim - 1
        if self.target == "gpu":  # CUDA's ReduceMax along a row is several times slower than this.
            return self._max_and_index(self.table(X, weights), last_axis)[0]
        if self.for_few_points or weights.ndim == 3 or weights.shape[1] <= CPU_COLUMNS:
            return self.max(self.table(X, weights), last_axis, keepdims=True)
        if self.graph.precision == "float32":
            return self.max(self.max(self._table_by_parts(X, weights), axis=2, keepdims=True), axis=0)
        # In float64 onnxruntime takes the parts of a product one after another. So each is reduced before the next.
        stored = self.constant(weights)
        pieces = weights.shape[1]
        parts = [stored.part(part.start, part.stop, axis=1) for part in batches(pieces, float64_columns(pieces))]
        return self.graph.op("Max", *[self.max(self.one_and(X) @ part, axis=1, keepdims=True) for part in parts])

    def _table_by_parts(self, X: Tensor, weights: Array) -> Tensor:
        """The table as [parts, n, length], with an even number of parts. Some first pieces fill the last."""
        rows, pieces = weights.shape
        parts = 2 * math.ceil(pieces / (2 * CPU_COLUMNS))
        stored = self.constant(weights)
        if missing := -pieces % parts:
            stored = self.graph.op("Concat", stored, stored.part(0, missing, axis=1), axis=1)
        by_part = stored.reshape((rows, parts, -1)).transpose((1, 0, 2))
        return self._tables(X, by_part, parts, length=(pieces + missing) // parts)

    def product(self, weights: sparse.csr_array, values: Tensor) -> Tensor:
        rows, sources = weights.shape
        if sources <= FEW_INPUTS and rows >= TALL and columns.is_dense(weights):
            # If the values are x transposed, onnxruntime would fold that into the product, and be slow on one point.
            values = self.graph.product(np.eye(sources), values)
        return columns.product(weights, values)

    def take(self, values: Tensor, rows: Tensor) -> Tensor:
        return self.graph.op("Gather", values, rows, axis=0)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return self.graph.op("Concat", *parts, axis=0)

    def transpose(self, values: Tensor, axes: tuple[int, ...]) -> Tensor:
        return values.transpose(axes)

    def max(self, values: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        return self.graph.op("ReduceMax", values, axes=[axis], keepdims=int(keepdims))

    def min(self, values: Tensor, axis: int) -> Tensor:
        return self.graph.op("ReduceMin", values, axes=[axis], keepdims=0)

    def sum(self, values: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        # In our opset this reduction alone takes its axes as an input.
        return self.graph.op("ReduceSum", values, self.graph.integers([axis]), keepdims=int(keepdims))

    def max_and_position(self, values: Tensor, axis: int, length: int) -> tuple[Tensor, Tensor]:
        top, index = self._max_and_index(values, axis)
        return top, self._as_int32(index, length)

    def _max_and_index(self, values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        index = self.graph.op("ArgMax", values, axis=axis)
        return self.graph.op("GatherElements", values, index, axis=axis), index

    def argmin(self, values: Tensor, axis: int, length: int) -> Tensor:
        return self._as_int32(self.graph.op("ArgMin", values, axis=axis), length)

    def _as_int32(self, index: Tensor, length: int) -> Tensor:
        """WebGPU cannot cast an int64, but it can look one up."""
        return self.take(self.graph.integers(np.arange(length), INT32), index)

    def at_least(self, values: Tensor, floor: Array) -> Tensor:
        return self.graph.op("Max", values, self.constant(floor)) if floor.any() else values.relu()

    def minimum(self, left: Tensor, right: Tensor) -> Tensor:
        return self.graph.op("Min", left, right)

    def exp(self, values: Tensor) -> Tensor:
        return self.graph.op("Exp", values)

    def log(self, values: Tensor) -> Tensor:
        return self.graph.op("Log", values)

    def equal(self, left: Tensor, right: Tensor) -> Tensor:
        return self.graph.op("Equal", left, right)

    def where(self, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
        return self.graph.op("Where", condition, if_true, if_false)
