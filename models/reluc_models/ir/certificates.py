"""Checking an LP's answer by plain arithmetic on the original pieces.

A max of some rivals is at least any convex combination of them. So whatever weights the LP proposes, a piece leads
those rivals by no more than it exceeds that combination: an affine function, whose largest value is easy to find.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.ir.piece_groups import NO_PIECE, Leads, PieceGroups
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

ROUNDING = 1e-12  # What a certificate may miss by, as a share of the pieces' magnitude.


class Certificates(NamedTuple):
    """For each piece that was asked about."""

    is_beaten: Array  # Whether it is nowhere above its rivals, but for rounding.
    most_lead: Array  # It is nowhere further above them than this, which may be infinite.


@np.errstate(invalid="ignore", over="ignore")
def certify(groups: PieceGroups, asked: Array, leads: Leads) -> Certificates:
    weights = np.where((leads.rivals != NO_PIECE) & (leads.weights > 1e-15), leads.weights, 0.0)
    weights /= weights.sum(axis=1, keepdims=True)
    piece = groups.rows[asked]
    rivals = groups.rows[leads.rivals]
    excess = piece - np.einsum("nk,nkd->nd", weights, rivals)
    slack = ROUNDING * (abs(piece) + np.einsum("nk,nkd->nd", weights, abs(rivals)))

    box = groups.box
    less_rounding = _largest(excess, slack, box)
    rounding = slack @ np.append(1.0, box.largest_side)
    return Certificates(less_rounding <= 0, np.nan_to_num(less_rounding + 2 * rounding, nan=np.inf, posinf=np.inf))


def _largest(excess: Array, slack: Array, box: Box) -> Array:
    """The largest value on the domain of each row of `excess @ (1, x) - slack @ (1, |x|)`."""
    constant = excess[:, 0] - slack[:, 0]
    if box.simplex:  # It is largest at a corner, where one input is 1.
        return constant + (excess[:, 1:] - slack[:, 1:]).max(axis=1)
    # Each input's term is largest at an end of its range, or at its kink.
    candidates = np.array([box.lo, box.hi, box.nearest])[:, None]
    rates = excess[:, 1:] * np.sign(candidates) - slack[:, 1:]
    terms = np.where(rates == 0, 0.0, rates * abs(candidates))  # 0 times an open end is 0, not NaN.
    return constant + terms.max(axis=0).sum(axis=1)
