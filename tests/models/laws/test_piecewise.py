from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import LinearNDInterpolator

import reluc
from support.laws import interpolant

LEFT, MIDDLE, RIGHT = ([[1]], [-1]), ([[1], [-1]], [1, 1]), ([[-1]], [-1])


@pytest.mark.parametrize("seed", range(40))
def test_random_delaunay_interpolants(seed):
    rng, d = np.random.default_rng(seed), 3 if seed % 8 == 0 else 2
    points, values = rng.normal(size=(rng.integers(6, 20), d)) * [1, 100, 1][:d], rng.normal(size=(20, 2))
    f = reluc.piecewise(*interpolant(points, values), feasibility=True)
    X = np.vstack([rng.uniform(points.min(axis=0), points.max(axis=0), (3000, d)), points])
    expected = LinearNDInterpolator(points, values[: len(points)])(X)
    inside = ~np.isnan(expected[:, 0])
    assert_allclose(reluc.compile(f)(X)[inside, :2], expected[inside], atol=1e-8)
    assert_array_equal(f["violation"](X[:3000]) <= 0, inside[:3000])


def test_a_grid_with_many_equal_laws(rng):
    points = np.indices((6, 6)).reshape(2, -1).T.astype(float)
    values = rng.integers(0, 2, (36, 1)).astype(float)
    X = rng.uniform(0, 5, (3000, 2))
    assert_allclose(
        reluc.piecewise(*interpolant(points, values))(X), LinearNDInterpolator(points, values)(X)[:, 0], atol=1e-9
    )


def test_unbounded_regions_noisy_laws_and_the_winner():
    halves = [([[1], [-1]], [0, 1]), ([[1], [-1]], [1, 0]), ([[1], [-1]], [-9, -9])]
    f = reluc.piecewise([LEFT, RIGHT, *halves], [[0], [0], [1], [1 + 1e-14], [7]], [-1, 1, 0, 0, 7])
    assert (f.pieces, reluc.compile(f).depth) == (3, 2)
    assert_allclose(f([[-1e9], [-0.5], [0.5], [1e9]]), [-1, -0.5, 0.5, 1])
    assert_array_equal(f.winner([[-5], [5]]), [0, 1])


def test_a_discontinuous_law_is_refused_with_its_jump():
    with pytest.raises(reluc.Error, match=r"jumps by 0.25 between regions 1 and 2, at x = \[1"):
        reluc.piecewise([LEFT, MIDDLE, RIGHT], [[0], [1], [0]], [-1, 0, 1.25])
    with pytest.raises(reluc.Error, match="a pair"):
        reluc.piecewise([LEFT], [[0, 1]], [0])


def test_feasibility_follows_a_dent():
    squares = [(np.vstack([np.eye(2), -np.eye(2)]), [i + 1, j + 1, -i, -j]) for i, j in [(0, 0), (1, 0), (0, 1)]]
    f = reluc.piecewise(squares, [[1, 1]] * 3, [0] * 3, feasibility=True)
    assert (f["violation"]([[1, 0.5], [0.5, 1.5], [1.2, 1.2], [-1, 0]]) > 0).tolist() == [False, False, True, True]


def test_a_ppopt_solution_is_taken_by_its_attributes():
    laws = zip([LEFT, MIDDLE, RIGHT], [0, 1, 0], [-1, 0, 1])
    found = [SimpleNamespace(E=np.array(E), f=np.c_[f], A=np.c_[[a, -a]], b=np.c_[[b, -b]]) for (E, f), a, b in laws]
    assert_array_equal(reluc.piecewise(SimpleNamespace(critical_regions=found))([[3], [0.5]]), [[1, -1], [0.5, -0.5]])


