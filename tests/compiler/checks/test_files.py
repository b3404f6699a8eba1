"""`check`: a file against its envelope."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from scipy.optimize import linprog

import reluc
from support.cases import random_envelope, tangent_planes


@pytest.mark.parametrize("domain", [None, (-1, 1)])
@pytest.mark.parametrize("nested", [False, True])
def test_check_finds_a_dropped_piece_that_wins_only_in_a_tiny_cell(domain, nested, tmp_path, rng):
    A, b = tangent_planes(rng, 200, 2)
    rest = reluc.max_affine(A, b)
    # The plane through a vertex of three cells, with their mean slope, lifted by a hair.
    edge = reluc.max_affine(A, b).epigraph()
    vertex = linprog([0, 0, 1], *edge, bounds=(None, None)).x
    slope = A[np.argsort(A @ vertex[:2] + b)[-3:]].mean(axis=0)
    whole = reluc.maximum(rest, slope @ (reluc.inputs(2) - vertex[:2]) + vertex[2] + 1e-9)
    rest, whole = (reluc.minimum(f, 0.4) + reluc.inputs(2)[0] if nested else f for f in (rest, whole))
    for f, name in ((rest, "rest.onnx"), (whole, "whole.onnx")):
        reluc.export(f, tmp_path / name, domain=domain)
    assert reluc.check(whole, tmp_path / "whole.onnx").witnesses == 201
    assert reluc.check(whole, tmp_path / "rest.onnx", tolerance=1e-4).error < 2e-9
    with pytest.raises(reluc.CheckFailed, match="where a piece leads by 1e-09"):
        reluc.check(whole, tmp_path / "rest.onnx")


@pytest.mark.parametrize("seed", range(20))
def test_check_passes_right_files(seed, tmp_path):
    f = random_envelope(seed)[0].of(0.37 * reluc.inputs(random_envelope(seed)[0].inputs) + 0.1)
    form, dtype = ["relu", "dense", "fast"][seed % 3], ["float32", "float64"][seed // 2 % 2]
    reluc.export(f, tmp_path / "f.onnx", form=form, dtype=dtype)
    assert reluc.check(f + 0 * reluc.inputs(f.inputs)[0], tmp_path / "f.onnx").error < 1e-3


@pytest.mark.parametrize(
    ("source", "exported"),
    [
        ("clip(x, 0, 10)", "max(x, 0)"),
        ("max(x, y)", "max(x, y, 2*x - 1e4)"),
        ("max(min(x, y), min(2*x, 3*y) - 100)", "min(x, y)"),
    ],
)
def test_check_looks_at_every_scale(source, exported, tmp_path):
    reluc.export(reluc.parse(exported), tmp_path / "f.onnx")
    with pytest.raises(reluc.CheckFailed):
        reluc.check(reluc.parse(source), tmp_path / "f.onnx")


KINDS = [("relu", "float64"), ("dense", "float64"), ("fast", "float64"), ("relu", "float32"), ("fast", "float32")]


def bowl(rng, pieces, units):
    """The planes that touch |x / units|^2 at random points. Each of them wins somewhere."""
    touching = rng.uniform(-1, 1, (pieces, len(units)))
    return 2 * touching / units, -(touching**2).sum(axis=1)


def write_foreign(A, b, path):
    """A max of pieces as another tool would write it."""
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "A", "b"], ["p"], transB=1),
            helper.make_node("ReduceMax", ["p"], ["y"], axes=[1]),
        ],
        "foreign",
        [helper.make_tensor_value_info("x", onnx.TensorProto.DOUBLE, ["N", A.shape[1]])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.DOUBLE, ["N", 1])],
        [numpy_helper.from_array(A, "A"), numpy_helper.from_array(b, "b")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path)


def require_told_apart(f, other, path, **options):
    """The file of `other` fails against `f`, and passes a sample against `other`."""
    reluc.export(other, path, **options)
    with pytest.raises(reluc.CheckFailed):
        reluc.check(f, path)
    assert not reluc.check(other + 0 * reluc.inputs(other.inputs)[0], path).unchanged


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_a_piece_on_one_side_only_is_found_in_any_units(seed, tmp_path):
    form, dtype = KINDS[seed]
    units = np.array([1e-6, 1, 1e6])
    A, b = bowl(np.random.default_rng(seed), 200, units)
    sign = (-1) ** seed
    shift = 1e9 if dtype == "float64" else 0
    whole, rest = (sign * reluc.max_affine(A[first:], b[first:] + shift) for first in (0, 1))
    require_told_apart(whole, rest, tmp_path / "f.onnx", form=form, dtype=dtype)
    require_told_apart(rest, whole, tmp_path / "f.onnx", form=form, dtype=dtype)


@pytest.mark.parametrize("form", ["relu", "dense", "fast"])
@pytest.mark.parametrize("inputs", [12, 30])
def test_an_extra_piece_that_wins_only_at_one_corner_is_found(form, inputs, tmp_path):
    x = reluc.inputs(inputs)
    extra = 10 * ((-1.0) ** np.arange(inputs) @ x) - 10 * (inputs - 1)
    require_told_apart(x.max(), reluc.maximum(x.max(), extra), tmp_path / "f.onnx", form=form, domain=(-1, 1))


@pytest.mark.parametrize("form", ["relu", "dense", "fast", "foreign"])
def test_an_extra_piece_that_wins_only_around_one_vertex_is_found(form, tmp_path, rng):
    A, b = bowl(rng, 100, np.ones(8))
    slope = A.mean(axis=0)
    touching = linprog(np.append(-slope, 1), np.column_stack([A, -np.ones(100)]), -b, bounds=(None, None)).fun
    more = np.insert(A, 37, slope, axis=0), np.insert(b, 37, touching + 1e-6)
    if form == "foreign":
        write_foreign(*more, tmp_path / "f.onnx")
    else:
        reluc.export(reluc.max_affine(*more), tmp_path / "f.onnx", form=form, domain=(-2, 2), prune=form != "dense")
    with pytest.raises(reluc.CheckFailed, match="where a piece leads by"):
        reluc.check(reluc.max_affine(A, b), tmp_path / "f.onnx")


@pytest.mark.parametrize("seed", range(3))
def test_a_lowered_piece_is_found_in_a_max_of_mins(seed, tmp_path):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(100, 5, 4))
    b = rng.normal(size=(100, 5))
    values = np.einsum("gkd,nd->ngk", A, rng.uniform(-1, 1, (5000, 4))) + b
    decides = values == values.min(axis=2).max(axis=1)[:, None, None]
    wins = decides.sum(axis=0)
    lowered = b.copy()
    lowered.flat[np.where(wins, wins, np.inf).argmin()] -= 0.5
    f, other = (reluc.maximum([-reluc.max_affine(-A[g], -bias[g]) for g in range(100)]) for bias in (b, lowered))
    require_told_apart(f, other, tmp_path / "f.onnx", form=KINDS[seed][0], domain=(-1, 1))


def test_a_witness_reaches_a_peak_that_barely_rises_above_an_outer_max(tmp_path):
    x = reluc.inputs(6)
    floor = reluc.maximum(x.sum() - 9, 0)
    faces = reluc.stack(x - 0.3, 0.3 - x).min()
    require_told_apart(reluc.maximum(floor, faces + 1e-7), floor, tmp_path / "f.onnx", domain=(-1, 1))


def test_names_are_matched(tmp_path):
    x = reluc.inputs(2).named(["a", "b"])
    high = reluc.maximum(x[0], 2 * x[1])
    reluc.export(reluc.stack({"low": x.min(), "high": high}), tmp_path / "f.onnx")
    assert reluc.check(reluc.stack({"high": high, "low": x.min()}), tmp_path / "f.onnx").error < 1e-12
    same = reluc.stack(x.min(), high)
    for wrong in (same.named(outputs=["high", "low"]), same.named(["b", "a"])):
        with pytest.raises(reluc.CheckFailed, match="is off by"):
            reluc.check(wrong, tmp_path / "f.onnx")
    for wrong in (same.named(outputs=["low", "top"]), same.named(["a", "c"])):
        with pytest.raises(reluc.CheckFailed, match="rename them"):
            reluc.check(wrong, tmp_path / "f.onnx")


@pytest.mark.parametrize("seed", range(6))
def test_digests_know_a_file_after_its_source_was_saved(seed, tmp_path):
    f = random_envelope(seed)[0]
    reluc.export(f, tmp_path / "f.onnx", form=KINDS[seed % 3][0])
    f.save(tmp_path / "f.json")
    for same in (reluc.read(tmp_path / "f.json"), pickle.loads(pickle.dumps(f))):
        assert str(reluc.check(same, tmp_path / "f.onnx")) == "exported from this source, and unchanged"


def test_a_file_whose_digests_do_not_match_is_sampled(tmp_path):
    f = reluc.parse("max(x, 3*y)")
    path = tmp_path / "f.onnx"
    reluc.export(f, path, form="fast", domain=(-1, 1))
    assert "sampled at" in str(reluc.check(f, path, tolerance=1e-4))
    assert str(reluc.check(f.prune((-1, 1)), path)).startswith("exported from another source; sampled at")
    content = path.read_bytes()

    path.write_bytes(content.replace(b"[1.0, 1.0]", b"[1.0, 0.5]"))
    assert str(reluc.check(f, path)).startswith("changed since its export; sampled at")
    for old, new in ((np.float64(3).tobytes(), np.float64(3.5).tobytes()), (b'["x", "y"]', b'["y", "x"]')):
        path.write_bytes(content.replace(old, new))
        with pytest.raises(reluc.CheckFailed):
            reluc.check(f, path)


def test_digests_cover_the_data_file(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("reluc.backends.writing.MOST_EMBEDDED_BYTES", 0)
    f = reluc.max_affine(*bowl(rng, 200, np.ones(2)))
    reluc.export(f, tmp_path / "f.onnx", form="fast", target="gpu")
    assert reluc.check(f, tmp_path / "f.onnx").unchanged
    (data,) = tmp_path.glob("*.data")
    data.write_bytes(np.float64(9).tobytes() + data.read_bytes()[8:])
    with pytest.raises(reluc.CheckFailed):
        reluc.check(f, tmp_path / "f.onnx")


@pytest.mark.parametrize("form", ["relu", "dense", "fast"])
def test_a_small_output_on_the_simplex_is_not_hidden_by_a_large_one(form, tmp_path, rng):
    touching = rng.dirichlet(np.ones(5), 60)
    A, b = 2 * touching, -(touching**2).sum(axis=1)
    large = 1e6 * reluc.inputs(5).min()
    whole, rest = (reluc.stack(large, 1e-6 * reluc.max_affine(A[first:], b[first:])) for first in (0, 1))
    require_told_apart(whole, rest, tmp_path / "f.onnx", form=form, domain="simplex")
    require_told_apart(rest, whole, tmp_path / "f.onnx", form=form, domain="simplex")


@pytest.mark.parametrize(
    ("source", "other"),
    [
        ("clip(x, -1e9, 1e9)", "clip(x + 1000, -1e9, 1e9)"),
        ("clip(x, -1e6, 1e6)", "clip(x + 1, -1e6, 1e6)"),
        ("max(x, y, 1e5*(z-1))", "max(x, y + 1, 1e5*(z-1))"),
        ("max(x, 1e7*(z-1))", "max(x + 5, 1e7*(z-1))"),
    ],
)
def test_a_huge_piece_excuses_no_error_in_a_small_one(source, other, path):
    reluc.export(reluc.parse(other), path)
    with pytest.raises(reluc.CheckFailed):
        reluc.check(reluc.parse(source), path)
    reluc.check(reluc.parse(f"0 + {other} + 1 - 1"), path, tolerance=1e-4)
