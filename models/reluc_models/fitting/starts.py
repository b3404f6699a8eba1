"""Weights to start a descent from: a plane through each of some round cells."""

import numpy as np

from reluc_models.fitting.data import Data
from reluc_models.fitting.partition import normal_equations
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.best_pieces import best_pieces

BOWL_STEEPNESSES = (0.3, 1.0, 3.0)
K_MEANS_ROUNDS = 12
QUADRATIC_ROWS = 2000
MOST_QUADRATIC_INPUTS = 20
NEVER_WINS = -1e3  # An intercept far below any standardised value.


def random_start(data: Data, terms: int, pieces: int, rng: np.random.Generator) -> Array:
    """Weights of shape (terms, pieces, d + 1)."""
    steepness = rng.choice(BOWL_STEEPNESSES)  # One term has no use for it, but a seed's results rest on the draw.
    if terms == 1:
        cells = _k_means(data.X @ _curvature_metric(data), pieces, rng)
        return np.array([_planes_through(data, cells, pieces, data.y)])
    # y = (y + bowl) - bowl, and both terms are convex if the bowl is steep enough.
    bowl = steepness * (data.X**2).sum(axis=1)
    first = _planes_through(data, _k_means(data.X, pieces, rng), pieces, data.y + bowl)
    second = _planes_through(data, _k_means(data.X, pieces, rng), pieces, bowl)
    return np.array([first, second])


def _planes_through(data: Data, cells: Array, count: int, targets: Array) -> Array:
    """The least-squares plane of each cell. An empty cell's never wins, and waits to be revived."""
    grams, pulls = normal_equations(data, cells, count, targets)
    ridge = 1e-4 * np.eye(data.width)  # A cell may have too few rows to fix a plane.
    planes = np.linalg.solve(grams + ridge, pulls[..., None])[..., 0]
    is_empty = grams[:, -1, -1] == 0
    planes[is_empty, -1] = NEVER_WINS
    return planes


def _curvature_metric(data: Data) -> Array:
    """A map under which the data's best quadratic curves alike in all directions. Good cells are round there."""
    d = data.inputs
    sample = data.first(QUADRATIC_ROWS)
    i, j = np.triu_indices(d)  # The quadratic has a coefficient for each product x[i] * x[j].
    products = len(i)
    if len(sample) < 4 * products or d > MOST_QUADRATIC_INPUTS:
        return np.eye(d)
    design = np.hstack([sample.X[:, i] * sample.X[:, j], sample.design])
    gram = design.T @ design
    coefficients = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), design.T @ sample.y)
    triangle = np.zeros((d, d))
    triangle[i, j] = coefficients[:products]
    curvatures, axes = np.linalg.eigh(triangle + triangle.T)
    # The added hundredth keeps a cell from being over ten times as long as it is wide.
    return axes * np.sqrt(abs(curvatures) + 0.01 * abs(curvatures).max() + 1e-12)


def _k_means(points: Array, count: int, rng: np.random.Generator) -> Array:
    """The cell of each point, out of `count` round ones."""
    centres = points[rng.choice(len(points), count, replace=count > len(points))]
    for _ in range(K_MEANS_ROUNDS):
        # The centre c nearest to x has the largest c @ x - |c|^2 / 2, so it is the winner of a max of planes.
        _, cells = best_pieces(centres, -(centres**2).sum(axis=1) / 2, points)
        sizes = np.bincount(cells, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(cells, column, count) for column in points.T])
        centres = np.where(sizes > 0, sums / sizes.clip(1), centres)
    return cells
