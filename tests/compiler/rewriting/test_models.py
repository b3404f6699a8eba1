"""Rewriting whole models: what is kept, what is listed, files, and the check."""

import gzip
import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, parser

import reluc
from reluc.rewriting import replacing, rows
from support.choosing import CHOOSING, model_of, one_node, operators_in, run


def parsed(text, opset=13):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "local" : 1]> {text}')


@pytest.fixture
def pool():
    return one_node("MaxPool", {"x": ["N", 2, 5, 5]}, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


@pytest.mark.parametrize(
    ("family", "opset"), [("ResNet-18", 9), ("VGG", 13), ("MobileNet", 17), ("YOLO", 10), ("U-Net", 11)]
)
def test_a_torch_network_keeps_all_but_the_nodes_that_choose(family, opset, tmp_path, path):
    torch = pytest.importorskip("torch")
    from support import vision

    source = tmp_path / "source.onnx"
    module = vision.save(family, source, width=8, side=38, opset=opset)
    report = reluc.rewrite(source, path)
    x = torch.randn(3, 3, 38, 38)
    assert_allclose(run(path, x=x.numpy()), module(x).detach(), rtol=1e-3, atol=1e-4)

    before = onnx.load(source).graph
    after = onnx.load(path).graph
    assert not operators_in(path) & CHOOSING
    assert all(node in after.node for node in before.node if node.op_type not in CHOOSING)
    assert {node.name for node in before.node} <= {node.name for node in after.node}
    assert after.initializer[: len(before.initializer)] == list(before.initializer)
    assert (after.input, after.output) == (before.input, before.output)
    assert report.after.bytes == path.stat().st_size < 3 * source.stat().st_size
    onnx.checker.check_model(path, full_check=True)


def test_the_corpus_keeps_its_size(corpus, path):
    for source in sorted((corpus / "onnx").iterdir()):
        report = reluc.rewrite(source, path)
        assert report.after.bytes < 1.1 * report.before.bytes and not report.left
        assert report.after.relus == reluc.inspect(path).relus


def test_with_nothing_to_replace_the_graph_stays(path):
    model = parsed("""g (float[N, 6] x) => (float[N, M] y) <int64[1] two = {2}, float w = {-3}> {
        shape = Shape(x)
        at_least_two = Max(shape, two)
        size = Abs(w)
        scaled = Mul(x, size)
        bent = Sigmoid(scaled)
        squared = Mul(bent, bent)
        y = Expand(squared, at_least_two)
    }""")
    report = reluc.rewrite(model, path)
    assert onnx.load(path).graph == model.graph and report.replaced == {}
    assert [(left.node, left.operator) for left in report.left] == [("bent", "Sigmoid"), ("squared", "Mul")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[N, 2, H] x) => (float[N, 2, 1] y) {y = GlobalMaxPool(x)}", "size is not fixed"),
        ("(float[N, 2, 3] x) => (float y) {y = ReduceMin<keepdims = 0>(x)}", "size is not fixed"),
        ("(float[1, 1, 4] x) => (int64[1, 1, 3] y) {v, y = MaxPool<kernel_shape = [2]>(x)}", "indices are used"),
        ("(float[3] x, float[3] slope) => (float[3] y) {y = PRelu(x, slope)}", "slope is not a constant"),
        ("(int32[3] x) => (int32[3] y) {y = Abs(x)}", "int32"),
        ("(float[3] x) => (float[3] y) {y = local.Max(x)}", "not one of ONNX's own"),
        ("(float[3] x) => (int32[3] y) {y = Cast<to = 6>(x)}", "not piecewise linear"),
        (
            "(float[1, 1, L] x) => (float[1, 1, M] y) "
            '{y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER">(x)}',
            "padding depends",
        ),
    ],
)
def test_what_stays_is_listed_with_the_reason(text, reason, path):
    model = parsed(f"g {text}")
    report = reluc.rewrite(model, path)
    assert onnx.load(path).graph == model.graph
    assert len(report.left) == 1 and reason in report.left[0].reason and reason in str(report)


