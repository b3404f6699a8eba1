"""The law of `flatten`: the program is the envelope, with its pieces numbered as they were written."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from reluc_models.expr.reference import reference
from reluc_models.ir.flatten import flatten, unflatten
from support.interpreters import run_program
from support.recipes import Piece, recipes


@given(recipes())
def test_flatten_keeps_the_values(recipe):
    program = flatten(recipe.envelope.node)
    program.validate()
    assert_array_equal(run_program(program, recipe.points).values, recipe.values)


def winner_as_written(recipe, x):
    """The first output's winner, if each use of a line were written out in full."""
    results = []  # For each line: its value, its winner, and how many pieces it stands for.

    def result(member):
        return (x @ member.slopes + member.bias, 0, 1) if isinstance(member, Piece) else results[member]

    for line in recipe.lines:
        if isinstance(line, Piece):
            results.append(result(line))
        else:
            values, winners, counts = np.array([result(member) for member in line.members]).T
            best = (line.sign * values).argmax()
            results.append((values[best], counts[:best].sum() + winners[best], counts.sum()))
    return results[recipe.outputs[0]][1]


@given(recipes(sums=False))
def test_flatten_numbers_the_pieces_as_they_were_written(recipe):
    winners = run_program(flatten(recipe.envelope.node), recipe.points).winners
    assert_array_equal(winners[:, 0], [winner_as_written(recipe, x) for x in recipe.points])


@given(recipes())
def test_unflatten_undoes_it(recipe):
    program = flatten(recipe.envelope.node)
    node = unflatten(program)
    assert_array_equal(reference(node, recipe.points), recipe.values)
    assert_array_equal(run_program(flatten(node), recipe.points).winners, run_program(program, recipe.points).winners)
