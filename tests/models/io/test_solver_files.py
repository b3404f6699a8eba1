import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from support.samples import SAMPLES

OPTIONS = {"two_stages.cuts.json": {"combine": "max"}, "stage_3.csv": {"combine": "max"}}


def test_sddp_cuts():
    f = reluc.read(SAMPLES / "two_stages.cuts.json", combine="max", bound=15)
    assert (f.input_names, f.output_names) == (["v[2]", "v[10]"], ["(2, 1)", "1"])
    X = [[0, 0], [20, 30], [200, 100]]
    assert_array_equal(f(X), [[110, 70], [50, 42.5], [15, 18.75]])
    assert_array_equal(f["(2, 1)"].winner(X), [0, 1, 2])
    assert reluc.read(SAMPLES / "two_stages.cuts.json", combine="min")["(2, 1)"]([0, 0]) == 60


@pytest.mark.parametrize("name", OPTIONS)
def test_the_sense_of_cuts_is_never_guessed(name):
    with pytest.raises(reluc.Error, match='combine="max".*minimising'):
        reluc.read(SAMPLES / name)
    with pytest.raises(reluc.Error, match="combine must be one of"):
        reluc.read(SAMPLES / name, combine="")


def test_msppy_cuts():
    f = reluc.read(SAMPLES / "stage_3.csv", combine="max", bound=0)
    assert f.input_names == ["north", "south"]
    assert_array_equal(f([[0, 0], [20, 4], [50, 50]]), [30, 6, 0])


def test_msppy_cuts_are_not_taken_for_plain_pieces_after_an_edit(tmp_path):
    (tmp_path / "f.csv").write_text(",rhs,north,Notes\n0,30,2,checked\n")
    assert reluc.read(tmp_path / "f.csv", combine="max")([1]) == 28
    (tmp_path / "f.csv").write_text("north,rhs\n2,30\n")
    with pytest.raises(reluc.Error, match='format="msppy"'):
        reluc.read(tmp_path / "f.csv", combine="max")


def test_policies_keep_their_numbering_and_actions(tmp_path):
    reluc.read(SAMPLES / "doors.policy").save(tmp_path / "f.json")
    f = pickle.loads(pickle.dumps(reluc.read(tmp_path / "f.json")))
    assert_array_equal(f([[1, 0], [0, 1]]), [[1, 0], [3, 4]])
    assert_array_equal(f.winner([[1, 0], [0, 1]]), [[1, 3], [2, 0]])
    assert f["1"].actions[f["1"].winner([0, 1])] == "2"
    assert reluc.read(SAMPLES / "doors.alpha").actions == ("=left", "wait", "right")


