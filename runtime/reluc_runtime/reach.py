"""How far out a network can be trusted.

`v + relu(u - v)` rounds at the size of u and v, even when one of them loses. So min(x, y) at (0.3, 1e20) gives 0. That
error grows in proportion to how far out the point is. Beyond a trusted box, a value is given only if it has itself
grown so large that the error is still a small share of it.
"""

import functools
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from reluc_runtime.base.box import Box, BoxJson
from reluc_runtime.base.errors import point_error, show_point
from reluc_runtime.base.fence import Fence
from reluc_runtime.base.types import Array


class ReachJson(TypedDict):
    box: BoxJson
    rate: list[float]
    allowed: list[float]
    level: list[float]
    tolerance: float


@dataclass(frozen=True, eq=False)
class Reach:
    """At t times as far out as the box, a value y is given if `rate * t <= allowed + tolerance * |y - level|`."""

    box: Box
    rate: Array  # For each output, as are the next two.
    allowed: Array
    level: Array
    tolerance: float

    @staticmethod
    def distances(box: Box, points: Array) -> Array:
        """How far out each point is, measured from the box's point nearest to 0. It is 1 at the furthest side."""
        radius = box.radius
        return (abs(points - box.nearest) / np.where(radius > 0, radius, np.inf)).max(axis=1)

    @functools.cached_property
    def _cube(self) -> tuple[float, float]:
        """The range that every input may have."""
        return float(self.box.lo.max()), float(self.box.hi.min())

    @functools.cached_property
    def _fence(self) -> Fence:
        return Fence(self.box.lo, self.box.hi, self.box.lo.dtype)

    def require(self, points: Array, values: Array, first: int = 0) -> None:
        """Refuse (n, outputs) values that may be wrong. `first` is the number of the first point."""
        if len(points) == 1 and self._fence.holds(points):
            return
        lo, hi = self._cube
        if not points.size or (lo <= float(points.min()) and float(points.max()) <= hi):  # The usual case, and quick.
            return
        is_beyond = ((points < self.box.lo) | (points > self.box.hi)).any(axis=1)
        beyond = np.flatnonzero(is_beyond & np.isfinite(points).all(axis=1))
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.nan_to_num(self.distances(self.box, points[beyond]))[:, None] * self.rate
            is_right = error <= self.allowed + self.tolerance * abs(values[beyond] - self.level)
        is_right = (is_right & np.isfinite(values[beyond])).all(axis=1)
        if not is_right.all():
            point = beyond[is_right.argmin()]
            remedy = 'dtype="float64", or ' if values.dtype == np.float32 else "or "
            raise point_error(
                first + point,
                f", x = {show_point(points[point])}, is so far out that rounding may spoil its value. "
                f'Evaluate the envelope itself, or export it with a domain that has it, {remedy}form="fast"',
            )

    def to_json(self) -> ReachJson:
        def stored(numbers: Array, digits: int) -> list[float]:
            """The last bits of one machine's arithmetic should not reach the file, and JSON has no infinity."""
            return [float(f"{number:.{digits}g}") for number in np.nan_to_num(numbers, posinf=1e300, neginf=-1e300)]

        return ReachJson(
            box=self.box.to_json(),
            rate=stored(self.rate, 2),
            allowed=stored(self.allowed, 2),
            level=stored(self.level, 12),
            tolerance=self.tolerance,
        )

    @staticmethod
    def from_json(data: ReachJson, inputs: int) -> "Reach":
        rate, allowed, level = np.array([data["rate"], data["allowed"], data["level"]], float)
        return Reach(Box.from_json(data["box"], inputs), rate, allowed, level, float(data["tolerance"]))
