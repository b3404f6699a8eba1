"""Launching a kernel in little time. On a few points, the host's time is all that a call takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from triton.compiler import CompiledKernel

from reluc_runtime.gpu.card import CannotLaunchError
from reluc_runtime.gpu.tiles import Setup

Argument: TypeAlias = torch.Tensor | int | Setup


@dataclass(frozen=True)
class Constants:
    """A setup as a kernel sees it. Triton takes each field for a constant only if it is marked as one."""

    setup: Setup

    def __getattr__(self, name: str) -> tl.constexpr:
        if name.startswith("_"):
            raise AttributeError(name)
        return tl.constexpr(getattr(self.setup, name))


def _as_argument(item: Argument) -> torch.Tensor | int | Constants:
    return Constants(item) if isinstance(item, Setup) else item


class Launcher:
    """A kernel with its last arguments filled in. It runs on the current device, in the current stream.

    At each of its own launches, Triton inspects every argument to find the compiled kernel. That is done here only
    once. It is sound as the kernels are specialized on none of the call's integers, and on no address that may be
    unaligned but the first.
    """

    def __init__(self, kernel: triton.JITFunction, fixed: Sequence[Argument], setup: Setup) -> None:
        self.setup = setup
        # Without fusion, a multiply-add is two instructions. Triton is changing its default.
        self.options = {"num_warps": setup.warps, "num_stages": setup.stages, "enable_fp_fusion": True}
        self._kernel = kernel
        self._fixed = tuple(_as_argument(item) for item in (*fixed, setup))
        # Triton checks a tensor with the driver, and takes an address on trust.
        self._addresses = tuple(item.data_ptr() if isinstance(item, torch.Tensor) else item for item in self._fixed)
        self._compiled: dict[bool, CompiledKernel | None] = {}

    def __call__(self, programs: int, first: torch.Tensor, *others: Argument) -> None:
        is_aligned = first.data_ptr() % 16 == 0
        compiled = self._compiled.get(is_aligned)
        if compiled is None:  # Triton's interpreter never gives one.
            self._compiled[is_aligned] = self._compile_and_launch(programs, first, *others)
        else:
            compiled[programs, 1, 1](first, *others, *self._addresses)

    def _compile_and_launch(self, programs: int, *arguments: Argument) -> CompiledKernel | None:
        try:
            return self._kernel[(programs,)](*arguments, *self._fixed, **self.options)
        except Exception as error:  # Triton runs a C compiler, an assembler and the driver, and each fails its own way.
            raise CannotLaunchError(error) from error
