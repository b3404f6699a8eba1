"""Identities that give a program fewer steps, though perhaps more links.

They suit the `fast` form, in which each step costs some nodes however small it is. A network wants the opposite.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from reluc_models.ir.flatten import Kind
from reluc_models.ir.program import Links, Program
from reluc_models.ir.simplify import drop_repeats
from reluc_runtime.base.ragged import spans

MOST_GROWTH = 2  # Of the links, when maxima are unshared.
MOST_GROWTH_ON_THE_WAY = 8


def in_few_steps(program: Program, keeps_winners: bool) -> Program:
    """All the identities below, for a simplified program."""
    program = unshare_maxima(program)
    return earliest_steps(program) if keeps_winners else fold_constants(program)


def unshare_maxima(program: Program) -> Program:
    """Use max(max(a, b), c) = max(a, b, c) even where the inner max has other uses, unless that adds too many links.

    It keeps winners. The mins of a control law share parts to save units, which makes them many steps deep.
    """
    result = program
    while (nested := result.is_hard_max[result.links.target] & result.is_hard_max[result.links.source]).any():
        outer = result.links[nested]
        fan_in = result.fan_in[outer.source]
        if len(result.links) + fan_in.sum() > MOST_GROWTH_ON_THE_WAY * len(program.links):
            return program
        inner = result.links[spans(result.offsets[outer.source], fan_in)]
        skipping = Links.members(outer.target.repeat(fan_in), inner.source, outer.number.repeat(fan_in) + inner.number)
        result = drop_repeats(result.relinked(Links.joined([result.links[~nested], skipping])))
    return result if len(result.links) <= MOST_GROWTH * len(program.links) else program


@np.errstate(over="ignore", invalid="ignore")
def fold_constants(program: Program) -> Program:
    """Work out each value that is a constant, and move constant terms into their sums' biases. Winners are lost."""
    is_constant = program.is_constant.copy()
    bias = program.bias.copy()
    may_fold = np.where(program.is_max, program.is_hard_max, ~program.has_slope)
    may_fold[program.outputs] &= ~program.is_max[program.outputs]  # Among other maxima, it takes no step of its own.
    for step in program.linked_steps:
        source = step.links.source
        is_constant[step.linked] = may_fold[step.linked] & step.smallest(is_constant[source])
        if step.is_max:
            bias[step.linked] = np.where(is_constant[step.linked], step.largest(bias[source]), 0.0)
        else:
            bias[step.linked] += step.total(np.where(is_constant[source], step.links.coefficient * bias[source], 0.0))

    links = program.links
    is_folded = is_constant[links.target] | (is_constant[links.source] & ~program.is_member)
    if not is_folded.any():
        return earliest_steps(program)
    leaf = sparse.hstack([sparse.csr_array(bias[:, None]), program.leaf[:, 1:]], format="csr")
    folded = replace(program, leaf=leaf, is_max=program.is_max & ~is_constant, links=links[~is_folded])
    return earliest_steps(folded).trimmed()


def earliest_steps(program: Program) -> Program:
    """Put each value in the first step that its links allow. The steps that it comes with may be of mixed kinds."""
    depth = np.zeros(program.size, np.int64)
    for step in program.linked_steps:
        depth[step.linked] = 1 + step.largest(depth[step.links.source])
    kind = np.select([program.tau > 0, program.is_max], [Kind.LOG_SUM_EXP, Kind.MAX], Kind.SUM)
    step_of = len(Kind) * depth + kind
    order = step_of.argsort(kind="stable")
    if (order[1:] > order[:-1]).all():
        return replace(program, step=step_of)
    new = order.argsort()
    return replace(
        program,
        leaf=program.leaf[order],
        is_max=program.is_max[order],
        tau=program.tau[order],
        step=step_of[order],
        links=program.links.renumbered(new).by_target(),
        outputs=new[program.outputs],
    )
