"""Imports go one way. Those inside functions and under TYPE_CHECKING count too."""

import ast
import graphlib
import subprocess
import sys

import pytest

from support.samples import ROOT
from support.sources import MODULES, PACKAGES


def imported(path):
    """The names that a file imports, each as the module that it is, or else as the module that it is from."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in MODULES else node.module


IMPORTS = {name: set(imported(path)) & set(MODULES) for name, path in MODULES.items()}


def test_no_package_imports_a_higher_one():
    rank = {package: i for i, package in enumerate(PACKAGES)}
    for name, others in IMPORTS.items():
        for other in others:
            assert rank[other.split(".")[0]] <= rank[name.split(".")[0]], f"{name} imports {other}"


def test_no_files_import_in_a_circle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


@pytest.mark.parametrize(
    ("stage", "later"),
    [
        ("reluc_runtime.base", ("reluc_runtime.plan", "reluc_runtime.cpu", "reluc_runtime.staged")),
        ("reluc_models.expr", ("reluc_models.ir", "reluc_models.envelope", "reluc_models.io")),
        ("reluc_models.ir", ("reluc_models.envelope", "reluc_models.io")),
        ("reluc.lower", ("reluc.backends", "reluc.checks")),
        ("reluc.checks.bounds", ("reluc.lower", "reluc.network")),  # Or the bounds would not be independent.
    ],
)
def test_no_stage_imports_a_later_one(stage, later):
    found = {other for name, others in IMPORTS.items() if name.startswith(stage) for other in others}
    assert found and not [other for other in found if other.startswith(later)]


def test_no_test_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not [name for name in imported(path) if name.split(".")[-1].startswith("test_")], path


def test_importing_reluc_loads_nothing_heavy():
    code = "import sys, reluc; print(*{'numpy', 'scipy', 'onnx', 'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
