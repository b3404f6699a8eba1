"""The GPU path. Without a GPU, Triton's interpreter runs the kernels, and its compiler still builds them for one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc_runtime.staged.torch import DeviceEvaluator
from support.cases import random_envelope, random_pieces

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
if DEVICE.type == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
pytestmark = pytest.mark.filterwarnings("ignore:All-NaN")
pytest.importorskip("triton", reason="Triton has no wheel for this platform")


def on_device(f, method, X, uses_triton=True):
    """What a method of DeviceEvaluator gives, in the shape that the envelope's own method would."""
    points = torch.tensor(X, device=DEVICE)
    evaluator = DeviceEvaluator(f.runner.evaluator(X.dtype).stages, points.dtype, DEVICE)
    evaluator.uses_triton = uses_triton
    result = method(evaluator, points).cpu().numpy()
    return result[:, 0] if f.size == 1 else result


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("m", "d", "n"), [(3, 1, 1), (50, 2, 600), (70, 20, 70), (9, 150, 5)])
def test_flat_maxima_with_ties(m, d, n, dtype, rng):
    A, b, X = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(m, d), m, (n, d)])
    f, table = reluc.max_affine(A, b), X @ A.T + b
    assert_array_equal(on_device(f, DeviceEvaluator.value, X), table.max(axis=1))
    assert_array_equal(on_device(f, DeviceEvaluator.winner, X), table.argmax(axis=1))
    assert_array_equal(on_device(f, DeviceEvaluator.gradient, X), A[table.argmax(axis=1)])


@pytest.mark.parametrize("uses_triton", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_nested_envelopes(seed, uses_triton):
    f, X, y = random_envelope(seed)
    assert_array_equal(on_device(f, DeviceEvaluator.value, X, uses_triton), y)
    X[3, 0] = np.nan
    assert_array_equal(on_device(f, DeviceEvaluator.gradient, X, uses_triton), f.gradient(X))


def test_log_sum_exp_over_ragged_groups(rng):
    f = reluc.max_affine(*random_pieces(rng, 40, 3), rng.integers(0, 4, 40)).smooth(0.01)
    X = rng.normal(size=(30, 3))
    assert_allclose(on_device(f, DeviceEvaluator.value, X), f.reference(X))
    assert_allclose(on_device(f, DeviceEvaluator.gradient, X), f.gradient(X), atol=1e-12)


@pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a CUDA device")
@pytest.mark.parametrize("d", [2, 32, 128])
def test_cuda_tensors_keep_float32_accuracy_and_autograd(d, rng):
    f = reluc.max_affine(*random_pieces(rng, 1000, d)).astype("float32")
    X = torch.randn(999, d, device=DEVICE, requires_grad=True)
    y = f(X)
    y.sum().backward()
    assert y.is_cuda and torch.equal(X.grad, f.gradient(X))
    assert_allclose(y.detach().cpu(), f.reference(X), rtol=1e-5, atol=1e-5)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from reluc_runtime import gpu
cases = [(2, "fp32", 0, 0), (32, "fp32", 1, 0), (200, "fp32", 0, 1), (40, "fp64", 1, 0), (3, "fp64", 0, 1)]
for d, kind, winner, smooth in cases:
    constants = gpu.tile_shape(d, kind == "fp32") | {"WINNER": bool(winner), "SMOOTH": bool(smooth)}
    signature = dict.fromkeys(gpu.reduce_groups.arg_names, "*" + kind)
    signature |= {"offsets": "*i64", "winners": "*i64", "n": "i32"}
    source = triton.compiler.ASTSource(gpu.reduce_groups, signature | dict.fromkeys(constants, "constexpr"), constants)
    kernel = triton.compile(source, target=GPUTarget("cuda", 80, 32))
    print(len(kernel.asm["cubin"]), kernel.metadata.shared)
"""


def test_the_kernels_compile_for_a_gpu(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", COMPILE], env=env, text=True).splitlines()
    sizes = np.array([line.split() for line in lines], int)
    assert len(sizes) == 5 and (sizes[:, 0] > 0).all()
    assert sizes[:, 1].max() <= 99 << 10  # The shared memory that the smaller recent GPUs give a block.
