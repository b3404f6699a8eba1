"""Lattices of touching points, for a target that curves about alike everywhere.

For a quadratic, the gap at a point is half its squared distance from the nearest touching point, in the Hessian's
metric. So the best points are the centres of the thinnest covering by balls, which is hexagonal in the plane.
"""

import numpy as np

from reluc_models.convex.gaps import Planes
from reluc_models.convex.region import Region
from reluc_runtime.base.types import Array

MOST_INPUTS = 3
LEAST_CURVATURE = 1e-3  # As a share of the largest. With less, the target is all but flat in some direction.
MOST_MISFIT = 0.2  # How far the slopes may be from a quadratic's, as a share of how much those vary.
LATTICES = 12
MANY_PLANES = 2000
LATTICES_OF_MANY = 4


def lattice_points(region: Region, planes: Planes, rng: np.random.Generator) -> list[Array]:
    """Several turns and shifts of the thinnest lattice covering, each with as many points as there are planes.

    The planes only tell how the target curves. If it is too unlike a quadratic, the list is empty.
    """
    d = region.inputs
    count = len(planes)
    metric = _average_metric(planes) if d <= MOST_INPUTS else None
    if metric is None:
        return []
    thinnest = np.linalg.cholesky((d + 1) * np.eye(d) - 1)  # A basis of the lattice A_d*, from its Gram matrix.
    lattices = []
    for trial in range(LATTICES if count <= MANY_PLANES else LATTICES_OF_MANY):
        # Turn the lattice so that a row of it runs along a side of the box, each side in turn.
        turn = np.linalg.qr(np.roll(metric, trial, axis=0).T).Q.T
        basis = thinnest @ turn @ np.linalg.inv(metric)
        cell_volume = 2**d / count
        basis *= (cell_volume / abs(np.linalg.det(basis))) ** (1 / d)
        lattices.append(_innermost(region, _shifted_lattice(basis, rng), count))
    return lattices


def _average_metric(planes: Planes) -> Array | None:
    """A map `u -> u @ metric` after which the target curves alike in all directions, or None if there is none.

    A quadratic's slopes are an affine function of the point, and the Hessian is the linear part of that function.
    """
    design = np.column_stack([planes.points, np.ones(len(planes))])
    coefficients = np.linalg.lstsq(design, planes.slopes)[0]
    hessian = coefficients[:-1]
    curvatures, axes = np.linalg.eigh(hessian + hessian.T)
    unexplained = np.linalg.norm(design @ coefficients - planes.slopes)
    explained = np.linalg.norm(design[:, :-1] @ hessian).clip(1e-300)
    if curvatures[0] <= LEAST_CURVATURE * curvatures[-1] or unexplained / explained > MOST_MISFIT:
        return None
    return axes * np.sqrt(curvatures)


def _shifted_lattice(basis: Array, rng: np.random.Generator) -> Array:
    """The points of a lattice, shifted at random, out to 2.5 or more on every axis. That is past any region."""
    d = len(basis)
    most_steps = np.ceil(2.5 * abs(np.linalg.inv(basis)).sum(axis=0)).astype(int) + 1
    steps = np.indices(2 * most_steps + 1).reshape(d, -1).T - most_steps
    return (steps + rng.random(d)) @ basis


def _innermost(region: Region, moves: Array, count: int) -> Array:
    """The `count` innermost of the points `centre + moves`, scaled so that the last is just inside the boundary."""
    order = np.argsort(region.outwardness(region.centre + moves))
    moves = moves[order[:count]]
    outermost = region.outwardness(region.centre + moves).max()
    margin = 0.1 / count ** (1 / region.inputs)
    return region.centre + moves / outermost * (1 - margin)
