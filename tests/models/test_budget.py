import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reluc
from support.cases import random_envelope

x = reluc.inputs(2)
f, g = x[0].with_error(0.1), x[1].with_error(0.25)


def test_errors_through_each_operation():
    assert x.max().error_bound == 0
    assert reluc.maximum([f] * 50).error_bound == 0.1
    assert reluc.minimum(f, g, 3).error_bound == reluc.stack(f, g).error_bound == abs(g).error_bound == 0.25
    assert (2 * f - 4 * g + x[0]).error_bound == pytest.approx(1.2)
    assert reluc.max_affine([[1, -2], [3, 0]]).with_error(0.01).of([f, g]).error_bound == pytest.approx(0.61)


def test_the_two_sides_are_kept_apart():
    under, over = x[0].with_error(below=0.3), x[1].with_error(above=0.2)
    assert (under + over).error_bound == 0.3
    assert (under - over).error_bound == 0.5
    assert ((-under).error.below, (-under).error.above) == (0, 0.3)


@pytest.mark.parametrize("seed", range(30))
def test_real_perturbations_stay_within_the_bound(seed):
    outer, X, _ = random_envelope(seed)
    rng = np.random.default_rng(seed)
    below, above = rng.random((2, outer.inputs))
    whole = outer.of(reluc.inputs(outer.inputs).with_error(below=below, above=above))
    excess = whole(X) - outer(X + np.where(rng.random(X.shape) < 0.5, below, -above))
    assert (excess <= whole.error.above + 1e-9).all() and (-excess <= whole.error.below + 1e-9).all()


def test_the_bound_is_attained():
    def simple(a, b):
        return reluc.maximum(3 * a - 2 * b, a + b)

    point = [9, 0]
    assert simple(x[0] + 0.1, x[1] - 0.25)(point) - simple(f, g)(point) == pytest.approx(simple(f, g).error_bound)


def test_a_composition_that_may_leave_the_box_loses_the_bound(tmp_path):
    local = abs(reluc.inputs(1)).with_error(0.1, domain=(-1, 1))
    assert local.of(reluc.clip(x[0], -1, 1)).error_bound == 0.1
    assert local.of(x[0].with_error(0.2, domain=(-0.5, 0.5))).error_bound == pytest.approx(0.3)
    assert local.of(x[0].with_error(0.2, domain=(-0.9, 0.9))).error_bound == math.inf
    lost = 0.5 * local.of(x[0]) + g
    assert lost.error_bound == math.inf
    reluc.export(lost, tmp_path / "f.onnx")
    assert "no bound" in str(reluc.inspect(tmp_path / "f.onnx"))


def test_the_bound_holds_where_all_its_parts_do_and_is_stored(tmp_path):
    both = x[0].with_error(0.1, domain=(0, 2)).named(["a", "b"]) + x[0].with_error(0.2, ([1, -5], [9, 5])).named(
        ["b", "a"]
    )
    both.save(tmp_path / "f.json")
    reluc.export(pickle.loads(pickle.dumps(reluc.read(tmp_path / "f.json"))), tmp_path / "f.onnx")
    report = reluc.inspect(tmp_path / "f.onnx")
    assert report.error_bound == pytest.approx(0.3)
    assert_allclose(report.error_domain, [[0, 1], [2, 2]])
    assert (f.with_error(1, (0, 1)) + g.with_error(1, (2, 3))).error_bound == math.inf
