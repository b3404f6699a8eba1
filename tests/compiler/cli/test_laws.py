"""Each command reads only the part of a law that it needs. The law here jumps in u1, away from 0."""

import json
from pathlib import Path

import pytest

from support.law_files import mpt_text

NEAR_0 = ("--domain", "-0.25:0.25")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("law.h").write_text(mpt_text())
    Path("points.csv").write_text("0.25,0\n")


@pytest.mark.parametrize("part", [NEAR_0, ("--select", "U0,u2")])
def test_the_commands_take_a_part(cli, part):
    assert cli("compile", "law.h", "-o", "f.onnx", *part)[0] == 0
    assert "unchanged" in cli("check", "law.h", "f.onnx", *part)[1]
    assert cli("inspect", "law.h", *part)[0] == 0
    assert cli("run", "law.h", "points.csv", *part)[1] == cli("run", "f.onnx", "points.csv")[1] != ""
    assert cli("inspect", "law.h")[0] == 2


def test_check_reads_a_law_on_the_domain_of_the_file(cli):
    cli("compile", "law.h", "-o", "f.onnx", *NEAR_0)
    assert "unchanged" in cli("check", "law.h", "f.onnx")[1]


def test_a_domain_may_fix_an_input(cli):
    assert cli("compile", "law.h", "-o", "f.onnx", "--select", "u0", "--domain", "-1:1,0:0")[0] == 0
    assert cli("run", "f.onnx", "points.csv")[1] == "u0\n0.5\n"


def test_run_with_a_column_of_outputs(cli):
    Path("points.csv").write_text("x0,x1,which\n0.25,0,u2\n0.25,0,u0\n")
    assert cli("run", "law.h", "points.csv", "--output-column", "which", "--select", "u0,u2")[1] == "y\n3.25\n0.5\n"


def test_the_violation_alone(cli):
    Path("points.csv").write_text("0,0\n11,0\n")
    out = cli("run", "law.h", "points.csv", "--feasibility", "--select", "violation", "--json")[1]
    [inside], [outside] = json.loads(out)["rows"]
    assert inside <= 0 < outside


def test_a_slice_may_pass_outside_the_box_shown(cli):
    options = ("--select", "u1", "--inputs", "x0", "--at", "0,0.5")
    assert cli("plot", "law.h", "-o", "f.svg", *NEAR_0, *options)[0] == 0


def test_only_a_law_takes_its_options(cli):
    assert cli("inspect", "law.h", "--select", "u0", "--law-tolerance", "1e-7")[0] == 0
    assert "tolerance must be" in cli("inspect", "law.h", "--select", "u0", "--law-tolerance", "-1")[2]
    assert "only a piecewise-affine law" in cli("inspect", "abs(x)", "--law-tolerance", "1e-7")[2]
    assert "only a piecewise-affine law" in cli("run", "max(x, y)", "points.csv", *NEAR_0)[2]
