"""A law is right or refused at any scale, and however its numbers were rounded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reluc
from support.laws import Controller, rounded, slabs, worst_error

KNOTS = [-28, -20, 20, 28]
VALUES = [-30, -20, 20, 30]


def at_every_scale(rng, d, largest, count=600):
    return rng.uniform(-1, 1, (count, d)) * np.geomspace(1e-4, largest, count)[:, None]


@pytest.mark.parametrize("tolerance", [None, 1e-6, 1e-5, 1e-3])
@pytest.mark.parametrize("box", [1e4, 1e9, 1e12, np.inf])
def test_no_tolerance_hides_the_detail_near_zero(tolerance, box, rng):
    gain = [7, -230, -41]
    f = reluc.piecewise(*slabs(gain, KNOTS, VALUES, box), tolerance=tolerance)
    X = at_every_scale(rng, 3, 1e4)
    assert f([0, 0, 0]) == 0
    assert_allclose(f(X), np.interp(X @ gain, KNOTS, VALUES), rtol=0, atol=1e-9)
    assert f.error_bound == 0


@pytest.mark.parametrize("digits", [8, 7, 6, "float32"])
def test_a_rounded_clip_in_a_wide_box(digits, rng):
    gain = [-12.3456789123, 98.7654321987, 3.14159265358]
    law = rounded(slabs(gain, [-1, 1], [-1, 1], 1e4), digits)
    f = reluc.piecewise(*law)
    X = at_every_scale(rng, 3, 1e4)
    share = 6e-8 if digits == "float32" else 5 * 10.0**-digits
    assert (abs(f(X) - (X @ gain).clip(-1, 1)) <= share * (abs(X) @ np.abs(gain))).all()
    assert f.pieces == 3
    assert worst_error(f, law) <= f.error_bound <= 2.5 * worst_error(f, law)


@pytest.mark.parametrize("end", [1e3, 1e9, 1e12, np.inf])
def test_small_bumps_between_long_outer_regions(end):
    knots, values = [-1, 0, 1, 2], [0, 0.05, 0, 0.02]
    f = reluc.piecewise(*slabs([1], knots, values, end, outer_slope=1))
    x = np.linspace(-3, 4, 141)
    assert_allclose(f(x[:, None]), np.interp(x, knots, values) + x - x.clip(-1, 2), rtol=0, atol=1e-14)


def changed(law, change):
    regions, slopes, intercepts = law
    return [(change(H), change(h)) for H, h in regions], change(slopes), change(intercepts)


@pytest.mark.parametrize(("unit", "box"), [(1, 1e12), (1, 1e30), (1e-15, 1e9), (1e-15, np.inf)])
def test_detail_that_is_tiny_against_the_box_or_against_1(unit, box, rng):
    gain = np.array([7.123456789, -230.98765432, -41.3141592]) / unit
    regions, slopes, intercepts = rounded(slabs(gain, KNOTS, VALUES, box * unit), 8)
    f = reluc.piecewise(regions, slopes, intercepts)
    X = at_every_scale(rng, 3, 1) * unit
    errors = abs(f(X) - np.interp(X @ gain, KNOTS, VALUES))
    assert errors.max() <= min(1e-4, f.error_bound)

    intercepts[2] += 0.1
    with pytest.raises(reluc.Error, match="jumps"):
        reluc.piecewise(regions, slopes, intercepts)


@pytest.mark.parametrize("box", [10, 1e4, 1e12])
@pytest.mark.parametrize("step", [1e-4, 1e-6, "noise"])
def test_fixed_decimals_and_a_solvers_noise(step, box, rng):
    def change(numbers):
        if step == "noise":
            return numbers + rng.uniform(-1e-9, 1e-9, numbers.shape)
        return numbers.round(round(-np.log10(step)))

    gain = np.array([-1.23456789123, 98.7654321987, 3.14159265358])
    knots, values = [-5, 0, 5], [-1, 0, 3]
    regions, slopes, intercepts = changed(slabs(gain, knots, values, box), change)
    X = at_every_scale(rng, 3, 1)
    f = reluc.piecewise(regions, slopes, intercepts)
    assert_allclose(f(X), np.interp(X @ gain, knots, values), rtol=0, atol=4 * (1e-9 if step == "noise" else step))

    intercepts[1] += 0.5
    with pytest.raises(reluc.Error, match="jumps"):
        reluc.piecewise(regions, slopes, intercepts)


def test_decimals_in_the_laws_do_not_move_round_facets():
    with pytest.raises(reluc.Error, match=r"jumps by 0\.01"):
        reluc.piecewise([([[1]], [0]), ([[-1]], [0])], [[0], [123.4567]], [0, 0.01])


def test_a_row_that_is_only_noise_cuts_nothing(rng):
    regions, slopes, intercepts = slabs([1, 2], KNOTS, VALUES, 100)
    regions = [(np.vstack([H, 1e-17 * rng.normal(size=2)]), np.append(h, -1e-17)) for H, h in regions]
    f = reluc.piecewise(regions, slopes, intercepts, feasibility=True)
    X = at_every_scale(rng, 2, 99)
    assert_allclose(f(X)[:, 0], np.interp(X @ [1, 2], KNOTS, VALUES), atol=1e-12)
    assert (f(X)[:, 1] <= 0).all()


def test_a_jump_near_the_rounding_of_a_shifted_output_is_refused():
    gain = [7.123456789, -230.98765432, -41.3141592]
    regions, slopes, intercepts = slabs(gain, KNOTS, np.add(VALUES, 101325.123), 1e4)
    intercepts[2] += 0.3  # Too small to be a clear jump at first sight, so the cells around it keep doubling.
    with pytest.raises(reluc.Error, match="jumps"):
        reluc.piecewise(*rounded((regions, slopes, intercepts), 8))


@pytest.mark.parametrize(("row", "slope"), [(1e200, 1), (1e-200, 1), (1, 1e200)])
def test_numbers_whose_squares_leave_float64_are_refused(row, slope):
    with pytest.raises(reluc.Error, match="change the units"):
        reluc.piecewise([([[row]], [row]), ([[-row]], [-row])], [[0], [slope]], [0, -slope])


def test_regions_from_a_millionth_to_a_million():
    knots = np.logspace(-6, 6, 25)
    values = np.sin(np.log(knots))
    f = reluc.piecewise(*slabs([1], knots, values, 2e6))
    x = np.logspace(-6, 6, 999)
    assert_allclose(f(x[:, None]), np.interp(x, knots, values), rtol=0, atol=1e-12)


@pytest.mark.parametrize("jump", [0, 1e-3])
@pytest.mark.parametrize(
    ("unit", "shift", "box", "steep"),
    [(1, 0, 10, 1), (1e-6, 0, 10, 1), (1e6, 0, 10, 1), (1, 1e9, 10, 1), (1, 0, 1e9, 1), (1, 0, 10, 1e7)],
)
def test_the_verdict_on_a_jump_is_the_same_in_any_units_box_and_company(unit, shift, box, steep, jump):
    knots = [-1, 1, 3, 3 + 1 / steep]
    regions, slopes, intercepts = slabs([1, 0.5], knots, [-1, 1, 2, 3], box)
    intercepts[0] += jump
    law = [(H / [unit, 1], h) for H, h in regions], slopes / [unit, 1], intercepts + shift
    if jump:
        with pytest.raises(reluc.Error, match=r"jumps by 0.00\d* between regions 0 and 1"):
            reluc.piecewise(*law)
    else:
        assert_allclose(reluc.piecewise(*law)([[0.25 * unit, 1], [0, 4]]) - shift, [0.75, 1.5], atol=1e-6)


@pytest.mark.parametrize("width", [1e-3, 1e-7, 1e-11])
def test_a_thin_region_with_another_value_is_refused(width):
    regions = [([[1], [-1]], [1, 0]), ([[1], [-1]], [1 + width, -1]), ([[1], [-1]], [2, -1 - width])]
    with pytest.raises(reluc.Error, match="discontinuous"):
        reluc.piecewise(regions, [[1], [1], [1]], [0, 5, 0])


def test_merged_laws_show_in_the_error_bound():
    halves = [([[1], [-1]], [5, 0]), ([[1], [-1]], [10, -5])]
    f = reluc.piecewise(halves, [[1], [1]], [0, 3e-7])
    assert f([7.0]) == 7
    assert 3e-7 <= f.error_bound <= 7e-7


def test_an_output_that_is_only_a_solvers_noise_is_zero(rng):
    regions, slopes, intercepts = slabs([1, 2], [-1, 1], [-1, 1], 10)
    slopes = np.stack([slopes, 1e-17 * rng.normal(size=slopes.shape)], axis=1)
    f = reluc.piecewise(regions, slopes, np.column_stack([intercepts, 1e-17 * rng.normal(size=3)]))
    assert_allclose(f([[0.25, 0.25], [9, 9]]), [[0.75, 0], [1, 0]], atol=1e-15)


@pytest.mark.parametrize("digits", [17, 8, "float32"])
@pytest.mark.parametrize("options", [{}, {"gain": 250, "limit": 30, "box": 1e4}, {"moves": 4, "states": 2}])
@pytest.mark.parametrize("seed", range(2))
def test_controllers_against_the_online_solver(seed, options, digits, rng):
    controller = Controller(seed, **options)
    law = rounded(controller.explicit(), digits)
    f = reluc.piecewise(*law, feasibility=True)
    X = at_every_scale(rng, f.inputs, controller.box, 150)
    sizes = abs(X) @ abs(law[1]).max(axis=0).T + controller.limit
    assert (abs(f[:-1](X) - controller.online(X)) <= (1e-12 if digits == 17 else 3e-7) * sizes).all()
    assert worst_error(f[:-1], law) <= f.error_bound + 1e-13 * sizes.max()
    assert f.error_bound <= (1e-11 if digits == 17 else 1e-5) * sizes.max()

    assert f["violation"].pieces <= 10  # The box's sides, and perhaps some rows that never bind.
    assert (f["violation"](X) <= 0).all()
    assert f["violation"](np.full(f.inputs, 1.001 * controller.box)) > 0


def test_regions_that_nearly_touch_are_no_jump(corpus):
    path = corpus / "mpc" / "two_masses_horizon6.npz"
    arrays = np.load(path)
    regions = zip(np.split(arrays["H"], arrays["offsets"][1:]), np.split(arrays["h"], arrays["offsets"][1:]))
    f = reluc.read(path)
    assert worst_error(f, (regions, arrays["F"], arrays["g"])) <= f.error_bound < 1e-6
