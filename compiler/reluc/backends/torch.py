"""A network's layers as a torch module."""

from collections.abc import Sequence

import torch
from scipy import sparse

from reluc_runtime.base.arguments import as_result, is_single
from reluc_runtime.base.types import Array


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


class SparseNetwork(torch.nn.Module):
    """Maps (n, inputs) to (n, outputs), or to (n,) for one output, in the type of its parameters."""

    def __init__(self, layers: Sequence[tuple[sparse.csr_array, Array]]) -> None:
        super().__init__()
        first_weights, first_bias = layers[0]
        self.inputs = first_weights.shape[1]
        self.layers = torch.nn.Sequential(SparseLinear(first_weights, first_bias))
        for weights, bias in layers[1:]:
            self.layers.append(torch.nn.ReLU())
            self.layers.append(SparseLinear(weights, bias))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        single = is_single(tuple(x.shape), self.inputs)
        dtype = self.layers[0].bias.dtype
        columns = x.reshape(-1, self.inputs).T.to(dtype)
        return as_result(self.layers(columns).T, single)
