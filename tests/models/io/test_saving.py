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
def test_a_saved_min_never_comes_back_as_a_max(tmp_path, name):
    reluc.parse("min(x, y)").save(tmp_path / name)
    with pytest.raises(reluc.Error, match="already their min"):
        reluc.read(tmp_path / name, combine="min")


@pytest.mark.parametrize(
    ("f", "name", "cause"),
    [
        (reluc.parse("abs(x) + abs(y)"), "f.csv", "not a max, a min or a max of mins"),
        (reluc.parse("min(max(x, y), 1)"), "f.npz", "not a max, a min or a max of mins"),
        (reluc.parse("max(x, 2*x - 9)").prune((0, 1)), "f.npy", "domain"),
        (reluc.parse("abs(x)").smooth(tau=1), "f.parquet", "error bound"),
        (reluc.read(SAMPLES / "doors.alpha"), "f.csv", "actions"),
        (reluc.inputs(2), "f.csv", "2 outputs"),
        *[
            (reluc.parse("max(x, y)").named([word, "y"]), "f.csv", "input names")
            for word in ("group", "Bias", "intercept", "2024", "", " x", "#x", "=x")
        ],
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
    with pytest.warns(UserWarning, match="'cost' or the pieces' numbers"):
        f.prune().save(tmp_path / "f.csv")


def test_a_property_takes_no_other_suffix(tmp_path):
    with pytest.raises(reluc.Error, match="end the name in .vnnlib"):
        Property(reluc.parse("x + 1"), (np.zeros(1), np.ones(1))).save(tmp_path / "p.json")
