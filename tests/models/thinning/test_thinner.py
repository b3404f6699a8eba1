"""Pruning to an error keeps a subset of the pieces, and its bound is the true error, by HiGHS or on a fine grid."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import reluc
from support.cases import random_envelope, tangent_planes

GRID = np.array(list(itertools.product(np.linspace(-1, 1, 161), repeat=2)))


def kept_rows(f):
    return f.plan.head.numbers


def true_error(A, b, kept, domain):
    """The most that any piece rises above the kept ones."""
    d = A.shape[1]
    bounds = [{None: (None, None), "simplex": (0, 1)}.get(domain, domain)] * d + [(None, None)]
    simplex = {"A_eq": [[1] * d + [0]], "b_eq": [1]} if domain == "simplex" else {}
    below_t = np.c_[A[kept], -np.ones(len(kept))]
    return max(c - linprog(np.append(-a, 1), below_t, -b[kept], bounds=bounds, **simplex).fun for a, c in zip(A, b))


def bowl(rng, m=150):
    return reluc.max_affine(*tangent_planes(rng, m, 2))


@pytest.mark.parametrize("domain", [(-1, 1), "simplex", (0, np.inf), None])
@pytest.mark.parametrize("d", [2, 3])
def test_the_bound_is_the_true_error_and_within_what_was_asked(d, domain, rng):
    A, b = tangent_planes(rng, 90, d)
    f = reluc.max_affine(A, b)
    small = f.prune(domain, error=0.06)
    assert small.pieces < f.prune(domain).pieces
    assert small.error.certified and not small.error.above.any()
    assert small.error_bound <= 0.06
    X = rng.dirichlet(np.ones(d), 4000) if domain == "simplex" else rng.uniform(0, 1, (4000, d))
    winners = small.winner(X)
    assert_allclose(small(X), (A[winners] * X).sum(axis=1) + b[winners])
    if small.pieces > 2:
        error = true_error(A, b, kept_rows(small), domain)
        assert error <= small.error_bound + 1e-12
        assert error == pytest.approx(small.error_bound, abs=1e-7)


@pytest.mark.parametrize("count", [3, 10, 47])
def test_a_number_of_pieces_is_met_and_beats_taking_the_worst_piece_each_time(count, rng):
    A, b = tangent_planes(rng, 200, 2)
    small = reluc.max_affine(A, b).prune((-1, 1), pieces=count)
    assert small.pieces == count
    assert true_error(A, b, kept_rows(small), (-1, 1)) == pytest.approx(small.error_bound, abs=1e-7)

    table = GRID @ A.T + b
    kept = [table[len(GRID) // 2].argmax()]
    while len(kept) < count:
        kept.append(table[(table.max(axis=1) - table[:, kept].max(axis=1)).argmax()].argmax())
    assert small.error_bound <= true_error(A, b, np.array(kept), (-1, 1)) + 1e-7


@pytest.mark.parametrize("count", [9, 17])
def test_on_evenly_spaced_tangents_it_does_as_well_as_halving(count):
    p = np.linspace(-1, 1, 129)
    f = reluc.max_affine(p[:, None], -(p**2) / 2)
    by_halving = (2 / (count - 1)) ** 2 / 8 * (1 + 1e-6)
    assert f.prune((-1, 1), error=by_halving).pieces <= count
    assert f.prune((-1, 1), pieces=count).error_bound <= by_halving


def test_pieces_are_counted_as_the_result_counts_them():
    lone = reluc.max_affine([[0.3, 0.4]])
    pair = reluc.max_affine([[-0.5, -0.6], [0.7, 0.7]], [-0.7, -0.8])
    inner = reluc.maximum(lone, -pair, 0.1)
    f = reluc.stack(inner, reluc.maximum(inner.smooth(tau=0.1), pair))
    for most in range(1, f.pieces + 2):
        try:
            assert f.prune((-1, 1), pieces=most).pieces <= most
        except reluc.Error as refusal:
            assert most < int(str(refusal).split()[-1])


def test_enough_pieces_or_no_error_is_exact_pruning(rng):
    f = bowl(rng, 30)
    for same in (f.prune((-1, 1), pieces=30), f.prune((-1, 1), error=0), f.prune((-1, 1), error=1e-12)):
        assert (same.pieces, same.error) == (30, None)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("by_pieces", [False, True])
def test_any_envelope_stays_within_each_side_of_its_budget(seed, by_pieces):
    f, X, y = random_envelope(seed, steps=9)
    if by_pieces:
        most = f.prune((-4, 4), error=1e9).pieces + 1
        small = f.prune((-4, 4), pieces=most)
        assert small.pieces <= most
    else:
        small = f.prune((-4, 4), error=3)
        assert small.error_bound <= 3
    change = (small(X) - y).reshape(len(X), -1)
    assert (-small.budget.below - 1e-9 <= change).all() and (change <= small.budget.above + 1e-9).all()


@pytest.mark.parametrize(
    ("build", "share"),
    [
        (lambda f, g: reluc.maximum(f, -g), 1),
        (lambda f, g: f - g, 1),
        (lambda f, g: reluc.stack(f, g), 1),
        (lambda f, g: f + abs(reluc.inputs(2)).sum(), 1),
        (lambda f, g: f + g, 1 / 2),
        (lambda f, g: reluc.minimum(10 * f, 3), 1 / 10),
    ],
)
def test_only_a_sum_on_one_side_divides_the_error(build, share, rng):
    f, g = bowl(rng), bowl(rng)
    whole = build(f, g)
    small = whole.prune((-1, 1), error=0.1)
    assert 0.05 < abs(small(GRID) - whole(GRID)).max() <= small.error_bound <= 0.1
    alone = f.prune((-1, 1), error=0.1 * share).pieces
    assert small.pieces <= 2.5 * alone + 4


def test_each_output_has_its_own_error_or_its_own_range(rng):
    f = reluc.stack({"small": bowl(rng), "large": -1000 * bowl(rng) + 1e6})
    ranges = np.ptp(f(GRID), axis=0)
    by_share = f.prune((-1, 1), error="2%").error
    assert_allclose([by_share.below[0], by_share.above[1]], 0.02 * ranges, rtol=0.1)
    assert by_share.below[1] == by_share.above[0] == 0
    by_name = f.prune((-1, 1), error={"large": 0, "small": 0.1})
    assert by_name["large"].error_bound == 0 < by_name["small"].error_bound <= 0.1


def test_the_error_joins_the_budget_and_is_stored(rng, tmp_path):
    f = bowl(rng).with_error(below=0.5, above=0.25)
    small = f.prune((-1, 1), error=0.1)
    assert 0.55 < small.error.below[0] <= 0.6 and small.error.above[0] == 0.25
    small.save(tmp_path / "f.json")
    assert reluc.read(tmp_path / "f.json").error_bound == small.error_bound


def test_off_the_simplex_the_error_would_grow_so_points_there_are_refused():
    f = reluc.max_affine([[1, 0], [0, 1], [0.6, 0.6]])
    assert f.prune("simplex")([1, 1]) == 1.2
    with pytest.raises(reluc.Error, match="sum to 1"):
        f.prune("simplex", error=0.11)([1, 1])


def test_a_budget_on_the_simplex_claims_no_more_after_an_operation():
    f = reluc.max_affine([[1, 0], [0, 1], [0.6, 0.6]])
    small = f.prune("simplex", error=0.11)
    for result in (small + f, reluc.stack(f, small), reluc.maximum(small, 0.55)):
        assert result.error.box.to_json() == "strict simplex"
    cut = (small + f.with_error(0.1, (0, 0.9))).error
    assert_array_equal(cut.box.hi, 0.9)
    assert cut.covers(np.array([0.5, 0.5]), np.array([0.5, 0.5]))
    assert not cut.covers(np.array([0.9, 0.9]), np.array([0.9, 0.9]))


@pytest.mark.parametrize(("scale", "offset", "units"), [(1e-8, 0, 1), (1, 1e6, 1), (1e5, 0, [1e-4, 1e4])])
def test_other_units_keep_about_as_many(scale, offset, units, rng):
    A, b = tangent_planes(rng, 200, 2)
    usual = reluc.max_affine(A, b).prune((-1, 1), error="1%").pieces
    sides = np.ones(2) * units
    other = reluc.max_affine(scale * A / units, scale * b + offset).prune((-sides, sides), error="1%")
    assert other.pieces == pytest.approx(usual, rel=0.08)


@pytest.mark.parametrize(
    ("domain", "options", "words"),
    [
        ((-1, 1), {"error": -1}, "at least 0"),
        ((-1, 1), {"error": "a lot"}, "0.1%"),
        ((-1, 1), {"error": True}, "at least 0"),
        ((-1, 1), {"error": [1, 2, 3]}, "each of the 2 outputs"),
        ((-1, 1), {"error": np.nan}, "finite and at least 0"),
        ((-1, 1), {"error": np.inf}, "finite and at least 0"),
        ((-1, 1), {"error": ["1%", "2%"]}, "one share"),
        ((-1, 1), {"pieces": 2.5}, "pieces"),
        ((-1, 1), {"pieces": 1}, "which makes 2"),
        ((-1, 1), {"pieces": 5, "error": 1}, "either"),
        (None, {"error": "1%"}, "no open side"),
        (None, {"pieces": 3}, "no open side"),
    ],
)
def test_what_cannot_be_done_is_refused(domain, options, words, rng):
    with pytest.raises(reluc.Error, match=words):
        reluc.stack(bowl(rng, 30), bowl(rng, 30)).prune(domain, **options)


def test_a_range_that_overflows_has_no_share(rng):
    with pytest.raises(reluc.Error, match="overflows"):
        (1e307 * bowl(rng)).prune((-20, 20), error="1%")


def test_real_policies(corpus, rng):
    for name, share, most in [
        ("gouldian4_momdp", "1%", 11),
        ("gouldian4_momdp", "0.01%", 256),
        ("dialog_18998", "1%", 200),
    ]:
        f = reluc.read(corpus / "sarsop" / f"{name}.policy")["0"]
        small = f.prune("simplex", error=share)
        assert small.pieces <= most
        B = rng.dirichlet(np.full(f.inputs, 0.3), 5000)
        assert -1e-9 <= (f(B) - small(B)).min() <= (f(B) - small(B)).max() <= small.error_bound
        assert_array_equal(small.actions, f.actions)
