"""Interrupted exports, damaged models, and checks that have to fail."""

import os
import signal
import subprocess
import sys

import pytest

import reluc
from reluc import pipeline
from support.cases import tangent_planes

INTERRUPTED = """
import os, resource, signal, sys
from reluc.cli import main
from reluc.backends import writing
writing.MOST_EMBEDDED_BYTES = int(sys.argv.pop())
fault, replace = sys.argv.pop(), os.replace
if fault == "full disk":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
elif fault != "none":
    number = getattr(signal, fault)
    os.replace = lambda old, new: os.kill(os.getpid(), number) if new.suffix == ".onnx" else replace(old, new)
main()
"""


@pytest.mark.parametrize("embedded", [10**9, 10])
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGTERM", "SIGINT", "full disk"])
def test_an_interrupted_export_leaves_the_previous_model_whole(fault, embedded, tmp_path, rng, monkeypatch):
    monkeypatch.setattr("reluc.backends.writing.MOST_EMBEDDED_BYTES", embedded)
    old, new = (reluc.max_affine(*tangent_planes(rng, 60, 2)) for _ in range(2))
    reluc.export(old, tmp_path / "f.onnx", form="dense")
    new.save(tmp_path / "new.json")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    arguments = ["compile", "new.json", "-o", "f.onnx", "--form", "dense", fault, str(embedded)]
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == {"SIGKILL": -signal.SIGKILL, "SIGTERM": 143, "SIGINT": 130, "full disk": 2}[fault]
    assert "Traceback" not in result.stderr
    assert {name: (tmp_path / name).read_bytes() for name in before} == before
    assert fault == "SIGKILL" or set(os.listdir(tmp_path)) == set(before)
    assert reluc.load(tmp_path / "f.onnx")([0.1, 0.2]) == pytest.approx(old([0.1, 0.2]))


@pytest.mark.parametrize("opener", [reluc.load, reluc.inspect, reluc.read])
def test_a_truncated_model_gets_a_clear_error(opener, tmp_path):
    reluc.export(reluc.inputs(3).max(), path := tmp_path / "f.onnx")
    content = path.read_bytes()
    for size in range(0, len(content), 37):
        path.write_bytes(content[:size])
        with pytest.raises(reluc.Error, match="not a whole|empty"):
            opener(path)


@pytest.mark.parametrize("form", ["relu", "dense"])
@pytest.mark.parametrize("fault", ["flipped sign", "changed bias"])
def test_the_self_check_catches_a_wrong_weight(form, fault, tmp_path, rng, monkeypatch):
    build = getattr(pipeline, f"{form}_form")

    def faulty(*args):
        graph = build(*args)
        names = [name for name, array in graph.constants.items() if array.dtype.kind == "f" and array.size > 2]
        name = names[1] if (form, fault) == ("dense", "changed bias") else names[0]
        weights = graph.constants[name] = graph.constants[name].copy()
        if fault == "flipped sign":
            weights.flat[abs(weights).argmax()] *= -1
        else:
            weights.flat[0] += 0.01
        return graph

    monkeypatch.setattr(pipeline, f"{form}_form", faulty)
    with pytest.raises(reluc.CheckFailed, match="is off by"):
        reluc.export(reluc.max_affine(*tangent_planes(rng, 16, 2)), tmp_path / "f.onnx", form=form)
    assert not os.listdir(tmp_path)


def test_names_stay_text_in_reports_files_and_tables(cli, tmp_path):
    names = ["=1+1", "a\x1b[2Jb\nc"]
    reluc.inputs(names).save(tmp_path / "f.json")
    assert cli("compile", tmp_path / "f.json", "-o", tmp_path / "f.onnx")[0] == 0
    assert reluc.load(tmp_path / "f.onnx").named_inputs == names
    (tmp_path / "p.csv").write_text("1,2\n")
    assert cli("run", tmp_path / "f.onnx", tmp_path / "p.csv")[1].startswith("'=1+1,\"a")
    assert "\x1b" not in cli("run", tmp_path / "f.onnx", tmp_path / "p.csv", "--select", "z")[2]
