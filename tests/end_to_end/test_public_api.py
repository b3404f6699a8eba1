"""The public names: their stub, their docstrings, and what mypy makes of a user's script against the wheel."""

import ast
import doctest
import inspect
import os
import re
import subprocess
import sys

import pytest

import reluc
from support.samples import PAGES, ROOT

CLASSES = [reluc.Envelope, reluc.Network, reluc.Model, reluc.Report]
PUBLIC = {name: getattr(reluc, name) for name in dir(reluc)}
MEMBERS = {
    f"{cls.__name__}.{name}": member
    for cls in CLASSES
    for name, member in vars(cls).items()
    if (name == "__call__" or not name.startswith("_")) and hasattr(member, "__get__")
}


def test_the_stub_lists_the_same_names_from_the_same_modules():
    imports = ast.parse((ROOT / "compiler" / "reluc" / "__init__.pyi").read_text()).body
    assert {alias.asname: line.module for line in imports for alias in line.names} == reluc._HOMES


@pytest.mark.parametrize("name", PUBLIC | MEMBERS)
def test_a_docstring_names_the_parameters_and_has_an_example(name):
    thing = (PUBLIC | MEMBERS)[name]
    assert thing.__doc__
    if name in PUBLIC or inspect.isfunction(thing):
        assert ">>>" in thing.__doc__
    if inspect.isfunction(thing):
        for parameter in set(inspect.signature(thing).parameters) - {"self"}:
            assert re.search(rf"\b{parameter}\b", thing.__doc__), parameter


MISTAKES = """\
reluc.exprot(f, "f.onnx")
reluc.compile(f, depht=3)
reluc.export(f, "f.onnx", depht=3)
reluc.export(f, "f.onnx", form="dens")
reluc.export(f, "f.onnx", dtype="float23")
reluc.compile(f, domain="simplx")
reluc.load("f.onnx", device="gpu")
reluc.read("f.csv", combine="maximum")
reluc.fit([[1.0]], [1.0], shape="convx")
reluc.plot(f, kind="cell")
reluc.compile(f).unit
f.winers([1, 2])
units: str = reluc.compile(f).units
pieces: str = reluc.export(f, "f.onnx").pieces
net: reluc.Network = reluc.maximum(f, 0)
values: list[float] = f([[1, 2]])
"""
RIGHT = """\
import numpy as np, torch, reluc
from pathlib import Path
f = reluc.max_affine(np.ones((3, 2)), [0, 1.5, 2])
f = np.ones((4, 1)) @ (2 * f - f / 3) + [1, 2, 3, 4]
f = reluc.fit(np.ones((9, 2)), np.ones(9)).prune("simplex")
net = reluc.compile(reluc.stack({"a": f, "b": 1.0}), depth=np.int64(3))
array: np.ndarray = f(np.ones((5, 2)))
tensor: torch.Tensor = f.gradient(torch.ones(5, 2))
units: int = reluc.export(f, Path("f.onnx"), "dense", np.float32, domain=([0, 0], np.ones(2)), depth=3).units
"""


def test_mypy_passes_the_manual_and_flags_each_mistake(installed, tmp_path):
    scripts = {"right.py": RIGHT, "mistakes.py": f'import reluc; f = reluc.parse("max(x, y)")\n{MISTAKES}'}
    for i, page in enumerate(PAGES):
        scripts[f"page_{i}.py"] = "".join(
            example.source for example in doctest.DocTestParser().get_examples(page.read_text())
        )
    for name, script in scripts.items():
        (tmp_path / name).write_text(script)
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-scipy.*]\nignore_missing_imports = True\n")
    env = os.environ | {"PYTHONPATH": str(installed)}
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *scripts], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    flagged = set(re.findall(r"(?m)^(\S+):(\d+): error", result.stdout))
    assert flagged == {("mistakes.py", str(2 + i)) for i in range(MISTAKES.count("\n"))}, result.stdout + result.stderr
