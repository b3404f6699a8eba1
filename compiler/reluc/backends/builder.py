"""Building an ONNX graph, node by node. Every form is written with this, and writing.py makes a file of it.

>>> graph = Graph(inputs=2, precision="float32")
>>> hidden = (graph.x @ graph.constant([[1.0], [-1.0]])).relu()
>>> graph.add_output(Output("y", (1,), graph.dtype), hidden + graph.constant(3.0))
>>> for node in graph.nodes:
...     print(f"{node.output[0]} = {node.op_type}({', '.join(node.input)})")
MatMul_2_0 = MatMul(x, c_1)
Relu_3_0 = Relu(MatMul_2_0)
y = Add(Relu_3_0, c_4)
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper
from scipy import sparse

from reluc_models.io.onnx.own import needed_nodes, tensors_read
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array, Numbers, Precision

INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FEW_INPUTS = 16  # Up to so many, a product costs little more than writing its result.
MOST_IN_FLOAT = 1 << 24  # A float32 holds every whole number up to this.

Attribute: TypeAlias = int | float | Sequence[int] | onnx.TensorProto | onnx.GraphProto
DenseOrSparse = TypeVar("DenseOrSparse", Array, sparse.csr_array)


class Output(NamedTuple):
    """An output of a graph."""

    name: str
    shape: tuple[int, ...]  # For one point. The tensor has one more axis in front, for the points.
    dtype: np.dtype


def declaration(name: str, dtype: np.dtype, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    """The type and shape of an input or an output. An axis whose size varies has a name, or None."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of a graph. Each operation on it adds a node to that graph, and returns the node's result."""

    graph: "Graph"
    name: str

    def __add__(self, other: "Tensor") -> "Tensor":
        return self.graph.op("Add", self, other)

    def __sub__(self, other: "Tensor") -> "Tensor":
        return self.graph.op("Sub", self, other)

    def __mul__(self, other: "Tensor") -> "Tensor":
        return self.graph.op("Mul", self, other)

    def __truediv__(self, other: "Tensor") -> "Tensor":
        """Between integers, this drops the remainder."""
        return self.graph.op("Div", self, other)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self.graph.op("MatMul", self, other)

    def __neg__(self) -> "Tensor":
        return self.graph.op("Neg", self)

    def relu(self) -> "Tensor":
        return self.graph.op("Relu", self)

    def reshape(self, shape: tuple[int, ...]) -> "Tensor":
        return self.graph.op("Reshape", self, self.graph.integers(shape))

    def transpose(self, axes: tuple[int, ...] = (1, 0)) -> "Tensor":
        return self.graph.op("Transpose", self, perm=axes)

    def part(self, start: int, stop: int, axis: int) -> "Tensor":
        return self.slice(self.graph.integers([start], INT32), self.graph.integers([stop], INT32), axis)

    def slice(self, start: "Tensor", stop: "Tensor", axis: int) -> "Tensor":
        """The part `start:stop` along an axis. Each end is a tensor of one int32."""
        return self.graph.op("Slice", self, start, stop, self.graph.integers([axis], INT32))

    def halves(self, axis: int) -> list["Tensor"]:
        return self.graph.node("Split", [self], outputs=2, axis=axis)

    def cast(self, dtype: np.dtype) -> "Tensor":
        return self.graph.op("Cast", self, to=helper.np_dtype_to_tensor_dtype(dtype))


