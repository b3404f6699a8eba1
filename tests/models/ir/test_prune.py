import json

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import reluc
from reluc_models.ir import piece_groups
from reluc_models.ir.certificates import certify
from reluc_models.ir.prune import prune
from reluc_runtime.base.box import Box
from support.cases import random_envelope, random_pieces
from support.interpreters import run_program
from support.recipes import box_of, domains, recipes


@pytest.mark.parametrize("domain", [None, (-1, 1), (0, np.inf), "simplex"])
@pytest.mark.parametrize(("d", "scale"), [(1, 1), (2, 1e6), (4, 1e-3)])
def test_exactly_the_pieces_that_can_win_stay(domain, d, scale, rng):
    A, b = random_pieces(rng, 60, d)
    bounds = [{None: (None, None), "simplex": (0, 1)}.get(domain, domain)] * d + [(None, 1)]
    simplex = {"A_eq": [[1] * d + [0]], "b_eq": [1]} if domain == "simplex" else {}
    leads = [
        -linprog(
            -np.eye(d + 1)[d],
            np.delete(np.c_[A - A[j], np.ones(60)], j, 0),
            np.delete(b[j] - b, j),
            bounds=bounds,
            **simplex,
        ).fun
        for j in range(60)
    ]
    assert reluc.max_affine(A * scale, b * scale).prune(domain).pieces == sum(lead > 1e-9 for lead in leads)


@pytest.mark.parametrize("seed", range(40))
def test_pruning_keeps_nested_envelopes(seed):
    f, X, y = random_envelope(seed, steps=10)
    domain = (-4, 4) if seed % 4 < 2 else None
    assert_array_equal(f.prune(domain)(X), y)
    assert_array_equal(reluc.compile(f, domain, prune=True)(X), y)
    assert_allclose(f.smooth(0.5).prune(domain)(X), f.smooth(0.5)(X), atol=1e-9)


@given(recipes(), domains)
def test_pruning_keeps_the_values_on_the_domain(recipe, domain):
    program, _ = prune(recipe.envelope.program, box_of(recipe, domain))
    program.validate()
    assert_array_equal(run_program(program, recipe.points).values, recipe.values)


def test_losers_go_at_every_level_and_winners_keep_their_numbers():
    f = reluc.parse("max(x - 9, min(x, 5, 2*x + 3), -1e30, min(x - 4, -7), -x, 0)")
    assert (f.pieces, f.prune((-1, 1)).pieces) == (9, 3)
    assert_array_equal(f.prune((-1, 1)).winner([[-0.5], [0.5]]), [7, 1])
    assert reluc.compile(f, (-1, 1), prune=True).report().pruned == 6


def test_a_tiny_cell_stays_and_so_does_an_undecided_piece(monkeypatch):
    f = reluc.parse("max(x, -x, 1e-10, x/2 - 1)")
    assert f.prune().pieces == 3
    real = piece_groups.maximise
    monkeypatch.setattr(
        piece_groups, "maximise", lambda *args: (found := real(*args))._replace(multipliers=0 * found.multipliers)
    )
    assert f.prune().pieces == 4


def test_a_net_pruned_on_the_simplex_refuses_what_it_no_longer_covers(tmp_path):
    f = reluc.parse("max(x, y, 0.4)")
    reluc.export(f, tmp_path / "f.onnx", domain="simplex", prune=True)
    assert reluc.load(tmp_path / "f.onnx")([0.5, 0.5]) == 0.5
    with pytest.raises(reluc.Error, match="sum to 1"):
        reluc.load(tmp_path / "f.onnx")([0.1, 0.1])
    assert reluc.check(f, tmp_path / "f.onnx").witnesses == 2


def test_a_pruned_envelope_remembers_its_domain(tmp_path):
    reluc.parse("max(x, -x, 3*x - 9)").prune((-1, 1)).save(tmp_path / "f.json")
    with pytest.raises(reluc.Error, match="outside the domain"):
        reluc.compile(reluc.read(tmp_path / "f.json"))([7])


def test_what_is_built_from_a_pruned_envelope_keeps_its_domain():
    f, t = reluc.parse("max(x, -x, 3*x - 9)"), reluc.inputs(1)
    pruned = f.prune((-1, 1))
    for built in (1 - 2 * pruned, reluc.maximum(pruned, t), f.of(pruned)):
        assert reluc.compile(built).domain.to_json() == [[-1], [1]]
    assert (pruned + f.prune((0, 2))).domain.to_json() == [[0], [1]]
    assert pruned.of(reluc.clip(t, -1, 1))([7]) == 1
    with pytest.raises(reluc.Error, match="may leave"):
        pruned.of(2 * t)
    with pytest.raises(reluc.Error, match="no box in common"):
        pruned + f.prune((5, 6))
    swapped = reluc.inputs(["b", "a"]).max().prune(([0, 2], [1, 3]))
    assert (reluc.inputs(["a", "b"]).sum() + swapped).domain.to_json() == [[2, 0], [3, 1]]


def test_real_files(corpus, rng):
    for name, most in [("gouldian4_momdp", 1379), ("dialog_18998", 10_600)]:
        f = reluc.read(corpus / "sarsop" / f"{name}.policy")["0"]
        pruned, B = f.prune("simplex"), rng.dirichlet(np.full(f.inputs, 0.3), 5000)
        assert pruned.pieces <= most
        assert_allclose(pruned(B), f(B), rtol=1e-12)
    path = corpus / "sddp_jl" / "docs_convex.cuts.json"
    states = [cut["state"]["x"] for cut in json.loads(path.read_text())[0]["single_cuts"]]
    assert reluc.read(path, combine="max").prune((min(states), max(states))).pieces == 7


