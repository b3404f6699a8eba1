"""Winners and leads, with very many pieces and with very many inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import reluc
from reluc_models.ir.certificates import certify
from reluc_models.ir.piece_groups import TREE_SIZES, PieceGroups
from reluc_runtime.base.box import Box


@pytest.fixture(autouse=True)
def _trees_for_smaller_groups(monkeypatch):
    monkeypatch.setitem(TREE_SIZES, 3, 2048)


def _tangents(points):
    """Of the paraboloid |x|^2, as rows over (1, x)."""
    return np.column_stack([-(points**2).sum(axis=1), 2 * points])


def _lead_by_highs(piece, rivals, domain):
    d = len(piece) - 1
    bounds = [(0, 1) if domain == "simplex" else domain] * d + [(None, None)]
    simplex = {"A_eq": [[1] * d + [0]], "b_eq": [1]} if domain == "simplex" else {}
    rows = np.column_stack([rivals[:, 1:], -np.ones(len(rivals))])
    return piece[0] - linprog(np.append(-piece[1:], 1), rows, -rivals[:, 0], bounds=bounds, **simplex).fun


@pytest.mark.parametrize(("d", "domain"), [(1, (-1, 1)), (2, (-0.5, 2)), (3, (-1, 1)), (3, "simplex")])
def test_the_tree_misses_no_rival(d, domain, rng):
    rows = _tangents(rng.uniform(-1, 1, (3500, d)))
    rows[::2, 0] -= rng.uniform(0, 0.2, 1750)
    rows[3100:] *= 1e3
    offsets = np.array([0, 7, 3100, 3500])
    groups = PieceGroups(rows, offsets, np.arange(3500), Box.of(domain, d))

    X = rng.dirichlet(np.ones(d), 3500) if domain == "simplex" else rng.uniform(*domain, (3500, d))
    values = rows[:, 0] + X[::5] @ rows[:, 1:].T
    values[groups.group[::5, None] != groups.group] = -np.inf
    assert_array_equal(groups.winners(groups.group[::5], X[::5]), values.argmax(axis=1))

    rivals = np.flatnonzero(np.arange(3500) % 3)
    asked = np.array([3, 7, 8, 9, 1501, 3099, 3100, 3499])
    others = [rivals[(groups.group[rivals] == groups.group[i]) & (rivals != i)] for i in asked]
    expected = [_lead_by_highs(rows[i], rows[own], domain) for i, own in zip(asked, others)]
    leads = groups.leads(asked, rivals)
    assert_allclose(leads.lead, expected, atol=1e-7)
    assert_allclose(certify(groups, asked, leads).most_lead, expected, atol=1e-7)


@pytest.mark.parametrize("domain", [None, (-1, 1)])
@pytest.mark.parametrize(("d", "side"), [(1, 2500), (2, 50), (3, 13)])
def test_a_grid_of_tangents_stays_and_planes_that_only_touch_it_go(d, side, domain):
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, side)] * d), axis=-1).reshape(-1, d)
    rows = _tangents(grid)
    rows = np.vstack([rows, (rows[:-1:3] + rows[1::3]) / 2])
    assert_array_equal(reluc.max_affine(rows[:, 1:], rows[:, 0]).prune(domain).numbers, np.arange(len(grid)))


@pytest.mark.parametrize("domain", [(None, None), (-1, 1), (0, None), (2, 5), "simplex"])
@pytest.mark.parametrize("density", [1, 0.05])
def test_few_pieces_in_many_inputs(domain, density, rng):
    rows = rng.normal(size=(12, 81)) * (rng.random((12, 81)) < density)
    rows[:, 0] = rng.normal(size=12)
    mixed = rng.dirichlet(np.ones(12), 8) @ rows
    mixed[:, 0] += rng.choice([-0.01, 0.01], 8)
    rows = np.vstack([rows, mixed])
    cap = np.eye(1, 81)  # A rival that trails the piece by 1 keeps its lead finite.
    leads = [_lead_by_highs(row, np.vstack([np.delete(rows, i, 0), row - cap]), domain) for i, row in enumerate(rows)]
    pruned = reluc.max_affine(rows[:, 1:], rows[:, 0]).prune(domain)
    assert_array_equal(pruned.numbers, np.flatnonzero(np.array(leads) > 1e-7))
