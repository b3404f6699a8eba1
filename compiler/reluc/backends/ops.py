"""The runtime's array operations as ONNX nodes: running a plan's stages on these writes its graph."""

from typing import Any

from onnx import TensorProto

from reluc.backends.builder import Graph
from reluc.backends.columns import product
from reluc_runtime.base.types import Array

OPERATORS = {
    "argmax": "ArgMax",
    "argmin": "ArgMin",
    "concat": "Concat",
    "exp": "Exp",
    "log": "Log",
    "matmul": "MatMul",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "permute_dims": "Transpose",
    "sum": "ReduceSum",
    "take": "Gather",
    "where": "Where",
}


class Tensor:
    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def then(self, op: str, *others: "Tensor | str", **attributes: Any) -> "Tensor":
        names = (other if isinstance(other, str) else other.name for other in others)
        return Tensor(self.graph, self.graph.op(op, self.name, *names, **attributes))

    def __add__(self, other: "Tensor | str") -> "Tensor":
        return self.then("Add", other)

    def __sub__(self, other: "Tensor | str") -> "Tensor":
        return self.then("Sub", other)

    def __mul__(self, other: "Tensor | str") -> "Tensor":
        return self.then("Mul", other)

    def __truediv__(self, other: "Tensor | str") -> "Tensor":
        return self.then("Div", other)

    def __eq__(self, other: Any) -> Any:
        return self.then("Equal", other)

    def reshape(self, shape: tuple[int, ...]) -> "Tensor":
        return self.then("Reshape", self.graph.integers(shape))


class OnnxOps:
    """With `homogeneous`, which is (X, 1), a table is one product. Gemm needs a further pass to spread the bias."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.homogeneous: Tensor | None = None
        self._constants: dict[int, Tensor] = {}

    def constant(self, array: Array) -> Tensor:
        if id(array) not in self._constants:
            name = self.graph.constant(array, None if array.dtype.kind == "f" else array.dtype)
            self._constants[id(array)] = Tensor(self.graph, name)
        return self._constants[id(array)]

    def apply(self, name: str, *args: Any, **options: Any) -> Tensor:
        if name == "permute_dims":
            args, options = args[:1], {"perm": args[1]}
        elif name in ("max", "min", "sum", "argmax", "argmin"):
            axis, options = options["axis"], {"keepdims": int(options.get("keepdims", False))}
            args += (self.graph.integers([axis]),) if name == "sum" else ()
            options |= {"axes": [axis]} if name in ("max", "min") else {} if name == "sum" else {"axis": axis}
        first, *others = args[0] if name == "concat" else args
        return first.then(OPERATORS[name], *others, **options)

    def product(self, weights: Any, values: Tensor) -> Tensor:
        return Tensor(self.graph, product(self.graph, weights, values.name))

    def table(self, X: Tensor, weights: Array) -> Tensor:
        if self.homogeneous:
            return self.homogeneous.then("MatMul", self.constant(weights))
        # The runtime folds these slices when it loads the file, which then holds the weights only once.
        integers = self.graph.integers
        parts = (
            self.constant(weights).then("Slice", integers([a]), integers([b])) for a, b in ((0, -1), (-1, len(weights)))
        )
        return X.then("Gemm", *parts)

    def zeros(self, X: Tensor) -> Tensor:
        """[N, 1]: NaN for a point that is not finite, else 0."""
        return self.apply("sum", X * self.graph.constant(0.0), axis=1, keepdims=True)

    def broadcast(self, constant: Array, X: Tensor) -> Tensor:
        zeros = self.zeros(X).reshape((1, -1, 1)[: constant.ndim])
        return (zeros if constant.dtype.kind == "f" else zeros.then("Cast", to=TensorProto.INT64)) + self.constant(
            constant
        )
