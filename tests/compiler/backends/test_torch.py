import io

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reluc

FLAT = reluc.parse("max(x + 2*y, 3*x - y, 1 - x - y)")
NESTED = reluc.parse("stack(min(max(x, y, 1 - x, -y, 2*y - 1), abs(x - y) + 1) - max(x, 0), max(x, 2*y), 3)")
POINTS = np.array([[0.5, 0.25], [-0.5, 0.75], [0.0, 0.0], [1.0, -1.0], [-0.25, -0.75]])

MODULES = {
    "flat network": (FLAT, lambda f: reluc.compile(f).to_torch()),
    "nested network with a domain": (NESTED, lambda f: reluc.compile(f, (-1, 1)).to_torch()),
    "dense network": (NESTED, lambda f: reluc.compile(f).to_torch(dense=True)),
    "flat pieces": (FLAT, lambda f: f.to_torch()),
    "nested pieces": (NESTED, lambda f: f.to_torch()),
    "smoothed pieces": (NESTED.smooth(0.5), lambda f: f.to_torch()),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Constant fold")
@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", MODULES)
def test_a_traced_export_is_the_same_function_at_any_batch_size(name, opset):
    f, to_module = MODULES[name]
    file = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}, "opset_version": opset, "dynamo": False}
    torch.onnx.export(to_module(f).float(), (torch.zeros(2, 2),), file, **options)
    session = onnxruntime.InferenceSession(file.getvalue())
    for X in (POINTS[:1], POINTS[:2], POINTS):
        assert_allclose(session.run(None, {"x": np.float32(X)})[0], f.reference(X), atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_export_by_dynamo_keeps_the_constants_of_a_nested_envelope():
    batch = ({0: torch.export.Dim("N")},)
    module = NESTED.to_torch().float().eval()
    program = torch.onnx.export(module, (torch.zeros(2, 2),), input_names=["x"], dynamic_shapes=batch, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    assert_allclose(session.run(None, {"x": np.float32(POINTS)})[0], NESTED.reference(POINTS), atol=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_of_a_bare_call_is_refused_as_it_would_be_a_constant():
    with pytest.raises(reluc.Error, match=r"f.to_torch\(\)"):
        torch.jit.trace(lambda X: FLAT(X), torch.zeros(2, 2))


@pytest.mark.parametrize("domain", [None, (-1, 1)])
def test_the_dense_module_is_only_linear_and_relu(domain):
    net = reluc.compile(NESTED, domain)
    state = torch.get_rng_state()
    module = net.to_torch(dense=True)
    assert_array_equal(torch.get_rng_state(), state)
    assert type(module) is torch.nn.Sequential
    assert [type(layer) for layer in module] == [torch.nn.Linear, torch.nn.ReLU] * net.depth + [torch.nn.Linear]
    assert_allclose(module(torch.tensor(POINTS)).detach(), NESTED.reference(POINTS), atol=1e-14)
    assert_allclose(reluc.from_torch(module, 2)(POINTS), NESTED.reference(POINTS), atol=1e-14)


def test_a_dense_module_past_the_limit_is_refused(rng):
    net = reluc.compile(reluc.max_affine(rng.normal(size=(60_000, 2)), rng.normal(size=60_000)))
    with pytest.raises(reluc.Error, match="past the limit of 3 GiB; leave dense=True out"):
        net.to_torch(dense=True)
