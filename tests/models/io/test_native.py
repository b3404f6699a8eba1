"""reluc's own JSON."""

import json

import pytest
from numpy.testing import assert_array_equal

import reluc
from support.cases import random_envelope


@pytest.mark.parametrize("seed", range(20))
def test_saving_keeps_the_function(seed, tmp_path):
    f, X, y = random_envelope(seed)
    f.save(tmp_path / "f.json")
    again = reluc.read(tmp_path / "f.json")
    assert_array_equal(again(X), y)
    assert reluc.compile(again).widths == reluc.compile(f).widths


def test_json_may_nest_its_nodes(tmp_path):
    inner = {"op": "min", "args": [{"op": "affine", "weights": [[3], [0]], "bias": [0, 4]}]}
    root = {"op": "max", "args": [{"op": "input"}, inner]}
    (tmp_path / "f.json").write_text(json.dumps({"format": "reluc", "version": 1, "inputs": ["t"], "nodes": [root]}))
    assert_array_equal(reluc.read(tmp_path / "f.json")([[-1], [1], [2], [9]]), [-1, 3, 4, 9])
