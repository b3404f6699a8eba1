"""The triangulation of a max's slopes that its intercepts induce, and the faces inside it.

Lift each slope by its intercept, and take the upper hull. A face, as a row of piece numbers, is a set of pieces whose
cells meet.
"""

import itertools

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from reluc_runtime.base.types import Array

MOST_FACES = 20_000_000


class Untriangulated(Exception):
    """Why a group of pieces has no usable triangulation."""


def spanned(slopes: Array) -> Array:
    """The slopes in coordinates of their own affine hull, about equally spread along each."""
    centred = slopes - slopes[0]
    extent = abs(centred).max(axis=0)
    centred = centred / np.where(extent > 0, extent, 1)
    axes, spreads, _ = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)
    return axes[:, spreads > 1e-13 * spreads[0]] * np.sqrt(len(slopes))


def triangulate(rows: Array) -> Array:
    """The simplices of pieces given as rows over (1, x)."""
    slopes = spanned(rows[:, 1:])
    m, r = slopes.shape
    intercepts = rows[:, 0]
    heights = intercepts - intercepts.mean()
    if r == 0:
        return np.array([[heights.argmax()]])
    heights -= slopes @ (slopes.T @ heights) / m  # A linear part changes no face.
    unit = max(np.ptp(heights), 1e-6 * abs(intercepts).max(), 1e-300)
    points = np.column_stack([slopes, heights / unit])
    try:
        if r > 2:
            _forecast(points)
        simplices = _upper_hull(points)
    except QhullError:
        raise Untriangulated("rounding keeps the slopes from being triangulated") from None
    _require_few(len(simplices), points)
    return simplices


def _upper_hull(points: Array) -> Array:
    """A point far below gives the hull a volume. Joggling makes it simplicial, even for a grid."""
    below = np.append(points[:, :-1].mean(axis=0), points[:, -1].min() - 1)
    hull = ConvexHull(np.vstack([points, below]), qhull_options="QJ")
    faces_up = hull.equations[:, -2] > 0
    is_own = (hull.simplices < len(points)).all(axis=1)
    return np.sort(hull.simplices[faces_up & is_own], axis=1)


def _forecast(points: Array) -> None:
    """Past the plane the number of simplices can explode. So refuse early, by its growth over ever larger samples."""
    m = len(points)
    order = np.random.default_rng(0).permutation(m)
    size = 2 * points.shape[1] + 2
    before = 0
    while size < m:
        count = len(_upper_hull(points[order[:size]]))
        growth_per_doubling = count / (before or count)
        doublings = np.log2(min(m / size, 4 if size > 100 else 2))  # A small sample is not trusted far.
        _require_few(count * growth_per_doubling**doublings, points)
        before = count
        size *= 2


def _require_few(simplices: float, points: Array) -> None:
    dimension = points.shape[1] - 1
    if simplices * 2**dimension > MOST_FACES:
        raise Untriangulated(f"the shallow form of {len(points):,} pieces would have more than {MOST_FACES:,} faces")


def interior_faces(simplices: Array) -> dict[int, Array]:
    """The faces that are not on the boundary, by their number of pieces.

    The boundary is the ridges that only one simplex has, and all their own faces.
    """
    largest = simplices.shape[1]
    interior = {largest: simplices}
    if largest == 1:
        return interior
    ridges, which = distinct(_faces(simplices, largest - 1))
    boundary = ridges[np.bincount(which) == 1]
    for size in range(1, largest):
        outer = _faces(boundary, size)
        faces, which = distinct(np.vstack([outer, _faces(simplices, size)]))
        interior[size] = np.delete(faces, which[: len(outer)], axis=0)
    return interior


def _faces(simplices: Array, size: int) -> Array:
    subsets = list(itertools.combinations(range(simplices.shape[1]), size))
    return simplices[:, subsets].reshape(-1, size)


def distinct(faces: Array) -> tuple[Array, Array]:
    """The distinct faces, and which of them each one is. A faster `np.unique(axis=0)`."""
    base = int(faces.max(initial=0)) + 1
    key = faces[:, 0].astype(np.int64)  # It sorts as the columns so far do.
    for column in faces.T[1:]:
        if key.max(initial=0) >= 2**62 // base:  # Its rank sorts the same way, and leaves room for another column.
            _, key = np.unique(key, return_inverse=True)
        key = key * base + column
    _, first, which = np.unique(key, return_index=True, return_inverse=True)
    return faces[first], which
