"""Properties in `rewrite`, `compile` and `check`."""

import json

import numpy as np
import onnx
import pytest

import provers
import reluc
from support.marks import needs
from support.properties import holds, run_flat, write_model, write_property
from support.samples import SMALL_PROPERTY

READ_BY_VERIFIERS = {"Reshape", "Conv", "Gemm", "Add", "Relu", "BatchNormalization"}
MLP = "(float[N, 2] x) => (float[N, 2] y) {h = MatMul(x, V) r = Relu(h) y = MatMul(r, W)}"
CLASSIFIER = "(float[1, 2] x) => (float[1, 4] y) {h = MatMul(x, W) t = Reshape(h, s) p = Softmax(t) y = Flatten(p)}"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mlp(tmp_path, rng):
    return write_model(tmp_path / "m.onnx", MLP, V=rng.normal(size=(2, 6)), W=rng.normal(size=(6, 2)))


@pytest.fixture
def wide(tmp_path, rng):
    """4,410 outputs from 90 filters."""
    graph = "(float[1, 1, 9, 9] x) => (float[1, 90, 7, 7] y) {h = Conv(x, W) y = Relu(h)}"
    return write_model(tmp_path / "wide.onnx", graph, W=rng.normal(size=(90, 1, 3, 3)))


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def assert_decides(source, vnnlib, X, output="out.onnx"):
    """The new output is at most 0 just where the property holds of the source, and both cases occur."""
    text = vnnlib.read_text()
    expected = [holds(text, x, y) for x, y in zip(X, run_flat(source, X))]
    assert (run_flat(output, X)[:, 0] <= 0).tolist() == expected
    assert set(expected) == {True, False}


@pytest.mark.parametrize(
    ("graph", "opset", "dtype"),
    [
        (MLP, 13, np.float32),
        (MLP, 7, np.float32),
        (MLP.replace("float", "double"), 18, np.float64),
        ("(float[1] a, float[1, 1, 1] b) => (float[1] p, float[1, 1, 1] q) {p = Relu(a) q = Sub(a, b)}", 9, np.float32),
        ("(float[N, 2] x) => (float[2, N] y) {t = Transpose(x) y = Sigmoid(t)}", 13, np.float32),
    ],
)
def test_the_appended_output_decides_the_property(graph, opset, dtype, tmp_path, rng, cli):
    weights = {"V": rng.normal(size=(2, 6)), "W": abs(rng.normal(size=(6, 2))) / 3} if "MatMul" in graph else {}
    source = write_model(tmp_path / "m.onnx", graph, opset, dtype, **weights)
    (tmp_path / "p.vnnlib").write_text(SMALL_PROPERTY)
    reluc.rewrite(source, "out.onnx", property="p.vnnlib")

    onnx.checker.check_model("out.onnx", full_check=True)
    assert onnx.load("out.onnx").opset_import[0].version == opset
    assert operators("out.onnx") - operators(source) <= READ_BY_VERIFIERS
    assert_decides(source, tmp_path / "p.vnnlib", rng.uniform([-1, -1], [2, 1], (100, 2)))
    written = (tmp_path / "out.vnnlib").read_text()
    assert holds(written, [2, 1], [0]) and not holds(written, [2, 1], [1e-9]) and not holds(written, [2.1, 1], [0])
    assert cli("check", source, "out.onnx", "--property", "p.vnnlib")[0] == 0


def test_an_open_batch_stays_open(mlp, tmp_path, rng):
    reluc.rewrite(mlp, "out.onnx", write_property(tmp_path / "p.vnnlib", 2, 2, "(<= Y_0 Y_1)", "(<= Y_0 X_1)"))
    X = rng.uniform(-1, 1, (5, 2))
    np.testing.assert_allclose(reluc.load("out.onnx")(X), run_flat("out.onnx", X)[:, 0], atol=1e-6)
    assert onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim[0].dim_param == "N"


