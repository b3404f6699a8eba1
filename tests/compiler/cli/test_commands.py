import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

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
