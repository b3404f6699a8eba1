"""Marabou reading rewritten files. Where it misreads a node it says nothing, so its values are compared."""

import re
import subprocess
import sys

import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import provers
import reluc
from support.choosing import model_of, one_node, run, small_classifier, write_property
from support.marks import needs
from support.properties import write_model

pytestmark = needs("maraboupy")

NARROW = 1e-5


def chain(shape, constants, *nodes):
    made = [helper.make_node(operator, inputs, [output], **settings) for operator, inputs, output, settings in nodes]
    return model_of(made, {"x": shape}, constants)


MODELS = {
    "padded pool": one_node("MaxPool", {"x": ["N", 2, 5, 4]}, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "dilated pool": one_node("MaxPool", {"x": [2, 1, 7]}, kernel_shape=[3], dilations=[2], pads=[2, 1]),
    "inner axis": one_node("ReduceMin", {"x": [1, 17, 2, 3]}, axes=[1], keepdims=0),
    "activations": chain(
        [1, 2, 3, 4],
        {"slope": [-1.5, 0.25, 2.0, 0.0], "low": -0.5, "high": 0.75},
        ("PRelu", ["x", "slope"], "a", {}),
        ("Clip", ["a", "low", "high"], "b", {}),
        ("HardSigmoid", ["b"], "y", {"alpha": 1.5}),
    ),
    "broadcast": chain(
        [1, 2, 3],
        {"floor": [[-0.5], [0.25]]},
        ("ReduceMin", ["x"], "least", {"axes": [2]}),
        ("Abs", ["least"], "size", {}),
        ("Min", ["x", "size", "floor"], "y", {}),
    ),
    "shifts": chain(
        [1, 3],
        {"c": [[1.0, 2.0, 3.0]]},
        ("LeakyRelu", ["x"], "a", {}),
        ("Sub", ["c", "a"], "b", {}),
        ("Abs", ["b"], "size", {}),
        ("Flatten", ["size"], "flat", {}),
        ("Add", ["flat", "c"], "shifted", {}),
        ("Add", ["shifted", "size"], "y", {}),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_both_readers_get_the_values_right(name, rng, tmp_path, path):
    model = MODELS[name]
    reluc.rewrite(model, path)
    x = rng.uniform(-1, 0.5, [axis.dim_value or 1 for axis in model.graph.input[0].type.tensor_type.shape.dim])
    expected = run(model, x=x.astype("float32")).ravel()

    vnnlib = write_property(tmp_path / "p.vnnlib", x, NARROW, expected.size, "(<= Y_0 100.0)")
    command = [sys.executable, "-m", "maraboupy", path, vnnlib, "--verbosity", "0"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    assert_allclose([float(number) for number in re.findall(r"\by\d+ = (\S+)", printed)], expected, atol=1e-4)
    assert_allclose(through_equations(path, x), expected, atol=1e-6)


def through_equations(path, x):
    """The outputs by the equations that the Python reader makes. Solving them in Marabou could hang."""
    from maraboupy import Marabou

    network = Marabou.read_onnx(str(path))
    values = dict(zip(network.inputVars[0].ravel(), x.ravel()))
    equations = {equation.addendList[-1][1]: equation for equation in network.equList}
    relus = {output: source for source, output in network.reluList}
    for variable in range(len(values), network.numVars):
        if variable in relus:
            values[variable] = max(values[relus[variable]], 0)
        else:
            equation = equations[variable]
            values[variable] = sum(weight * values[term] for weight, term in equation.addendList[:-1]) - equation.scalar
    return [values[variable] for variable in network.outputVars[0].ravel()]


def test_the_verdicts_are_those_of_the_original(rng, tmp_path, path):
    source = tmp_path / "source.onnx"
    onnx.save(small_classifier(rng, side=5), source)
    reluc.rewrite(source, path)
    x = rng.uniform(-1, 1, (1, 1, 5, 5))
    score = run(source, x=x.astype("float32"))[0, 0]
    for margin, verdict in [(0.5, "unsat"), (0.01, "sat")]:
        vnnlib = write_property(tmp_path / "p.vnnlib", x, 0.02, 3, f"(>= Y_0 {score + margin:.6f})")
        assert [provers.marabou_command(model, vnnlib, limit=30)[0] for model in (source, path)] == [verdict] * 2


@pytest.mark.parametrize(
    ("nodes", "appends"),
    [
        ("a = LeakyRelu(x) b = Gemm(a, W, c) d = Gemm(b, W, c) y = Gemm(d, W, c)", False),
        ("a = Abs(x) b = MatMul(a, W) y = Add(b, c)", True),
        ("r = Relu(x) a = Add(x, r) y = Gemm(a, W, c)", True),
    ],
)
def test_linear_nodes_after_a_skip_connection_keep_their_biases(nodes, appends, rng, tmp_path, path):
    graph = f"(float[1, 2] x) => (float[1, 2] y) {{{nodes}}}"
    source = write_model(tmp_path / "source.onnx", graph, W=rng.normal(size=(2, 2)), c=[3, 4])
    x = rng.uniform(-1, 1, (1, 2))
    score = run(source, x=x.astype("float32"))[0, 0]
    for unsafe, verdict in [(f"(>= Y_0 {score - 0.1:.6f})", "sat"), (f"(>= Y_0 {score + 0.5:.6f})", "unsat")]:
        vnnlib = write_property(tmp_path / "p.vnnlib", x, 0.02, 2, unsafe)
        reluc.rewrite(source, path, vnnlib if appends else None)
        asked = path.with_suffix(".vnnlib") if appends else vnnlib
        assert provers.marabou_command(path, asked, limit=30)[0] == verdict
