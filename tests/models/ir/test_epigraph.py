"""Convex envelopes as linear inequalities."""

import pickle

import numpy as np
import pytest
from scipy.optimize import linprog

import reluc
from support.cases import tangent_planes


def test_minimising_over_the_epigraph(rng):
    x, f = reluc.inputs(2), reluc.max_affine(*tangent_planes(rng, 30, 2))
    X = np.indices((401, 401)).reshape(2, -1).T / 200 - 1
    nested = reluc.maximum(2 * f + abs(x - 0.3).sum(), -reluc.minimum(x[0], -f), 0.1) - x[1] + reluc.relu(x[0] + 0.2)
    for g in (f, nested, x[0] - reluc.min_affine([[0, 2]])):
        A, b = g.epigraph()
        result = linprog(np.eye(A.shape[1])[2], A, b, bounds=[(-1, 1)] * 2 + [(None, None)] * (A.shape[1] - 2))
        assert result.fun == pytest.approx(g(result.x[:2])) and -1e-9 <= g(X).min() - result.fun < 0.02
    assert f.epigraph().A_ub.shape == (30, 3)


def test_an_epigraph_names_what_is_not_convex():
    x = reluc.inputs(3)
    with pytest.raises(reluc.Error, match="output 'loss' holds a min.* of 3 values"):
        reluc.stack({"gain": x.max(), "loss": abs(x[0]) + x.min()}).epigraph()
    with pytest.raises(reluc.Error, match="a max of 2 values holds a min"):
        (reluc.maximum(x.min(), 0) + x[0]).epigraph()


@pytest.mark.parametrize(
    ("f", "numbers", "outputs"),
    [
        (reluc.parse("max(x - 1, max(x, y), -y)"), [1, 2, 3], [0, 0, 0]),
        (reluc.parse("max(x, 2*max(y, -y) + 1, 5)"), [1, 2, 0, -1, 3], [0] * 5),
        (reluc.parse("max(-9, x)").prune((0, 1)), [1, -1, -1], [0, -1, -1]),
        (reluc.parse("stack(max(x, 0), 2*x, max(-x, 1))"), [0, 1, 0, 1, 0], [0, 0, 2, 2, 1]),
    ],
)
def test_each_row_names_its_piece(f, numbers, outputs):
    rows = pickle.loads(pickle.dumps(f.epigraph()))
    assert sorted(zip(rows.outputs, rows.numbers)) == sorted(zip(outputs, numbers))


def test_the_tight_row_is_the_winner(rng):
    f = reluc.max_affine(*tangent_planes(rng, 30, 2)).prune((0, 1))
    rows = f.epigraph()
    X = rng.uniform(0, 1, (50, 2))
    slack = np.column_stack([X, f(X)]) @ rows.A_ub.T - rows.b_ub
    assert (rows.numbers[slack.argmax(axis=1)] == f.winner(X)).all()
