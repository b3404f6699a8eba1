"""The law of pairing: the same function, with m - 1 comparisons for m members, in the least depth."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import reluc
from reluc.lower.chains import chain_offsets
from reluc.lower.pair import pair
from reluc_models.ir.analysis import levels
from support.interpreters import run_program
from support.recipes import box_of, domains, recipes, spares


@given(recipes(), domains, spares)
def test_pairing_keeps_the_values_and_wastes_no_comparison_or_layer(recipe, domain, spare):
    program = recipe.envelope.program
    trees = pair(program, box_of(recipe, domain), spare=spare)
    trees.validate()
    assert_array_equal(run_program(trees.program, recipe.points).values, recipe.values)
    assert len(trees.comparisons) == (program.fan_in[program.is_max] - 1).sum()
    assert 0 <= trees.depth - levels(program).max() <= (spare or 0)


@given(recipes())
def test_the_textbook_pads_each_max_to_a_power_of_two(recipe):
    program = recipe.envelope.program
    trees = pair(program, box_of(recipe, None), optimize=False)
    trees.validate()
    assert_array_equal(run_program(trees.program, recipe.points).values, recipe.values)
    assert len(trees.comparisons) == sum(2 ** int(m - 1).bit_length() - 1 for m in program.fan_in[program.is_max])


@given(st.integers(3, 5000), st.integers(0, 6), st.integers(1, 8))
def test_chains_hold_every_piece_within_their_layers(m, spare, inputs):
    lengths = np.diff(chain_offsets(np.array([m]), spare, inputs)).tolist()
    assert sum(lengths) == m
    assert sum(2 ** (length - 1) for length in lengths) <= 2 ** ((m - 1).bit_length() + spare)


def test_validate_catches_a_wrong_level():
    trees = reluc.compile(reluc.parse("max(x, y, 0)")).trees
    with pytest.raises(AssertionError, match="one level above"):
        replace(trees, level=2 * trees.level).validate()
