"""Checking an LP's answer by plain arithmetic on the original pieces.

A max of some rivals is at least any convex combination of them. So whatever weights the LP proposes, a piece leads
those rivals by no more than it exceeds that combination: an affine function, whose largest value is easy to find.

That function is mixed from the piece's differences to its rivals, and taken about the domain's point nearest to 0.
So whatever the pieces have in common cancels before anything is rounded.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.ir.piece_groups import BATCH_VALUES, NO_PIECE, Leads, PieceGroups
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

STORING = 2.0**-53  # What a weight may have lost when it was stored, as a share of it.
SOLVING = 2.0**-48  # What the LP's mixture may miss by, as a share of how far the pieces differ.


class Certificates(NamedTuple):
    """For each piece that was asked about."""

    is_beaten: Array  # Whether it is nowhere above its rivals, but for rounding.
    most_lead: Array  # It is nowhere further above them than this, which may be infinite.


def most_loss(inputs: int) -> float:
    """How far a beaten piece may still lead, as a share of the largest magnitude of it or a rival."""
    return 2 * (SOLVING + STORING * float(1 + _roundings(inputs + 1, inputs)))


def _roundings(rivals: Array | int, inputs: int) -> Array:
    """How often checking a certificate rounds: for each term of its three sums, and in a few other steps."""
    return np.asarray(rivals + 2 * inputs + 5)


@np.errstate(invalid="ignore", over="ignore")
def certify(groups: PieceGroups, asked: Array, leads: Leads) -> Certificates:
    """Towards an open side, a slope that is only rounding counts as none."""
    weights = np.where((leads.rivals != NO_PIECE) & (leads.weights > SOLVING), leads.weights, 0.0)
    # With few pieces in many inputs, nearly all the weights are 0. The others move to the first columns.
    is_unused = weights == 0
    most_used = (~is_unused).sum(axis=1).max(initial=1)
    used = is_unused.argsort(axis=1, kind="stable")[:, :most_used]
    weights = np.take_along_axis(weights, used, axis=1)
    rivals = np.take_along_axis(leads.rivals, used, axis=1)

    found = Certificates(np.empty(len(asked), bool), np.empty(len(asked)))
    for part in batches(len(asked), BATCH_VALUES // (most_used * groups.rows.shape[1])):
        pieces = asked[part]
        spreads = groups.frames.spreads[groups.group[pieces]]
        spreads[:, 0] *= 1 + abs(groups.frames.bias[pieces])  # The LP measures a piece from its group's top.
        checked = _check(groups.rows[pieces], groups.rows[rivals[part]], weights[part], spreads, groups.box)
        found.is_beaten[part], found.most_lead[part] = checked
    return found


def _check(pieces: Array, rivals: Array, weights: Array, spreads: Array, box: Box) -> Certificates:
    """`rivals[i]` are the rows that `weights[i]` mix for `pieces[i]`."""
    weights = weights / weights.sum(axis=1, keepdims=True)

    def mixed(rows: Array) -> Array:
        return (weights[:, None] @ rows)[:, 0]

    def sizes_about_centre(sizes: Array) -> Array:
        return _about(sizes, abs(box.nearest))

    differences = pieces[:, None] - rivals
    centred = _about(differences, box.nearest)
    excess = mixed(centred)
    magnitudes = sizes_about_centre(abs(pieces) + mixed(abs(rivals)))
    slack = STORING * magnitudes + SOLVING * np.minimum(magnitudes, spreads + mixed(abs(centred)))

    roundings = _roundings((weights > 0).sum(axis=1, keepdims=True), len(box.lo))
    lost = roundings * STORING * sizes_about_centre(mixed(abs(differences)))
    most_lead = _largest(excess, box, margin=lost, open_margin=-slack)
    is_beaten = _largest(excess, box, margin=-slack, open_margin=-slack) <= 0
    is_beaten &= np.isfinite(slack).all(axis=1)  # An overflow excuses nothing.
    return Certificates(is_beaten, np.where(np.isnan(most_lead), np.inf, most_lead))


def _about(rows: Array, centre: Array) -> Array:
    """Rows over (1, x), as rows over (1, x - centre)."""
    if not centre.any():
        return rows
    moved = rows.copy()
    moved[..., 0] += rows[..., 1:] @ centre
    return moved


def _largest(excess: Array, box: Box, margin: Array, open_margin: Array) -> Array:
    """The largest value on the domain of each row of `excess @ (1, u) + margin @ (1, |u|)`, for u = x - box.nearest.

    Towards an open side, `open_margin` applies instead.
    """
    constant = excess[:, 0] + margin[:, 0]
    if box.simplex:  # It is largest at a corner, where one input is 1.
        return constant + (excess[:, 1:] + margin[:, 1:]).max(axis=1)
    # Each input's term is largest at an end of its range, or is 0 at the centre.
    ends = np.array([box.lo, box.hi])[:, None] - box.nearest
    rates = excess[:, 1:] * np.sign(ends) + np.where(np.isinf(ends), open_margin[:, 1:], margin[:, 1:])
    terms = np.where(rates <= 0, 0.0, rates * abs(ends))
    return constant + terms.max(axis=0).sum(axis=1)
