"""Where a set of tangent planes is furthest below the function.

The gap at a point is the target less the planes' max. A plane's cell is where it is the highest. On each cell the gap
is convex, so its maximum sits at a vertex of a cell.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from reluc_models.convex.region import Region
from reluc_models.convex.target import Target
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.best_pieces import best_pieces

MOST_HULL_INPUTS = 8
MOST_SHARE = 4  # Nearly parallel planes meet at a vertex that moves wildly. Its shares are cut to this.


@dataclass(frozen=True, eq=False)
class Planes:
    """`slopes @ u + intercepts`, each touching the target at one of `points`."""

    points: Array
    slopes: Array
    intercepts: Array

    @staticmethod
    def touching(target: Target, points: Array) -> "Planes":
        """The tangent planes at these points, or as near to them as gradients can be had."""
        points, slopes = target.slopes(points)
        intercepts = target.values(points) - (slopes * points).sum(axis=1)
        return Planes(points, slopes, intercepts)

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True, eq=False)
class Gaps:
    """The gaps at some points, and what meets at each.

    `meeting` has d + 1 columns for vertices, and one for mere samples. An entry below `len(planes)` is a plane, and
    the sides of the region are numbered on from there. The first column is always a plane.
    """

    points: Array
    sizes: Array
    meeting: Array

    @property
    def at_vertices(self) -> bool:
        return self.meeting.shape[1] > 1

    @property
    def largest(self) -> float:
        return self.sizes.max()

    @property
    def highest_plane(self) -> Array:
        """For each point, a plane whose cell it is in."""
        return self.meeting[:, 0]


def vertex_count(planes: int, inputs: int) -> float:
    """Roughly how many vertices the cells have; infinite where listing them is hopeless."""
    if inputs > MOST_HULL_INPUTS:
        return math.inf
    return (planes + 2**inputs) * math.factorial(inputs)


def sampled_gaps(planes: Planes, points: Array, values: Array) -> Gaps:
    """The gaps at points where the target has these values."""
    top, winners = best_pieces(planes.slopes, planes.intercepts, points)
    return Gaps(points, values - top, winners[:, None])


def vertex_gaps(target: Target, planes: Planes) -> Gaps | None:
    """The gaps at all the cells' vertices, or None if rounding keeps qhull from finding them.

    These are the vertices of the polytope that lies over the region, above all the planes and under a lid. Its dual
    has a point for each of those halfspaces, and a facet for each vertex.
    """
    region = target.region
    duals = _dual_points(region, planes)
    # Qt gives every facet d + 1 corners, Q12 puts up with wide facets, and Qx is for rounding in many dimensions.
    options = "Qt Qx Q12" if region.inputs > 3 else "Qt Q12"
    try:
        hull = ConvexHull(duals, qhull_options=options)
    except QhullError:
        return None
    is_on_lid = (hull.simplices == len(duals) - 1).any(axis=1)
    is_on_plane = (hull.simplices < len(planes)).any(axis=1)
    is_wanted = is_on_plane & ~is_on_lid
    meeting = np.sort(hull.simplices[is_wanted], axis=1)

    # The facet `normal @ dual + offset = 0` stands for the vertex (u - centre, t) = -normal / offset.
    facets = hull.equations[is_wanted]
    points = region.centre - facets[:, :-2] / facets[:, -1:]
    # The target may be steep at a side of the box, so a vertex within rounding of one is put on it.
    points = np.where(abs(points) > 1 - 1e-12, np.sign(points), points)
    points = region.pulled_in(points)

    highest = meeting[:, 0]
    top = (planes.slopes[highest] * points).sum(axis=1) + planes.intercepts[highest]
    return Gaps(points, target.values(points) - top, meeting)


def _dual_points(region: Region, planes: Planes) -> Array:
    """For each plane, each side and the lid, the `dual` that writes its halfspace as `dual @ (u - centre, t) <= 1`.

    The height t counts in units of `rise`, from one unit above the planes' max at the centre.
    """
    slopes = planes.slopes - np.median(planes.slopes, axis=0)  # A common slope moves no vertex.
    heights = planes.intercepts + planes.slopes @ region.centre
    heights -= heights.max()
    rise = (heights + 2 * abs(slopes).sum(axis=1)).max() or 1.0  # No plane gets higher in the box.

    above_planes = np.column_stack([slopes / rise, -np.ones(len(planes))]) / (1 - heights / rise)[:, None]
    within_sides = _with_zero_column(region.normals / region.clearances[:, None])
    under_lid = np.append(np.zeros(region.inputs), 1.0)
    return np.vstack([above_planes, within_sides, under_lid])


def shares(target: Target, planes: Planes, gaps: Gaps, chosen: Array) -> Array:
    """By how much each chosen gap shrinks as each plane that meets there rises, the vertex moving with them.

    The shares are the weights that mix the slopes of what meets there into the target's gradient, with the planes'
    weights summing to 1. A side never rises, so its entry is 0.
    """
    if not gaps.at_vertices:
        return np.ones((len(chosen), 1))
    meeting = gaps.meeting[chosen]
    plane_rows = np.column_stack([planes.slopes, np.ones(len(planes))])
    side_rows = _with_zero_column(target.region.normals)
    systems = np.vstack([plane_rows, side_rows])[meeting].mT
    solvable = np.linalg.det(systems) != 0

    _, gradients = target.slopes(gaps.points[chosen])
    mixtures = np.column_stack([gradients, np.ones(len(chosen))])
    weights = np.zeros_like(mixtures)
    weights[solvable] = np.linalg.solve(systems[solvable], mixtures[solvable, :, None])[..., 0]
    return np.where(meeting < len(planes), weights.clip(-MOST_SHARE, MOST_SHARE), 0.0)


def _with_zero_column(rows: Array) -> Array:
    return np.pad(rows, ((0, 0), (0, 1)))
