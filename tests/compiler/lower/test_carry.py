"""The law of carrying: what is chosen to cross can be recovered from the chosen units, anywhere on the domain."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from reluc.lower.carry import Pending, choose_carries
from reluc.lower.rows import Rows
from reluc_runtime.base.box import Box
from support.recipes import REACH, domains, small

NOTHING_PENDING = Pending(0, np.zeros(2, bool))


def choose(table, domain=None, pending=NOTHING_PENDING, optimize=True):
    """For rows over (1, two inputs, two units)."""
    rows = Rows.of(sparse.csr_array(np.array(table, float)))
    return choose_carries(rows, np.ones(len(table), bool), Box.of(domain, 2), pending, optimize)


def recovered(z, carries):
    z = z - carries.shift
    return carries.shift + carries.positive * z.clip(0) - carries.negative * (-z).clip(0)


@given(arrays(int, st.tuples(st.integers(1, 8), st.just(5)), elements=small), domains, st.booleans(), st.booleans())
def test_every_value_is_recovered_after_the_layer(table, domain, has_x, optimize):
    choice = choose(table, domain, NOTHING_PENDING if has_x else None, optimize)
    rng = np.random.default_rng(0)
    x = rng.integers(-REACH, REACH + 1, (50, 2))
    slope_part = x @ table[:, 1:3].T
    unit_part = rng.integers(0, 9, (50, 2)) @ table[:, 3:].T
    whole = choice.values.whole
    crossed = recovered(unit_part + whole * slope_part, choice.values)
    stayed = ~whole * (recovered(x, choice.inputs) @ table[:, 1:3].T)
    assert_array_equal(crossed + stayed, slope_part + unit_part)
    assert has_x or not choice.inputs.units.any()
    assert choice.inputs.units.sum() + choice.values.units.sum() <= 2 * len(table)


@pytest.mark.parametrize(
    ("table", "domain", "input_units", "value_units"),
    [
        ([[7, 0, 0, 0, 0]], None, [0, 0], [0]),  # A constant.
        ([[0, 0, 0, 1, 2]], None, [0, 0], [1]),  # A sum of ReLUs.
        ([[0, 0, 0, 1, -2]], None, [0, 0], [2]),  # A difference of them.
        ([[0, 1, 1, 1, 0]], None, [0, 0], [2]),  # One value is not worth carrying x.
        ([[0, 1, 1, 1, 0]], (0, 1), [0, 0], [1]),  # On a domain, a shift gives it a sign.
        ([[0, 1, 1, 1, 0]] * 5, None, [2, 2], [1] * 5),  # Five are worth it.
        ([[0, 1, 0, 0, 0]] * 3, None, [2, 0], [0] * 3),  # Pieces need only the inputs that they use.
    ],
)
def test_what_each_kind_of_value_costs(table, domain, input_units, value_units):
    choice = choose(table, domain)
    assert (choice.inputs.units.tolist(), choice.values.units.tolist()) == (input_units, value_units)