def test_functions_and_subgraphs_are_rewritten_too(rng, path):
    model = parsed("""g (float[N, 4] x, bool which) => (float[N, M] y) <int64 twice = {2}> {
            h = local.bend(x)
            z = If(which) <
                then_branch = a () => (float[N, 1] out) {out = ReduceMax<axes = [1]>(h)},
                else_branch = b () => (float[N, 4] out) {out = local.bend(h)}>
            y = Loop(twice, "", z) <body = c (int64 i, bool go, float[N, M] v) => (bool on, float[N, M] w) {
                on = Identity(go)
                w = LeakyRelu<alpha = -2.0>(v)
            }>
        }
        <domain: "local", opset_import: ["" : 13]> bend (a) => (b) {
            low = Constant<value = float {-3}>()
            b = Max(a, low)
        }""")
    report = reluc.rewrite(model, path)
    assert report.replaced == {"ReduceMax": 1, "Max": 2, "LeakyRelu": 1}
    assert {left.operator for left in report.left} == {"If", "Loop"}
    assert not any(f'op_type: "{operator}"' in str(onnx.load(path)) for operator in CHOOSING)
    x = rng.integers(-9, 3, (5, 4)).astype("float32")
    for which in np.array(True), np.array(False):
        assert_array_equal(run(path, x=x, which=which), run(model, x=x, which=which))


def test_a_model_that_cannot_run_is_checked_node_by_node(path):
    report = reluc.rewrite(parsed("g (float[3] x) => (float[3] y) {h = Abs(x) y = local.Unknown(h)}"), path)
    assert report.replaced == {"Abs": 1} and report.difference is None and "only node by node" in str(report)


def test_new_names_never_clash_and_a_model_in_memory_stays(rng, path):
    model = parsed("g (float[3] reluc1) => (float[3] reluc3) {reluc2 = Abs(reluc1) reluc3 = HardSigmoid(reluc2)}")
    content = model.SerializeToString()
    reluc.rewrite(model, path)
    assert model.SerializeToString() == content
    x = rng.normal(size=3).astype("float32")
    assert_allclose(run(path, reluc1=x), run(model, reluc1=x), rtol=1e-6)


def test_external_data_and_gzip_give_the_same_file(rng, tmp_path, path):
    model = one_node("PRelu", {"x": ["N", 400]}, {"slope": rng.normal(size=400)})
    reluc.rewrite(model, path)
    (tmp_path / "a.onnx.gz").write_bytes(gzip.compress(model.SerializeToString()))
    onnx.save(model, tmp_path / "b.onnx", save_as_external_data=True, location="b.data")
    x = rng.normal(size=(2, 400)).astype("float32")
    for source in ("a.onnx.gz", "b.onnx"):
        reluc.rewrite(tmp_path / source, tmp_path / "out.onnx.gz")
        result = onnx.load_from_string(gzip.decompress((tmp_path / "out.onnx.gz").read_bytes()))
        assert_array_equal(run(result, x=x), run(path, x=x))

    for output in ("b.onnx", "b.data"):
        with pytest.raises(reluc.Error, match="would overwrite"):
            reluc.rewrite(tmp_path / "b.onnx", tmp_path / output)
    with pytest.raises(reluc.Error, match="external data is not loaded"):
        reluc.rewrite(model, path)
    (tmp_path / "b.data").unlink()
    with pytest.raises(reluc.Error, match="cannot read its external data"):
        reluc.rewrite(tmp_path / "b.onnx", path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (3, "must be the path"),
        (onnx.ModelProto(), "not a whole ONNX model"),
        ("missing.onnx", "cannot read missing.onnx"),
        (one_node("MaxPool", {"x": [1, 1, 4]}), "'chooser' is not valid"),
        (one_node("MaxPool", {"x": [1, 1, 4]}, kernel_shape=[2, 2]), "does not fit"),
    ],
)
def test_bad_input_is_refused(model, message, path):
    with pytest.raises(reluc.Error, match=message):
        reluc.rewrite(model, path)
    assert not path.exists()