def test_inequalities():
    f = reluc.read(SAMPLES / "wedge.ine")
    X = [[1, 1], [3, 3], [0, 1], [1, 0], [-2, -2]]
    assert (f(X).tolist(), f.winner(X).tolist()) == ([0, 4.5, 1, 1, 2], [1, 0, 1, 1, 2])


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.iterdir()))
def test_content_decides_the_format_however_it_was_saved(name, tmp_path):
    (tmp_path / "out.txt").write_bytes(b"\xef\xbb\xbf" + (SAMPLES / name).read_bytes().replace(b"\n", b"\r\n"))
    f, g = (reluc.read(path, **OPTIONS.get(name, {})) for path in (SAMPLES / name, tmp_path / "out.txt"))
    assert_array_equal(f([0.3, 0.7]), g([0.3, 0.7]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# old\n{ policyType => 'MaxPlanesLowerBound' }", "old text policy"),
        ('<Policy type="graph"></Policy>', "policy graph"),
        ("<?xml version='1.0'?><pomdpx></pomdpx>", "POMDPX model"),
        ("discount: 0.95\nvalues: reward\n", "POMDP model"),
        ("V-representation\nbegin\n1 2 real\n1 0\nend", "V-representation"),
        ('[{"node": "1", "single_cuts": [{"value": 1, "slope": [2], "x0": [0]}]}]', "DualSDDP"),
        ('[{"node": "1", "single_cuts": []}]', "no node has any cuts"),
        ((SAMPLES / "doors.policy").read_text().replace('numVectors="4"', 'numVectors="5"'), "holds 4 vectors"),
        ((SAMPLES / "doors.policy").read_text().replace("-8 4", "-8"), "line 4"),
        ("0\n1 2\n\n1\n3 4\n\n2\n5\n", "line 8"),
    ],
)
def test_look_alikes_and_damage_are_refused_by_name(text, cause, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(reluc.Error, match=cause):
        reluc.read(tmp_path / "file", combine="max")


def test_run_gives_decisions(cli, tmp_path):
    (points := tmp_path / "points.csv").write_text("v[10],v[2]\n0,0\n30,20\n")
    cuts = [SAMPLES / "two_stages.cuts.json", points, "--combine", "max", "--select", "(2, 1)"]
    expected = '"(2, 1)",winner,gradient_v[2],gradient_v[10]\n110,0,-1,-2\n50,1,-0.5,0\n'
    assert cli("run", *cuts, "--winner", "--gradient")[1] == expected
    points.write_text("0,1\n0.5,0.5\nnan,0\n")
    cli("compile", SAMPLES / "doors.alpha", "-o", tmp_path / "f.onnx", "--form", "fast", "--winner")
    for model in (SAMPLES / "doors.alpha", tmp_path / "f.onnx"):
        assert cli("run", model, points, "--winner")[1] == 'y,winner,action\n1,0,"\'=left"\n0,1,"wait"\nnan,-1,""\n'
    cli("compile", SAMPLES / "doors.policy", "-o", tmp_path / "f.onnx")
    assert cli("run", tmp_path / "f.onnx", points, "--select", "1")[1] == "1\n4\n0\nnan\n"


def test_real_files_give_their_known_values(corpus, tmp_path):
    for case in json.loads((corpus / "expected.json").read_text()):
        f = reluc.read(corpus / case["file"], combine=case.get("combine"))
        f = f if case["output"] is None else f[case["output"]]
        assert (f.pieces, f.input_names) == (case["pieces"], case.get("inputs", f.input_names)), case["file"]
        reluc.export(f, tmp_path / "f.onnx")
        for function in (f, reluc.load(tmp_path / "f.onnx")):
            assert_allclose(function(case["points"]), case["values"], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("sense", "combine"), [("min", "max"), ("max", "min")])
def test_real_msppy_cuts(sense, combine, corpus):
    f = reluc.read(corpus / "msppy_generated" / f"brazil_{sense}_3.csv", combine=combine, bound=0)
    expected = np.loadtxt(corpus / "msppy_generated" / f"brazil_{sense}_3.expected.csv", delimiter=",", skiprows=1)
    assert_allclose(f(expected[:, :-1]), expected[:, -1], rtol=1e-8)


def test_real_variants(corpus, rng):
    B = rng.dirichlet(np.ones(4), 20)
    assert_array_equal(
        *(reluc.read(corpus / name)(B) for name in ("derived/momdp_small_sparse.policy", "sarsop/momdp_small.policy"))
    )
    negated = reluc.read(corpus / "derived/hydropowermodels_maxsense.cuts.json", combine="min")
    assert_allclose(
        negated(B[:, :1]), -reluc.read(corpus / "sddp_jl/hydropowermodels.cuts.json", combine="max")(B[:, :1])
    )
    X = rng.uniform(0, 5e4, (20, 8))
    parts = reluc.read(corpus / "sddp_jl/brazil_hydro.cuts.json", combine="max")[["5", "17", "29"]](X)
    multi = reluc.read(corpus / "derived/brazil_multicut.cuts.json", combine="max")
    assert_allclose(multi(X), (parts.sum(axis=1) + parts.max(axis=1)) / 4)
    with pytest.warns(UserWarning, match="sense"):
        reluc.read(corpus / "sddp_jl/brazil_hydro.cuts.json", combine="min")


def test_a_right_float32_file_of_real_cuts_passes_check(corpus, tmp_path):
    f = reluc.read(corpus / "msppy_generated" / "brazil_max_3.csv", combine="min")
    reluc.export(f, tmp_path / "f.onnx", dtype="float32")
    assert reluc.check(f, tmp_path / "f.onnx").witnesses > 0
