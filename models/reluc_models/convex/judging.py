"""How far a finished set of planes is from the target, and whether that is proved or only seen."""

from dataclasses import dataclass

import numpy as np

from reluc_models.convex.gaps import Planes, sampled_gaps, vertex_count, vertex_gaps
from reluc_models.convex.target import CONVEX, Target
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

MOST_VERTICES = 1_500_000
SAMPLES = 50_000
MOST_OVERSHOOT = 16  # In units of the rounding. True tangents of a convex function do not pass it by more.


@dataclass(frozen=True, eq=False)
class Judged:
    """Planes whose max lies between `target - gap` and `target + overshoot`."""

    planes: Planes
    gap: float
    overshoot: float  # From rounding, or from slopes that are only differences.
    certified: bool
    a_priori: float | None = None  # A bound on the gap that was known before the planes were measured.

    @property
    def span(self) -> float:
        """The width of the band in which the error lies."""
        return self.gap + self.overshoot


def judge(target: Target, planes: Planes) -> Judged:
    """Measure the planes at samples, where they touch, and at the cells' vertices if there are not too many."""
    region = target.region
    points = np.vstack([region.sample(SAMPLES, np.random.default_rng(1)), planes.points])
    can_list_vertices = vertex_count(len(planes), region.inputs) <= MOST_VERTICES
    vertices = vertex_gaps(target, planes) if can_list_vertices else None
    if vertices is not None:
        points = np.vstack([points, vertices.points])
    gaps = sampled_gaps(planes, points, target.values(points))

    rounding = _rounding(target, planes)
    lowest = gaps.sizes.argmin()
    overshoot = -gaps.sizes[lowest]
    if target.has_gradient and overshoot > MOST_OVERSHOOT * rounding:
        raise _not_a_tangent(target, planes.points[gaps.highest_plane[lowest]], points[lowest], overshoot)
    return Judged(
        planes,
        gap=float(max(0.0, gaps.largest) + rounding),
        overshoot=float(max(0.0, overshoot) + rounding),
        certified=target.has_gradient and vertices is not None,
    )


def _rounding(target: Target, planes: Planes) -> float:
    """The noise in the target's values, and that in the planes' once they are written over the user's x."""
    region = target.region
    magnitudes = np.maximum(-region.box.lo, region.box.hi) / region.half_width  # x rounds at its own size, not u's.
    return target.noise + 8 * target.function.roundoff * (abs(planes.slopes) @ magnitudes).max()


def _not_a_tangent(target: Target, touching: Array, witness: Array, overshoot: float) -> Error:
    shape = "convex" if target.sign == CONVEX else "concave"
    return Error(
        f"func is not {shape}, or its gradient is wrong: "
        f"the tangent plane at {target.show(touching)} passes it by {overshoot:.3g} at {target.show(witness)}"
    )
