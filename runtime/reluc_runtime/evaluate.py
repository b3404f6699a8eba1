"""Sending a user's points to the right evaluator, by their type and device."""

from typing import Any

import numpy as np

from reluc_runtime.base.arguments import as_points, as_result, is_single, is_tensor
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.cpu.evaluator import Evaluator, load_kernels
from reluc_runtime.plan import Plan


class Runner:
    """A plan whose weights have the type `dtype`. It computes in the type that numpy's promotion gives with X."""

    def __init__(self, plan: Plan, dtype: np.dtype[Any]) -> None:
        self.plan, self.dtype, self.inputs = plan, dtype, plan.inputs
        self._evaluators: dict[Any, Any] = {}
        self._native = self.evaluator(dtype)
        self._one_row = (1, self.inputs) if plan.sign else None
        self._one_point = (self.inputs,) if plan.sign else None

    def evaluator(self, points_type: np.dtype[Any]) -> Evaluator:
        if points_type not in self._evaluators:
            dtype = np.dtype(np.float32 if np.result_type(self.dtype, points_type) == np.float32 else np.float64)
            self._evaluators[points_type] = (
                self.evaluator(dtype) if dtype != points_type else Evaluator(self.plan, dtype)
            )
        return self._evaluators[points_type]

    def value(self, X: Any) -> Any:
        if type(X) is np.ndarray and X.dtype is self.dtype:  # A few points take less time than the checks in `run`.
            shape = X.shape
            if shape == self._one_row:
                return self._native.one(X[0])
            if shape == self._one_point:
                return self._native.one(X)[0]
            if shape[1:] == self._one_point and X.flags.c_contiguous:
                return self._native.value(X).ravel()
        return self.run("value", X)

    def winner(self, X: Any) -> Any:
        return self.run("winner", X)

    def gradient(self, X: Any) -> Any:
        return self.run("gradient", X)

    def warm_up(self, box: Box) -> None:
        """Load the kernels now, and build the cell index if the box is bounded."""
        evaluator = self._native
        load_kernels(self.dtype)
        evaluator.value(np.zeros((evaluator.most_plain + 1, self.inputs), self.dtype))
        if evaluator.kernel and evaluator.index and box.bounded:
            evaluator.index.build(box.lo, box.hi)

    def run(self, name: str, X: Any) -> Any:
        """The "value", "winner" or "gradient" at X."""
        if name == "winner" and self.plan.no_winner:
            raise Error(self.plan.no_winner)
        if type(X) is not np.ndarray and is_tensor(X):
            return self._on_tensor(name, X)
        points, single = as_points(X, self.inputs)
        evaluator = self.evaluator(points.dtype)
        return as_result(getattr(evaluator, name)(np.ascontiguousarray(points, evaluator.dtype)), single)

    def _on_tensor(self, name: str, X: Any) -> Any:
        import torch

        from reluc_runtime.tensors import Differentiable

        if X.is_complex():
            raise Error("points must be real numbers; got a complex tensor")
        single = is_single(tuple(X.shape), self.inputs)
        narrow = self.dtype == np.float32 and X.element_size() <= (4 if X.is_floating_point() else 2)
        points = X.reshape(-1, self.inputs).to(torch.float32 if narrow else torch.float64).contiguous()
        evaluator = self._tensor_evaluator(np.dtype(np.float32 if narrow else np.float64), points)
        if name == "value" and points.requires_grad:
            return as_result(Differentiable.apply(points, evaluator), single)
        return as_result(getattr(evaluator, name)(points.detach()), single)

    def _tensor_evaluator(self, dtype: np.dtype[Any], points: Any) -> Any:
        from reluc_runtime.staged.torch import DeviceEvaluator
        from reluc_runtime.tensors import HostEvaluator

        if points.device.type == "cpu":
            return HostEvaluator(self.evaluator(dtype))
        if (key := (points.dtype, points.device)) not in self._evaluators:
            self._evaluators[key] = DeviceEvaluator(self._native.stages, *key)
        return self._evaluators[key]
