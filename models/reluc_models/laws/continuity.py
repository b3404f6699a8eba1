"""Refusing a law that jumps where two regions meet."""

import numpy as np

from reluc_models.laws.regions import TOUCHING, Regions, magnitudes
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array


def require_continuity(regions: Regions, laws: Array, scales: Array, tolerance: float) -> None:
    """`laws` has shape (regions, outputs, d + 1). They are rows over (u, 1), with each output divided by its scale."""
    for first, second in regions.near_pairs():
        # Any objective tells whether two regions meet.
        meet = regions.highest_on_both(laws[first, 0] - laws[second, 0], first, second).values > -np.inf
        first = first[meet]
        second = second[meet]
        for output, scale in enumerate(scales):
            difference = laws[first, output] - laws[second, output]
            for rise in (difference, -difference):
                jumps, points = _jumps(regions, rise, first, second, tolerance)
                if jumps.any():
                    pair = jumps.argmax()
                    raise Error(
                        f"the law is discontinuous, so no envelope equals it: output {output} jumps by "
                        f"{jumps[pair] * scale:.6g} between regions {regions.numbers[first[pair]]} and "
                        f"{regions.numbers[second[pair]]}, at x = {regions.show(points[pair])}. "
                        "If that is only rounding, raise the tolerance"
                    )


def _jumps(regions: Regions, rise: Array, first: Array, second: Array, tolerance: float) -> tuple[Array, Array]:
    """The most that the affine `rise` reaches where each pair meets, or 0 if that is tolerable; and where."""
    highest = regions.highest_on_both(rise, first, second)
    # Regions touch only to within a tolerance, and at a sharp corner that reaches a long way.
    allowed = 4 * tolerance + 1e3 * TOUCHING * abs(rise[:, :-1]).sum(axis=1)
    is_jump = highest.values > allowed * magnitudes(highest.points)
    return np.where(is_jump, highest.values, 0), highest.points
