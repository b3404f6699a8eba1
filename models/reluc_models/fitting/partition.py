"""Least squares for maxima: each row goes to its winning piece, and each piece is refitted to the rows of its cell.

That step is Gauss-Newton with a block for each piece. It overrates the curvature, so momentum speeds it up greatly.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.fitting.data import BATCH_VALUES, SIGNS, Data
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.best_pieces import best_pieces

MOMENTUM = 0.85
LEAST_GAIN = 3e-4  # A step is progress if it lowers the best loss by this share.
PATIENCE = 12  # The most steps in a row without progress.
EXACT = 1e-28  # A loss that is only rounding.
REVIVING_PERIOD = 4  # In steps.
REVIVING_SHARE = 0.8  # Of the steps. The rest are left for the revived pieces to settle.
TILT = 1e-4  # Of a revived piece against the one that it copies: enough to split the cell, too little to hurt the fit.


class Partition(NamedTuple):
    """How a model divides the rows, and how well it fits them."""

    residuals: Array
    winners: list[Array]  # For each term, the piece that wins each row.


class Descended(NamedTuple):
    weights: Array
    loss: float  # The mean squared error.


def partition(weights: Array, data: Data) -> Partition:
    """Give each row to the highest piece of each term."""
    values = np.zeros(len(data))
    winners = []
    for sign, term in zip(SIGNS, weights):
        maxima, term_winners = best_pieces(term[:, :-1], term[:, -1], data.X)
        values += sign * maxima
        winners.append(term_winners)
    return Partition(data.y - values, winners)


def normal_equations(data: Data, cells: Array, count: int, targets: Array) -> tuple[Array, Array]:
    """For each of `count` cells, the two sides of the least-squares equations that fit a piece to its targets.

    With z for the rows of `data.design` in the cell, these are `z.T @ z` and `z.T @ targets`. As z ends in a column
    of ones, the last row of that Gram matrix holds the sum of the cell's points and then their number.
    """
    width = data.width
    totals = np.zeros((count * width, width + 1))
    for rows in batches(len(data), BATCH_VALUES // width):
        z = data.design[rows]
        # One product serves all the cells. Column i of `by_cell` holds z[i], in the block of rows of its cell.
        places = cells[rows, None].astype(np.int32) * width + np.arange(width, dtype=np.int32)
        column_offsets = np.arange(0, z.size + 1, width, dtype=np.int32)
        by_cell = sparse.csc_array((z.ravel(), places.ravel(), column_offsets), shape=(len(totals), len(z)))
        totals += by_cell @ np.column_stack([z, targets[rows]])
    grams = totals[:, :-1].reshape(count, width, width)
    return grams, totals[:, -1].reshape(count, width)


def descend(weights: Array, data: Data, steps: int, rng: np.random.Generator) -> Descended:
    """The best weights met in at most so many steps."""
    weights = data.clipped(weights)
    velocity = np.zeros_like(weights)
    best = Descended(weights, np.inf)
    last_loss = np.inf
    idle_steps = 0
    for step in range(steps):
        cells = partition(weights, data)
        loss = float(cells.residuals @ cells.residuals) / len(data)
        idle_steps = 0 if loss < best.loss * (1 - LEAST_GAIN) else idle_steps + 1
        if loss < best.loss:
            best = Descended(weights, loss)
        if idle_steps > PATIENCE or loss < EXACT:
            break

        if step % REVIVING_PERIOD == 0 and step < REVIVING_SHARE * steps:
            revived = _revived(weights, data, cells, rng)
            if revived is not None:
                weights = revived
                cells = partition(weights, data)
                velocity *= 0
        # The first step is a leap from a rough guess, and a step that raised the loss is not worth repeating.
        momentum = MOMENTUM if step > 1 and loss < last_loss else 0.0
        velocity = momentum * velocity + _refit(weights, data, cells, loss)
        weights = data.clipped(weights + velocity)
        last_loss = loss
    return best


def _refit(weights: Array, data: Data, cells: Partition, loss: float) -> Array:
    """The change in each piece that best fits the residuals of its cell. Two terms each take half of theirs."""
    terms, pieces, width = weights.shape
    grams = np.empty((terms, pieces, width, width))
    pulls = np.empty((terms, pieces, width))
    for term, winners in enumerate(cells.winners):
        grams[term], pulls[term] = normal_equations(data, winners, pieces, SIGNS[term] * cells.residuals)
    ridge, prior_pulls = data.prior(weights, loss)
    grams += np.diag(ridge)
    pulls += prior_pulls

    # A weight that is held at a bound drops out of the equations. A trace of the identity keeps them solvable.
    free = data.can_move(weights, pulls)
    grams = np.where(free[..., None] & free[..., None, :], grams, 0.0) + 1e-8 * np.eye(width)
    pulls = np.where(free, pulls, 0.0)
    return np.linalg.solve(grams, pulls[..., None])[..., 0] / terms


def _revived(weights: Array, data: Data, cells: Partition, rng: np.random.Generator) -> Array | None:
    """The weights once each piece that wins too few rows has taken half of one of the worst cells; None if none can."""
    _, pieces, width = weights.shape
    fewest_rows = min(width, len(data) // (2 * pieces) + 1)  # Enough to fix a plane, or else half a fair share.
    revived = None
    for term, winners in enumerate(cells.winners):
        counts = np.bincount(winners, minlength=pieces)
        dead = np.flatnonzero(counts < fewest_rows)
        if not len(dead):
            continue
        can_split = counts >= 2 * width
        squared_errors = np.bincount(winners, cells.residuals**2, pieces)
        worst = np.argsort(-np.where(can_split, squared_errors, 0.0))[: len(dead)]
        worst = worst[can_split[worst]]
        if not len(worst):
            continue
        if revived is None:
            revived = weights.copy()
        grams, _ = normal_equations(data, winners, pieces, cells.residuals)
        revived[term, dead[: len(worst)]] = weights[term, worst] + _tilts(grams[worst], counts[worst], rng)
    return revived


def _tilts(grams: Array, counts: Array, rng: np.random.Generator) -> Array:
    """For each cell, a slight random piece that is 0 at its centre, and tends to slope along its longest axis."""
    centres = grams[:, -1, :-1] / counts[:, None]
    covariances = grams[:, :-1, :-1] / counts[:, None, None] - centres[:, None] * centres[..., None]
    slopes = TILT * (covariances @ rng.normal(size=(*centres.shape, 1)))[..., 0]
    return np.column_stack([slopes, -(slopes * centres).sum(axis=1)])
