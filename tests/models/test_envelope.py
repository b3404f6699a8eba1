import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import reluc

x = reluc.inputs(2)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: reluc.max_affine([], []), "empty"),
        (lambda: reluc.max_affine([[1, 2], [3]], [1, 2]), "ragged"),
        (lambda: reluc.max_affine([[1, 2]], [1, 2]), "b must have shape"),
        (lambda: reluc.max_affine([[1, np.nan]], [1]), r"A\[0, 1\] is nan"),
        (lambda: reluc.min_affine([[1, 2]], [np.inf]), "finite"),
        (lambda: reluc.max_affine([[1j]], [0]), "real numbers"),
        (lambda: reluc.maximum([]), "at least one"),
        (lambda: reluc.maximum(x, reluc.inputs(3)), "2 inputs with one of 3"),
        (lambda: reluc.maximum(x, [1, 2, 3]), "sizes"),
        (lambda: x[0] * x[1], "product"),
        (lambda: 1 / x[0], "quotient"),
        (lambda: x[0] / 0, "zero"),
        (lambda: x[0] + np.nan, "finite"),
        (lambda: max(x[0], x[1]), "reluc.maximum"),
        (lambda: x[2], "cannot take"),
        (lambda: x["z"], "no output is named"),
        (lambda: np.ones((2, 3)) @ x, "shape"),
        (lambda: x.of(x[0]), "compose"),
        (lambda: x[0].max().of(np.array(2.0)), "at least one"),
        (lambda: reluc.clip(x, 1, 0), "lo <= hi"),
        (lambda: x([1, 2, 3]), "expected points of shape"),
        (lambda: reluc.compile(x, domain=(1, 0)), "empty"),
        (lambda: reluc.compile(x, domain=([0, 0, 0], 1)), "domain must be"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(reluc.Error, match=cause) as caught:
        build()
    assert "\n" not in str(caught.value)


def test_an_envelope_does_not_change_with_the_arrays_it_came_from():
    A, b = np.eye(2), np.zeros(2)
    f = reluc.max_affine(A, b)
    A[:], b[:] = 9, 9
    assert copy.deepcopy(f)([1, 2]) == 2


def test_shapes_and_nan():
    assert x.max()(np.ones((5, 2))).shape == (5,)
    assert x.max()([1, 2]).shape == ()
    assert abs(x)(np.ones((5, 2))).shape == (5, 2)
    assert abs(x)(np.ones((0, 2))).shape == (0, 2)
    assert np.isnan(reluc.relu(x[0])([1, np.nan]))


def test_large_and_sparse_maps(rng):
    S, X = sparse.random_array((70, 50), density=0.1, random_state=rng), rng.normal(size=(4, 50))
    z = reluc.inputs(50)
    f = (S @ abs(z))[10:60] * np.arange(50) + z
    assert_allclose(reluc.compile(f)(X), (abs(X) @ S.T)[:, 10:60] * np.arange(50) + X, atol=1e-12)


def test_named_inputs_are_matched_by_name():
    f, g = reluc.max_affine([[1, 0]]).named(["a", "b"]), reluc.max_affine([[10, 0]]).named(["b", "a"])
    assert (f + g)([1, 2]) == 21
    with pytest.raises(reluc.Error, match="same inputs"):
        f + g.named(["c", "a"])
    both = reluc.stack({"first": f, "second": g})
    assert (both.output_names, both["second"]([1, 2])) == (["first", "second"], 20)


def test_limits_may_be_open_in_some_entries():
    assert_array_equal(reluc.clip(x, [0, -np.inf], [np.inf, 1])([[-5, -5], [5, 5]]), [[0, -5], [5, 1]])
