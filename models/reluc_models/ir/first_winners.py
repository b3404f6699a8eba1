"""Pieces that are seen to win at some point, which spares each of them an LP."""

from typing import NamedTuple

import numpy as np

from reluc_models.ir.piece_groups import BATCH_VALUES, PieceGroups
from reluc_models.lp.terms import MANY_VARIABLES
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

SEED = 0x9E3779B9  # Not a usual one, so that the points are independent of a user's own random pieces.

# Distances and heights are in a group's own coordinates.
SAMPLED_REACH = 3.0  # How far out the samples may lie, at the least.
UPHILL_REACH = 30.0  # How far up its own slope a piece starts to climb.
MOST_CLIMBS = 60
PIECES_PER_CLIMB = 16  # Among few pieces, an LP costs less than many steps.
PATIENCE = 5  # Climbing ends after so many steps in a row with no news.
OVERSHOOT = 1.9  # Of the step that would lead the winner by the margin.
MARGIN = 0.1
TIE_BREAK = 1e-3  # The share of a random point that is mixed in. At a corner, a piece may only draw level.


class Samples(NamedTuple):
    """A random point for each piece."""

    z: Array
    winners: Array
    deficits: Array  # By how much the piece trails the winner there.


def sample(groups: PieceGroups) -> Samples:
    frames = groups.frames
    z = _random_points(groups)
    winners = groups.winners(groups.group, frames.to_x(groups.group, z))
    return Samples(z, winners, frames.heights(winners, z) - frames.heights(np.arange(len(groups)), z))


def first_winners(groups: PieceGroups, samples: Samples) -> Array:
    """Which pieces are known to win. Every group has one."""
    wins = np.zeros(len(groups), bool)
    wins[samples.winners] = True
    # In many inputs an LP is dear and random points miss much, but there is room to get past a few rivals.
    if groups.frames.slopes.shape[1] >= MANY_VARIABLES:
        for part in batches(len(groups), BATCH_VALUES // groups.rows.shape[1]):
            pieces = part.start + (~wins[part]).nonzero()[0]
            _climb(groups, pieces, samples.z, wins)
    return wins


def _random_points(groups: PieceGroups) -> Array:
    rng = np.random.default_rng(SEED)
    if groups.box.simplex:
        return rng.dirichlet(np.full(len(groups.box.lo), 0.5), len(groups))[:, :-1]
    frames = groups.frames
    # A piece that is low at the centre needs about this far to catch up.
    distances = -frames.bias / (1 + abs(frames.slopes).max(axis=1, initial=0))
    reach = SAMPLED_REACH * (1 + distances[:, None])
    return rng.uniform(np.maximum(frames.lo[groups.group], -reach), np.minimum(frames.hi[groups.group], reach))


def _uphill(groups: PieceGroups, pieces: Array) -> Array:
    """For each piece, a point far up its own slope."""
    frames = groups.frames
    slopes = frames.slopes[pieces]
    if groups.box.simplex:
        at_corners = np.column_stack([slopes, np.zeros(len(slopes))])
        shares = (at_corners - at_corners.mean(axis=1, keepdims=True)).clip(0) ** 2 + np.finfo(float).tiny
        return (shares / shares.sum(axis=1, keepdims=True))[:, :-1]
    group = groups.group[pieces]
    return (UPHILL_REACH * slopes).clip(frames.lo[group], frames.hi[group])


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _climb(groups: PieceGroups, pieces: Array, samples: Array, wins: Array) -> None:
    """Move each piece's point past the winner there, again and again. Every winner on the way is marked in `wins`."""
    frames = groups.frames
    z = _uphill(groups, pieces)
    idle = 0
    for _ in range(min(1 + len(groups) // PIECES_PER_CLIMB, MOST_CLIMBS)):
        group = groups.group[pieces]
        winners = groups.winners(group, frames.to_x(group, z + TIE_BREAK * (samples[pieces] - z)))
        idle = idle + 1 if wins[winners].all() else 0
        wins[winners] = True
        goes_on = ~wins[pieces]
        if groups.box.simplex or idle == PATIENCE or not goes_on.any():  # A step could not be clipped to the simplex.
            return
        pieces, winners, group, z = (array[goes_on] for array in (pieces, winners, group, z))

        lo = frames.lo[group]
        hi = frames.hi[group]
        direction = frames.slopes[pieces] - frames.slopes[winners]
        direction[np.where(direction > 0, z >= hi, z <= lo)] = 0
        deficits = frames.heights(winners, z) - frames.heights(pieces, z)
        lengths = OVERSHOOT * (deficits + MARGIN) / np.einsum("nd,nd->n", direction, direction)
        z = (z + np.where(np.isfinite(lengths), lengths, 0)[:, None] * direction).clip(lo, hi)
