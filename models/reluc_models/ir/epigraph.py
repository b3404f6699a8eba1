"""A convex envelope as linear inequalities.

Each max gets a variable, and each of its members gives one inequality: member <= that variable. Where a member uses
an inner max, it uses that max's variable instead. That is sound only if every such coefficient is positive.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_models.ir.sums import written_out
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import owners
from reluc_runtime.base.types import Array

NO_VARIABLE = -1
NO_PIECE = -1


class Inequalities(NamedTuple):
    A_ub: sparse.csr_array
    b_ub: Array


class Epigraph(Inequalities):
    """`A_ub @ (x, t, s) <= b_ub` for some s exactly when x is in the domain and t >= f(x). It unpacks as those two.

    There is a t for each output, and all the variables are free.

    Attributes:
        numbers: For each row, the number that `winner` gives its piece. It is -1 for a row that is no piece's: one
            that uses an inner max, or one of the domain's. In a sum of maxima, each counts its own pieces.
        outputs: For each row, the output that it serves, and whose pieces `numbers` counts; the first, if it serves
            several. It is -1 for the domain's rows.
    """

    numbers: Array
    outputs: Array


def _labelled(A_ub: sparse.csr_array, b_ub: Array, numbers: Array, outputs: Array) -> Epigraph:
    result = Epigraph(A_ub, b_ub)
    result.numbers = numbers
    result.outputs = outputs
    return result


def epigraph(program: Program, output_names: list[str]) -> Epigraph:
    if program.tau.any():
        raise Error("a log-sum-exp has no epigraph of linear inequalities; use the envelope from before smoothing")
    program = simplify(program)
    d = program.inputs
    outputs = program.outputs
    has_variable = program.is_max & (program.fan_in > 1)  # A max of one member is just that member.

    # An output that is a max uses its own t as that max's variable. The other maxima get an s each.
    t = d + np.arange(len(outputs))
    variable = np.full(program.size, NO_VARIABLE)
    variable[outputs[has_variable[outputs]]] = t[has_variable[outputs]]
    is_inner = has_variable & (variable == NO_VARIABLE)
    variable[is_inner] = d + len(t) + np.arange(is_inner.sum())

    # Inequality i is `value lower[i] <= variable upper[i]`: one for each member, and one for each t that is left.
    members = program.links[has_variable[program.links.target]]
    is_left = variable[outputs] != t
    lower = np.append(members.source, outputs[is_left])
    upper = np.append(variable[members.target], t[is_left])
    rows = written_out(program, has_variable)[lower]
    row = owners(rows.indptr)

    negated = np.flatnonzero((rows.indices > d) & (rows.data < 0))
    if len(negated):
        entry = negated[-1]
        bounded = upper[row[entry]]
        if bounded <= t[-1]:
            where = f"output {show(output_names[bounded - d])}"
        else:
            where = f"a max of {program.fan_in[variable == bounded][0]} values"
        count = program.fan_in[rows.indices[entry] - (1 + d)]
        raise Error(
            f"the envelope is not convex as written: {where} holds a min, or a negated max, of {count} values "
            f"(its weight is {rows.data[entry]:g}). For a concave f, take the epigraph of -f"
        )

    # Move the constants to the right-hand side, and the upper variables to the left.
    count = len(upper)
    is_constant = rows.indices == 0
    variable_of_column = np.concatenate([[NO_VARIABLE], np.arange(d), variable])
    entry_rows = np.append(row[~is_constant], np.arange(count))
    entry_columns = np.append(variable_of_column[rows.indices[~is_constant]], upper)
    entries = np.append(rows.data[~is_constant], -np.ones(count))

    first_output, numbers_before = _first_uses(program)
    numbers = np.append(numbers_before[members.target] + members.number, np.zeros(is_left.sum()))
    numbers += _only_winners(program)[lower]
    is_piece = (np.bincount(row, rows.indices > d, count) == 0) & (numbers < 2**53)
    return _labelled(
        A_ub=sparse.csr_array((entries, (entry_rows, entry_columns)), (count, d + len(t) + is_inner.sum())),
        b_ub=-np.bincount(row[is_constant], rows.data[is_constant], count).astype(float),
        numbers=np.where(is_piece, numbers, NO_PIECE).astype(np.int64),
        outputs=np.append(first_output[members.target], is_left.nonzero()[0]),
    )


def _first_uses(program: Program) -> tuple[Array, Array]:
    """For each value, the first output that uses it, and the least that this output adds to the value's winner."""
    count = len(program.outputs)
    output = np.full(program.size, count)
    np.minimum.at(output, program.outputs, np.arange(count))
    for step in reversed(program.linked_steps):
        np.minimum.at(output, step.links.source, output[step.links.target])

    added = np.full(program.size, np.inf)
    added[program.outputs[output[program.outputs] == np.arange(count)]] = 0
    for step in reversed(program.linked_steps):
        links = step.links[output[step.links.source] == output[step.links.target]]
        np.minimum.at(added, links.source, added[links.target] + links.number)
    return output, added


def _only_winners(program: Program) -> Array:
    """The winner of each value that has no choice under it. A max that was pruned to one member keeps its number."""
    winner = np.zeros(program.size)
    for step in program.linked_steps:
        winner[step.linked] = step.largest(step.links.number + winner[step.links.source])
    return winner


def within(unlimited: Epigraph, domain: Box) -> Epigraph:
    """The epigraph with more rows: one for each closed side of the domain, and two for a simplex's sum."""
    d = len(domain.lo)
    variables = unlimited.A_ub.shape[1]
    x = sparse.eye_array(d, variables, format="csr")
    rows = [x, -x]
    limits = [domain.hi, -domain.lo]
    if domain.simplex:
        rows.append(sparse.csr_array(np.outer([1.0, -1.0], np.ones(d))) @ x)
        limits.append(np.array([1.0, -1.0]))
    b_ub = np.concatenate([unlimited.b_ub, *limits])
    is_closed = b_ub < np.inf
    marks = np.full(is_closed.sum() - len(unlimited.b_ub), NO_PIECE)
    return _labelled(
        A_ub=sparse.vstack([unlimited.A_ub, *rows], format="csr")[is_closed],
        b_ub=b_ub[is_closed],
        numbers=np.append(unlimited.numbers, marks),
        outputs=np.append(unlimited.outputs, marks),
    )
