"""A network's layers as a torch module: a sparse one that keeps to its domain, or a plain dense one."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from reluc_models import builders
from reluc_models.envelope import Envelope
from reluc_models.metadata import precision_name
from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.types import Array
from reluc_runtime.grouping import add_groups
from reluc_runtime.modules import PointsModule, any_if_known
from reluc_runtime.reach import Reach
from reluc_runtime.tensor_domain import is_outside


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
        return add_groups(bias, terms, self.rows, axis=0)

    def after(self, f: Envelope) -> Envelope:
        """This map, with its weights as they are now, applied to an envelope's outputs."""
        places = (real(self.rows, "rows"), real(self.columns, "columns"))
        weights = sparse.csr_array((finite(self.weight, "a trained weight"), places), (len(self.bias), f.size))
        return weights @ f + finite(self.bias, "a trained bias")


class SparseNetwork(PointsModule):
    """The layers of a network that equals `source`, in the type of its parameters.

    Like the network, it refuses a point outside the source's domain, and one whose value `reach` does not trust.
    """

    def __init__(self, layers: Sequence[tuple[sparse.csr_array, Array]], source: Envelope, reach: Reach) -> None:
        super().__init__(source.inputs, source.named_inputs, source.domain)
        self.source = source
        self.reach = reach
        first_weights, first_bias = layers[0]
        self.layers = torch.nn.Sequential(SparseLinear(first_weights, first_bias))
        for weights, bias in layers[1:]:
            self.layers.append(torch.nn.ReLU())
            self.layers.append(SparseLinear(weights, bias))
        self._as_compiled = self._weights()

    def _weights(self) -> Array:
        return np.concatenate([real(parameter, "weights") for parameter in self.parameters()])

    def evaluate(self, points: torch.Tensor) -> torch.Tensor:
        values = self.layers(points.T.to(self.layers[0].bias.dtype)).T
        if any_if_known(is_outside(self.reach.box, points)):
            # The rule is for float64, and the module may have been cast since.
            coarseness = torch.finfo(values.dtype).eps / torch.finfo(torch.float64).eps
            reach = replace(self.reach, rate=self.reach.rate * coarseness)
            with contextlib.suppress(RuntimeError):  # Under `torch.func`, a tensor cannot become an array.
                reach.require(real(points, "points"), real(values, "values"))
        return values

    def to_envelope(self) -> Envelope:
        """The layers as they are now, with the same names and domain. Until they change, that is the source."""
        precision = precision_name(self.layers[0].bias.dtype)
        if precision == "float64" and np.array_equal(self._weights(), self._as_compiled):
            return self.source
        f = builders.inputs(self.inputs)
        for layer in self.layers:
            f = layer.after(f) if isinstance(layer, SparseLinear) else builders.relu(f)
        return replace(f, metadata=self.source.metadata._replace(precision=precision, actions=None))


def dense_sequential(layers: Sequence[tuple[sparse.csr_array, Array]]) -> torch.nn.Sequential:
    """The layers as torch's own Linear and ReLU, and nothing else."""
    modules: list[torch.nn.Module] = []
    for weights, bias in layers:
        # On the meta device no weights are drawn, which would take time and move the user's random numbers on.
        linear = torch.nn.Linear(weights.shape[1], weights.shape[0], device="meta")
        linear.weight = torch.nn.Parameter(torch.from_numpy(weights.toarray()))
        linear.bias = torch.nn.Parameter(torch.tensor(bias))
        modules += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*modules[:-1])
