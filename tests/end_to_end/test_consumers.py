"""Other people's tools, reading our files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import provers
import reluc
from support.cases import random_envelope, random_pieces, tangent_planes
from support.marks import needs
from support.runtimes import in_openvino, in_tract, in_webgpu, with_dtypes

LO, HI = [-1.0, -1.0], [1.0, 1.0]


@pytest.fixture(params=[{"domain": (LO, HI)}, {}])
def exported(request, tmp_path, rng):
    A, b = tangent_planes(rng, 11, 2)
    reluc.export(reluc.max_affine(A, b), tmp_path / "f.onnx", form="dense", **request.param)
    least = linprog([0, 0, 1], np.c_[A, -np.ones(11)], -b, bounds=[(-1, 1), (-1, 1), (None, None)]).fun
    return tmp_path / "f.onnx", least, (abs(A).sum(axis=1) + b).max()


@needs("maraboupy")
def test_marabou_proves_true_bounds_and_refutes_false_ones(exported):
    path, least, most = exported
    queries = [(least - 0.01, False), (most + 0.01, True), (least + 0.01, False), (most - 0.01, True)]
    verdicts = [provers.marabou(path, LO, HI, *query, limit=10)[0] for query in queries]
    # Marabou 2.0 can hang on a network of any size. That is no verdict, but it must settle one query of each kind.
    assert {verdicts[0], verdicts[1]} - {"timeout"} == {"unsat"}
    assert {verdicts[2], verdicts[3]} - {"timeout"} == {"sat"}


@needs("omlt")
def test_omlt_and_highs_find_the_optima(exported):
    path, least, most = exported
    assert_allclose([provers.highs(path, LO, HI, maximise)[0] for maximise in (False, True)], [least, most], atol=1e-5)


@pytest.mark.parametrize(("run", "dtype"), with_dtypes(in_openvino, in_tract, in_webgpu))
def test_other_runtimes_run_the_relu_form(run, dtype, tmp_path, rng):
    flat = [reluc.max_affine(*random_pieces(rng, m, d)) for m, d in [(1, 2), (100, 3), (300, 20)]]
    for f in [*flat, *(random_envelope(seed)[0] for seed in range(12))]:
        X = rng.normal(size=(7, f.inputs)).astype(dtype)
        reluc.export(f, tmp_path / "f.onnx", dtype=dtype)
        assert_allclose(run(tmp_path / "f.onnx", X)[0].squeeze(), f.reference(X), rtol=1e-4, atol=1e-4)
