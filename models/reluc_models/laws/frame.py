"""Coordinates u in which a law's fine detail is about 1, however far its regions reach."""

from dataclasses import dataclass

import numpy as np

from reluc_models.lp.polytopes import Extents, unit_rows
from reluc_runtime.base.errors import show_point
from reluc_runtime.base.types import Array

NOISE = 1e-13  # A number that is this share of its like may be a 0 that was computed with rounding.
LARGEST_LIKE = 1e6  # However wide the box, a solver's noise comes from numbers that are no larger.
STEP_ROOM = 4.0  # How many steps an error may add up to.
FINE = 0.25  # The unit is this quantile of the scales at which there is detail.
MOST_POWERS = 12  # Of 2, from the finest scale to the unit. Noise in the normals makes many scales that are far out.


@dataclass(frozen=True, eq=False)
class Frame:
    """x = centre + unit * u."""

    centre: Array  # The point of the regions' bounding box that is nearest to 0.
    unit: Array

    @staticmethod
    def of(H: Array, h: Array, boxes: Extents, steepest: Array) -> "Frame":
        """From all the regions' rows, the boxes of those that are not empty, and the largest slope on each axis."""
        lo = boxes.lo.min(axis=0)
        hi = boxes.hi.max(axis=0)
        centre = np.zeros_like(lo).clip(lo, hi)
        normals, limits = unit_rows(H, h - H @ centre)
        # A facet through the centre, or along an axis, says nothing of the scale.
        is_off_centre = abs(h - H @ centre) > NOISE * (abs(H) @ abs(centre))
        slopes = abs(normals[is_off_centre])
        distances = abs(limits[is_off_centre])
        units = []
        for axis, width in enumerate(hi - lo):
            crosses = slopes[:, axis] > NOISE
            cuts = distances[crosses] / slopes[crosses, axis]
            # A cut next to the centre may be a noisy 0. It is real if a steep law changes on the way there.
            like = min(width if width < np.inf else 1.0, LARGEST_LIKE / max(steepest[axis], 1.0))
            units.append(_unit(cuts[cuts > NOISE * like], width))
        return Frame(centre, np.array(units))

    def to_x(self, u: Array) -> Array:
        return self.centre + self.unit * u

    def to_u(self, x: Array) -> Array:
        return (x - self.centre) / self.unit

    def show(self, u: Array) -> str:
        """A point in the user's coordinates, for a message."""
        return show_point(self.to_x(u))

    def rows(self, slopes: Array, intercepts: Array) -> Array:
        """Affine functions of x as rows over (u, 1)."""
        return np.column_stack([slopes * self.unit, slopes @ self.centre + intercepts])

    def sizes_at_centre(self, slopes: Array, intercepts: Array) -> Array:
        """The sum of the sizes of each function's terms there, which its rounding follows."""
        return abs(slopes) @ abs(self.centre) + abs(intercepts)

    def floors(self, steps: Array) -> Array:
        """Margins for affine functions of x, all of whose numbers may be off by their step: rows over (|u|, 1)."""
        return STEP_ROOM * np.outer(steps, np.append(self.unit, abs(self.centre).sum() + 1))


def _unit(cuts: Array, width: float) -> float:
    """From how far out the facets cut an axis. Each power of 2 counts once, as every region may repeat a wide box."""
    if 0 < width < np.inf:
        cuts = np.append(cuts.clip(max=width), width)
    if not len(cuts):
        return 1.0
    powers = np.unique(np.round(np.log2(cuts)))
    return float(2 ** min(np.quantile(powers, FINE, method="lower"), powers[0] + MOST_POWERS))
