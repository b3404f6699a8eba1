import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import reluc
from support.samples import EXAMPLES


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    for name in ("pieces.csv", "points.csv"):
        shutil.copy(EXAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_compile_run_inspect_check(cli):
    status, out, _ = cli("compile", "pieces.csv", "-o", "f.onnx", "--json")
    assert (status, json.loads(out)["depth"]) == (0, 3)
    assert cli("run", "f.onnx", "points.csv") == (0, "y\n0\n1.25\n2\n", "")
    assert json.loads(cli("run", "pieces.csv", "points.csv", "--json")[1])["rows"] == [[0], [1.25], [2]]
    assert "ReLUs in file   7" in cli("inspect", "f.onnx")[1]
    assert json.loads(cli("inspect", "pieces.csv", "--no-optimize", "--json")[1])["units"] == 21
    assert cli("check", "pieces.csv", "f.onnx")[0] == 0
    status, out, err = cli("check", "max(x, y)", "f.onnx", "--json")
    assert (status, json.loads(out)["ok"], "off by" in err) == (1, False, True)


def test_run_matches_columns_by_name(cli):
    cli("compile", "max(x - 2*y, 0)", "-o", "f.onnx", "--domain", "-5:5,0:")
    Path("p.csv").write_text("note,Y,x\nfirst,1,5\n")
    assert cli("run", "f.onnx", "p.csv")[1] == "y\n3\n"
    Path("p.csv").write_text("z,x\n1,5\n")
    assert "no column is named 'y'" in cli("run", "f.onnx", "p.csv")[2]
    Path("p.csv").write_text("1,-1\n")
    assert "outside the domain" in cli("run", "f.onnx", "p.csv")[2]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["compile", "missing.csv", "-o", "f.onnx"], "cannot read missing.csv"),
        (["compile", "max(x*y, 0)", "-o", "f.onnx"], "product"),
        (["compile", "pieces.csv", "-o", "nowhere/f.onnx"], "cannot write"),
        (["compile", "pieces.csv", "-o", "."], "not a regular file"),
        (["compile", "pieces.csv", "-o", "./pieces.csv"], "would overwrite"),
        (["compile", "pieces.csv", "-o", "f.onnx", "--form", "tiny"], "form must be"),
        (["compile", "pieces.csv", "-o", "f.onnx", "--domain", "wide"], "--domain must be"),
        (["run", "pieces.csv", "points.csv", "-o", "points.csv"], "would overwrite"),
        (["check", "pieces.csv", "points.csv"], "not a whole, valid ONNX model"),
    ],
)
def test_bad_input_gets_one_line_and_touches_nothing(cli, args, cause):
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    status, out, err = cli(*args)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_points_from_a_pipe(cli):
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_text, args=["x,y\n" + "1,2\n" * 5000])
    writer.start()
    assert cli("run", "max(x, y)", "pipe")[1] == "y\n" + "2\n" * 5000
    writer.join()
    assert "name the format" in cli("inspect", "pipe")[2]


def test_one_column_with_decimal_commas(cli):
    Path("p.csv").write_text("x\n1,5\n-2\n")
    assert cli("run", "abs(x)", "p.csv")[1] == "y\n1.5\n2\n"


def test_fit_passes_over_no_column_of_percentages(cli):
    Path("d.csv").write_text("a,share,t\n1,5%,2\n2,6%,3\n")
    assert "'5%' is not a number" in cli("fit", "d.csv", "--target", "t")[2]


@pytest.mark.parametrize("command", [[], ["compile"]])
def test_help_loads_no_numpy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "reluc", *command, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "Usage: reluc" in result.stdout
    assert "typer" in imported
    assert "numpy" not in imported


@pytest.mark.parametrize(
    "args",
    [
        ["compile", "pieces.csv", "-o", "f.onnx"],
        ["run", "pieces.csv", "points.csv"],
        ["inspect", "pieces.csv"],
        ["check", "pieces.csv", "f.onnx"],
        ["plot", "pieces.csv", "-o", "f.png"],
    ],
)
def test_every_command_that_reads_a_source_takes_its_options(cli, args):
    assert "format must be" in cli(*args, "--format", "tiny")[2]
    assert "combine must be" in cli(*args, "--combine", "sum")[2]
    assert "bound is inf" in cli(*args, "--bound", "inf")[2]
    assert "there is no 'z'" in cli(*args, "--select", "z")[2]
    assert "only a piecewise-affine law" in cli(*args, "--feasibility")[2]


@pytest.mark.parametrize("model", ["p.json", "p.onnx"])
def test_run_names_the_row_that_is_outside_the_domain(cli, monkeypatch, model):
    monkeypatch.setattr("reluc_models.io.tables.text.BLOCK_CHARACTERS", 300)
    monkeypatch.setattr("reluc.cli.scoring.BLOCK_VALUES", 32)
    pruned = reluc.parse("max(x, 2*x - 10, -x)").prune((0, 1))
    pruned.save("p.json")
    reluc.export(pruned, "p.onnx")
    Path("p.csv").write_text("x\n" + "0.5\n\n" * 400 + "100\n0.5\n200\n")
    np.save("p.npy", [0.5] * 40 + [100, 200])
    assert "p.csv: row 802: the point is outside the domain" in cli("run", model, "p.csv", "-o", "out.csv")[2]
    assert "p.npy: row 41: the point is outside the domain" in cli("run", model, "p.npy", "-o", "out.csv")[2]
    assert not [name for name in os.listdir() if name.startswith((".", "out"))]


@pytest.mark.parametrize("header", ["a,b", "y,z", "# a,b", "# y x", "y;x", "y|x"])
def test_a_header_with_other_names_is_never_used_by_position(cli, header):
    Path("p.csv").write_text(f"{header}\n1,2\n3,4\n")
    assert cli("run", "x + 100*y", "p.csv")[:2] == (2, "")


