"""An envelope as a torch module whose pieces can be trained."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Groups, Input, LogSumExp, relink, unlink
from reluc_models.metadata import precision_name
from reluc_runtime.base.arguments import as_result, finite, is_single
from reluc_runtime.base.ragged import owners

MOST_DENSE = 1 << 24


class Linear(torch.nn.Module):
    """An affine node: trainable if it acts on the input alone, and else fixed, so that a min stays a min."""

    def __init__(self, node: Affine, on_input: bool) -> None:
        super().__init__()
        self.trainable = on_input and np.prod(node.weights.shape) <= MOST_DENSE
        if self.trainable:
            self.weight = torch.nn.Parameter(torch.tensor(algebra.dense(node.weights)))
            self.bias = torch.nn.Parameter(torch.tensor(node.bias))
        else:
            for name, array in zip(("weight", "rows", "columns", "bias"), (*algebra.entries(node.weights), node.bias)):
                self.register_buffer(name, torch.tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else None))

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        values = torch.cat(args, dim=1) if len(args) > 1 else args[0]
        if self.trainable:
            return torch.nn.functional.linear(values, self.weight, self.bias)
        return self.bias.expand(len(values), -1).index_add(1, self.rows, values[:, self.columns] * self.weight)


class Reduce(torch.nn.Module):
    """The max, or the log-sum-exp, of each group."""

    def __init__(self, node: Groups) -> None:
        super().__init__()
        self.size, self.tau = node.size, node.tau if isinstance(node, LogSumExp) else None
        self.register_buffer("members", torch.tensor(node.members))
        self.register_buffer("group", torch.tensor(owners(node.offsets)))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        values = values.index_select(1, self.members)
        if self.size == 1:
            return (
                values.amax(1, keepdim=True) if self.tau is None else self.tau * (values / self.tau).logsumexp(1, True)
            )
        zeros = values.new_zeros(len(values), self.size)
        top = zeros.scatter_reduce(1, self.group.expand_as(values), values, "amax", include_self=False)
        if self.tau is None:
            return top
        shares = ((values - top.detach()[:, self.group]) / self.tau).exp()
        return top.detach() + self.tau * zeros.index_add(1, self.group, shares).log()


class Trainable(torch.nn.Module):
    """Maps (n, inputs) to (n,) or (n, outputs). Its parameters are the slopes and intercepts of the pieces."""

    def __init__(self, f: Envelope) -> None:
        super().__init__()
        self.flat, self.inputs, self.names = unlink(f.node), f.inputs, (f.named_inputs, f.named_outputs)
        self.nodes = torch.nn.ModuleList(
            torch.nn.Identity()
            if isinstance(node, Input)
            else Linear(node, args == [0])
            if isinstance(node, Affine)
            else Reduce(node)
            for node, args in self.flat
        )
        self.register_buffer("like", torch.zeros(0))  # It follows the module's type.
        self.to(getattr(torch, f.dtype.name))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        single, values = is_single(tuple(x.shape), self.inputs), [x.reshape(-1, self.inputs).to(self.like.dtype)]
        for module, (_, args) in zip(self.nodes[1:], self.flat[1:]):
            values.append(module(*(values[i] for i in args)))
        return as_result(values[-1], single)

    def to_envelope(self) -> Envelope:
        """The envelope with the pieces as they are now."""
        flat: list[Any] = list(self.flat)
        for i, module in enumerate(self.nodes):
            if isinstance(module, Linear) and module.trainable:
                trained = {
                    "weights": finite(module.weight, "a trained slope"),
                    "bias": finite(module.bias, "a trained intercept"),
                }
                flat[i] = replace(flat[i][0], **trained), flat[i][1]
        return Envelope(relink(flat), self.inputs, precision_name(self.like.dtype), *self.names)
