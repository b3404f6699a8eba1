"""The compiled network."""

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
from scipy import sparse

from reluc.checks.accuracy import assess
from reluc.checks.allowance import TOLERANCE
from reluc.lower.trees import Trees
from reluc.report import Report, describe
from reluc.source import Source
from reluc_models.envelope import Envelope
from reluc_models.ir.program import Program
from reluc_runtime.base.arguments import as_points, as_result
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import CheckFailed, Error, ensure
from reluc_runtime.base.labels import by_name
from reluc_runtime.base.optional import require
from reluc_runtime.base.printing import input_labels, listing, sum_text
from reluc_runtime.base.ragged import batches, offsets_of
from reluc_runtime.base.types import Array, Points
from reluc_runtime.cpu.layers import LayersAtOnePoint
from reluc_runtime.reach import Reach

if TYPE_CHECKING:
    import networkx
    import torch

    from reluc.backends.torch import SparseNetwork

GIB = 1 << 30
MOST_DENSE_BYTES = 3 * GIB
BATCH_VALUES = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Sparse layers with a ReLU after all but the last, equal to `envelope` on `domain`. `compile` makes one.

    Printed, it lists its units: `h2_0` is unit 0 of hidden layer 2.

    Attributes:
        trees: The comparisons that it was built from. They print too.
        unit_bound: The most units that its envelope may take.
        depth_bound: The most hidden layers.

    >>> print(reluc.compile(reluc.parse("max(x, 1)")))
    h1_0 = relu(-1 + x)
    output 0 = 1 + h1_0
    """

    source: Source
    program: Program  # What was paired into the trees.
    trees: Trees
    matrices: list[sparse.csr_array]  # Each is over (1, the layer before), so its column 0 is its bias.
    unit_bound: int
    depth_bound: int
    optimize: bool
    is_shallow: bool  # Whether its trees are those of the shallow form.

    @property
    def envelope(self) -> Envelope:
        """The function that it equals."""
        return self.source.envelope

    @property
    def domain(self) -> Box:
        """Where it equals that function. Its `lo` and `hi` are infinite where it is open."""
        return self.source.domain

    @property
    def widths(self) -> list[int]:
        """The units in each hidden layer."""
        return [matrix.shape[0] for matrix in self.matrices[:-1]]

    @property
    def units(self) -> int:
        """The ReLUs in all the hidden layers."""
        return sum(self.widths)

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.matrices) - 1

    @property
    def error_bound(self) -> float:
        """How far the envelope may be from the function that it stands for. Compiling adds nothing to that."""
        return self.envelope.error_bound

    @functools.cached_property
    def layers(self) -> list[tuple[sparse.csr_array, Array]]:
        """Each layer's weights, as a scipy sparse array of shape (out, in), and its bias."""
        return [(matrix[:, 1:], matrix @ np.eye(1, matrix.shape[1])[0]) for matrix in self.matrices]

    def __call__(self, X: Points) -> Array:
        """Run the layers in float64. It takes points as the envelope's `f(X)` does, and gives the same shapes.

        It refuses a point outside the domain, and one so far out that rounding may have spoilt its value.

        >>> reluc.compile(reluc.parse("max(x, y)"))([[1, 2], [5, 3]])
        array([2., 5.])
        """
        inputs = self.envelope.inputs
        points, single = as_points(by_name(X, self.envelope.named_inputs, inputs), inputs)
        if not self.domain.everywhere:
            self.domain.require(points)
        result = self._at_one_point.run(points) if len(points) == 1 else None
        if result is None:
            result = self.run_unchecked(points)
        self._reach.require(points, result)
        return as_result(result, single)

    def run_unchecked(self, points: Array) -> Array:
        """The layers alone, from (n, inputs) `points` to (n, outputs). Nothing is refused, so values may be wrong.

        >>> reluc.compile(reluc.parse("max(x, y)")).run_unchecked(np.array([[1.0, 2.0]]))
        array([[2.]])
        """
        result = np.empty((len(points), self.envelope.size))
        widest = max([points.shape[1], *self.widths])
        for rows in batches(len(points), max(8, BATCH_VALUES // widest)):
            values = np.ascontiguousarray(points[rows].T, np.float64)
            for i, (weights, bias) in enumerate(self.layers):
                values = weights @ values
                values += bias[:, None]
                if i < self.depth:
                    np.maximum(values, 0, out=values)
            result[rows] = values.T
        result[np.isnan(points).any(axis=1)] = np.nan
        return result

    @functools.cached_property
    def _at_one_point(self) -> LayersAtOnePoint:
        return LayersAtOnePoint(self.layers)

    @functools.cached_property
    def _reach(self) -> Reach:
        accuracy = assess(self.source, "float64", TOLERANCE, self.trees, self.is_shallow)
        if worst := accuracy.worst_rounding(only_natural=True):
            raise CheckFailed(f"even in float64 these layers may round by {worst}; evaluate the envelope itself")
        return accuracy.reach(accuracy.natural)

    def report(self) -> Report:
        """Its size and depth, beside their bounds.

        >>> reluc.compile(reluc.parse("max(x, y)")).report().units
        3
        """
        return replace(
            describe(self.source),
            units=self.units,
            depth=self.depth,
            widths=self.widths,
            nonzeros=sum(int(np.count_nonzero(matrix.indices)) for matrix in self.matrices),  # All but column 0.
            unit_bound=self.unit_bound,
            depth_bound=self.depth_bound,
        )

    @overload
    def to_torch(self, dense: Literal[False] = False) -> "SparseNetwork": ...
    @overload
    def to_torch(self, dense: bool) -> "torch.nn.Module": ...
    def to_torch(self, dense: bool = False) -> "torch.nn.Module":
        """The layers as a float64 `torch.nn.Module`, with a parameter for each nonzero weight.

        It refuses the points that the network does. Its `to_envelope()` gives an envelope with the same domain.

        Args:
            dense: Give instead a plain `Sequential` of `Linear` and `ReLU`, for tools such as auto_LiRPA. It maps
                (n, inputs) to (n, outputs). Like a `dense` file it tests no point, so keep to the network's domain.

        >>> import torch
        >>> net = reluc.compile(reluc.parse("max(x, y)"))
        >>> net.to_torch()(torch.tensor([1.0, 2.0])).item()
        2.0
        >>> net.to_torch(dense=True).float()(torch.tensor([[1.0, 2.0]])).tolist()
        [[2.0]]
        """
        require("torch", "to_torch()")
        from reluc.backends.torch import SparseNetwork, dense_sequential

        reach = self._reach  # It refuses layers that even float64 cannot hold.
        if not dense:
            return SparseNetwork(self.layers, self.source.limited, reach)
        require_room_if_dense(self, np.dtype(np.float64), "leave dense=True out")
        return dense_sequential(self.layers)

    def to_networkx(self) -> "networkx.DiGraph":
        """A node (layer, index) for each input, unit and output, and a weighted edge for each nonzero weight.

        >>> list(reluc.compile(reluc.parse("max(x, 0)")).to_networkx().edges)
        [((0, 0), (1, 0)), ((1, 0), (2, 0))]
        """
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(((0, i) for i in range(self.envelope.inputs)), layer=0, kind="input")
        for layer, (weights, bias) in enumerate(self.layers, 1):
            nodes = (((layer, i), {"bias": b}) for i, b in enumerate(bias.tolist()))
            graph.add_nodes_from(nodes, layer=layer, kind="relu" if layer <= self.depth else "output")
            edges = weights.tocoo()
            triplets = zip(edges.col.tolist(), edges.row.tolist(), edges.data.tolist())
            graph.add_weighted_edges_from(((layer - 1, j), (layer, i), weight) for j, i, weight in triplets)
        return graph

    def __repr__(self) -> str:
        return f"<Network: {self.units} units, depth {self.depth}>"

    def __str__(self) -> str:
        inputs = input_labels(self.envelope.named_inputs, self.envelope.inputs)
        first_line = offsets_of([matrix.shape[0] for matrix in self.matrices])

        def line(number: int) -> str:
            layer = int(first_line.searchsorted(number, "right")) - 1
            unit = number - first_line[layer]
            row = self.matrices[layer][[unit]].toarray()[0]
            used = row[1:].nonzero()[0]
            names = [f"h{layer}_{i}" if layer else inputs[i] for i in used]
            total = sum_text(row[0], row[1 + used], names)
            return f"h{layer + 1}_{unit} = relu({total})" if layer < self.depth else f"output {unit} = {total}"

        return listing(int(first_line[-1]), line)

    def validate(self) -> None:
        """Check that the layers fit one another, the envelope and the trees. Raises AssertionError if not.

        >>> reluc.compile(reluc.parse("max(x, y)")).validate()
        """
        self.trees.validate()
        sizes = [self.envelope.inputs, *self.widths, self.envelope.size]
        shapes = [(after, 1 + before) for before, after in zip(sizes, sizes[1:])]
        ensure([matrix.shape for matrix in self.matrices] == shapes, "each layer reads a constant and the layer before")
        ensure(self.depth == self.trees.depth, "there is a hidden layer for each level of the trees")
        ensure(all(self.widths), "no hidden layer is empty")
        ensure(self.units >= len(self.trees.comparisons), "each comparison has a unit")
        ensure(all(matrix.data.all() for matrix in self.matrices), "a layer stores no zeros")


def dense_weights(net: Network) -> int:
    """How many weights and biases the layers have, zeros and all."""
    return sum(math.prod(matrix.shape) for matrix in net.matrices)


def require_room_if_dense(net: Network, dtype: np.dtype, remedy: str) -> None:
    size = dense_weights(net) * dtype.itemsize
    if size > MOST_DENSE_BYTES:
        raise Error(
            f"the dense form of these {net.units:,} units would take {size / GIB:,.1f} GiB, past the limit of "
            f"{MOST_DENSE_BYTES // GIB} GiB; {remedy}"
        )
