"""Evaluating a plan on torch tensors, where they are."""

import importlib.util
from typing import Any

import numpy as np
import torch

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.staged.ops import Want
from reluc_runtime.staged.stages import Stages

BATCH_VALUES = 1 << 26
FUNCTIONS = {
    "max": torch.amax,
    "min": torch.amin,
    "permute_dims": torch.permute,
    "take": lambda values, rows, axis: values[rows],
}


class TorchOps:
    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self._constants: dict[int, torch.Tensor] = {}

    def constant(self, array: Any) -> torch.Tensor:
        if id(array) not in self._constants:
            if isinstance(array, np.ndarray):
                tensor = torch.tensor(np.array(array, order="C"))
            elif array.shape[0] * array.shape[1] <= 16 * array.nnz:
                tensor = torch.tensor(array.toarray())
            else:
                entries = array.tocoo()
                places = torch.tensor(np.array(entries.coords))
                tensor = torch.sparse_coo_tensor(places, torch.tensor(entries.data), array.shape, check_invariants=True)
            self._constants[id(array)] = tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)
        return self._constants[id(array)]

    def apply(self, name: str, *args: Any, **options: Any) -> torch.Tensor:
        return (FUNCTIONS.get(name) or getattr(torch, name))(*args, **options)

    def product(self, weights: Any, values: torch.Tensor) -> torch.Tensor:
        matrix = self.constant(weights)
        return matrix * values if weights.shape == (1, 1) and not matrix.is_sparse else matrix @ values

    def table(self, X: torch.Tensor, weights: Array) -> torch.Tensor:
        return torch.addmm(self.constant(weights)[-1], X, self.constant(weights)[:-1])

    def broadcast(self, constant: Array, X: torch.Tensor) -> torch.Tensor:
        return self.constant(constant).expand(len(constant), len(X), *constant.shape[2:])


class DeviceEvaluator:
    """A plan in one type on one device, with the methods of `cpu.Evaluator`. On CUDA, Triton runs the head."""

    def __init__(self, stages: Stages, dtype: torch.dtype, device: torch.device) -> None:
        self.stages, self.ops = stages, TorchOps(dtype, device)
        self.fused = device.type == "cuda" and importlib.util.find_spec("triton") is not None

    def value(self, X: torch.Tensor) -> torch.Tensor:
        return self._run(X, Want(), "value")

    def winner(self, X: torch.Tensor) -> torch.Tensor:
        return self._run(X, Want(winner=True), "winner")

    def gradient(self, X: torch.Tensor) -> torch.Tensor:
        return self._run(X, Want(self.stages.plan.no_winner is None, True), "gradient")

    def _run(self, X: torch.Tensor, want: Want, name: str) -> torch.Tensor:
        stages, ops, plan, head = self.stages, self.ops, self.stages.plan, self.stages.plan.head
        fused = self.fused and head.groups > 0 and (head.tau is None or not want.gradient)
        shape = (len(X), len(plan.outputs), plan.inputs)[: 2 + want.gradient]
        results = X.new_empty(shape, dtype=torch.int64 if name == "winner" else None)
        size = stages.size(want) + (0 if fused else len(head.b))
        for rows in batches(len(X), BATCH_VALUES // size):
            x = X[rows]
            if fused:
                from reluc_runtime.gpu import scan

                tau = None if head.tau is None else ops.constant(head.tau)
                first = scan(x, ops.constant(head.A), ops.constant(head.b), ops.constant(head.offsets), tau, any(want))
            else:
                first = stages.head(ops, x, want)
            results[rows] = getattr(stages.run(ops, x, want, first), name).transpose(0, 1)
        missing = X.isnan().any(dim=1).reshape(-1, *[1] * (len(shape) - 1))
        return results.masked_fill_(missing, -1 if name == "winner" else torch.nan)
