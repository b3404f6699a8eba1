"""The law of layering: the matrices, with a ReLU between each two, compute what the schedule does."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import reluc
from reluc.lower.layers import assemble
from reluc.lower.pair import pair
from reluc.lower.schedule import schedule
from support.interpreters import run_layers, run_schedule
from support.recipes import box_of, domains, recipes, spares


@given(recipes(), domains, st.booleans(), spares)
def test_the_layers_compute_the_schedule(recipe, domain, optimize, spare):
    box = box_of(recipe, domain)
    timed = schedule(pair(recipe.envelope.program, box, optimize, spare), optimize)
    layers = assemble(timed, box, optimize)
    assert len(layers) == timed.trees.depth + 1
    assert_array_equal(run_layers(layers, recipe.points), run_schedule(timed, recipe.points))


@given(recipes(), domains, st.booleans())
def test_a_compiled_network_is_valid_and_equals_its_recipe(recipe, domain, optimize):
    net = reluc.compile(recipe.envelope, domain, optimize)
    net.validate()
    assert_array_equal(run_layers(net.matrices, recipe.points), recipe.values)


def test_validate_catches_a_missing_layer():
    net = reluc.compile(reluc.parse("max(x, y, 1 - x)"))
    with pytest.raises(AssertionError, match="the layer before"):
        replace(net, matrices=net.matrices[1:]).validate()