class Graph:
    """Nodes and constants over an input `x` of shape [N, inputs], where N is the number of points."""

    def __init__(self, inputs: int, precision: Precision) -> None:
        self.inputs = inputs
        self.precision = precision
        self.dtype = np.dtype(precision)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.outputs: list[onnx.ValueInfoProto] = []
        # The most values that any one tensor holds for each point. It goes into the file's metadata, so that `load`
        # knows how many points it can run at a time in bounded memory.
        self.widest = inputs
        self.is_guarded = False  # Whether it gives NaN outside its domain.
        self._names_given = 0
        self._prefix = ""
        self._shared: dict[tuple[str, str, tuple[int, ...], bytes], Tensor] = {}

    @property
    def x(self) -> Tensor:
        return Tensor(self, "x")

    def new_name(self, stem: str) -> str:
        self._names_given += 1
        return f"{self._prefix}{stem}_{self._names_given}"

    @contextlib.contextmanager
    def naming(self, prefix: str) -> Iterator[None]:
        """Put a prefix on the names of the nodes and constants that the block adds."""
        self._prefix = prefix
        yield
        self._prefix = ""

    def note_width(self, width: int) -> None:
        """Note that some tensor holds so many values for each point."""
        self.widest = max(self.widest, width)

    def rounded(self, values: DenseOrSparse) -> DenseOrSparse:
        """The values in the graph's floating-point type."""
        try:
            with np.errstate(over="raise"):
                return values.astype(self.dtype, copy=False)
        except FloatingPointError:
            raise Error('a weight is too large for float32; export with dtype="float64"') from None

    def constant(self, values: Numbers) -> Tensor:
        """A constant in the graph's floating-point type."""
        return self._stored(self.rounded(np.asarray(values, order="C")))

    def integers(self, values: int | Sequence[int] | Array, dtype: np.dtype = INT64) -> Tensor:
        """A constant of integers."""
        return self._stored(np.asarray(values, dtype, order="C"))

    def _stored(self, array: Array) -> Tensor:
        """A constant is stored once, however often it is used. A guard has its own, so that it can be taken out."""
        key = (self._prefix, array.dtype.name, array.shape, hashlib.sha256(array.data).digest())
        if key not in self._shared:
            self._shared[key] = self.unshared_constant(array)
        return self._shared[key]

    def unshared_constant(self, array: Array) -> Tensor:
        """A new constant, as it is."""
        name = self.new_name("c")
        self.constants[name] = array
        return Tensor(self, name)

    def node(self, operator: str, inputs: Sequence[Tensor], outputs: int, **attributes: Attribute) -> list[Tensor]:
        """Add a node with any number of outputs."""
        name = self.new_name(operator)
        output_names = [f"{name}_{i}" for i in range(outputs)]
        node = helper.make_node(operator, [tensor.name for tensor in inputs], output_names, name=name)
        for key in sorted(attributes):
            node.attribute.append(helper.make_attribute(key, attributes[key]))
        self.nodes.append(node)
        return [Tensor(self, output) for output in output_names]

    def op(self, operator: str, *inputs: Tensor, **attributes: Attribute) -> Tensor:
        """Add a node with one output."""
        return self.node(operator, inputs, 1, **attributes)[0]

    def affine(self, left: Tensor, right: Tensor, plus: Tensor | None = None) -> Tensor:
        """`left @ right + plus`, for matrices. In float64 it is not one Gemm, since tract cannot load that."""
        if self.precision == "float32":
            return self.op("Gemm", left, right, *([] if plus is None else [plus]))
        return left @ right if plus is None else left @ right + plus

    def product(self, matrix: Array, columns: Tensor, plus: Tensor | None = None) -> Tensor:
        """`matrix @ columns + plus`, for a constant matrix."""
        if self.precision == "float32" and matrix.shape[1] <= FEW_INPUTS < len(matrix):
            # For one point, a runtime reads such short rows more quickly if they are stored as columns.
            return self.op("Gemm", self.constant(matrix.T), columns, *([] if plus is None else [plus]), transA=1)
        return self.affine(self.constant(matrix), columns, plus)

    def subgraph(
        self, inputs: Sequence[onnx.ValueInfoProto], build: Callable[[], Sequence[Tensor]], outputs: Sequence[Output]
    ) -> onnx.GraphProto:
        """The nodes that `build` adds, as the body of a Scan or a branch of an If. It returns the `outputs`.

        A subgraph may use any tensor of the graph around it, so its constants stay in this graph.
        """
        outer_nodes = self.nodes
        self.nodes = []
        results = build()
        inner_nodes = needed_nodes(self.nodes, [result.name for result in results])
        self.nodes = outer_nodes
        declared = [
            declaration(result.name, output.dtype, [None, *output.shape]) for result, output in zip(results, outputs)
        ]
        return helper.make_graph(inner_nodes, self.new_name("body"), inputs, declared)

    def add_output(self, output: Output, tensor: Tensor) -> None:
        """Make a node's result an output. ONNX knows an output only by its name, so the tensor is renamed."""

        def renamed(names: Sequence[str]) -> list[str]:
            return [output.name if name == tensor.name else name for name in names]

        for node in reversed(self.nodes):
            node.input[:] = renamed(node.input)
            if tensor.name in node.output:
                node.output[:] = renamed(node.output)
                break  # No earlier node can use it.
        self.outputs.append(declaration(output.name, output.dtype, ["N", *output.shape]))

    def trim(self) -> None:
        """Drop the nodes and constants that no output needs. onnxruntime warns of such a constant at every load."""
        self.nodes = needed_nodes(self.nodes, [output.name for output in self.outputs])
        read = {name for node in self.nodes for name in tensors_read(node)}
        self.constants = {name: array for name, array in self.constants.items() if name in read}
