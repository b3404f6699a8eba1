"""A graph as a torch module whose pieces can be trained."""

from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
import torch

from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Groups, Input, LogSumExp, Node, relink, unlink
from reluc_models.metadata import Metadata, precision_name
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.ragged import owners
from reluc_runtime.base.types import Precision
from reluc_runtime.grouping import add_groups, group_maxima
from reluc_runtime.modules import PointsModule

MOST_TRAINED = 1 << 24  # Weights in one node, since they are trained as a dense matrix.

Result = TypeVar("Result")


class Pieces(torch.nn.Module):
    """An affine node over the input alone. Its weights are parameters."""

    def __init__(self, node: Affine) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(algebra.dense(node.weights)))
        self.bias = torch.nn.Parameter(torch.tensor(node.bias))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, self.weight, self.bias)


class FixedAffine(torch.nn.Module):
    """Any other affine node. It is not trained, so that a min stays a min."""

    def __init__(self, node: Affine) -> None:
        super().__init__()
        entries = algebra.entries(node.weights)
        self.register_buffer("weight", torch.tensor(entries.values))
        self.register_buffer("rows", torch.tensor(entries.rows, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor(entries.columns, dtype=torch.int64))
        self.register_buffer("bias", torch.tensor(node.bias))

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        values = torch.cat(args, dim=1) if len(args) > 1 else args[0]
        terms = values[:, self.columns] * self.weight
        return add_groups(self.bias.expand(values.shape[0], -1), terms, self.rows, axis=1)


class Reduce(torch.nn.Module):
    """The max, or the log-sum-exp, of each group."""

    def __init__(self, node: Groups) -> None:
        super().__init__()
        self.size = node.size
        self.tau = node.tau if isinstance(node, LogSumExp) else None
        self.register_buffer("members", torch.tensor(node.members))
        self.register_buffer("group", torch.tensor(owners(node.offsets)))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        members = values.index_select(1, self.members)
        if self.size == 1 and self.tau is None:
            return members.amax(1, keepdim=True)
        if self.size == 1:
            return self.tau * (members / self.tau).logsumexp(1, keepdim=True)
        top = group_maxima(members, self.group, self.size)
        if self.tau is None:
            return top
        top = top.detach()  # It only keeps exp in range, and cancels out of the result.
        shares = ((members - top[:, self.group]) / self.tau).exp()
        return top + self.tau * add_groups(torch.zeros_like(top), shares, self.group, axis=1).log()


def _module(node: Node, args: list[int]) -> torch.nn.Module:
    if isinstance(node, Input):
        return torch.nn.Identity()
    if not isinstance(node, Affine):
        return Reduce(node)
    on_input = args == [0]
    return Pieces(node) if on_input and np.prod(node.weights.shape) <= MOST_TRAINED else FixedAffine(node)


class Trainable(PointsModule, Generic[Result]):
    """Maps (n, inputs) to (n,) or (n, outputs). Its parameters are the slopes and intercepts of the pieces.

    `rebuild` makes the envelope again, from the trained graph and the module's type.
    """

    def __init__(self, root: Node, metadata: Metadata, rebuild: Callable[[Node, Precision], Result]) -> None:
        flat = unlink(root)
        super().__init__(flat[0].node.size, metadata.named_inputs, metadata.domain)
        self.flat = flat
        self.rebuild = rebuild
        self.nodes = torch.nn.ModuleList(_module(node, args) for node, args in self.flat)
        self.register_buffer("like", torch.zeros(0))  # It follows the module's type.
        self.to(getattr(torch, metadata.precision or "float64"))

    def evaluate(self, points: torch.Tensor) -> torch.Tensor:
        values = [points.to(self.like.dtype)]
        for module, (_, args) in zip(self.nodes[1:], self.flat[1:]):
            values.append(module(*(values[i] for i in args)))
        return values[-1]

    def to_envelope(self) -> Result:
        """The envelope with the pieces as they are now."""
        flat = []
        for module, (node, args) in zip(self.nodes, self.flat):
            if isinstance(module, Pieces) and isinstance(node, Affine):
                weights = finite(module.weight, "a trained slope")
                node = replace(node, weights=weights, bias=finite(module.bias, "a trained intercept"))
            flat.append((node, args))
        return self.rebuild(relink(flat), precision_name(self.like.dtype))
