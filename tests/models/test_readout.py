"""Pieces come back out as they went in, with the numbers that `winner` gives."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import reluc
from support.recipes import recipes


def test_pieces_come_back_as_written(rng):
    A = rng.normal(size=(6, 2))[[0, 1, 2, 2, 3, 4, 5]]
    b = rng.normal(size=7)
    for f, factor, shift, combine in [
        (reluc.max_affine(A, b), 1, 0, "max"),
        (reluc.min_affine(A, b), 1, 0, "min"),
        (1 - 2 * reluc.max_affine(A, b), -2, 1, "min"),
        (reluc.stack({"a": reluc.max_affine(b[:2, None].T), "b": -reluc.min_affine(A, b)})["b"], -1, 0, "max"),
    ]:
        assert_array_equal(f.slopes, factor * A)
        assert_array_equal(f.intercepts, factor * b + shift)
        assert (f.numbers.tolist(), f.groups, f.combine) == (list(range(7)), None, combine)
    groups = [2, 0, 1, 0, 2, 1, 1]
    assert reluc.min_affine(A, b, groups).groups.tolist() == groups


@given(recipes())
def test_the_table_gives_the_value_and_the_winner(recipe):
    f = recipe.envelope[0]
    X = recipe.points
    try:
        values = X @ f.slopes.T + f.intercepts
    except reluc.Error as refusal:
        assert "no table of pieces" in str(refusal)
        return
    outer, inner = (np.max, np.min) if f.combine == "max" else (np.min, np.max)
    groups = np.arange(len(f.numbers)) if f.groups is None else f.groups
    assert_array_equal(outer([inner(values[:, groups == g], axis=1) for g in set(groups)], axis=0), recipe.values[:, 0])
    if not f.plan.no_winner:
        is_winner = f.numbers == f.winner(X)[:, None]
        assert (is_winner & (values == recipe.values[:, :1])).any(axis=1).all()


def test_the_arrays_cannot_be_changed():
    f = reluc.parse("max(min(x, 1), -x)")
    for array in (f.slopes, f.intercepts, f.numbers, f.groups):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 7
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (reluc.inputs(2), r"f\[0\].slopes"),
        (reluc.parse("abs(x) + abs(y)"), "adds up several maxima"),
        (reluc.parse("max(min(max(x, y), 1), -x)"), "more than two deep"),
        (reluc.parse("abs(x)").smooth(1), "log-sum-exp"),
        (reluc.inputs(20_000).max(), "too many"),
    ],
)
def test_anything_else_is_told_why(f, cause):
    with pytest.raises(reluc.Error, match=cause):
        _ = f.slopes
