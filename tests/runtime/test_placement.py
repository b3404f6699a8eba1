"""On a GPU, only shape arithmetic and control flow may stay on the CPU."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx.parser import parse_model

import reluc
from reluc_runtime.placement import CpuNode, Placement
from support.cases import tangent_planes
from support.marks import needs, needs_webgpu

HEAD = """<ir_version: 8, opset_import: ["": 13, "local": 1]>
model (float[N, 2] x) => ({outputs})
<float[2, 2] W = {{1, 2, 3, 4}}, int64 zero = {{0}}, int64 two = {{2}}, float one = {{1}}, bool yes = {{1}}>
"""
# WebGPU has no Sign, no Size and no arithmetic in int64. Each of these graphs has some on the CPU.
ONLY_SHAPES_ON_CPU = {
    "arithmetic": "{ n = Size(x)  m = Div(n, two)  f = Cast<to=1>(m)  s = Sign(f)  y = Mul(x, s) }",
    "a node that the optimiser adds": """{
        t = Transpose<perm=[1, 0]>(x)  s = Shape(t)  r = Reshape(x, s)  y = Transpose<perm=[1, 0]>(r) }""",
    "branches": """{ n = Size(x)  few = Less(n, two)
        y = If(few) <then_branch = a () => (float[N, 2] u) { u = Relu(x) },
                     else_branch = b () => (float[N, 2] u) { m = Add(n, two)  f = Cast<to=1>(m)  u = Mul(x, f) }> }""",
    "a count beside data in a loop": """{
        y, c = Loop(two, yes, x, zero) <body = b (int64 i, bool go, float[N, 2] v, int64 k)
            => (bool on, float[N, 2] w, int64 l) { on = Identity(go)  w = MatMul(v, W)  l = Add(k, i) }> }""",
}
DATA_ON_CPU = {
    "alone": ("{ y = Sign(x) }", r"Sign \(float32\)"),
    "between others": ("{ a = MatMul(x, W)  b = Sign(a)  y = Neg(b) }", r"Sign \(float32\)"),
    "for its type": ("{ a = Cast<to=7>(x)  b = Add(a, two)  y = Cast<to=1>(b) }", r"Add \(int64\)"),
    "in a function": (
        '{ y = local.f(x) } <domain: "local", opset_import: ["": 13]> f (a) => (b) { b = Sign(a) }',
        "Sign",
    ),
    "in a branch": (
        """{ n = Size(x)  few = Less(n, two)
        y = If(few) <then_branch = a () => (float[N, 2] u) { u = Relu(x) },
                     else_branch = b () => (float[N, 2] u) { u = Sign(x) }> }""",
        "Sign",
    ),
    "after a branch that the points chose": (
        """{ m = ReduceMax<keepdims=0>(x)  low = Less(m, one)
        c = If(low) <then_branch = a () => (float u) { u = Neg(one) }, else_branch = b () => (float u) { u = Abs(one) }>
        s = Sign(c)  y = Mul(x, s) }""",
        "Sign",
    ),
    "in a later round of a loop": (
        """{ y, c = Loop(two, yes, W, W) <body = b (int64 i, bool go, float[?, 2] p, float[?, 2] q)
            => (bool on, float[?, 2] r, float[?, 2] s) { on = Identity(go)  r = Sign(q)  s = Neg(x) }> }""",
        "Sign",
    ),
    "after a loop that the points ended": (
        """{ c = Loop(two, yes, one) <body = b (int64 i, bool go, float p) => (bool on, float q) {
            m = ReduceMax<keepdims=0>(x)  on = Less(m, one)  q = Neg(p) }>
        s = Sign(c)  y = Mul(x, s) }""",
        "Sign",
    ),
    "in a scan": (
        "{ y = Scan(x) <num_scan_inputs = 1, body = b (float[2] row) => (float[2] s) { s = Sign(row) }> }",
        "Sign",
    ),
}


def model_of(body, outputs="float[N, 2] y"):
    return parse_model(HEAD.format(outputs=outputs) + body)


@needs_webgpu
@pytest.mark.parametrize("case", ONLY_SHAPES_ON_CPU)
def test_shape_arithmetic_and_control_may_stay_on_the_cpu(case, path, rng):
    onnx.save(model_of(ONLY_SHAPES_ON_CPU[case]), path)
    X = rng.normal(size=(5, 2)).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    assert_allclose(reluc.load(path, device="webgpu")(X), expected, rtol=1e-5)


@needs_webgpu
@pytest.mark.parametrize("case", DATA_ON_CPU)
def test_work_on_the_points_is_never_left_to_the_cpu(case, path):
    body, operator = DATA_ON_CPU[case]
    onnx.save(model_of(body), path)
    with pytest.raises(reluc.Error, match=f"does not take its .*{operator}.* on the CPU") as refusal:
        reluc.load(path, device="webgpu")
    assert "driver" not in str(refusal.value)


@pytest.mark.parametrize(
    ("body", "outputs", "misplaced"),
    [
        ("{ w = Cast<to=7>(x) }", "int64[N, 2] w", []),
        ("{ w = Cast<to=6>(x) }", "int32[N, 2] w", ["Cast"]),
        ("{ w = Cast<to=7>(x)  v = Neg(w) }", "int64[N, 2] w, int64[N, 2] v", ["Cast", "Neg"]),
    ],
)
def test_only_a_last_cast_to_int64_may_stay(body, outputs, misplaced):
    placement = Placement(model_of(body, outputs).SerializeToString())
    every_node = [CpuNode(node.name, node.op_type) for node in placement.model.graph.node]
    assert [node.operator for node in placement.misplaced(every_node)] == misplaced


@needs_webgpu
def test_the_default_fast_file_runs_on_a_gpu(path, rng):
    A, b = tangent_planes(rng, 3000, 3)
    reluc.export(reluc.max_affine(A, b), path, form="fast", dtype="float32")
    model = reluc.load(path, device="webgpu")
    for count in (1, 2000):
        X = rng.uniform(-1, 1, (count, 3)).astype(np.float32)
        assert_allclose(model.session.run(["y"], {"x": X})[0][:, 0], (X @ A.T + b).max(axis=1), atol=1e-4)


@needs_webgpu
def test_weights_beside_the_file_reach_the_gpu(path):
    model = model_of("{ y = MatMul(x, W) }")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "W"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    assert_allclose(reluc.load(path, device="webgpu")([1, 1]), [4, 6])


@needs_webgpu
def test_a_broken_model_is_not_blamed_on_the_driver(path):
    onnx.save(model_of("{ y = Unheard(x) }"), path)
    with pytest.raises(reluc.Error, match="cannot open the model on webgpu: .*Unheard"):
        reluc.load(path, device="webgpu")
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(reluc.Error, match="not a whole, valid ONNX model"):
        reluc.load(path, device="webgpu")


@needs("onnxruntime_ep_webgpu")
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has WebGPU through Vulkan")
def test_a_missing_driver_is_blamed(path):
    onnx.save(model_of("{ y = Relu(x) }"), path)
    code = f"import reluc; reluc.load({str(path)!r}, device='webgpu')"
    no_driver = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(path.with_name("none.json")))
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | no_driver, capture_output=True, text=True)
    assert "could not start its webgpu provider: check the GPU driver" in result.stderr
