"""`error` and `pieces` through compile, export, check, the command line and the plot."""

import json
import subprocess
import sys

import numpy as np
import pytest

import reluc
from support.cases import tangent_planes


@pytest.fixture
def f(rng):
    return reluc.max_affine(*tangent_planes(rng, 200, 2))


@pytest.mark.parametrize("form", ["relu", "dense", "fast"])
def test_an_export_reports_its_error_and_is_known_by_its_source(form, f, path, rng):
    report = reluc.export(f, path, form=form, domain=(-1, 1), error=0.05)
    assert report.pieces + report.pruned == 200 and report.pieces < 40
    assert report.error_certified and "from the true function" in str(reluc.inspect(path))
    X = rng.uniform(-1, 1, (5000, 2))
    shortfall = f(X) - reluc.load(path)(X)
    assert shortfall.min() >= -1e-12 and 0.02 < shortfall.max() <= report.error_bound <= 0.05
    assert reluc.read(path).error_bound == report.error_bound
    assert reluc.check(f, path).unchanged
    assert reluc.check(f, path, tolerance=1e-6).error > 0.02
    with pytest.raises(reluc.CheckFailed):
        reluc.check(f + 0.0, path)


def test_a_network_takes_either_option_once(f, path):
    net = reluc.compile(f, (-1, 1), pieces=12)
    assert (net.report().pieces, net.report().pruned) == (12, 188)
    assert net.error_bound == f.prune((-1, 1), pieces=12).error_bound > 0
    with pytest.raises(reluc.Error, match="give error to compile"):
        reluc.export(net, path, error=1)


def test_each_choice_of_a_tradeoff_is_what_pruning_gives(f, tmp_path):
    choices = reluc.tradeoff(f, (-1, 1)).choices
    for choice in choices[::3]:
        net = reluc.compile(f, (-1, 1), error=choice.allowed)
        assert choice[1:] == (net.error_bound, net.envelope.pieces, net.units, net.depth)
    (ax,) = reluc.plot(f, tmp_path / "f.png", kind="tradeoff", domain=(-1, 1)).axes
    assert ax.lines[0].get_xydata()[0].tolist() == [choices[0].pieces, choices[0].error]
    reluc.plot(reluc.parse("abs(x)"), tmp_path / "f.png", kind="tradeoff", domain=(-1, 1))
    with pytest.raises(reluc.Error, match="no open side"):
        reluc.tradeoff(f)


def test_the_command_line(f, tmp_path):
    f.save(tmp_path / "f.csv")

    def run(*words):
        command = [sys.executable, "-m", "reluc", *words, "f.csv", "--domain=-1:1", "--json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)

    report = run("compile", "-o", "f.onnx", "--error", "1%")
    (choice,) = [choice for choice in run("inspect", "--tradeoff")["choices"] if choice["allowed"] == "1%"]
    assert (choice["pieces"], choice["units"]) == (report["pieces"], report["units"])
    assert np.isclose(choice["error"], report["error_bound"])
    assert run("inspect", "--pieces", "7")["pieces"] == 7
