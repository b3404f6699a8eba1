"""Keeping (n, inputs) tensors to a domain, on whichever device they are."""

import contextlib
import weakref
from typing import NamedTuple, NoReturn

import numpy as np
import torch

from reluc_runtime.base.arguments import real
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.fence import Fence

NUMPY_TYPES: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}


class Sides(NamedTuple):
    """A box's accepted sides for one type of points: on their device, and on the host."""

    lo: torch.Tensor
    hi: torch.Tensor
    fence: Fence


# They last as long as their box, since a CUDA graph may go on reading them.
_KEPT_SIDES: weakref.WeakKeyDictionary[Box, dict[tuple[torch.dtype, torch.device], Sides]] = weakref.WeakKeyDictionary()


def fits_float32(X: torch.Tensor) -> bool:
    """Whether numpy's promotion would keep float32 with this tensor's type."""
    most_bytes = 4 if X.is_floating_point() else 2
    return X.element_size() <= most_bytes


def require_inside(box: Box, X: torch.Tensor) -> None:
    """Refuse points outside a domain. From another device, the points themselves are fetched only to word the error."""
    if X.is_cpu and X.element_size() >= 4:  # numpy has no bfloat16.
        box.require(X.detach().numpy())
    elif not is_plainly_inside(box, X) and is_outside(box, X).any():
        refuse(box, X)


def is_plainly_inside(box: Box, X: torch.Tensor) -> bool:
    """Whether each input's least and largest values show that all points are inside. It takes one launch.

    A NaN hides them, and they say nothing of the sums that a strict simplex asks for.
    """
    if box.strict or X.dtype not in NUMPY_TYPES or X.shape[0] == 0:
        return False
    extremes = X.new_empty((2, X.shape[1]))
    torch.aminmax(X.detach(), dim=0, out=extremes.unbind())
    return _kept_sides(box, X.dtype, X.device).fence.holds(extremes.cpu().numpy())


def is_outside(box: Box, X: torch.Tensor) -> torch.Tensor:
    """Which entries `Box.require` would refuse, in torch's own operations."""
    is_narrow = (X.is_floating_point() and fits_float32(X)) or X.device.type == "mps"  # MPS has no float64.
    X = X.detach().to(torch.float32 if is_narrow else torch.float64)
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # A tensor that is made in a trace cannot be kept.
        lo, hi = _as_tensors(box.accepted(np.float32 if is_narrow else np.float64), X.dtype, X.device)
    else:
        lo, hi, _ = _kept_sides(box, X.dtype, X.device)
    outside = (X < lo) | (X > hi)  # noqa: SIM300
    if box.strict:
        return outside | ((X.sum(dim=1, keepdim=True) - 1).abs() > box.sum_slack)
    return outside


def nan_where(outside: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """The rows, with NaN for each point that has an entry outside. It is a product, so the gradient is NaN too."""
    return rows * torch.where(outside.any(dim=1, keepdim=True), torch.nan, 1.0).to(rows.dtype)


def refuse(box: Box, X: torch.Tensor) -> NoReturn:
    """Raise the error for points of which some are outside."""
    with contextlib.suppress(RuntimeError):  # Under `torch.func`, a tensor cannot become an array.
        box.require(real(X, "points"))
    raise Error("a point is outside the domain. Compile or prune the source with a wider domain, or none")


def _kept_sides(box: Box, dtype: torch.dtype, device: torch.device) -> Sides:
    kept = _KEPT_SIDES.setdefault(box, {})
    if (dtype, device) not in kept:
        accepted = box.accepted(NUMPY_TYPES[dtype])
        fence = Fence(accepted.lo, accepted.hi, NUMPY_TYPES[dtype])
        kept[dtype, device] = Sides(*_as_tensors(accepted, dtype, device), fence)
    return kept[dtype, device]


def _as_tensors(box: Box, dtype: torch.dtype, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(box.lo, dtype=dtype, device=device), torch.tensor(box.hi, dtype=dtype, device=device)
