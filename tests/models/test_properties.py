import numpy as np
import onnx
import pytest

import reluc
from support.properties import holds
from support.samples import SMALL_PROPERTY


@pytest.fixture
def network():
    x = reluc.inputs(2)
    return reluc.stack(abs(x).max(), x[0] - reluc.relu(x[1]))


def test_the_command_writes_one_output_and_its_property(network, cli, tmp_path, rng):
    reluc.export(network, tmp_path / "net.onnx", form="dense")
    (tmp_path / "p.vnnlib").write_text(SMALL_PROPERTY)
    arguments = ["compile", tmp_path / "net.onnx", "--property", tmp_path / "p.vnnlib", "-o"]
    assert "would overwrite" in cli(*arguments, tmp_path / "p.onnx")[2]
    assert cli(*arguments, tmp_path / "out.onnx")[0] == 0
    assert {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node} == {"Gemm", "Relu"}
    model, written = reluc.load(tmp_path / "out.onnx"), (tmp_path / "out.vnnlib").read_text()
    assert written.count("assert") == 5 and not holds(written, [2.1, 0], [-1])
    X = np.vstack([rng.uniform([-1, -1], [2, 1], (300, 2)), rng.integers(-4, 5, (100, 2)) / 4])
    unsafe = [holds(SMALL_PROPERTY, x, y) for x, y in zip(X, network(X))]
    assert [holds(written, x, [y]) for x, y in zip(X, model(X))] == unsafe
    assert 20 < sum(unsafe) < 380


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("acasxu_1_1", "acasxu_prop_2"),
        ("acasxu_1_1", "acasxu_prop_6"),
        ("cartpole", "cartpole_case_safe_14"),
        ("lunarlander", "lunarlander_case_safe_0"),
        ("mnist_maxpool", "mnist_maxpool_prop_0"),
    ],
)
def test_real_properties_agree_in_sign(model, name, corpus, rng):
    """Most of these hold, so shifted copies of the network supply the points on the unsafe side."""
    path, network = corpus / "vnnlib" / f"{name}.vnnlib", reluc.read(corpus / "onnx" / f"{model}.onnx")
    lo, hi = reluc.read_property(path, network).domain
    X, seen = rng.uniform(lo, hi, (12, len(lo))), set()
    Y, push = network(X), np.arange(network.size)
    for shift in (0 * push, 99 * push, -99 * push):
        decision = reluc.read_property(path, network + shift)
        expected = [holds(path.read_text(), x, y + shift) for x, y in zip(X, Y)]
        assert (reluc.compile(decision.envelope, decision.domain)(X) <= 0).tolist() == expected
        seen.update(expected)
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(assert (<= 0 X_0 1)) (assert (or (<= 0 X_1 1) (<= Y_0 0)))", "X_1 is not bounded"),
        ("(assert (<= Y_2 0))", "Y_2 is past"),
        ("\n(assert (not (<= Y_0 0)))", "line 2.*not supported"),
        ("(assert (<= (* X_0 Y_0) 0))", "not linear"),
        ("(assert (<= Y_0 0)", "never closed"),
        ("(declare-network f)", "VNN-LIB 1"),
        ("(<= Y_0 0)", "wrong place"),
        ("(assert (<= 1 X_0 0))", "empty"),
    ],
)
def test_bad_properties(text, cause, network, tmp_path):
    (tmp_path / "p.vnnlib").write_text(text)
    with pytest.raises(reluc.Error, match=cause):
        reluc.read_property(tmp_path / "p.vnnlib", network)


def test_a_property_may_not_leave_the_networks_domain(tmp_path):
    (tmp_path / "p.vnnlib").write_text("(assert (<= 0 X_0 100)) (assert (>= Y_0 150))")
    f = reluc.parse("max(x, 2*x - 10, -x)")
    assert reluc.read_property(tmp_path / "p.vnnlib", f.prune((0, 100))).envelope([100]) < 0
    with pytest.raises(reluc.Error, match="leaves the domain"):
        reluc.read_property(tmp_path / "p.vnnlib", f.prune((0, 1)))
