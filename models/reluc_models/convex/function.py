"""Calling the user's function and its gradient, whether they are written for numpy or for torch."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from reluc_models.envelope import Envelope
from reluc_runtime.base.arguments import is_tensor, real
from reluc_runtime.base.errors import Error
from reluc_runtime.base.optional import require
from reluc_runtime.base.types import Array, Numbers

if TYPE_CHECKING:
    import torch

OfPoints: TypeAlias = Callable[..., Numbers]  # It takes (n, d) points, as an array or as a tensor.
GradientMethod: TypeAlias = Literal["autograd", "differences"]


class UserFunction:
    """A function of (n, d) points x, which takes and returns arrays of checked shapes.

    `probe` is a point of the domain. The function is called there to learn what it takes and what it returns.
    """

    def __init__(self, func: OfPoints, gradient: OfPoints | GradientMethod | None, probe: Array) -> None:
        if not callable(func) or not (callable(gradient) or gradient in (None, *get_args(GradientMethod))):
            raise Error('func must be a function of (n, d) points; gradient too, or "autograd" or "differences"')
        self._func = func
        self._torch_type = _torch_type(func, np.tile(probe, (2, 1)), must_be_torch=gradient == "autograd")
        self._gradient = self._true_gradient(gradient)
        is_narrow = self.values(probe[None].copy()).itemsize <= 4
        self.roundoff: np.floating = np.finfo(np.float32 if is_narrow else np.float64).eps

    @property
    def has_gradient(self) -> bool:
        """Whether true gradients can be had, and not only differences."""
        return self._gradient is not None

    def values(self, x: Array) -> Array:
        """The (n,) values, in the floating type that the function gives."""
        given = x if self._torch_type is None else sys.modules["torch"].tensor(x, dtype=self._torch_type)
        values = real(self._func(given), "func's result")
        if values.shape not in ((len(x),), (len(x), 1)):
            raise Error(f"func must map points of shape {x.shape} to shape ({len(x)},); got {values.shape}")
        return values.ravel() if values.dtype.kind == "f" else values.ravel().astype(float)

    def gradients(self, x: Array) -> Array:
        """The (n, d) true gradients. With one input, the user's may have shape (n,)."""
        assert self._gradient is not None
        gradients = real(self._gradient(x), "gradient's result")
        is_flat_column = x.shape[1] == 1 and gradients.shape == (len(x),)
        if gradients.shape != x.shape and not is_flat_column:
            raise Error(f"gradient must map points of shape {x.shape} to the same shape; got {gradients.shape}")
        return gradients.reshape(x.shape)

    def _true_gradient(self, given: OfPoints | GradientMethod | None) -> OfPoints | None:
        if callable(given):
            return given
        if given is None and isinstance(self._func, Envelope):
            return self._func.gradient
        if given != "differences" and self._torch_type is not None:
            return self._autograd
        return None

    def _autograd(self, x: Array) -> "torch.Tensor":
        torch = sys.modules["torch"]
        with torch.enable_grad():
            points = torch.tensor(x, dtype=self._torch_type, requires_grad=True)
            return torch.autograd.grad(torch.sum(self._func(points)), points)[0]


def _torch_type(func: OfPoints, points: Array, must_be_torch: bool) -> "torch.dtype | None":
    """The type of tensor to call the function with, or None if it is written for numpy.

    If nothing works, the function's first failure is raised.
    """
    failures = []
    if not must_be_torch:
        try:
            if not is_tensor(func(points)):
                return None
        except Exception as failure:
            if not sys.modules.get("torch"):  # A function written for torch would have imported it.
                raise
            failures.append(failure)
    torch = require("torch", "autograd")
    for dtype in (torch.float64, torch.float32):
        try:
            func(torch.tensor(points, dtype=dtype, requires_grad=True))
            return dtype
        except Exception as failure:
            failures.append(failure)
    raise failures[0]