@pytest.mark.parametrize("clauses", [3, 150])
def test_size_follows_the_clauses_and_not_the_outputs(clauses, wide, tmp_path, rng):
    X = rng.uniform(-1, 1, (20, 81))
    pairs = rng.choice(4410, (clauses, 2), replace=False)
    Y = run_flat(wide, X)
    level = np.median((Y[:, pairs[:, 0]] - Y[:, pairs[:, 1]]).max(axis=1)) + 1e-3
    parts = " ".join(f"(and (>= (- Y_{i} Y_{j}) {level:.4f}) (<= Y_{j} 99))" for i, j in pairs)
    vnnlib = write_property(tmp_path / "p.vnnlib", 81, 0, f"(or {parts})")
    report = reluc.rewrite(wide, "out.onnx", vnnlib)
    assert report.after.bytes - report.before.bytes < clauses * 4410 * 2  # Full rows take 4 times that.
    assert operators("out.onnx") <= READ_BY_VERIFIERS
    assert_decides(wide, vnnlib, X)


@needs("maraboupy")
@pytest.mark.parametrize("command", ["rewrite", "compile"])
@pytest.mark.parametrize(("most", "verdict"), [(1.0, "sat"), (0.2, "unsat")])
def test_marabous_command_gives_the_originals_verdict(command, most, verdict, tmp_path, cli):
    """Y_0 is at most 2.4, and where it is 1.3 or more, Y_1 is at least 0.65."""
    graph = "(float[1, 2] x) => (float[1, 2] y) {h = Gemm(x, V, b) r = Relu(h) y = MatMul(r, W)}"
    source = write_model(tmp_path / "m.onnx", graph, V=np.eye(2), b=[0.1, 0.3], W=[[1, 0.5], [1, 0.8]])
    unsafe = f"(or (and (>= Y_0 1.3) (<= Y_1 {most})) (and (>= Y_0 2.5)))"
    vnnlib = write_property(tmp_path / "p.vnnlib", 2, 2, unsafe)
    assert cli(command, source, "--property", vnnlib, "-o", "out.onnx")[0] == 0
    found, point, _ = provers.marabou_command("out.onnx", "out.vnnlib", limit=5)
    assert found == verdict
    if point:
        assert holds(vnnlib.read_text(), point, run_flat(source, [point])[0] + [1e-5, -1e-5])


@needs("maraboupy")
def test_marabou_finds_counterexamples_under_coefficients_that_float32_rounds(mlp, tmp_path, rng):
    """Each property is made to hold at one point, with room to spare."""
    for x in rng.uniform(-1, 1, (8, 2)):
        y = run_flat(mlp, [x])[0]
        rows = rng.normal(size=(3, 2)).round(2)
        asserts = [f"(<= (+ (* {a} Y_0) (* {b} Y_1)) {a * y[0] + b * y[1] + 0.1:.3f})" for a, b in rows]
        reluc.rewrite(mlp, "out.onnx", write_property(tmp_path / "p.vnnlib", 2, 2, *asserts))
        assert provers.marabou_command("out.onnx", "out.vnnlib", limit=2)[0] != "unsat"


@needs("maraboupy")
@pytest.mark.parametrize(
    ("command", "threshold", "verdict"),
    [("rewrite", 10000.7, "sat"), ("rewrite", 10000.7001, "unsat"), ("compile", 10000.7, "sat")],
)
def test_float32_does_not_move_a_threshold(command, threshold, verdict, tmp_path, cli):
    """Both thresholds round to one float32, which is past the largest output."""
    source = write_model(tmp_path / "m.onnx", "(float[1, 1] x) => (float[1, 1] y) {y = Relu(x)}")
    vnnlib = write_property(tmp_path / "p.vnnlib", 1, 1, f"(>= Y_0 {threshold})", box=(0, 10000.7))
    assert cli(command, source, "--property", vnnlib, "-o", "out.onnx")[0] == 0
    assert provers.marabou_command("out.onnx", "out.vnnlib", limit=5)[0] == verdict


