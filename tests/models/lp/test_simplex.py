"""The LP solver, against HiGHS."""

import numpy as np
import pytest
from scipy.optimize import linprog

from reluc_models.lp.problems import maximise


@pytest.mark.parametrize("n", [1, 2, 5, 12])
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
