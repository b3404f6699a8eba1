"""The law of each identity: it keeps values and winners, and leaves none of what it removes."""

import itertools

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

import reluc
from reluc_models.ir.simplify import PASSES, drop_copies, drop_repeats, inline_sums, merge_maxima, simplify
from reluc_models.ir.to_plan import to_plan
from support.interpreters import run_program
from support.recipes import recipes


def around(identity, recipe):
    """The programs before and after an identity, in its place among the others. Checks what all of them must keep."""
    before = recipe.envelope.program
    for earlier in PASSES[: PASSES.index(identity)]:
        before = earlier(before)
    after = identity(before)
    after.validate()
    assert after.size <= before.size
    expected = run_program(before, recipe.points)
    result = run_program(after, recipe.points)
    assert_array_equal(result.values, expected.values)
    if to_plan(before).no_winner is None:
        assert_array_equal(result.winners, expected.winners)
    return before, after


def private_links(program):
    return program.links[program.uses[program.links.source] == 1]


@given(recipes())
def test_inline_sums_leaves_no_sum_that_only_one_sum_uses(recipe):
    before, after = around(inline_sums, recipe)
    links = private_links(before)
    inlined = ~before.is_max[links.target] & ~before.is_max[links.source]
    assert (~after.is_max).sum() <= (~before.is_max).sum() - inlined.sum()


@given(recipes())
def test_drop_copies_leaves_no_copy(recipe):
    _, after = around(drop_copies, recipe)
    for value in np.flatnonzero(~after.is_max & (after.leaf_entries == 0)):
        assert after.links_of(value).coefficient.tolist() != [1]


@given(recipes())
def test_merge_maxima_leaves_no_max_that_only_one_max_uses(recipe):
    before, after = around(merge_maxima, recipe)
    links = private_links(after)
    nested = links[after.is_max[links.target] & after.is_max[links.source]]
    for inner in nested.source:  # What is left is a pool of ReLUs.
        assert after.fan_in[inner] == 2 and (after.leaf_entries[after.links_of(inner).source] == 0).any()
    assert (after.fan_in[after.is_max] - 1).sum() == (before.fan_in[before.is_max] - 1).sum()


@given(recipes())
def test_drop_repeats_leaves_no_equal_members_and_no_parallel_pieces(recipe):
    _, after = around(drop_repeats, recipe)
    slopes = after.leaf.toarray()[:, 1:]
    for value in np.flatnonzero(after.is_max):
        for a, b in itertools.combinations(after.links_of(value).source, 2):
            assert a != b
            assert not (after.is_piece[a] and after.is_piece[b] and (slopes[a] == slopes[b]).all())


def test_all_of_them_together():
    program = simplify(reluc.parse("max(max(x, y), x - 1, -min(-x, -2*y))").program)
    assert str(program).splitlines() == ["v0 = x", "v1 = y", "v2 = 2*y", "v3 = max(v0, v1, v2)  -> output 0"]
