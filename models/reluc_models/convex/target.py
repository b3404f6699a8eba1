"""The function to approximate, made convex and put in the region's coordinates."""

from collections.abc import Callable

import numpy as np

from reluc_models.convex.function import GradientMethod, OfPoints, UserFunction
from reluc_models.convex.region import Region
from reluc_runtime.base.errors import Error, show_point
from reluc_runtime.base.types import Array

CONVEX = 1.0
CONCAVE = -1.0

LEAST_STEP = 1e-6  # For differences, as a share of the region.
NUDGES = (1e-15, 1e-12, 1e-9, 1e-6)  # How far inside to look when a boundary point gives NaN or infinity.
SETTLED = 1e-6  # A value is a limit if it changes by no larger share when the nudge is 100 times as long.
CHORDS = 4096
CHORD_LENGTHS = (1, 0.2, 0.02)  # As shares of the way between two samples. A short chord shows a small dent.


class Target:
    """The convex function `u -> sign * func(x)`, where u are the region's coordinates."""

    def __init__(self, func: OfPoints, gradient: OfPoints | GradientMethod | None, region: Region) -> None:
        self.region = region
        self.function = UserFunction(func, gradient, probe=region.to_x(region.centre))
        self.sign = CONVEX  # Until the chords have been compared.
        self.sign, self.noise = self._sign_and_noise()

    @property
    def has_gradient(self) -> bool:
        """Whether its slopes are true gradients, so that its tangent planes are truly below it."""
        return self.function.has_gradient

    def values(self, u: Array) -> Array:
        """Where the formula fails on the boundary, as 0 log 0 does, the value is the limit from inside."""
        nudged, values = self._finite(self.function.values, u, "func")
        moved = (nudged != u).any(axis=1)
        if moved.any():
            self._require_limits(u[moved], nudged[moved], values[moved])
        return values

    def slopes(self, u: Array) -> tuple[Array, Array]:
        """The points at which the gradients were taken, which are near `u`, and the gradients."""
        if not self.has_gradient:
            return self._central_differences(u)
        nudged, gradients = self._finite(self.function.gradients, u, "the gradient")
        return nudged, gradients * self.region.half_width

    def show(self, u: Array) -> str:
        """A point in the user's coordinates, for a message."""
        return show_point(self.region.to_x(u))

    def _finite(self, function: Callable[[Array], Array], u: Array, name: str) -> tuple[Array, Array]:
        """The points, nudged inwards where a function of x is not finite; and `sign` times its results there."""
        region = self.region
        u = u.copy()
        with np.errstate(all="ignore"):
            results = function(region.to_x(u)).astype(np.float64)
            failed = _is_not_finite(results)
            for nudge in NUDGES:
                if not failed.any():
                    break
                aim = region.centre + 1e-3 * nudge**0.25  # Just off the centre, which may be singular itself.
                u[failed] += nudge * (aim - u[failed])
                results[failed] = function(region.to_x(u[failed]))
                failed = _is_not_finite(results)
        if failed.any():
            raise Error(f"{name} is not finite at x = {self.show(u[failed][0])}")
        return u, self.sign * results

    def _require_limits(self, u: Array, nudged: Array, values: Array) -> None:
        """Refuse a pole: the values at the nudged points must hardly change further inside."""
        _, further = self._finite(self.function.values, u + 100 * (nudged - u), "func")
        unsettled = abs(further - values) > SETTLED * abs(values).clip(1)
        if unsettled.any():
            raise Error(f"func has no finite limit at x = {self.show(u[unsettled][0])}; narrow the domain")

    def _central_differences(self, u: Array) -> tuple[Array, Array]:
        d = u.shape[1]
        step = max(LEAST_STEP, self.function.roundoff ** (1 / 3) / 8)  # It balances rounding against truncation.
        # The irregular offset keeps the differences from straddling a kink at a round number.
        offset = 7 * step * np.sin(np.arange(1, d + 1))
        u = self.region.pulled_in(u + offset, margin=20 * step)
        moves = step * np.eye(d)
        ahead = self.values((u[:, None] + moves).reshape(-1, d))
        behind = self.values((u[:, None] - moves).reshape(-1, d))
        return u, (ahead - behind).reshape(u.shape) / (2 * step)

    def _sign_and_noise(self) -> tuple[float, float]:
        """CONVEX or CONCAVE, by comparing midpoints with chords; and the size of the rounding in the values."""
        rng = np.random.default_rng(0)
        starts = self.region.sample(CHORDS, rng)
        towards = self.region.sample(CHORDS, rng)
        ends = starts + (towards - starts) * rng.choice(CHORD_LENGTHS, (CHORDS, 1))
        on_chord = (self.values(starts) + self.values(ends)) / 2
        at_midpoint = self.values((starts + ends) / 2)
        noise = 64 * self.function.roundoff * abs(on_chord).max() + 1e-12 * np.ptp(at_midpoint)

        bulges = at_midpoint - on_chord
        rises_above = bulges.max() > noise
        sinks_below = -bulges.min() > noise
        if rises_above and sinks_below:
            raise self._neither_shape(starts, ends, bulges)
        sign = CONCAVE if rises_above else CONVEX
        return sign, noise

    def _neither_shape(self, starts: Array, ends: Array, bulges: Array) -> Error:
        """The witness is from the side with the smaller bulges, as those are the likelier to be unintended."""
        if bulges.max() <= -bulges.min():
            side = "above"
            chord = bulges.argmax()
        else:
            side = "below"
            chord = bulges.argmin()
        return Error(
            f"func is not convex, nor concave: halfway between {self.show(starts[chord])} and {self.show(ends[chord])} "
            f"it is {abs(bulges[chord]):.3g} {side} its chord, and elsewhere the reverse. "
            'Use reluc.fit with shape="difference"'
        )


def _is_not_finite(results: Array) -> Array:
    """For each point, whether its value or any entry of its gradient is NaN or infinite."""
    return ~np.all(np.isfinite(results.reshape(len(results), -1)), axis=1)
