"""A domain in variables that suit an LP."""

from typing import NamedTuple

import numpy as np

from reluc_models.lp.problems import FAR
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array


class Coordinates(NamedTuple):
    """Variables z of about unit size, within lo <= z <= hi, for which (1, x) = basis @ (1, z)."""

    basis: Array
    lo: Array
    hi: Array


def coordinates(box: Box, reach: float) -> Coordinates:
    """Variables for an LP on a domain. `reach` stands in for the width of an open one."""
    d = len(box.lo)
    if box.simplex:  # z is all the inputs but the last, which is 1 less their sum.
        last_input = np.append(1.0, -np.ones(d - 1))
        return Coordinates(np.vstack([np.eye(d), last_input]), np.zeros(d - 1), np.ones(d - 1))
    near = box.within(reach)
    centre = (near.lo + near.hi) / 2
    half_width = (near.hi - near.lo) / 2
    return Coordinates(
        basis=np.vstack([np.eye(1, d + 1), np.column_stack([centre, np.diag(half_width)])]),
        lo=np.where(np.isinf(box.lo), -FAR, -1.0),
        hi=np.where(np.isinf(box.hi), FAR, 1.0),
    )
