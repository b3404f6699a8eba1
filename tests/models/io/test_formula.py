"""Formulas."""

import pytest

import reluc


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
