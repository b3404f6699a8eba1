"""A network's layers as a torch module."""

from typing import Any

import torch

from reluc_runtime.base.arguments import as_result, is_single
from reluc_runtime.base.types import Array


class SparseLinear(torch.nn.Module):
    """An affine map of (inputs, points) that stores only its nonzero weights."""

    def __init__(self, weights: Any, bias: Array) -> None:
        super().__init__()
        entries = weights.tocoo()
        self.register_buffer("rows", torch.tensor(entries.row, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor(entries.col, dtype=torch.int64))
        self.weight = torch.nn.Parameter(torch.tensor(entries.data))
        self.bias = torch.nn.Parameter(torch.tensor(bias))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        terms = self.weight[:, None] * values.index_select(0, self.columns)
        return self.bias[:, None].expand(-1, values.shape[1]).index_add(0, self.rows, terms)


class SparseNetwork(torch.nn.Module):
    """Maps (n, inputs) to (n, outputs), or to (n,) for one output, in the type of its parameters."""

    def __init__(self, layers: list[tuple[Any, Array]]) -> None:
        super().__init__()
        self.inputs = layers[0][0].shape[1]
        modules = [module for layer in layers for module in (torch.nn.ReLU(), SparseLinear(*layer))]
        self.layers = torch.nn.Sequential(*modules[1:])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        single = is_single(tuple(x.shape), self.inputs)
        return as_result(self.layers(x.reshape(-1, self.inputs).T.to(self.layers[0].bias.dtype)).T, single)