def test_the_check_sees_padding_win_though_a_relu_hides_it(pool, monkeypatch, path):
    def with_zeros(self, x, before, after, period):
        return self.linear.conv(x, np.ones(1), pads=(before, after))

    monkeypatch.setattr(rows.ByConv, "extended", with_zeros)
    pool.graph.node.append(helper.make_node("Relu", ["y"], ["z"]))
    pool.graph.output[0].name = "z"
    path.write_text("old")
    with pytest.raises(reluc.CheckFailed, match="the MaxPool node 'chooser' gives 0 for -"):
        reluc.rewrite(pool, path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("limit", [1e-9, 1e9])
def test_the_check_reaches_a_limit_of_any_size(limit, monkeypatch, path):
    monkeypatch.setitem(replacing.RULES, "Min", lambda linear, attributes, x, limit: x)
    with pytest.raises(reluc.CheckFailed, match="the Min node"):
        reluc.rewrite(one_node("Min", {"x": [50]}, {"limit": limit}), path)


def test_a_steep_function_after_a_pool_is_not_refused(path):
    nodes = [
        helper.make_node("MaxPool", ["x"], ["pooled"], kernel_shape=[2], strides=[2]),
        helper.make_node("Mul", ["pooled", "gain"], ["steep"]),
        helper.make_node("Sin", ["steep"], ["y"]),
    ]
    report = reluc.rewrite(model_of(nodes, {"x": [1, 1, 20]}, {"gain": 1e4}), path)
    assert report.replaced == {"MaxPool": 1} and report.difference < 0.1


def test_limits_that_other_nodes_work_out_are_constants(path):
    text = """g (float[N, 3] x) => (float[N, 3] y) <int64 six = {6}, float low = {2}> {
        high = CastLike(six, x)
        negative = Neg(low)
        y = Clip(x, negative, high)
    }"""
    assert not reluc.rewrite(parsed(text, opset=18), path).left
    assert_array_equal(run(path, x=np.float32([[-5, 1, 9]])), [[-2, 1, 6]])
    assert not any({"high", "negative"} & set(node.input) for node in onnx.load(path).graph.node)


def test_a_mask_that_a_relu_would_round_away_is_refused(path):
    nodes = [helper.make_node("Add", ["x", "mask"], ["h"]), helper.make_node("ReduceMax", ["h"], ["y"])]
    with pytest.raises(reluc.CheckFailed, match="the output 'y'.*mask"):
        reluc.rewrite(model_of(nodes, {"x": [1, 4]}, {"mask": [0, -1e9, 0, -1e9]}), path)


def test_one_of_our_own_files_still_loads(rng, tmp_path, path):
    f = reluc.parse("max(x, y, 1 - x) - abs(y)")
    reluc.export(f, tmp_path / "fast.onnx", form="fast", domain=(-1, 1))
    reluc.rewrite(tmp_path / "fast.onnx", path)
    X = rng.uniform(-1, 1, (9, 2))
    assert_allclose(reluc.load(path)(X), f(X), atol=1e-12)
    assert reluc.inspect(path).form is None


def test_the_command(pool, cli, tmp_path, path):
    onnx.save(pool, tmp_path / "pool.onnx")
    status, out, _ = cli("rewrite", tmp_path / "pool.onnx", "-o", path, "--json")
    report = json.loads(out)
    assert status == 0 and report["replaced"] == {"MaxPool": 1}
    assert report["after"] == {"relus": 2 * 2 * (5 * 3 + 3 * 3), "depth": 4, "bytes": path.stat().st_size}
    assert cli("rewrite", path, "-o", path)[0] == 2
    assert "end the name in .onnx" in cli("rewrite", path, "-o", tmp_path / "out.json")[2]
