"""The LP solver, against HiGHS."""

import _thread
import threading

import numpy as np
import pytest
from scipy.optimize import linprog

from reluc_models.lp.problems import maximise


@pytest.mark.parametrize("n", [1, 2, 5, 12, 60])
def test_the_lp_routine_agrees_with_highs(n, rng):
    G, h, C = (rng.integers(-3, 4, shape).astype(float) for shape in [(600, n), 600, (40, n)])
    h, starts = h + 2, rng.integers(0, 560, 40)
    stops = starts + rng.integers(0, 40, 40)
    for value, c, a, b in zip(maximise(C, G, h, [(starts, stops)], -5, 5).values, C, starts, stops):
        result = linprog(-c, G[a:b], h[a:b], bounds=(-5, 5))
        assert value == (pytest.approx(-result.fun, abs=1e-9) if result.success else -np.inf)


def test_a_problem_has_the_rows_of_all_its_ranges():
    limits = np.array([4.0, 1.0, 3.0, 2.0])
    ranges = [(0, 1), (np.array([2, 2, 1]), np.array([2, 3, 2])), (3, np.array([3, 3, 4]))]
    solutions = maximise(np.ones((3, 1)), np.ones((4, 1)), limits, ranges, -5, 5)
    assert solutions.values.tolist() == [4, 3, 1]
    assert solutions.rows.tolist() == [[0], [2], [1]]


def test_a_problem_ends_below_its_floor_with_an_upper_bound(rng):
    G, C = rng.normal(size=(200, 20)) / 20, rng.normal(size=(10, 20))
    problems = (C, G, np.full(200, 0.1), [(0, 200)], -5, 5)
    values = maximise(*problems).values
    bounds = maximise(*problems, floors=2 * values).values
    assert ((values < bounds) & (bounds < 2 * values)).all()
    assert (maximise(*problems, floors=values / 2).values == values).all()


def test_ctrl_c_ends_work_that_would_take_minutes(rng):
    G, C = rng.normal(size=(3000, 600)) / 600, rng.normal(size=(2000, 600))
    maximise(C[:0], G, np.ones(3000), [(0, 3000)], -1, 1)  # The solver is loaded.
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            maximise(C, G, np.full(3000, 1e-3), [(0, 3000)], -1, 1)
    finally:
        timer.cancel()