@pytest.mark.parametrize("command", ["rewrite", "compile"])
def test_a_failure_keeps_every_file(command, mlp, tmp_path, cli):
    write_property(tmp_path / "p.vnnlib", 2, 2, "(<= Y_0 0)")
    write_property(tmp_path / "huge.vnnlib", 2, 2, "(<= Y_0 1e60)")
    for name in ("out.onnx", "out.vnnlib", "folder.vnnlib"):
        (tmp_path / name).write_text("old")
    (tmp_path / "folder.onnx").mkdir()
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    for arguments in (
        ["p.vnnlib", "-o", "p.onnx"],
        ["p.vnnlib", "-o", mlp],
        ["p.vnnlib", "-o", "folder.onnx"],
        ["p.vnnlib", "-o", "out.onnx", "--property-output", "missing/out.vnnlib"],
        ["huge.vnnlib", "-o", "out.onnx"],
    ):
        status, _, error = cli(command, mlp, "--property", *arguments)
        assert status and error.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_compile_keeps_the_type_and_says_when_it_rewrites(mlp, wide, tmp_path, cli):
    def report(source, inputs, *options):
        vnnlib = write_property(tmp_path / "p.vnnlib", inputs, 0, "(<= Y_0 0.5)")
        printed = cli("compile", source, "--property", vnnlib, "-o", "out.onnx", "--json", *options)[1]
        assert cli("check", source, "out.onnx", "--property", vnnlib)[0] == 0
        return json.loads(printed)

    assert report(mlp, 2)["dtype"] == "float32"
    assert operators("out.onnx") == {"Gemm", "Relu"}
    assert report(mlp, 2, "--dtype", "float64")["dtype"] == "float64"
    assert report("max(x, y)", 2)["dtype"] == "float64"
    assert "rewritten in place" in report(wide, 81)["not_dense"]
    assert report(wide, 81, "--form", "dense")["form"] == "dense"
    smooth = write_model(tmp_path / "s.onnx", "(float[1, 2] x) => (float[1, 2] y) {y = Sigmoid(x)}")
    assert "Sigmoid" in report(smooth, 2)["not_dense"]


@pytest.mark.parametrize("command", ["rewrite", "compile"])
def test_check_fails_on_any_wrong_file(command, mlp, tmp_path, cli, rng):
    asserts = ["(<= Y_0 Y_1)", "(<= Y_1 30)"]  # The second never decides for this model's own outputs.
    vnnlib = write_property(tmp_path / "p.vnnlib", 2, 2, *asserts)
    cli(command, mlp, "--property", vnnlib, "-o", "out.onnx")
    assert cli("check", mlp, "out.onnx", "--property", vnnlib)[0] == 0

    other_model = write_model(tmp_path / "o.onnx", MLP, V=rng.normal(size=(2, 6)), W=rng.normal(size=(6, 2)))
    assert cli("check", other_model, "out.onnx", "--property", vnnlib)[0] == 1
    other_box = write_property(tmp_path / "box.vnnlib", 2, 2, *asserts, box=(-1, 2))
    assert cli("check", mlp, "out.onnx", "--property", other_box)[0] == 1
    other_level = write_property(tmp_path / "level.vnnlib", 2, 2, asserts[0], "(<= Y_1 -0.01)")
    assert cli("check", mlp, "out.onnx", "--property", other_level)[0] == 1
    if command == "rewrite":
        far_level = write_property(tmp_path / "far.vnnlib", 2, 2, asserts[0], "(<= Y_1 30.1)")
        assert cli("check", mlp, "out.onnx", "--property", far_level)[0] == 1
        assert "give --property" in cli("check", mlp, "out.onnx")[2]

    beside = tmp_path / "out.vnnlib"
    beside.write_text(beside.read_text().replace("(<= Y_0", "(>= Y_0"))
    assert cli("check", mlp, "out.onnx", "--property", vnnlib)[0] == 1


@pytest.mark.parametrize("command", ["rewrite", "compile"])
def test_a_strict_property_is_closed_and_the_report_says_so(command, tmp_path, cli):
    """The model is of opset 6, which broadcasts only if a node asks for it."""
    source = write_model(tmp_path / "m.onnx", "(float[N, 2] x) => (float[N, 2] y) {y = Relu(x)}", opset=6)
    head = "(vnnlib-version <2.0>) (declare-network f (declare-input X real [2]) (declare-output Y real [2]))"
    (tmp_path / "p.vnnlib").write_text(f"{head} (assert (and (<= -1 X[0] 1) (<= -1 X[1] 1) (> Y[1] 0.1) (<= Y[0] 0)))")
    assert cli(command, source, "--property", "p.vnnlib", "-o", "out.onnx")[1].count("only a tie") == 1
    assert (tmp_path / "out.vnnlib").read_text().endswith("(assert (<= Y_0 0.0))\n")
    assert cli("check", source, "out.onnx", "--property", "p.vnnlib")[0] == 0


