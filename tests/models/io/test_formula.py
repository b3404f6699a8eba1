"""Formulas."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import reluc
from support.recipes import recipes


@pytest.mark.parametrize(
    ("text", "names", "point", "value"),
    [
        ("max(x + 2*y - 1, min(3*x, 4))", ["x", "y"], [2, 1], 4),
        ("abs(x10 - x2) / 2 - -1e1", ["x2", "x10"], [1, 5], 12),
        ("-(y - x) * (2 + 1) - 1 - 1", ["x", "y"], [1, 3], -8),
        ("clip(x[1], -1, max(1, .5)) + RELU(x[0])", ["x[0]", "x[1]"], [-1, 5], 1),
        ("max(0.1, -1e30)", ["x"], [3], 0.1),
    ],
)
def test_formulas(text, names, point, value):
    f = reluc.read(text)
    assert (f.input_names, f(point)) == (names, value)


@pytest.mark.parametrize(
    "text",
    ["", "max()", "x*y", "x**2", "2x", "max(x", "x)", "(x, y)", "sin(x)", "__import__('os')", "1e999*x", "x+nan"],
)
def test_bad_formulas(text):
    with pytest.raises(reluc.Error):
        reluc.parse(text)


def test_the_limit_on_inputs_is_the_stated_one(monkeypatch):
    monkeypatch.setattr("reluc_models.io.formula.MOST_INPUTS", 3)
    assert reluc.parse("a + b + c").inputs == 3
    with pytest.raises(reluc.Error, match="3 inputs"):
        reluc.parse("a + b + c + d")


@given(recipes())
def test_a_written_formula_is_the_same_function(recipe):
    try:
        text = recipe.envelope.formula()
    except reluc.Error as refusal:
        assert "too large" in str(refusal)
    else:
        if len(text) < 3000:
            assert_array_equal(reluc.parse(text).reference(recipe.points).reshape(24, -1), recipe.values)


@pytest.mark.parametrize(
    "names",
    [None, ["b", "a", "c"], ["flow, m3", "MAX", 'a"#\N{MINUS SIGN}\n'], ["v[2]", "stack", ""], ["1e5", "e", "\xe9"]],
)
def test_weights_and_inputs_read_back_bit_for_bit(rng, names):
    A = rng.normal(size=(6, 3)) * 10.0 ** rng.integers(-200, 200, (6, 3)) * [1, 0, 1]
    f = reluc.min_affine(A, rng.normal(size=6), groups=[0, 0, 1, 1, 2, 2]).named(names)
    for g in (f, f / 3 + 0.1):
        back = reluc.read(g.formula())
        assert back.input_names == g.input_names
        for field in ("slopes", "intercepts", "groups", "combine"):
            assert_array_equal(getattr(back, field), getattr(g, field))


@pytest.mark.parametrize(
    "text",
    [
        "min(x, max(-y + 1, 0.5))",
        "x + 2*min(x, y) + max(y, 0) - 1e-07",
        "-3",
        "y, x -> x",
        "t -> stack(1, 0)",
        'x -> low, "hi gh" = stack(min(x, 0), x)',
    ],
)
def test_a_formula_is_written_as_one_would(text):
    assert reluc.parse(text).formula() == text


def test_a_formula_tells_of_its_domain():
    assert reluc.parse("max(x, -9)").prune((0, 1)).formula() == "max(x)  # Holds only on the domain [[0.0], [1.0]]\n"
    assert reluc.parse(reluc.parse("max(x, -9)").prune((0, 1)).formula() + " + 1")([0.5]) == 1.5


def test_what_no_formula_holds_is_refused():
    f = reluc.inputs(1)
    for _ in range(100):
        f = abs(f - 1)
    with pytest.raises(reluc.Error, match="too large for a formula"):
        f.formula()
    with pytest.raises(reluc.Error, match="log-sum-exp"):
        reluc.max_affine(np.eye(2)).smooth(1).formula()


@pytest.mark.parametrize("text", ["x -> y", "x, x -> x", "x -> a, b = x", "x ->", '"x'])
def test_bad_headings(text):
    with pytest.raises(reluc.Error):
        reluc.parse(text)
