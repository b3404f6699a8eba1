"""What a device can do, and what it is doing."""

import importlib.util

import torch

from reluc_runtime.gpu.tiles import Card

LEAST_CAPABILITY = (8, 0)  # Triton supports no older card.
LEAST_TRITON = (3, 6)  # The kernels are tested with no older one.


class CannotLaunchError(Exception):
    """Triton is there, but could not build or start a kernel."""


def card_for_kernels(device: torch.device) -> Card | None:
    """The device's card, if the kernels serve it. ROCm calls its devices "cuda" too, but has other tensor cores."""
    if device.type != "cuda" or torch.version.hip or importlib.util.find_spec("triton") is None:
        return None
    capability = torch.cuda.get_device_capability(device)
    if capability < LEAST_CAPABILITY:
        return None
    try:
        import triton

        if tuple(int(part) for part in triton.__version__.split(".")[:2]) < LEAST_TRITON:
            return None
        properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
    except Exception as error:  # On its first use, Triton builds its driver with a C compiler.
        raise CannotLaunchError(error) from error
    return Card(capability, properties["max_shared_mem"])


def can_read(X: torch.Tensor) -> bool:
    """Whether the host may wait for a tensor's values. It may not while a CUDA graph is being recorded."""
    return not (X.is_meta or (X.is_cuda and torch.cuda.is_current_stream_capturing()))


def full_precision_type(X: torch.Tensor) -> torch.dtype:
    """The type in which torch's products keep all the digits of X's.

    A user may let torch multiply float32 in TF32. That setting is shared by all threads, so it is only read.
    """
    if X.dtype != torch.float32 or X.is_mps:
        return X.dtype
    settings = torch.backends.cuda.matmul
    precision = getattr(settings, "fp32_precision", None)  # Where it exists, reading `allow_tf32` may raise an error.
    is_coarse = settings.allow_tf32 if precision is None else precision not in ("none", "ieee")
    return torch.float64 if is_coarse else X.dtype


def product(X: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`X @ weights + bias` with all the digits of X's type, whatever the settings of TF32 and autocast."""
    if full_precision_type(X) != X.dtype:
        return product(X.double(), weights.double(), None if bias is None else bias.double()).float()
    table = X.new_empty((X.shape[0], weights.shape[1]))  # Autocast leaves alone an operation that is given its `out`.
    return torch.mm(X, weights, out=table) if bias is None else torch.addmm(bias, X, weights, out=table)
