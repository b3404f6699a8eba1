"""The manual's examples, the example scripts, and the wheel."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reluc
from support.marks import needs
from support.samples import PAGES, ROOT


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_give_what_it_shows(page, cli):
    text = page.read_text()
    assert doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS).failed == 0
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for command, shown in re.findall(r"(?m)^\$ reluc (.*)\n((?:[^$].*\n)*)", block):
            status, out, err = cli(*shlex.split(command))
            shown = re.sub(r"[\d,]+(?= bytes)|\S+e-\d+", "...", shown)  # These depend on the machine and on onnx.
            assert status == 0 and doctest.OutputChecker().check_output(shown, out, doctest.ELLIPSIS), out + err
    for block in re.findall(r"```json\n(.*?)```", text, re.DOTALL):
        Path("f.json").write_text(block)
        assert reluc.read("f.json")([[-1], [1], [2]]).tolist() == [-1, 3, 4]
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link


def output_of(*arguments, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True, **settings
    ).stdout


@needs("maraboupy")
def test_the_controller_example():
    gaps = re.findall(r"reaches (\S+)\. Marabou.*: (?:unsat|timeout)", output_of("examples/clamped_controller.py"))
    assert len(gaps) == 2 and -0.1 < float(gaps[0]) < 0 < float(gaps[1]) < 0.1


def test_the_training_example():
    errors = [float(error) for error in re.findall(r"RMSE (\S+)", output_of("examples/learn_quadratic.py", 4, "f.png"))]
    assert errors[3] < errors[1] < errors[2] < errors[0] < 0.03 and Path("f.png").exists()


def test_the_dask_example():
    assert output_of("examples/score_with_dask.py").startswith("1.6 GB scored in 1.2 GB of memory")


def test_the_wheel_does_the_main_job_without_torch(installed):
    code = (
        "import sys; sys.modules['torch'] = None; import reluc;"
        "reluc.export(reluc.read('examples/pieces.csv'), 'f.onnx'); print(reluc.load('f.onnx')([1, 1]));"
        "print(*{sys.modules[name].__path__[0].split('/')[-2] for name in ('reluc', 'reluc_models', 'reluc_runtime')})"
    )
    assert output_of("-c", code, env=os.environ | {"PYTHONPATH": str(installed)}).split() == ["1.25", "site"]
