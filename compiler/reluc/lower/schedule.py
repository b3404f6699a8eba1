"""When each value of a paired program is formed, and which values have to cross each layer.

Time t is the gap after hidden layer t. A comparison becomes two values: its unit, formed one time before its layer
as u - v, and its result, v + unit.
"""

from dataclasses import dataclass

import numpy as np

from reluc.lower.trees import Trees, operands
from reluc_models.ir.program import Program
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Lifetimes:
    """The program's values, then the units. Each link adds `weight * source` to `target` at time `fires`.

    A value's leaf is added when it is `due`; it crosses the layers after the times `born <= t < dies`.
    Links are sorted by time and then by `turn`, so that a source is complete before it is used.
    """

    target: Array
    source: Array
    weight: Array
    fires: Array
    turn: Array
    due: Array
    born: Array
    dies: Array


def _postponed(program: Program, level: Array, movable: Array) -> Array:
    """The levels, with each movable value made as late as its users allow."""
    latest = np.full(program.size, level.max())
    for step in reversed(program.steps):
        latest[step.values] = np.where(movable[step.values], latest[step.values], level[step.values])
        np.minimum.at(latest, program.source[step.links], latest[program.target[step.links]] - step.is_max)
    return latest


def _waiting(program: Program, level: Array) -> int:
    """The layers that values spend between being ready and their last use."""
    last = level.copy()
    last[program.outputs] = level.max()
    np.maximum.at(last, program.source, level[program.target] - program.is_max[program.target])
    return int((last - level).sum())


def _due(trees: Trees) -> Array:
    """Affine functions of x are formed when first needed. So is all else, if that saves more than carrying x costs."""
    program, carrying_x = trees.program, 2 * trees.program.inputs * trees.depth
    early = _postponed(program, trees.level, trees.level == 0)
    if (waiting := _waiting(program, early)) > carrying_x:
        late = _postponed(program, trees.level, np.ones(program.size, bool))
        if waiting - _waiting(program, late) > carrying_x:
            return late
    return early


def lifetimes(trees: Trees, textbook: bool) -> Lifetimes:
    """In the `textbook` network each comparison carries its own copy of v."""
    program, level = trees.program, _due(trees)
    results = program.is_max.nonzero()[0]
    units, (u, v) = program.size + np.arange(len(results)), operands(program, results)
    due = np.append(level, level[results] - 1)
    ready = np.append(level, level[results])

    # A result that only one sum uses goes straight into that sum, which may then cross for many of them at once.
    sums = ~program.is_max[program.target]
    direct = sums & program.is_max[program.source] & (program.uses[program.source] == 1) & (not textbook)
    into, factor = np.arange(program.size), np.ones(program.size)
    into[program.source[direct]], factor[program.source[direct]] = program.target[direct], program.weight[direct]
    sums &= ~direct
    ones, into, factor = np.ones(len(results)), into[results], factor[results]
    target = np.concatenate([program.target[sums], units, units, into, into])
    source = np.concatenate([program.source[sums], u, v, units, v])
    weight = np.concatenate([program.weight[sums], ones, -ones, factor, factor])

    # A link that spans layers keeps one of its ends alive: the one that serves more such links.
    fires = due[target]
    waits = ready[source] < fires
    waits &= np.append(~program.is_constant, ones > 0)[source]  # A constant crosses in the bias.
    early = np.bincount(target, waits, len(due))[target] > np.bincount(source, waits, len(due))[source]
    early &= waits

    def last_uses(links: Array | slice) -> Array:
        last = ready.copy()
        last[program.outputs] = trees.depth
        np.maximum.at(last, source[links], fires[links])
        return last

    fires[early] = np.minimum(fires, last_uses(~early)[source])[early]
    if textbook:
        fires[len(fires) - len(results) :] = due[units]
    dies = last_uses(slice(None))
    born = due.copy()
    np.minimum.at(born, target, fires)
    turn = np.append(program.step, np.full(len(results), program.step[-1] + 1))[target]
    order = np.lexsort((turn, fires))
    return Lifetimes(target[order], source[order], weight[order], fires[order], turn[order], due, born, dies)