READ_RESULTS = {
    "out": lambda: np.loadtxt("out", delimiter=",", skiprows=1),
    "out.TSV": lambda: np.loadtxt("out.TSV", delimiter="\t", skiprows=1),
    "out.csv.gz": lambda: np.loadtxt("out.csv.gz", delimiter=",", skiprows=1),
    "out.json": lambda: json.loads(Path("out.json").read_text())["rows"],
    "out.npy": lambda: np.load("out.npy"),
    "out.npy.GZ": lambda: np.load(io.BytesIO(gzip.decompress(Path("out.npy.GZ").read_bytes()))),
    "out.parquet": lambda: np.column_stack(parquet.read_table("out.parquet", columns=["y", "winner"]).columns),
}


@pytest.mark.parametrize("name", READ_RESULTS)
def test_run_writes_what_the_suffix_says(cli, monkeypatch, rng, name):
    monkeypatch.setattr("reluc.cli.scoring.BLOCK_VALUES", 7)
    x, y = rng.normal(size=(2, 30))
    parquet.write_table(pa.table({"Y": y, "id": ["a"] * 30, "x": x}), "p.parquet")
    assert cli("run", "max(x, 2*y)", "p.parquet", "--winner", "-o", name) == (0, "", "")
    np.testing.assert_array_equal(READ_RESULTS[name](), np.c_[np.maximum(x, 2 * y), 2 * y > x])


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["compile", "missing", "-o", "f.JSON"], "end the name in .onnx"),
        (["compile", "missing", "-o", "f.csv.gz"], "end the name in .onnx"),
        (["compile", "missing", "-o", "f.onnx", "--property", "p", "--property-output", "p.json"], "in .vnnlib"),
        (["compile", "missing", "-o", "f.onnx", "--property-output", "p.vnnlib"], "needs --property"),
        (["run", "missing", "missing", "-o", "out.xlsx"], "Excel"),
        (["run", "missing", "missing", "-o", "out.npz"], "end the name in .csv"),
        (["run", "missing", "missing", "-o", "out.csv", "--json"], "end the name in .json"),
        (["fit", "missing", "--target", "t", "-o", "f.png"], "end the name in .json"),
        (["fit", "missing", "--target", "t", "-o", "f.csv", "--smooth"], "save it as .json"),
        (["fit", "missing", "--target", "t", "-o", "f.npz", "--shape", "difference"], "save it as .json"),
        (["plot", "missing", "-o", "f.csv"], "suffix must be"),
    ],
)
def test_a_wrong_suffix_is_refused_before_anything_is_read(cli, args, cause):
    assert cause in cli(*args)[2]
    assert sorted(os.listdir()) == ["pieces.csv", "points.csv"]


@pytest.mark.parametrize(("data", "target"), [("d.parquet", "t"), ("d.npy", "x1")])
def test_a_concave_fit_from_a_typed_table_to_a_table_of_pieces(cli, data, target):
    x = np.linspace(-1, 1, 41)
    parquet.write_table(pa.table({"t": -abs(x), "a": x}), "d.parquet")
    np.save("d.npy", np.c_[x, -abs(x)])
    with warnings.catch_warnings(action="always"):
        status, _, err = cli("fit", data, "--target", target, "--shape", "concave", "--pieces", 2, "-o", "f.csv")
    assert (status, "does not keep the output's name" in err) == (0, True)
    np.testing.assert_allclose(reluc.read("f.csv")(x[:, None]), -abs(x), atol=1e-3)


def test_every_command_takes_a_gzipped_model(cli):
    assert cli("compile", "pieces.csv", "-o", "f.onnx.gz")[0] == 0
    assert cli("compile", "pieces.csv", "-o", "f.onnx")[0] == 0
    assert gzip.decompress(Path("f.onnx.gz").read_bytes()) == Path("f.onnx").read_bytes()
    os.rename("f.onnx.gz", "f")
    assert cli("run", "f", "points.csv") == (0, "y\n0\n1.25\n2\n", "")
    assert cli("inspect", "f") == cli("inspect", "f.onnx")
    assert cli("check", "f", "f")[0] == 0


def test_export_takes_no_other_suffix():
    with pytest.raises(reluc.Error, match="end the name in .onnx"):
        reluc.export(reluc.parse("abs(x)"), "f.json")


def test_names_that_a_table_would_misread_are_refused_before_the_fit(cli, monkeypatch):
    monkeypatch.setattr(reluc, "fit", None)
    Path("d.csv").write_text("offset,t\n1,2\n2,3\n")
    assert "cannot hold the input names" in cli("fit", "d.csv", "--target", "t", "-o", "f.csv")[2]


@pytest.mark.parametrize(
    ("formula", "text", "row"),
    [
        ("max(x, 0)", 'x\n1\n""\n3\n', 3),
        ("max(x, 0)", 'x\n""\n1\n', 2),
        ("x + y", "x,y\n1,2\n,\n3,4", 3),
        ("x + y", "x\ty\n1\t2\n\t\n3\t4\n", 3),
    ],
)
def test_run_never_skips_a_point_of_empty_cells(formula, text, row, cli, tmp_path):
    (tmp_path / "points.csv").write_text(text)
    status, _, err = cli("run", formula, tmp_path / "points.csv")
    assert status == 2 and f"row {row} has only empty cells" in err


def test_run_skips_blank_lines_and_empty_rows_at_the_end(cli, tmp_path):
    (tmp_path / "points.csv").write_text("x,y\n1,2\n\n3,4\n,\n,\n")
    assert cli("run", "x + y", tmp_path / "points.csv")[1].split() == ["y", "3", "7"]
