"""The law of planning: the plan has the program's values and winners, however its groups are cut."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import reluc
from reluc_models.ir.simplify import simplify
from reluc_models.ir.to_plan import HeadRule, to_plan
from support.interpreters import run_plan, run_program
from support.recipes import recipes


@given(recipes(), st.sampled_from([1, 3]), st.sampled_from([1000, 4, 3]), st.booleans())
def test_to_plan_keeps_values_and_winners(recipe, shortest, longest, simplified):
    program = simplify(recipe.envelope.program) if simplified else recipe.envelope.program
    plan = to_plan(program, HeadRule(shortest, longest))
    plan.validate()
    assert np.diff(plan.head.offsets).max(initial=0) <= longest
    result = run_plan(plan, recipe.points)
    assert_array_equal(result.values, recipe.values)
    if plan.no_winner is None:
        assert_array_equal(result.winners, run_program(program, recipe.points).winners)
        assert result.winners.max() <= plan.highest_number


def test_a_plain_max_or_min_is_all_head(rng):
    A = rng.normal(size=(50, 3))
    for f, sign in [(reluc.max_affine(A), 1), (reluc.min_affine(A), -1), (reluc.max_affine(A) + 1, 0)]:
        assert (len(f.plan.head.b), f.plan.sign) == (50, sign)
