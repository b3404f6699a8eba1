"""The law of scheduling: run as sums and ReLUs, forgetting each value as it dies, it gives the trees' outputs."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import reluc
from reluc.lower.pair import pair
from reluc.lower.schedule import schedule
from support.interpreters import run_program, run_schedule
from support.recipes import box_of, recipes, spares


@given(recipes(), st.booleans(), spares)
def test_a_schedule_gives_the_outputs_from_live_values_alone(recipe, optimize, spare):
    trees = pair(recipe.envelope.program, box_of(recipe, None), optimize, spare)
    timed = schedule(trees, optimize)
    timed.validate()
    assert_array_equal(run_schedule(timed, recipe.points), run_program(trees.program, recipe.points).values)


def test_validate_catches_a_value_that_dies_too_soon():
    timed = schedule(reluc.compile(reluc.parse("max(x, y, 1 - x)")).trees)
    with pytest.raises(AssertionError, match="known and alive"):
        replace(timed, dies=timed.born).validate()
