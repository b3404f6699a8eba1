"""Least squares for a signed sum of maxima: each row goes to its winning piece, and each piece is refitted.

That step is Gauss-Newton with a block for each piece. It overrates the curvature, so momentum speeds it up greatly.
A model is an array (terms, pieces, d + 1) with the intercepts last: one term, or a second that is subtracted.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.evaluator import best_pieces

SIGNS = (1.0, -1.0)
BATCH_VALUES = 1 << 21
MOMENTUM = 0.85
SHRINKAGE = 1.0


@dataclass(frozen=True, eq=False)
class Data:
    """Standardised rows. `lo` and `hi` bound the first term's weights, and the second's negated."""

    X: Array
    y: Array
    lo: Array
    hi: Array

    def __len__(self) -> int:
        return len(self.y)

    def rows(self, chosen: Array | slice) -> "Data":
        return Data(self.X[chosen], self.y[chosen], self.lo, self.hi)

    @functools.cached_property
    def Z(self) -> Array:
        return np.column_stack([self.X, np.ones(len(self))])

    @functools.cached_property
    def linear(self) -> Array:
        """The best single piece, to which the others are drawn as far as the data is noisy."""
        gram = self.Z.T @ self.Z
        return np.linalg.solve(gram + 1e-10 * len(self) * np.eye(len(gram)), self.Z.T @ self.y)

    @functools.cached_property
    def linear_loss(self) -> float:
        return float(np.mean((self.y - self.Z @ self.linear) ** 2)) + 1e-20

    def bounds(self, terms: int) -> tuple[Array, Array]:
        return np.array([self.lo, -self.hi])[:terms, None], np.array([self.hi, -self.lo])[:terms, None]

    def prior(self, model: Array, loss: float) -> tuple[Array, Array]:
        """The ridge on each weight, and its pull on the model."""
        ridge = np.append(np.full(self.X.shape[1], SHRINKAGE * min(1.0, loss / self.linear_loss)), 0.0) * (
            model.shape[1] > 1
        )
        return ridge, ridge * (np.array([self.linear, 0 * self.linear])[: len(model), None] - model)


def held(model: Array, pull: Array, data: Data) -> Array:
    """The weights that stand on a bound and are pulled past it."""
    lo, hi = data.bounds(len(model))
    return ((model <= lo) & (pull < 0)) | ((model >= hi) & (pull > 0))


def assign(model: Array, data: Data) -> tuple[Array, list[Array]]:
    """The residuals, and each term's winners."""
    values, winners = zip(*(best_pieces(term[:, :-1], term[:, -1], data.X) for term in model))
    return data.y - sum(sign * value for sign, value in zip(SIGNS, values)), list(winners)


