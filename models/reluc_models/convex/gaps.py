"""Where a set of tangent planes is furthest below the function.

On each plane's cell the gap is convex, so its maximum sits at a vertex of a cell.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from reluc_models.convex.target import Target
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.evaluator import best_pieces


@dataclass(frozen=True, eq=False)
class Planes:
    """`slopes @ u + intercepts`, each touching the target at one of `points`."""

    points: Array
    slopes: Array
    intercepts: Array

    @staticmethod
    def touching(target: Target, points: Array) -> "Planes":
        points, slopes = target.slopes(points)
        return Planes(points, slopes, target.values(points) - (slopes * points).sum(axis=1))

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True, eq=False)
class Gaps:
    """The target less the planes' max at some points, and what meets at each: a plane, or the region's side
    `index - len(planes)`. Vertices have d + 1 of those; mere samples have one."""

    points: Array
    sizes: Array
    meeting: Array

    @property
    def at_vertices(self) -> bool:
        return self.meeting.shape[1] > 1


def vertex_count(planes: int, inputs: int) -> float:
    """Roughly how many vertices the cells have."""
    return (planes + 2**inputs) * math.factorial(inputs) if inputs <= 8 else math.inf


def sampled_gaps(target: Target, planes: Planes, points: Array, values: Array) -> Gaps:
    top, winners = best_pieces(planes.slopes, planes.intercepts, points)
    return Gaps(points, values - top, winners[:, None])


def vertex_gaps(target: Target, planes: Planes) -> Gaps | None:
    """The vertices are those of the polytope above all the planes: the facets of its dual's hull.

    None if rounding keeps qhull from finding them.
    """
    region, count = target.region, len(planes)
    slopes = planes.slopes - np.median(planes.slopes, axis=0)  # A common slope moves no vertex.
    heights = planes.intercepts + planes.slopes @ region.centre
    heights -= heights.max()
    rise = (heights + 2 * abs(slopes).sum(axis=1)).max() or 1.0
    # Each halfspace as normal @ (u - centre, t) <= 1, where t counts in units of `rise` from one above the centre.
    duals = np.vstack(
        [
            np.column_stack([slopes / rise, -np.ones(count)]) / (1 - heights / rise)[:, None],
            np.pad(region.normals / (region.limits - region.normals @ region.centre)[:, None], ((0, 0), (0, 1))),
            np.eye(1, region.inputs + 1, region.inputs),
        ]
    )
    try:
        hull = ConvexHull(duals, qhull_options="Qt Qx Q12" if region.inputs > 3 else "Qt Q12")
    except QhullError:
        return None
    lower = (hull.simplices < len(duals) - 1).all(axis=1) & (hull.simplices < count).any(axis=1)
    meeting, facets = np.sort(hull.simplices[lower], axis=1), hull.equations[lower]
    points = region.centre - facets[:, :-2] / facets[:, -1:]
    points = region.pulled_in(np.where(abs(points) > 1 - 1e-12, np.sign(points), points))  # A side may be steep.
    top = (planes.slopes[meeting[:, 0]] * points).sum(axis=1) + planes.intercepts[meeting[:, 0]]
    return Gaps(points, target.values(points) - top, meeting)


def shares(target: Target, planes: Planes, gaps: Gaps, rows: Array) -> Array:
    """By how much each of these gaps shrinks as each plane that meets there rises, the vertex moving with them."""
    if not gaps.at_vertices:
        return np.ones((len(rows), 1))
    sides = np.pad(target.region.normals, ((0, 0), (0, 1)))
    systems = np.vstack([np.column_stack([planes.slopes, np.ones(len(planes))]), sides])[gaps.meeting[rows]].mT
    solvable = np.linalg.det(systems) != 0
    wanted = np.column_stack([target.slopes(gaps.points[rows])[1], np.ones(len(rows))])
    result = np.zeros_like(wanted)
    result[solvable] = np.linalg.solve(systems[solvable], wanted[solvable, :, None])[..., 0]
    return np.where(gaps.meeting[rows] < len(planes), result.clip(-4, 4), 0.0)