@pytest.mark.parametrize("name", ["cart_pendulum_4state", "double_integrator", "two_masses_2input"])
def test_real_mpc_laws(name, corpus, rng):
    law = np.load(corpus / "mpc" / f"{name}.npz")
    f = reluc.read(corpus / "mpc" / f"{name}.npz", feasibility=True)
    net, X = reluc.compile(f[:-1]), rng.uniform(1.1 * law["lo"], 1.1 * law["hi"], (1500, f.inputs))
    assert net.units <= 3000
    assert_allclose(net(law["x_test"]), law["u_test"].squeeze(), rtol=0, atol=1e-8)
    excess = np.maximum.reduceat(X @ law["H"].T - law["h"], law["offsets"], axis=1)
    region, inside = excess.argmin(axis=1), excess.min(axis=1) <= 0
    assert_array_equal(f["violation"](X) <= 0, inside)
    assert_allclose(
        f(X)[inside, :-1], (np.einsum("nkd,nd->nk", law["F"][region], X) + law["g"][region])[inside], rtol=0, atol=1e-8
    )


@pytest.mark.parametrize(
    ("stretch", "heights"),
    [
        ([0.01, 1e5], lambda P, rng: rng.integers(0, 5, len(P))),
        ([1, 1e7], lambda P, rng: rng.normal(size=len(P))),
        ([1, 1], lambda P, rng: 1e8 + rng.normal(size=len(P))),
        ([1, 1], lambda P, rng: np.exp(-2 * (P**2).sum(axis=1))),
        ([1, 1], lambda P, rng: np.exp(-2 * ((2 * P - 5) ** 2).sum(axis=1))),
    ],
)
def test_inputs_and_values_of_very_different_sizes(stretch, heights, rng):
    points = np.indices((6, 6)).reshape(2, -1).T.astype(float)
    values = heights(points, rng)[:, None].astype(float)
    regions, slopes, intercepts = interpolant(points, values)
    f = reluc.piecewise([(H / stretch, h) for H, h in regions], slopes / stretch, intercepts)
    X = np.vstack([points, rng.uniform(0, 5, (999, 2))])
    assert_allclose(f(X * stretch), LinearNDInterpolator(points, values)(X)[:, 0], rtol=1e-13, atol=1e-8)


def test_a_mixed_integer_solution_gives_its_binaries_in_their_place():
    def region(halfspaces, slope, intercept, binary):
        E, f = halfspaces
        places = {"x_indices": [0, 2], "y_indices": [1]}
        return SimpleNamespace(E=E, f=f, A=[[slope], [2]], b=[[intercept], [5]], y_fixation=[binary], **places)

    solution = SimpleNamespace(critical_regions=[region(LEFT, 0, -1, 0), region(MIDDLE, 1, 0, 1)])
    with pytest.raises(reluc.Error, match="u1 jumps by 1 between regions 0 and 1"):
        reluc.piecewise(solution)
    assert_array_equal(reluc.piecewise(solution, outputs=(2, 0))([-3]), [-1, -1])
    assert_array_equal(reluc.piecewise(solution, domain=(0, 1))([0.5]), [0.5, 1, 6])


def test_regions_that_overlap_with_different_laws_are_refused():
    with pytest.raises(reluc.Error, match="regions overlap, and it differs by"):
        reluc.piecewise([([[1], [-1]], [2, 0]), ([[1], [-1]], [3, -1])], [[1], [-1]], [0, 2])
    f = reluc.piecewise([([[1], [-1]], [2, 0]), ([[1], [-1]], [3, -1])], [[1], [1]], [4, 4])
    assert f([2.5]) == 6.5


def test_a_hole_that_no_law_can_bridge_is_named():
    with pytest.raises(reluc.Error, match="a hole or a dent between regions 0 and 1"):
        reluc.piecewise([LEFT, RIGHT], [[0], [0]], [0, 1])


def test_a_domain_leaves_out_a_jump_and_refuses_points_beyond_it():
    law = [LEFT, MIDDLE, RIGHT], [[0], [1], [0]], [-1, 0, 1.25]
    f = reluc.piecewise(*law, domain=(-3, 1))
    assert_array_equal(f([[-3], [0.5], [1]]), [-1, 0.5, 1])
    with pytest.raises(reluc.Error, match="outside the domain"):
        f([2.0])
    with pytest.raises(reluc.Error, match="none within the domain"):
        reluc.piecewise([MIDDLE], [[1]], [0], domain=(2, 3))