@pytest.mark.parametrize(
    ("formula", "domain", "point", "value"),
    [("max(1e4*x, -1e4*x, 0.5)", (-1e9, 1e9), [0], 0.5), ("max(1e8*x, -1e8*x, 1e-6*y - 1)", None, [0, 1e7], 9)],
)
def test_large_values_elsewhere_excuse_no_loss_here(formula, domain, point, value):
    assert reluc.parse(formula).prune(domain)(point) == pytest.approx(value)


def _kept(A, b, domain):
    return reluc.max_affine(A, b).prune(domain).numbers.tolist()


@pytest.mark.parametrize("sides", [(-np.inf, np.inf), (-1, 2), (0, np.inf)])
@pytest.mark.parametrize("d", [1, 4, 7])
def test_the_same_pieces_stay_in_any_units(sides, d, rng):
    A, b = rng.normal(size=(300, d)), rng.normal(size=300)
    lo, hi = np.full(d, sides[0]), np.full(d, sides[1])
    kept = _kept(A, b, (lo, hi))
    for power in (3, -40):
        units = np.logspace(-power, power, d)
        assert _kept(A * units, b, (lo / units, hi / units)) == kept
    assert _kept(A * 1e-30, b * 1e-30, (lo, hi)) == kept
    assert _kept(A, b + 1e9, (lo, hi)) == kept
    assert _kept(A + 1e8, b, (lo, hi)) == kept
    assert _kept(A, b - A.sum(axis=1) * 1e6, (lo + 1e6, hi + 1e6)) == kept


@pytest.mark.parametrize("domain", [None, (-1, 1)])
def test_an_offset_costs_no_winner(domain, tmp_path):
    p = np.linspace(-1, 1, 201)
    f = reluc.max_affine(np.append(2 * p, p)[:, None], 1e9 - np.append(p**2, p**2 + 1e-3))
    assert f.prune(domain).pieces == 201
    reluc.export(f, tmp_path / "f.onnx", domain=domain, prune=True, dtype="float64")
    reluc.check(f, tmp_path / "f.onnx")


@pytest.mark.parametrize("domain", [None, (-1, 1)])
@pytest.mark.parametrize("offset", [0, 1e12])
def test_the_certified_lead_is_tight_at_any_offset(domain, offset):
    f = reluc.max_affine([[3e-9], [-7e-9], [0]], offset + np.array([0, 0, 0.25]))
    groups = piece_groups.PieceGroups.of(f.program, Box.of(domain and (-1e9, 1e9), 1))
    flat = (groups.rows[:, 1] == 0).nonzero()[0]
    assert 0.25 <= certify(groups, flat, groups.leads(flat, np.arange(3))).most_lead[0] <= 0.25 + 1e-13


@pytest.mark.parametrize(
    ("formula", "domain", "point"),
    [
        ("max(x, -x, 1e-300*y)", (-1e300, 1e300), [0, 1e300]),
        ("max(1e308*x, -1e308*x, -1e308, 1e308)", None, [0]),
        ("max(1e-310*x, -1e-310*x, -1)", None, [-1e300]),
        ("max(1e-200*x, -1e-200*x, -1e200, 1)", None, [0]),
    ],
)
def test_weights_at_the_ends_of_float64_cost_no_winner(formula, domain, point):
    f = reluc.parse(formula)
    assert f.prune(domain)(point) == f(point)


@pytest.mark.parametrize("sides", [(-1, np.inf), (-np.inf, 1e-30), (-1e308, 1e308)])
@pytest.mark.parametrize("scale", [2.0**-60, 1, 2.0**60])
def test_of_lines_through_one_point_the_steepest_two_stay(sides, scale, rng):
    A = scale * rng.uniform(-1, 1, (25, 1))
    assert _kept(A, np.zeros(25), sides) == sorted([A.argmin(), A.argmax()])


@pytest.mark.parametrize(("d", "domain"), [(1, None), (1, (-1, 2)), (3, (-1, 2)), (3, "simplex")])
@pytest.mark.parametrize("distance", [1e-11, 1e-13, 1e-15])
def test_a_crowd_of_nearly_equal_losers_changes_nothing(d, domain, distance, rng):
    A, b = rng.normal(size=(60, d)), rng.normal(size=60)
    crowd = np.append(A.mean(axis=0), b.mean()) + distance * rng.normal(size=(140, d + 1))
    assert _kept(np.vstack([A, crowd[:, :-1]]), np.append(b, crowd[:, -1]), domain) == _kept(A, b, domain)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("domain", "pieces"), [((-1e308, 1e308), 3), ((1e308, 1.5e308), 1)])
def test_sides_at_the_end_of_float64_give_no_warning(domain, pieces):
    f = reluc.parse("max(x, -x, 0.5, x/2 - 1)")
    for small in (f.prune(domain), f.prune(domain, error=0.1)):
        assert pieces <= small.pieces <= 4
        assert small([1e308]) == 1e308


@pytest.mark.parametrize("domain", [None, (-1, 2)])
@pytest.mark.parametrize("copies", [200, 3000])
def test_near_copies_of_a_winner_keep_no_loser_and_few_of_themselves(domain, copies, rng):
    A, b = rng.normal(size=(1000, 2)), rng.normal(size=1000)
    winners = _kept(A, b, domain)
    crowd = np.append(A[b.argmax()], b.max()) + 1e-13 * rng.normal(size=(copies, 3))
    kept = _kept(np.vstack([A, crowd[:, :-1]]), np.append(b, crowd[:, -1]), domain)
    assert {number for number in kept if number < 1000} | {b.argmax()} == set(winners)
    assert len(kept) < len(winners) + copies / 10
