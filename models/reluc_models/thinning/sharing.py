"""How the errors of a program's maxima reach its outputs, and how to share out what the outputs allow.

A max that loses pieces can only fall. A max of such values is off by no more than its worst member, so every member
may use its whole allowance. The terms of a sum must share theirs. A negative coefficient turns a fall into a rise, and
those are allowed apart: f - g is within e if f and g each fall by at most e.
"""

import numpy as np

from reluc_models.budget import Budget, errors_of_values
from reluc_models.ir.program import Program
from reluc_runtime.base.types import Array

FALL = 0
RISE = 1


@np.errstate(over="ignore")
def falls_and_rises(program: Program, shortfalls: Array) -> Array:
    """How far each value may fall and rise, as [2, values], if each max's own pieces fall short by so much."""
    return np.array(errors_of_values(program, Budget.exact(program.inputs, program.inputs), shortfalls=shortfalls))


@np.errstate(over="ignore")
def allowances(program: Program, may_fall: Array, error: Array) -> Array:
    """How far each value may fall, so that no output is off by more than its `error`. Only the marked maxima do."""
    can_err = falls_and_rises(program, np.where(may_fall, np.inf, 0.0)) > 0
    allowed = np.full((2, program.size), np.inf)
    for side in (FALL, RISE):
        np.minimum.at(allowed[side], program.outputs, error)
    for step in reversed(program.linked_steps):
        links = step.links
        for side in (FALL, RISE):
            source_side = np.where(links.coefficient > 0, side, 1 - side)
            share = allowed[side, links.target]
            if not step.is_max:
                sharers = step.total(can_err[source_side, links.source].astype(int)).repeat(step.fan_in)
                share = share / (sharers.clip(1) * abs(links.coefficient))
            np.minimum.at(allowed, (source_side, links.source), share)
    return allowed[FALL]
