"""Files written by earlier versions, which every later one must open whole. Never write these again."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from support.samples import STORED

X, VALUES, WINNERS = [[2, 0], [-1, 0.5], [1, 1]], [2, 0.5, 1.25], [0, 1, 2]


def test_version_1_envelopes():
    f = reluc.read(STORED / "v1_policy.json")
    assert (f(X).tolist(), f.winner(X).tolist()) == (VALUES, WINNERS)
    assert (f.input_names, f.output_names, f.actions) == (["left", "right"], ["value"], ("west", "east", "stay"))
    assert (f.error.below, f.error.above, f.error.box.to_json()) == (0.125, 0, [[-2, -2], [2, 2]])
    g = reluc.read(STORED / "v1_nested.json")
    assert (g.output_names, g.dtype) == (["low", "soft", "gap"], "float32")
    assert_allclose(g([2, 0]), [1, 0.5 * np.log(np.exp(4) + 1), 2])


@pytest.mark.parametrize("form", ["relu", "dense", "fast"])
def test_version_1_models(form):
    path = STORED / f"v1_{form}.onnx"
    model, report = reluc.load(path), reluc.inspect(path)
    assert_array_equal(model(X), VALUES)
    assert (model.named_inputs, model.named_outputs) == (["left", "right"], ["value"])
    assert (report.form, report.pieces, report.error_bound, report.domain) == (form, 3, 0.125, [[-2, -2], [2, 2]])
    with pytest.raises(reluc.Error, match="outside the domain"):
        model([3, 0])
    if form == "fast":
        assert (model.winner(X).tolist(), model.actions) == (WINNERS, ["west", "east", "stay"])
    else:
        assert report.depth == 2
        assert_array_equal(reluc.read(path)(X), VALUES)


def test_pickles_of_release_0_1_0():
    policy, fitted, model = pickle.loads((STORED.parent / "pickled" / "v0.1.0.pickle").read_bytes())
    assert (policy(X).tolist(), policy.winner(X).tolist(), model(X).tolist()) == (VALUES, WINNERS, VALUES)
    assert (policy.input_names, policy.actions) == (["left", "right"], ("west", "east", "stay"))
    assert (policy.error_bound, policy.domain.to_json()) == (0.125, [[-2, -2], [2, 2]])
    assert (fitted.record.pieces, fitted([3])) == (2, pytest.approx(3))
