"""What a network may cost at most. Every compile is checked against these."""

import numpy as np

from reluc.lower.schedule import Lifetimes
from reluc.lower.trees import Trees
from reluc_models.ir.program import Program
from reluc_runtime.base.ragged import ceil_log2


def depth_bound(program: Program) -> int:
    """A max of m members is ready at most ceil(log2 m) layers after the last of them."""
    depth = np.zeros(program.size, np.int64)
    for step, values, starts in program.linked_steps():
        depth[values] = np.maximum.reduceat(depth[program.source[step.links]], starts)
        if step.is_max:
            depth[values] += ceil_log2(program.fan_in[values])
    return int(depth.max())


def unit_bound(program: Program, trees: Trees, life: Lifetimes, textbook: bool) -> int:
    """A unit for each comparison, and a signed pair for x and for each value, in each layer that it has to cross.

    A single max of m pieces in d inputs has a closed form.
    """
    depth, d = trees.depth, program.inputs
    if _is_flat(program):
        m = int(program.fan_in.max())
        return 3 * (2**depth - 1) if textbook else min(3 * m // 2 + (2 * d + 1) * depth, 3 * (m - 1) + 2 * depth)
    crossings = int((life.dies - life.born).sum()) - trees.comparisons + d * depth
    return trees.comparisons + 2 * crossings


def _is_flat(program: Program) -> bool:
    """Whether the program is one max of pieces, scaled and shifted."""
    above = ~program.is_piece & ~program.is_max
    plain = (
        (program.fan_in[above] == 1)
        & ~program.has_slope[above]
        & program.is_max[program.source[program.offsets[above.nonzero()[0]]]]
    )
    return program.is_max.sum() == 1 and len(program.outputs) == 1 and bool(plain.all())
