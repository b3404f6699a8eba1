"""The compiled network."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reluc.lower.trees import Trees
from reluc.report import Report, describe
from reluc.source import Source
from reluc_models.envelope import Envelope
from reluc_runtime.base.arguments import as_points, as_result
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Sparse layers with a ReLU after all but the last, equal to `envelope` on `domain`."""

    source: Source
    trees: Trees
    matrices: list[Any]  # Each over (1, the layer before).
    unit_bound: int
    depth_bound: int

    def __repr__(self) -> str:
        return f"<Network: {self.units} units, depth {self.depth}>"

    @property
    def envelope(self) -> Envelope:
        return self.source.envelope

    @property
    def domain(self) -> Box:
        return self.source.domain

    @property
    def widths(self) -> list[int]:
        """The units in each hidden layer."""
        return [matrix.shape[0] for matrix in self.matrices[:-1]]

    @property
    def units(self) -> int:
        return sum(self.widths)

    @property
    def depth(self) -> int:
        return len(self.matrices) - 1

    @property
    def error_bound(self) -> float:
        return self.envelope.error_bound

    @functools.cached_property
    def layers(self) -> list[tuple[Any, Array]]:
        """Each layer's weights, as a scipy sparse array of shape (out, in), and its bias."""
        return [(matrix[:, 1:], matrix @ np.eye(1, matrix.shape[1])[0]) for matrix in self.matrices]

    def __call__(self, X: Any) -> Any:
        """Run the layers in float64. Refuses points outside the domain."""
        points, single = as_points(X, self.envelope.inputs)
        if not self.domain.everywhere:
            self.domain.require(points)
        result = np.empty((len(points), self.envelope.size))
        for rows in batches(len(points), max(8, BATCH_VALUES // max([points.shape[1], *self.widths]))):
            values = np.ascontiguousarray(points[rows].T, np.float64)
            for depth, (weights, bias) in enumerate(self.layers):
                values = weights @ (np.maximum(values, 0, out=values) if depth else values)
                values += bias[:, None]
            result[rows] = values.T
        result[np.isnan(points).any(axis=1)] = np.nan
        return as_result(result, single)

    def report(self) -> Report:
        return replace(
            describe(self.source),
            units=self.units,
            depth=self.depth,
            widths=self.widths,
            nonzeros=sum(int(np.count_nonzero(matrix.indices)) for matrix in self.matrices),
            unit_bound=self.unit_bound,
            depth_bound=self.depth_bound,
        )

    def to_torch(self) -> Any:
        """The layers as a float64 `torch.nn.Module`, with a parameter for each nonzero weight."""
        from reluc_runtime.base.optional import require

        require("torch", "to_torch()")
        from reluc.backends.torch import SparseNetwork

        return SparseNetwork(self.layers)

    def to_networkx(self) -> Any:
        """A node (layer, index) for each input, unit and output, and a weighted edge for each nonzero weight."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(((0, i) for i in range(self.envelope.inputs)), layer=0, kind="input")
        for layer, (weights, bias) in enumerate(self.layers, 1):
            kind, edges = "relu" if layer <= self.depth else "output", weights.tocoo()
            graph.add_nodes_from(
                (((layer, i), {"bias": b}) for i, b in enumerate(bias.tolist())), layer=layer, kind=kind
            )
            triplets = zip(edges.col.tolist(), edges.row.tolist(), edges.data.tolist())
            graph.add_weighted_edges_from(((layer - 1, j), (layer, i), weight) for j, i, weight in triplets)
        return graph
