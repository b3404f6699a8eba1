import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

import reluc
from reluc_models.ir.few_steps import earliest_steps, fold_constants, unshare_maxima
from reluc_models.ir.simplify import simplify
from reluc_models.ir.to_plan import to_plan
from support.interpreters import run_program
from support.recipes import recipes


@pytest.mark.parametrize("identity", [unshare_maxima, earliest_steps, fold_constants])
@given(recipes())
def test_each_keeps_the_values_and_all_but_folding_the_winners(identity, recipe):
    before = simplify(recipe.envelope.program)
    after = identity(before)
    after.validate()
    result = run_program(after, recipe.points)
    assert_array_equal(result.values, recipe.values)
    if identity is not fold_constants and to_plan(before).no_winner is None:
        assert_array_equal(result.winners, run_program(before, recipe.points).winners)


def running_maxima(count):
    pieces = np.arange(1.0, count + 1)[:, None] @ reluc.inputs(1)
    maxima = [reluc.maximum(pieces[0], pieces[1])]
    for i in range(2, count):
        maxima.append(reluc.maximum(maxima[-1], pieces[i]))
    return simplify(reluc.stack(maxima).program)


def test_shared_maxima_become_one_step_unless_they_would_grow_too_much():
    assert len(earliest_steps(unshare_maxima(running_maxima(4))).steps) == 2
    long = running_maxima(200)
    assert unshare_maxima(long) is long


def test_a_dead_unit_goes_into_the_next_bias():
    x = reluc.inputs(2)
    hidden = reluc.relu(np.array([[1.0, 1], [0, 0]]) @ x + np.array([0, 3]))
    program = fold_constants(simplify((np.array([[1.0, 2], [3, 4]]) @ hidden).program))
    assert program.is_max.sum() == 1
    assert program.bias[program.outputs].tolist() == [6, 12]
