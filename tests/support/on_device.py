"""Sending tensors down the GPU's path. Without a GPU they stay on the CPU, in Triton's interpreter."""

import os

import torch

from reluc_runtime import tensors
from reluc_runtime.gpu import card
from reluc_runtime.gpu.tiles import Card

HAS_CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_CUDA else "cpu")
if not HAS_CUDA:
    os.environ.setdefault("TRITON_INTERPRET", "1")

H100 = Card((9, 0), 227 << 10)
A100 = Card((8, 0), 163 << 10)
RTX_3090 = Card((8, 6), 99 << 10)


def as_on_a_gpu(monkeypatch, kernels=True):
    monkeypatch.setattr(tensors, "is_served_by_numpy", lambda device: False)
    if not (kernels and HAS_CUDA):
        monkeypatch.setattr(card, "card_for_kernels", lambda device: H100 if kernels else None)


def on_device(method, X):
    """A method of an envelope, called on a tensor. It takes and gives an array."""
    result = method(torch.tensor(X, device=DEVICE))
    assert result.device.type == DEVICE.type
    return result.cpu().numpy()


def evaluator_of(f):
    """The `DeviceEvaluator` that has served an envelope."""
    (run,) = f.runner._on_tensors._runs.values()
    return run.__self__
