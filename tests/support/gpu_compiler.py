"""Compiles the kernels that calls would launch, for cards that are not here.

It needs a process of its own, since Triton either interprets or compiles, and since it replaces the launcher for good.
"""

import re
import subprocess
import tempfile
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import reluc
from reluc_runtime import tensors
from reluc_runtime.gpu import card, evaluator, launch
from support.cases import tangent_planes


class Compiled(NamedTuple):
    name: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    binary: str  # Its hash.


def compiled_by(call, on_card):
    """The kernels of `call()`, which takes tensors on the CPU. They go through all of Triton's steps but the launch."""
    major, minor = on_card.capability
    driver = SimpleNamespace(
        get_current_device=lambda: on_card.capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 10 * major + minor, 32),
    )
    triton.runtime.driver.set_active(driver)
    kernels = []

    def only_compile(launcher, programs, *arguments):
        arguments += launcher._fixed
        kernels.append(launcher._kernel.run(*arguments, grid=(programs,), warmup=True, **launcher.options))

    tensors.is_served_by_numpy = lambda device: False
    card.card_for_kernels = lambda device: on_card
    evaluator.SMALL_TABLE = 0
    launch.Launcher._compile_and_launch = only_compile
    call()
    return kernels


def described(kernel):
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return Compiled(kernel.name, kernel.metadata.shared, int(registers), int(stack), kernel.hash)


def call_of(kind, method, d, dtype, counts=(3,), m=2000):
    """A function that calls a method of a new envelope at each count of points."""
    A, b = (array.astype(dtype) for array in tangent_planes(np.random.default_rng(0), m, d))
    f = reluc.max_affine(A, b, np.arange(m) // 8 if "groups" in kind else None)
    if "smooth" in kind:
        f = f.smooth(0.5)
    if "index" in kind:
        f.warm_up((-1, 1))
    return lambda: [getattr(f, method)(torch.zeros(n, d, dtype=getattr(torch, dtype))) for n in counts]