def test_plain_check_takes_a_rewritten_file_with_any_operator(tmp_path, cli):
    graph = "(float[1, 2] x) => (float[1, 2] y) {h = Add(x, b) a = Abs(h) y = Sigmoid(a)}"
    reluc.rewrite(write_model(tmp_path / "m.onnx", graph, b=[1, 2]), "out.onnx")
    assert cli("check", "m.onnx", "out.onnx")[0] == 0
    assert cli("check", write_model(tmp_path / "o.onnx", graph, b=[1, 2.00001]), "out.onnx")[0] == 1
    assert cli("check", write_model(tmp_path / "o.onnx", graph.replace("Abs", "Relu"), b=[1, 2]), "out.onnx")[0] == 1


@pytest.fixture
def classifier(tmp_path, rng):
    """Two heads of two classes each."""
    model = onnx.load(write_model(tmp_path / "m.onnx", CLASSIFIER, W=rng.normal(size=(2, 4))))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 2, 2]), "s"))
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("command", ["rewrite", "compile"])
def test_a_softmax_is_dropped_only_where_that_keeps_the_question(command, classifier, tmp_path, cli, rng):
    arguments = ["--property", "p.vnnlib", "--drop-softmax"]
    vnnlib = write_property(tmp_path / "p.vnnlib", 2, 4, "(or (<= Y_0 Y_1) (and (<= Y_3 Y_2) (<= X_0 0.5)))")
    assert cli(command, classifier, "-o", "out.onnx", *arguments)[0] == 0
    assert "Softmax" not in operators("out.onnx")
    assert_decides(classifier, vnnlib, rng.uniform(-1, 1, (50, 2)))
    assert cli("check", classifier, "out.onnx", *arguments)[0] == 0

    for changed in ("(<= Y_0 0.5)", "(<= Y_0 (+ Y_1 0.1))", "(<= Y_0 (* 2 Y_1))", "(<= Y_1 Y_2)", "(<= Y_0 X_0)"):
        write_property(vnnlib, 2, 4, changed)
        assert "change its meaning" in cli(command, classifier, "-o", "out.onnx", *arguments)[2]


def test_reading_names_the_option_that_drops_a_softmax(classifier, rng):
    with pytest.raises(reluc.Error, match="--drop-softmax"):
        reluc.read(classifier)
    X = rng.normal(size=(5, 2))
    weights = np.exp(reluc.read(classifier, drop_softmax=True)(X)).reshape(5, 2, 2)
    shares = weights / weights.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(shares.reshape(5, 4), run_flat(classifier, X), atol=1e-6)


def test_there_must_be_a_softmax_to_drop(mlp):
    for source in (mlp, "max(x, y)"):
        with pytest.raises(reluc.Error, match="leave --drop-softmax"):
            reluc.read(source, drop_softmax=True)


def test_a_weight_that_is_fed_to_the_check_is_no_input_of_the_property(tmp_path, rng, cli):
    graph = "(float[N, 2] x) => (float[N, 2] y) {h = MatMul(x, V) a = Abs(h) y = MatMul(a, W)}"
    source = write_model(tmp_path / "m.onnx", graph, V=rng.normal(size=(2, 3000)), W=np.ones((3000, 2)) / 3000)
    vnnlib = write_property(tmp_path / "p.vnnlib", 2, 2, "(>= Y_0 0.5)")
    reluc.rewrite(source, "out.onnx", vnnlib)
    assert_decides(source, vnnlib, rng.uniform(-1, 1, (20, 2)))
    assert cli("check", source, "out.onnx", "--property", vnnlib)[0] == 0


def test_too_many_comparisons_are_refused(mlp, tmp_path):
    vnnlib = write_property(tmp_path / "p.vnnlib", 2, 2, *["(<= Y_0 1)"] * 50_001)
    with pytest.raises(reluc.Error, match="50,001 comparisons .* split"):
        reluc.rewrite(mlp, "out.onnx", vnnlib)
