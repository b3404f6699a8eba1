"""What can be said of a program's values without running it."""

from typing import Any

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import owners
from reluc_runtime.base.types import Array


def leaf_range(leaf: Any, box: Box) -> tuple[Array, Array]:
    """The least and greatest values on the box of each row of `leaf @ (1, x)`."""
    rows, rising = owners(leaf.indptr), leaf.data > 0
    lo, hi = np.append(1.0, box.lo)[leaf.indices], np.append(1.0, box.hi)[leaf.indices]
    least, greatest = np.where(rising, lo, hi) * leaf.data, np.where(rising, hi, lo) * leaf.data
    return np.bincount(rows, least, leaf.shape[0]) + 0.0, np.bincount(rows, greatest, leaf.shape[0]) + 0.0


@np.errstate(over="ignore", invalid="ignore")
def intervals(program: Program, box: Box) -> tuple[Array, Array]:
    """A lower and an upper bound on every value over the box, by interval arithmetic."""
    lo, hi = leaf_range(program.leaf, box)
    for step, values, starts in program.linked_steps():
        source, weight = program.source[step.links], program.weight[step.links]
        if step.is_max:
            lo[values] = np.maximum.reduceat(lo[source], starts)
            hi[values] = np.maximum.reduceat(hi[source], starts) + program.tau[values] * np.log(program.fan_in[values])
        else:
            ends = weight * lo[source], weight * hi[source]
            lo[values] += np.add.reduceat(np.minimum(*ends), starts)
            hi[values] += np.add.reduceat(np.maximum(*ends), starts)
    return lo, hi