def moments(Z: Array, winners: Array, pieces: int, residuals: Array) -> tuple[Array, Array]:
    """For each piece, the Gram matrix of its rows and their products with the residuals."""
    width = Z.shape[1]
    total = np.zeros((pieces * width, width + 1))
    for rows in batches(len(Z), BATCH_VALUES // width):
        z = Z[rows]
        places = (winners[rows, None].astype(np.int32) * width + np.arange(width, dtype=np.int32)).ravel()
        spread = sparse.csc_array(
            (z.ravel(), places, np.arange(0, z.size + 1, width, dtype=np.int32)), (len(total), len(z))
        )
        total += spread @ np.column_stack([z, residuals[rows]])
    return total[:, :-1].reshape(pieces, width, width), total[:, -1].reshape(pieces, width)


def _step(model: Array, data: Data, residuals: Array, winners: list[Array], loss: float) -> Array:
    grams, pulls = map(
        np.array, zip(*(moments(data.Z, won, model.shape[1], sign * residuals) for sign, won in zip(SIGNS, winners)))
    )
    ridge, prior = data.prior(model, loss)
    pulls, identity = pulls + prior, np.eye(model.shape[2])
    free = ~held(model, pulls, data)
    grams = (grams + np.diag(ridge)) * (free[..., None] & free[..., None, :]) + 1e-8 * identity
    return np.linalg.solve(grams, (pulls * free)[..., None])[..., 0] / len(model)


def _revive(model: Array, data: Data, residuals: Array, winners: list[Array], rng: np.random.Generator) -> bool:
    """Let each piece that wins too few rows take half of one of the worst cells. Returns whether any did."""
    pieces, width = model.shape[1:]
    revived = False
    for term, won in zip(model, winners):
        counts = np.bincount(won, minlength=pieces)
        dead = np.flatnonzero(counts < min(width, len(data) // (2 * pieces) + 1))
        if not len(dead):
            continue
        worst = np.argsort(-np.bincount(won, residuals**2, pieces) * (counts >= 2 * width))[: len(dead)]
        worst = worst[counts[worst] >= 2 * width]
        gram = moments(data.Z, won, pieces, residuals)[0][worst]
        centres = gram[:, -1, :-1] / counts[worst, None]
        spread = gram[:, :-1, :-1] / counts[worst, None, None] - centres[:, None] * centres[..., None]
        tilt = 1e-4 * (spread @ rng.normal(size=(len(worst), width - 1, 1)))[..., 0]
        term[dead[: len(worst)]] = term[worst] + np.column_stack([tilt, -(tilt * centres).sum(axis=1)])
        revived |= len(worst) > 0
    return revived


def descend(model: Array, data: Data, steps: int, rng: np.random.Generator) -> tuple[Array, float]:
    """The best model met in so many steps, and its mean squared error."""
    bounds = data.bounds(len(model))
    model, velocity = model.clip(*bounds), np.zeros_like(model)
    best, least, last, stale = model, np.inf, np.inf, 0
    for step in range(steps):
        residuals, winners = assign(model, data)
        loss = float(residuals @ residuals) / len(data)
        stale = 0 if loss < least * (1 - 3e-4) else stale + 1
        if loss < least:
            best, least = model, loss
        if stale > 12 or loss < 1e-28:
            break
        model = model.copy()
        if step % 4 == 0 and step < 0.8 * steps and _revive(model, data, residuals, winners, rng):
            residuals, winners = assign(model, data)
            velocity *= 0
        velocity = (MOMENTUM if loss < last and step > 1 else 0.0) * velocity + _step(
            model, data, residuals, winners, loss
        )
        model, last = (model + velocity).clip(*bounds), loss
    return best, least


def _curvature(data: Data) -> Array:
    """A map under which the data's best quadratic curves alike in all directions; good cells are round there."""
    sample, d = data.rows(slice(2000)), data.X.shape[1]
    i, j = np.triu_indices(d)
    if 4 * len(i) > len(sample) or d > 20:
        return np.eye(d)
    design, hessian = np.hstack([sample.X[:, i] * sample.X[:, j], sample.Z]), np.zeros((d, d))
    gram = design.T @ design
    hessian[i, j] = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), design.T @ sample.y)[: len(i)]
    curvatures, axes = np.linalg.eigh(hessian + hessian.T)
    return axes * np.sqrt(abs(curvatures) + 0.01 * abs(curvatures).max() + 1e-12)


def _cells(points: Array, count: int, rng: np.random.Generator) -> Array:
    """k-means: the nearest centre is the winner of a max of planes."""
    centres = points[rng.choice(len(points), count, replace=count > len(points))]
    for _ in range(12):
        winners = best_pieces(centres, -(centres**2).sum(axis=1) / 2, points)[1]
        sizes = np.bincount(winners, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(winners, column, count) for column in points.T])
        centres = np.where(sizes > 0, sums / sizes.clip(1), centres)
    return winners


def start(data: Data, terms: int, pieces: int, rng: np.random.Generator) -> Array:
    """A plane through each of some round cells. Two terms share a bowl, steep enough to make the first convex."""
    points = data.X @ _curvature(data) if terms == 1 else data.X
    bowl = (terms - 1) * rng.choice([0.3, 1.0, 3.0]) * (data.X**2).sum(axis=1)
    model = []
    for target in (data.y + bowl, bowl)[:terms]:
        grams, sums = moments(data.Z, _cells(points, pieces, rng), pieces, target)
        model.append(np.linalg.solve(grams + 1e-4 * np.eye(grams.shape[1]), sums[..., None])[..., 0])
        model[-1][grams[:, -1, -1] == 0, -1] = -1e3  # An empty cell's piece waits to be revived.
    return np.array(model)
