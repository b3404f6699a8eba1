"""A saved file is what its suffix says, and reads back as the same function; or it is refused."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import reluc
from reluc_models.properties import Property
from support.samples import SAMPLES

TABLES = ["f.csv", "f.TSV", "f.parquet", "f.npy", "f.npz", "f.csv.gz", "f.parquet.gz", "f.npy.gz", "f.npz.gz"]
PLAIN = {
    "max(x, y/3, 1 - x)": lambda x, y: np.max([x, y / 3, 1 - x], axis=0),
    "min(x, y/3)": lambda x, y: np.minimum(x, y / 3),
    "1 + x - 2*max(x, y)": lambda x, y: 1 + x - 2 * np.maximum(x, y),
    "max(min(x, 1), max(y, min(-x, -y)))": lambda x, y: np.max([x.clip(max=1), y, np.minimum(-x, -y)], axis=0),
    "min(max(x, y), 1)": lambda x, y: np.maximum(x, y).clip(max=1),
    "x + y": np.add,
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("formula", PLAIN)
def test_pieces_read_back_as_the_same_function(tmp_path, rng, formula, name):
    reluc.parse(formula).named(["b", "flow, m3"]).save(tmp_path / name)
    f = reluc.read(tmp_path / name)
    X = 2 * rng.normal(size=(50, 2))
    assert f.input_names == ["b", "flow, m3"]
    assert_allclose(f.reference(X), PLAIN[formula](*X.T), atol=1e-14)


def test_other_programs_read_them(tmp_path, rng):
    table = rng.normal(size=(5, 3))
    for name in [*TABLES, "f.json.gz", "f.v2"]:
        reluc.max_affine(table[:, :2], table[:, 2]).save(tmp_path / name)
    assert_array_equal(np.loadtxt(tmp_path / "f.csv.gz", delimiter=",", skiprows=1), table)
    assert_array_equal(np.load(tmp_path / "f.npy"), table)
    assert_array_equal(np.load(tmp_path / "f.npz")["A"], table[:, :2])
    assert_array_equal(parquet.read_table(tmp_path / "f.parquet")["intercept"], table[:, 2])
    assert json.loads(gzip.decompress((tmp_path / "f.json.gz").read_bytes()))["format"] == "reluc"
    assert json.loads((tmp_path / "f.v2").read_text())["format"] == "reluc"


@pytest.mark.parametrize("name", ["f.csv", "f.npz"])
@pytest.mark.parametrize("combine", [None, "min"])
def test_a_saved_min_is_bounded_from_above(tmp_path, name, combine):
    reluc.parse("min(x, y)").save(tmp_path / name)
    assert reluc.read(tmp_path / name, combine=combine, bound=3)([[1, 2], [5, 4]]).tolist() == [1, 3]
    with pytest.raises(reluc.Error, match="saved as a min"):
        reluc.read(tmp_path / name, combine="max")


def test_one_group_never_comes_back_as_a_max(tmp_path):
    (tmp_path / "f.csv").write_text("x,intercept,group\n1,0,a\n2,0,a\n")
    for bound, remedy in [(None, "leave combine"), (3, "delete the groups")]:
        with pytest.raises(reluc.Error, match=f"already their min; {remedy}"):
            reluc.read(tmp_path / "f.csv", combine="min", bound=bound)


@pytest.mark.parametrize("formula", ["stack(max(x, 0), min(x, 0))", "stack(min(max(x, 0), 1), max(x, 0))"])
def test_one_bound_cannot_serve_a_max_and_a_min(tmp_path, formula):
    reluc.parse(formula).save(tmp_path / "f.csv")
    with pytest.raises(reluc.Error, match="below or above"):
        reluc.read(tmp_path / "f.csv", bound=0.5)


@pytest.mark.parametrize("names", [None, ["2", "10", "x"], ["y2", "y0", "y1"]])
def test_shuffled_rows_keep_the_outputs_and_winners(tmp_path, rng, names):
    tables = rng.normal(size=(3, 4, 3)).repeat(2, axis=1)  # With ties, which the lower number wins.
    f = reluc.stack([reluc.max_affine(table[:, :2], table[:, 2]) for table in tables]).named(outputs=names)
    f.save(tmp_path / "f.csv")
    header, *rows = (tmp_path / "f.csv").read_text().splitlines()
    (tmp_path / "f.csv").write_text("\n".join([header, *rows[1::2][::-1], *rows[::2]]))
    g = reluc.read(tmp_path / "f.csv")
    X = rng.normal(size=(20, 2))
    values = np.einsum("kmd,nd->nkm", tables[..., :2], X) + tables[..., 2]
    assert g.named_outputs == f.named_outputs
    assert_allclose(g(X), values.max(axis=2))
    assert_array_equal(g.winner(X), values.argmax(axis=2))


@pytest.mark.parametrize(
    ("f", "name", "cause"),
    [
        (reluc.parse("abs(x) + abs(y)"), "f.csv", "not a max, a min or a max of mins"),
        (reluc.parse("max(min(max(x, y), 1), -x)"), "f.npz", "not a max, a min or a max of mins"),
        (reluc.parse("max(x, 2*x - 9)").prune((0, 1)), "f.npy", "domain"),
        (reluc.parse("abs(x)").smooth(tau=1), "f.parquet", "log-sum-exp"),
        (reluc.read(SAMPLES / "doors.alpha"), "f.npy", "actions"),
        (reluc.inputs(2), "f.npy", "several outputs"),
        (reluc.parse("stack(max(min(x, 1), 0), min(max(x, 0), 1))"), "f.csv", "another a min of maxima"),
        *[(reluc.max_affine([[1]], actions=[label]), "f.csv", "a cell") for label in (" go", "a\nb", "'=1")],
        *[
            (reluc.parse("max(x, y)").named([word, "y"]), "f.csv", "input names")
            for word in ("group", "Bias", "intercept", "2024", "", " x", "#x", "=x")
        ],
        (reluc.max_affine([[1]], actions=["go\0"]), "f.npz", "the text"),
        (reluc.parse("abs(x)"), "f.ONNX", "reluc.export"),
        (reluc.parse("abs(x)"), "f.xlsx", "Excel"),
        (reluc.parse("abs(x)"), "f.json.zip", "does not write"),
        (reluc.parse("abs(x)"), "f.parquet.gzip", "does not write"),
    ],
)
def test_what_would_be_lost_is_refused(tmp_path, f, name, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(reluc.Error, match=f"{cause}.*json"):
        f.save(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_lost_labels_are_told(tmp_path):
    f = reluc.parse("max(x, x - 1, -x)").named(outputs=["cost"])
    f.save(tmp_path / "f.npz")
    assert reluc.read(tmp_path / "f.npz").output_names == ["cost"]
    with pytest.warns(UserWarning, match="name 'cost'"):
        f.prune().save(tmp_path / "f.csv")


FULL = ["f.csv", "f.tsv", "f.parquet", "f.npz"]
LABELS = ["=1+1", "007", 'say "a; b", #2', "-", "never", "nan"]


def pruned_policy(rng):
    slopes = rng.normal(size=(60, 3))
    intercepts = np.where(np.arange(60) % 6 == 4, -99.0, 0.1)
    return reluc.max_affine(slopes, intercepts, actions=LABELS * 10).prune("simplex").with_error(0.1, "simplex")


ENVELOPES = {
    "policy": lambda f: f,
    "min": lambda f: (-f).named(outputs=["cost"]),
    "outputs": lambda f: reluc.stack({"=b": f, "a": 1 - 2 * f}),
    "unnamed": lambda f: reluc.stack([f + i for i in range(11)]),
    "min of maxima": lambda f: reluc.stack(reluc.minimum(f, 0.5), f, -f),
    "max of mins": lambda f: reluc.stack(reluc.maximum(-f, -0.5), f, -f),
}


@pytest.mark.parametrize("name", FULL)
@pytest.mark.parametrize("kind", ENVELOPES)
def test_all_that_an_envelope_knows_reads_back(tmp_path, rng, kind, name):
    f = ENVELOPES[kind](pruned_policy(rng))
    f.save(tmp_path / name)
    g = reluc.read(tmp_path / name)
    X = rng.dirichlet(np.ones(3), 50)
    assert_allclose(g(X), f.reference(X), atol=1e-14)
    assert_array_equal(g.winner(X), f.winner(X))
    assert (g.named_outputs, g.action_names) == (f.named_outputs, f.action_names)
    assert (g.domain.to_json(), g.error.to_json()) == (f.domain.to_json(), f.error.to_json())
    if f.actions:
        assert_array_equal(g.actions[g.winner(X)], f.actions[f.winner(X)])
        assert_array_equal(g.action_values(X), f.action_values(X))
    with pytest.raises(reluc.Error, match="outside the domain"):
        g([2, 0, 0])
    with pytest.raises(reluc.Error, match="combine"):
        reluc.read(tmp_path / name, combine="max" if kind.startswith("min") else "min")


def test_a_bound_joins_a_pruned_min(tmp_path):
    reluc.parse("min(9, x, 1 - x)").prune((0, 1)).save(tmp_path / "f.csv")
    for combine in (None, "min"):
        assert reluc.read(tmp_path / "f.csv", combine=combine, bound=0.25)([[0], [0.5]]).tolist() == [0, 0.25]


def test_a_pruned_policy_is_a_plain_table(tmp_path, rng):
    pandas = pytest.importorskip("pandas")
    f = pruned_policy(rng)
    path = tmp_path / "f.csv"
    f.save(path)
    assert '"=1+1"' not in path.read_text()
    frame = pandas.read_csv(path, keep_default_na=False, dtype={"reluc_action": str})
    assert_allclose(frame[["x0", "x1", "x2"]], f.slopes)
    assert_array_equal(frame["reluc_number"], f.numbers)

    frame[::-1].to_csv(path)
    assert_array_equal(reluc.read(path).numbers, f.numbers)
    for rows, cause in [(frame[1:], "restore that row"), (frame[:-1], "error bound is for")]:
        rows.to_csv(path)
        with pytest.raises(reluc.Error, match=cause):
            reluc.read(path)


def test_numpy_splits_a_row_with_a_note(tmp_path):
    reluc.parse("max(x, y, -9)").prune((0, 1)).save(tmp_path / "f.csv")
    table = np.genfromtxt(tmp_path / "f.csv", delimiter=",", names=True)
    assert table["x"].tolist() == [1, 0]


def test_inputs_may_have_the_names_of_roles(tmp_path):
    (tmp_path / "f.csv").write_text("number,action,output,intercept\n1,2,3,4\n")
    assert reluc.read(tmp_path / "f.csv").input_names == ["number", "action", "output"]


def test_a_property_takes_no_other_suffix(tmp_path):
    with pytest.raises(reluc.Error, match="end the name in .vnnlib"):
        Property(reluc.parse("x + 1"), (np.zeros(1), np.ones(1))).save(tmp_path / "p.json")
