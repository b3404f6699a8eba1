"""The law of the shallow form: the same function within the depth that was asked for, or a refusal."""

from hypothesis import assume, given
from numpy.testing import assert_array_equal

import reluc
from reluc.lower.shallow import make_shallow
from reluc_models.ir.analysis import levels
from reluc_models.ir.simplify import simplify
from support.interpreters import run_program
from support.recipes import box_of, recipes


@given(recipes())
def test_the_shallow_form_keeps_the_values(recipe):
    program = simplify(recipe.envelope.program)
    depth = levels(program).max() - 1
    assume(depth >= 0)
    try:
        shallow = make_shallow(program, box_of(recipe, None), depth)
    except reluc.Error as refusal:
        assert str(refusal).endswith(f"is {depth + 1}")
        return
    shallow.validate()
    assert levels(shallow).max() <= depth
    assert_array_equal(run_program(shallow, recipe.points).values, recipe.values)
