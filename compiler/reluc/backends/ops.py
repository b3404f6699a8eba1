"""The runtime's array operations as ONNX nodes: running a plan's stages on these writes its graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import sparse

from reluc.backends import columns
from reluc.backends.builder import Graph, Tensor
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class OnnxOps:
    """`Ops` for the tensors of one graph."""

    graph: Graph
    # The points with a column of ones after them, if the caller has that. A table is then one product, whereas Gemm
    # needs a further pass to spread the bias.
    x_and_one: Tensor | None = None

    def constant(self, array: Array) -> Tensor:
        return self.graph.shared_constant(array)

    def zeros_or_nan(self, X: Tensor) -> Tensor:
        """A column, [N, 1], with 0 for each finite point and NaN for any other."""
        return self.sum(X * self.graph.constant(0.0), axis=1, keepdims=True)

    def for_each_point(self, constant: Array, X: Tensor) -> Tensor:
        # Adding a zero for each point repeats the constant, with no need to ask for the number of points.
        zeros = self.zeros_or_nan(X).reshape((1, -1) if constant.ndim == 2 else (1, -1, 1))
        if constant.dtype.kind != "f":
            zeros = zeros.as_integers()
        return zeros + self.constant(constant)

    def table(self, X: Tensor, weights: Array) -> Tensor:
        graph = self.graph
        stored = self.constant(weights)
        if self.x_and_one is not None:
            return self.x_and_one @ stored
        # The runtime takes these slices when it loads the file, which then holds the weights only once.
        slopes = graph.op("Slice", stored, graph.integers([0]), graph.integers([-1]))
        bias = graph.op("Slice", stored, graph.integers([-1]), graph.integers([len(weights)]))
        return graph.op("Gemm", X, slopes, bias)

    def product(self, weights: sparse.csr_array, values: Tensor) -> Tensor:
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

    def argmax(self, values: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        return self.graph.op("ArgMax", values, axis=axis, keepdims=int(keepdims))

    def argmin(self, values: Tensor, axis: int) -> Tensor:
        return self.graph.op("ArgMin", values, axis=axis, keepdims=0)

    def exp(self, values: Tensor) -> Tensor:
        return self.graph.op("Exp", values)

    def log(self, values: Tensor) -> Tensor:
        return self.graph.op("Log", values)

    def equal(self, left: Tensor, right: Tensor) -> Tensor:
        return self.graph.op("Equal", left, right)

    def where(self, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
        return self.graph.op("Where", condition, if_true, if_false)
