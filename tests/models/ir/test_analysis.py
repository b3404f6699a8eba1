"""The laws of the analyses."""

import heapq

import numpy as np
from hypothesis import given

import reluc
from reluc_models.ir.analysis import intervals, levels
from support.interpreters import every_value
from support.recipes import box_of, domains, recipes


@given(recipes(), domains)
def test_intervals_hold_every_value(recipe, domain):
    program = recipe.envelope.program
    lo, hi = intervals(program, box_of(recipe, domain))
    values, _ = every_value(program, recipe.points)
    assert (lo[:, None] <= values).all() and (values <= hi[:, None]).all()


@given(recipes())
def test_levels_are_those_of_pairing_the_two_earliest_again_and_again(recipe):
    program = recipe.envelope.program
    level = levels(program)
    for value in range(program.size):
        below = sorted(level[program.links_of(value).source])
        while program.is_max[value] and len(below) > 1:
            heapq.heappush(below, max(heapq.heappop(below), heapq.heappop(below)) + 1)
        assert level[value] == max(below, default=0)


def test_levels_are_exact_when_members_lie_far_apart():
    stages = [reluc.inputs(1)]
    for _ in range(80):
        stages.append(reluc.relu(1 - stages[-1]))
    f = reluc.maximum([stage + np.float64(i) for i, stage in enumerate(stages)])
    assert levels(f.program).max() == 81 == reluc.compile(f, depth=81).depth
