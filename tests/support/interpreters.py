"""What each stage's result means, one value at a time. These share no code with reluc's own evaluators.

Each takes points of shape (n, inputs), and gives arrays of shape (n, outputs).
"""

from typing import NamedTuple

import numpy as np


class Run(NamedTuple):
    values: np.ndarray
    winners: np.ndarray


def largest(values, numbers):
    """The max of some rows, and the lowest number among those that attain it."""
    top = np.max(values, axis=0)
    return top, np.where(values == top, numbers, np.inf).min(axis=0)


def leaves(program, X):
    return program.leaf.toarray() @ np.vstack([np.ones(len(X)), X.T])


def every_value(program, X):
    """The values and winners of a whole program, as (values, n). A sum's winner is the total of its terms'."""
    value = leaves(program, X)
    winner = np.zeros_like(value)
    for i in range(program.size):
        links = program.links_of(i)
        if program.is_max[i]:
            value[i], winner[i] = largest(value[links.source], links.number[:, None] + winner[links.source])
        else:
            value[i] += links.coefficient @ value[links.source]
            winner[i] = winner[links.source].sum(axis=0)
    return value, winner


def run_program(program, X):
    value, winner = every_value(program, X)
    return Run(value[program.outputs].T, winner[program.outputs].T)


def run_plan(plan, X):
    head = plan.head
    value = np.zeros((plan.slots, len(X)))
    winner = np.zeros_like(value)
    value[: plan.inputs] = X.T
    for group in range(head.groups):
        rows = slice(*head.offsets[group : group + 2])
        slot = plan.inputs + group
        value[slot], winner[slot] = largest(head.A[rows] @ X.T + head.b[rows, None], head.numbers[rows, None])
    for slot in range(plan.inputs + head.groups, plan.slots):
        links = slice(*plan.offsets[slot : slot + 2])
        source = plan.source[links]
        if plan.is_max[slot]:
            value[slot], winner[slot] = largest(value[source], plan.number[links, None] + winner[source])
        else:
            value[slot] = plan.bias[slot] + plan.coefficient[links] @ value[source]
            winner[slot] = winner[plan.follows[slot]]
    return Run(value[plan.outputs].T, winner[plan.outputs].T)


def run_schedule(schedule, X):
    """A value is forgotten when it dies, so a later use of it raises KeyError."""
    program = schedule.trees.program
    leaf = leaves(program, X)
    alive = {}
    for time, moment in enumerate(schedule.moments()):
        for value in moment.born:
            alive[value] = np.zeros(len(X))
        for value in moment.due:
            alive[value] += leaf[value]
        for terms in moment.turns:
            for target, source, coefficient in zip(terms.target, terms.source, terms.coefficient):
                alive[target] += coefficient * alive[source]
        if time < schedule.trees.depth:
            alive = {
                value: row.clip(0) if value >= program.size and schedule.due[value] == time else row
                for value, row in alive.items()
                if schedule.dies[value] > time
            }
    return np.column_stack([alive[value] for value in program.outputs])


def run_layers(matrices, X):
    values = X
    for i, matrix in enumerate(matrices):
        values = np.column_stack([np.ones(len(X)), values.clip(0) if i else values]) @ matrix.toarray().T
    return values
