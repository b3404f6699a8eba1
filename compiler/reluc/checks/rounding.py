"""A running bound on the rounding error of the ReLU forms, at given points.

The computed `v + relu(u - v)` is the max of the computed u and v, plus the rounding of that one step. So errors do not
add up through a tree, and a unit that is provably off adds none. Separate roundings are taken as independent: they
combine as a root of summed squares, and a sum of n terms rounds by 2 roundoffs of its terms' magnitude
and sqrt n of its result.
"""

import numpy as np

from reluc.lower.trees import Trees
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 23


@np.errstate(over="ignore", invalid="ignore")
def rounding_bound(trees: Trees, points: Array, dtype: str, shifted: Box | None = None) -> Array:
    """The bound at each point, as (n, outputs). In a layered form, x crosses relative to the `shifted` box."""
    program = trees.program
    x = np.vstack([np.ones(len(points)), points.T])
    reach = abs(x)
    if shifted is not None:
        ends = abs(np.array([shifted.lo, shifted.hi]))
        reach[1:] += np.where(np.isfinite(ends), ends, 0).max(axis=0)[:, None]
    roundoff = float(np.finfo(dtype).eps) / 2
    parts = batches(len(points), BATCH_VALUES // program.size)
    return roundoff * np.hstack([_in_roundoffs(program, x[:, part], reach[:, part], roundoff) for part in parts]).T


def _in_roundoffs(program: Program, x: Array, reach: Array, roundoff: float) -> Array:
    value, magnitude = program.leaf @ x, abs(program.leaf) @ reach
    growth = np.sqrt(np.diff(program.leaf.indptr) + program.fan_in)[:, None]
    error = np.empty_like(value)
    for step in program.steps:
        rows = step.values
        if step.is_max:
            u, v = step.links.source.reshape(-1, 2).T
            value[rows], magnitude[rows], error[rows] = value[v], magnitude[v], error[v]
            excess, error_u = value[u] - value[rows], error[u]
            local = 2 * (magnitude[u] + magnitude[rows])
            on = excess > -roundoff * (error_u + error[rows] + local)
            np.copyto(error[rows], _combined(np.maximum(error_u, error[rows]), local), where=on)
            np.maximum(value[rows], value[u], out=value[rows])
            magnitude[rows] += excess.clip(0)
        elif not len(step.links):
            error[rows] = 2 * magnitude[rows] + growth[rows] * abs(value[rows])
        else:
            sources, weights = program.link_matrix(rows)
            value[rows] += weights @ value[sources]
            weights.data = abs(weights.data)
            magnitude[rows] += weights @ abs(value[sources])
            weights.data **= 2
            error[rows] = _combined(
                np.sqrt(weights @ error[sources] ** 2), 2 * magnitude[rows] + growth[rows] * abs(value[rows])
            )
    return error[program.outputs]


def _combined(a: Array, b: Array) -> Array:
    return np.sqrt(a * a + b * b)
