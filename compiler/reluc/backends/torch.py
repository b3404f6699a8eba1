"""A network's layers as a torch module."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from scipy import sparse

from reluc_models import builders
from reluc_models.envelope import Envelope
from reluc_models.metadata import Metadata, precision_name
from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.types import Array
from reluc_runtime.modules import PointsModule


class SparseLinear(torch.nn.Module):
    """An affine map that stores only its nonzero weights. It maps (in, points) to (out, points).

    Weight i leads from value `columns[i]` to value `rows[i]`.
    """

    def __init__(self, weights: sparse.csr_array, bias: Array) -> None:
        super().__init__()
        entries = weights.tocoo()
        self.register_buffer("rows", torch.tensor(entries.row, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor(entries.col, dtype=torch.int64))
        self.weight = torch.nn.Parameter(torch.tensor(entries.data))
        self.bias = torch.nn.Parameter(torch.tensor(bias))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        # For each i: result[rows[i]] += weight[i] * values[columns[i]].
        terms = self.weight[:, None] * values.index_select(0, self.columns)
        bias = self.bias[:, None].expand(-1, values.shape[1])
        return bias.index_add(0, self.rows, terms)

    def after(self, f: Envelope) -> Envelope:
        """This map, with its weights as they are now, applied to an envelope's outputs."""
        places = (real(self.rows, "rows"), real(self.columns, "columns"))
        weights = sparse.csr_array((finite(self.weight, "a trained weight"), places), (len(self.bias), f.size))
        return weights @ f + finite(self.bias, "a trained bias")


class SparseNetwork(PointsModule):
    """It computes in the type of its parameters. `metadata` has its names and its domain."""

    def __init__(self, layers: Sequence[tuple[sparse.csr_array, Array]], metadata: Metadata) -> None:
        first_weights, first_bias = layers[0]
        super().__init__(first_weights.shape[1], metadata.named_inputs, metadata.domain)
        self.metadata = metadata
        self.layers = torch.nn.Sequential(SparseLinear(first_weights, first_bias))
        for weights, bias in layers[1:]:
            self.layers.append(torch.nn.ReLU())
            self.layers.append(SparseLinear(weights, bias))

    def evaluate(self, points: torch.Tensor) -> torch.Tensor:
        return self.layers(points.T.to(self.layers[0].bias.dtype)).T

    def to_envelope(self) -> Envelope:
        """The layers as they are now, as an envelope with the same names and domain."""
        f = builders.inputs(self.inputs)
        for layer in self.layers:
            f = layer.after(f) if isinstance(layer, SparseLinear) else builders.relu(f)
        precision = precision_name(self.layers[0].bias.dtype)
        return replace(f, metadata=self.metadata._replace(precision=precision))
