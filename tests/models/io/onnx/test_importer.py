import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import reluc
from reluc_models.io.onnx.importer import from_model
from reluc_models.io.onnx.moving import MOVING
from reluc_models.io.onnx.operators import OPERATORS
from support.cases import random_envelope
from support.marks import HAS_RECENT_ONNX

VARIABLE_INPUTS = {"Add": 2, "Sub": 2, "Sum": 9, "Mean": 9, "Max": 9, "Min": 9, "Concat": 9}
WITHOUT_CASES = {"Cast", "GlobalLpPool", "LpPool", "Pow", "ThresholdedRelu", "Trilu", "Where"}
NOT_PIECEWISE_LINEAR = ("pow", "lppool", "thresholdedrelu", "shrink_hard", "_multiply", "reduction_mul")


def node_cases():
    """The ONNX project's own cases for one supported operator on floats, with every other input as a weight."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    for case in cases:
        nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0] if case.data_sets else ([], [])
        if len(nodes) != 1 or nodes[0].op_type not in MOVING | set(OPERATORS) or "training" in case.name:
            continue
        if not all(isinstance(value, np.ndarray | np.generic | TensorProto) for value in (*inputs, *outputs)):
            continue
        inputs, outputs = (
            [numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in side]
            for side in (inputs, outputs)
        )
        count = VARIABLE_INPUTS.get(nodes[0].op_type, 1)
        data = inputs[:count]
        if all(v.dtype in (np.float32, np.float64) and v.size and np.isfinite(v).all() for v in (*data, *outputs)):
            yield case, data, inputs[count:], outputs


def test_onnxs_own_node_cases():
    seen, failures = set(), []
    for case, data, weights, outputs in node_cases():
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for value, array in zip(model.graph.input[len(data) :], weights):
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
        x, expected = (np.concatenate([array.ravel() for array in side]) for side in (data, outputs))
        if any(words in case.name for words in NOT_PIECEWISE_LINEAR):
            continue
        if "pool_1d_dilations_same" in case.name:  # onnxruntime pads these otherwise than ONNX defines.
            with pytest.raises(reluc.Error, match="where onnxruntime gives"):
                from_model(model)
            continue
        if not HAS_RECENT_ONNX and re.search("unpool_.*with_output|downsample_scales.*align_corners", case.name):
            continue  # An older onnxruntime departs from ONNX's definition on these.
        if "count_include_pad_is_1_ceil_mode_is_True" in case.name:
            # This case counts what a window hangs over the padding. onnxruntime and torch do not, nor do we.
            expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": data[0]})[0].ravel()
        try:
            f = from_model(model)
            assert_allclose(
                np.ravel(reluc.compile(f)(x) if f.inputs < 500 else f.reference(x)), expected, rtol=1e-3, atol=1e-4
            )
        except (reluc.Error, AssertionError) as failure:
            failures.append(f"{case.name}: {str(failure)[:200]}")
        seen.add(model.graph.node[0].op_type)
    assert not failures, "\n".join(failures)
    assert seen >= (set(OPERATORS) | MOVING) - WITHOUT_CASES


@pytest.mark.parametrize("name", ["acasxu_1_1", "cartpole", "lunarlander", "mnist_maxpool", "rl_critic", "tll_N8"])
def test_real_models_equal_onnxruntime(name, corpus, rng, tmp_path):
    path = corpus / "onnx" / f"{name}.onnx"
    f, session = reluc.read(path), onnxruntime.InferenceSession(path)
    X = rng.uniform(-0.5, 0.5, (8, f.inputs)).astype(np.float32)
    shapes = {feed.name: [1, *feed.shape[1:]] for feed in session.get_inputs()}
    cuts = np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1]
    feeds = [{name: part.reshape(shapes[name]) for name, part in zip(shapes, np.split(x, cuts))} for x in X]
    expected = np.array([session.run(None, feed)[0] for feed in feeds]).squeeze()
    net = reluc.compile(f)
    reluc.export(net, tmp_path / "f.onnx", dtype="float32")
    for function in (f, net, reluc.load(tmp_path / "f.onnx"), reluc.load(path)):
        assert_allclose(function(X), expected, atol=2e-5 * max(1, abs(expected).max()))
    original = reluc.inspect(path)
    if name != "mnist_maxpool":
        assert net.units <= original.units and net.depth <= original.depth


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.PReLU(4)
        )
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2), nn.LeakyReLU(0.1), nn.Dropout())
        self.pools = nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ReLU6(), nn.AvgPool2d(2, 1, 1))
        self.last = nn.Linear(4 + 3, 3)

    def forward(self, image, extra):
        h = self.first(image)
        h = self.pools(h + self.block(h)).mean(dim=(2, 3))
        y = self.last(torch.cat([h.view(h.size(0), -1), extra.abs() / 2], dim=1))
        return torch.minimum(y.clamp(-0.3, 0.4), y.amax(dim=1, keepdim=True) - 0.1)


def test_torch_modules_come_through_the_same_importer():
    torch.manual_seed(0)
    module, X = Residual(), torch.randn(6, 75)
    module(X[:, :72].reshape(6, 2, 6, 6), X[:, 72:])
    f = reluc.from_torch(module, [(2, 6, 6), (3,)])
    assert module.training
    expected = module.eval()(X[:, :72].reshape(6, 2, 6, 6), X[:, 72:]).detach()
    assert_allclose(reluc.compile(f)(X), expected, atol=1e-5)
    with pytest.raises(reluc.Error, match="Tanh"):
        reluc.from_torch(nn.Sequential(nn.Linear(2, 2), nn.Tanh()), 2)


def layers(rng, *widths):
    f = reluc.inputs(widths[0])
    for i, width in enumerate(widths[1:]):
        f = rng.normal(size=(width, f.size)) @ (reluc.relu(f) if i else f) + rng.normal(size=width)
    return f


def test_networks_combine_like_any_operand(rng):
    members, X = [layers(rng, 3, 20, 1), layers(rng, 3, 9, 9, 9, 1), layers(rng, 3, 1, 1, 1)], rng.normal(size=(9, 3))
    assert [reluc.compile(f).widths for f in members] == [[20], [9, 9, 9], [1, 1]]
    net = reluc.compile(reluc.maximum(members))
    assert_allclose(net(X), np.max([f.reference(X) for f in members], axis=0))
    assert net.depth == 4 and net.units <= 49 + 10


@pytest.mark.parametrize("k", [2, 3, 4, 5, 9, 16, 17])
def test_a_pool_after_a_relu_uses_its_sign(k, rng):
    assert reluc.compile(reluc.relu(layers(rng, 30, k)).max()).units <= k + 2 * (k - 1) + np.ceil(np.log2(k))


def test_a_residual_network_carries_one_stream(rng):
    h = layers(rng, 2, 8)
    for _ in range(12):
        h = h + rng.normal(size=(8, 8)) @ reluc.relu(rng.normal(size=(8, 8)) @ h) / 8
    net, X = reluc.compile(h), rng.normal(size=(5, 2))
    assert net.units <= 3 * 8 * 13
    assert_allclose(net(X), h.reference(X))


@pytest.mark.parametrize("form", ["dense", "relu"])
@pytest.mark.parametrize("seed", range(8))
def test_our_own_exports_read_back(seed, form, tmp_path):
    f, X, y = random_envelope(seed)
    report = reluc.export(f.named([f"in{i}" for i in range(f.inputs)]), tmp_path / "f.onnx", form=form)
    again = reluc.read(tmp_path / "f.onnx")
    assert_array_equal(again(X), y)
    assert again.input_names[0] == "in0"
    assert form == "relu" or reluc.compile(again).units <= report.units


def save(path, nodes, weights=(), shape=(1, 2)):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy"]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends, weights), opset_imports=[helper.make_opsetid("", 13)]
    )
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("op", "inputs"), [("Sigmoid", "x"), ("Mul", "xx"), ("Div", "xx"), ("MatMul", "xx"), ("Exp", "x")]
)
def test_anything_else_is_refused_by_name(op, inputs, tmp_path):
    with pytest.raises(reluc.Error, match=rf"'odd one' \({op}\).*piecewise.linear"):
        reluc.read(save(tmp_path / "f.onnx", [helper.make_node(op, inputs, "y", name="odd one")]))


def test_external_data_stays_inside_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for data in (tmp_path / "outside.data", folder / "inside.data"):
        np.array([1, 2], np.float32).tofile(data)
    (folder / "link.data").symlink_to(tmp_path / "outside.data")

    def read(location):
        weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
        weight.external_data.add(key="location", value=location)
        return reluc.read(save(folder / "f.onnx", [helper.make_node("Add", "xw", "y")], [weight]))

    assert_array_equal(read("inside.data")([0, 0]), [1, 2])
    for location in ("../outside.data", str(tmp_path / "outside.data"), "link.data"):
        with pytest.raises(reluc.Error, match="outside the model's folder"):
            read(location)


def test_a_pickle_is_never_opened(tmp_path):
    torch.save(nn.Linear(2, 1), tmp_path / "f.pt")
    with pytest.raises(reluc.Error, match="from_torch"):
        reluc.read(tmp_path / "f.pt")


class Twins(nn.Linear):
    def forward(self, x):
        first, second = super().forward(x).chunk(2, 1)
        return torch.minimum(first, second).clamp(torch.tensor([0, -torch.inf]), torch.tensor([torch.inf, 0.1]))


def test_chunks_and_open_limits_from_torch():
    torch.manual_seed(0)
    module, X = Twins(3, 4), 3 * torch.randn(20, 3)
    assert_allclose(reluc.from_torch(module, 3)(X), module(X).detach(), atol=1e-6)


def test_a_clamped_network_exports_in_float32(rng, tmp_path):
    f = reluc.inputs(17)
    for i, width in enumerate([256, 256, 6]):
        f = rng.normal(size=(width, f.size)) * np.sqrt(2 / f.size) @ (reluc.relu(f) if i else f)
    report = reluc.export(reluc.clip(f, -0.4, 0.4), tmp_path / "f.onnx", dtype="float32")
    assert report.rounding_error <= report.rounding_bound


def test_a_file_with_a_domain_keeps_it_and_its_error(tmp_path):
    reluc.export(reluc.parse("max(x, y, -x - y)").with_error(0.1), tmp_path / "f.onnx", form="dense", domain=(0, 1))
    again = reluc.read(tmp_path / "f.onnx")
    assert (again.error_bound, again.error.box.to_json()) == (0.1, [[0, 0], [1, 1]])
    with pytest.raises(reluc.Error, match="outside the domain"):
        reluc.compile(again)([-5, -5])
    with pytest.raises(reluc.Error, match="wider"):
        reluc.compile(again, (-5, 5))


@pytest.mark.parametrize(("shape", "result"), [((3,), (4,)), ((3, 1), (4, 1))])
def test_a_first_axis_need_not_be_a_batch(shape, result, tmp_path, rng):
    nodes = [helper.make_node("MatMul", "wx", "z"), helper.make_node("Relu", "z", "y")]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.DOUBLE, size)] for name, size in (("x", shape), ("y", result))
    ]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(rng.normal(size=(4, 3)), "w")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path := tmp_path / "f.onnx"
    )
    assert reluc.check(reluc.read(path), path).error < 1e-12
    assert (reluc.inspect(path).inputs, reluc.inspect(path).units) == (3, 4)


def test_a_mode_of_padding_that_onnx_lacks_is_refused(tmp_path):
    pads = numpy_helper.from_array(np.array([0, 1, 0, 0]), "p")
    with pytest.raises(reluc.Error, match="mode must be one of"):
        reluc.read(save(tmp_path / "f.onnx", [helper.make_node("Pad", "xp", "y", mode="mean")], [pads]))
