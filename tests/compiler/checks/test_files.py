"""`check`: a file against its envelope."""

import numpy as np
import pytest
from scipy.optimize import linprog

import reluc
from support.cases import random_envelope, tangent_planes


@pytest.mark.parametrize("domain", [None, (-1, 1)])
@pytest.mark.parametrize("nested", [False, True])
def test_check_finds_a_dropped_piece_that_wins_only_in_a_tiny_cell(domain, nested, tmp_path, rng):
    A, b = tangent_planes(rng, 200, 2)
    rest = reluc.max_affine(A, b)
    # The plane through a vertex of three cells, with their mean slope, lifted by a hair.
    edge = reluc.max_affine(A, b).epigraph()
    vertex = linprog([0, 0, 1], *edge, bounds=(None, None)).x
    slope = A[np.argsort(A @ vertex[:2] + b)[-3:]].mean(axis=0)
    whole = reluc.maximum(rest, slope @ (reluc.inputs(2) - vertex[:2]) + vertex[2] + 1e-9)
    rest, whole = (reluc.minimum(f, 0.4) + reluc.inputs(2)[0] if nested else f for f in (rest, whole))
    for f, name in ((rest, "rest.onnx"), (whole, "whole.onnx")):
        reluc.export(f, tmp_path / name, domain=domain)
    assert reluc.check(whole, tmp_path / "whole.onnx").witnesses == 201
    assert reluc.check(whole, tmp_path / "rest.onnx", tolerance=1e-4).error < 2e-9
    with pytest.raises(reluc.CheckFailed, match="where a piece leads by 1e-09"):
        reluc.check(whole, tmp_path / "rest.onnx")


@pytest.mark.parametrize("seed", range(20))
def test_check_passes_right_files(seed, tmp_path):
    f = random_envelope(seed)[0].of(0.37 * reluc.inputs(random_envelope(seed)[0].inputs) + 0.1)
    form, dtype = ["relu", "dense", "fast"][seed % 3], ["float32", "float64"][seed // 2 % 2]
    reluc.export(f, tmp_path / "f.onnx", form=form, dtype=dtype)
    assert reluc.check(f, tmp_path / "f.onnx").error < 1e-3


@pytest.mark.parametrize(
    ("source", "exported"),
    [
        ("clip(x, 0, 10)", "max(x, 0)"),
        ("max(x, y)", "max(x, y, 2*x - 1e4)"),
        ("max(min(x, y), min(2*x, 3*y) - 100)", "min(x, y)"),
    ],
)
def test_check_looks_at_every_scale(source, exported, tmp_path):
    reluc.export(reluc.parse(exported), tmp_path / "f.onnx")
    with pytest.raises(reluc.CheckFailed):
        reluc.check(reluc.parse(source), tmp_path / "f.onnx")
