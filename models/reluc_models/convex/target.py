"""The user's function: its values, its gradients, and whether it is convex."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from reluc_models.convex.region import Region
from reluc_models.envelope import Envelope
from reluc_runtime.base.arguments import is_tensor, real
from reluc_runtime.base.errors import Error, show_point
from reluc_runtime.base.optional import require
from reluc_runtime.base.types import Array

STEP = 1e-6  # For differences, as a share of the region.
NUDGES = (1e-15, 1e-12, 1e-9, 1e-6)  # How far inside to look when a boundary point gives NaN or infinity.
CHORDS = 4096


class Target:
    """`sign * func` in the region's coordinates, so that it is convex. `exact` says that gradients are true ones."""

    def __init__(self, func: Callable[..., Any], gradient: Any, region: Region) -> None:
        if not callable(func) or not (callable(gradient) or gradient in (None, "autograd", "differences")):
            raise Error('func must be a function of (n, d) points; gradient too, or "autograd" or "differences"')
        self.func, self.region, self.sign = func, region, 1.0
        self.torch_type = self._torch_type(gradient == "autograd")
        if gradient is None and isinstance(func, Envelope):
            gradient = func.gradient
        self.gradient = gradient if callable(gradient) else None
        if self.torch_type is not None and gradient in (None, "autograd"):
            self.gradient = self._autograd
        self.exact = self.gradient is not None
        self.roundoff = np.finfo(
            np.float32 if self._raw(region.to_points(region.centre[None])).itemsize <= 4 else float
        ).eps
        self._find_shape()

    def _torch_type(self, autograd: bool) -> Any:
        """The type of tensor to call the function with, if it is written for torch."""
        points, failure = self.region.to_points(np.tile(self.region.centre, (2, 1))), None
        if not autograd:
            try:
                if not is_tensor(self.func(points)):
                    return None
            except Exception as cause:
                if not sys.modules.get("torch"):
                    raise
                failure = cause
        torch = require("torch", "autograd")
        for dtype in (torch.float64, torch.float32):
            try:
                self.func(torch.tensor(points, dtype=dtype, requires_grad=True))
                return dtype
            except Exception as cause:
                failure = failure or cause
        assert failure
        raise failure

    def _raw(self, points: Array) -> Array:
        given = points if self.torch_type is None else sys.modules["torch"].tensor(points, dtype=self.torch_type)
        values = real(self.func(given), "func's result")
        if values.shape not in ((len(points),), (len(points), 1)):
            raise Error(f"func must map points of shape {points.shape} to shape ({len(points)},); got {values.shape}")
        return values.ravel() if values.dtype.kind == "f" else values.ravel().astype(float)

    def _autograd(self, points: Array) -> Any:
        torch = sys.modules["torch"]
        with torch.enable_grad():
            x = torch.tensor(points, dtype=self.torch_type, requires_grad=True)
            return torch.autograd.grad(self.func(x).sum(), x)[0]

    def _finite(self, function: Callable[[Array], Array], u: Array, name: str) -> tuple[Array, Array]:
        """The points, moved off the boundary where the function is singular there, and its results."""
        u = u.copy()
        with np.errstate(all="ignore"):
            results = function(self.region.to_points(u)).astype(np.float64)
            for nudge in (*NUDGES, None):
                bad = ~np.isfinite(results.reshape(len(u), -1)).all(axis=1)
                if not bad.any():
                    break
                if nudge is None:
                    raise Error(f"{name} is not finite at x = {show_point(self.region.to_points(u[bad])[0])}")
                u[bad] += nudge * (self.region.centre + 1e-3 * nudge**0.25 - u[bad])
                results[bad] = function(self.region.to_points(u[bad]))
        return u, self.sign * results

    def values(self, u: Array) -> Array:
        """Where the formula fails on the boundary, as 0 log 0 does, the value is the limit from inside."""
        near, values = self._finite(self._raw, u, "func")
        if (moved := (near != u).any(axis=1)).any():
            further = self._finite(self._raw, u[moved] + 100 * (near - u)[moved], "func")[1]
            if (unsettled := abs(further - values[moved]) > 1e-6 * abs(values[moved]).clip(1)).any():
                at = show_point(self.region.to_points(u[moved][unsettled])[0])
                raise Error(f"func has no finite limit at x = {at}; narrow the domain")
        return values

    def slopes(self, u: Array) -> tuple[Array, Array]:
        """The points at which the gradients were taken, which are near `u`, and the gradients."""
        if self.gradient is None:
            step = max(STEP, self.roundoff ** (1 / 3) / 8)
            # The irregular offset keeps the differences from straddling a kink at a round number.
            u = self.region.pulled_in(u + 7 * step * np.sin(np.arange(1, u.shape[1] + 1)), 20 * step)
            moves = step * np.eye(u.shape[1])
            ahead, behind = (self.values((u[:, None] + side * moves).reshape(-1, u.shape[1])) for side in (1, -1))
            return u, (ahead - behind).reshape(u.shape) / (2 * step)

        def gradients(points: Array) -> Array:
            assert self.gradient
            result = real(self.gradient(points), "gradient's result")
            if result.shape != points.shape and not (points.shape[1] == 1 and result.shape == (len(points),)):
                raise Error(f"gradient must map points of shape {points.shape} to the same shape; got {result.shape}")
            return result.reshape(points.shape)

        u, slopes = self._finite(gradients, u, "the gradient")
        return u, slopes * self.region.half

    def _find_shape(self) -> None:
        """Compare midpoints with chords, long and short. Also sets `noise`, the rounding in the function's values."""
        rng = np.random.default_rng(0)
        a, b = self.region.sample(CHORDS, rng), self.region.sample(CHORDS, rng)
        b = a + (b - a) * rng.choice([1, 0.2, 0.02], (CHORDS, 1))
        ends, middle = (self.values(a) + self.values(b)) / 2, self.values((a + b) / 2)
        self.noise = 64 * self.roundoff * abs(ends).max() + 1e-12 * np.ptp(middle)
        excess = middle - ends
        if excess.max() > self.noise and -excess.min() > self.noise:
            bulge = 1 if excess.max() <= -excess.min() else -1
            i = (bulge * excess).argmax()
            first, second = (show_point(self.region.to_points(u[i])) for u in (a, b))
            raise Error(
                f"func is not convex, nor concave: halfway between {first} and {second} it is {abs(excess[i]):.3g} "
                f"{'above' if bulge > 0 else 'below'} its chord, and elsewhere the reverse. "
                'Use reluc.fit with shape="difference"'
            )
        self.sign = -1.0 if excess.max() > self.noise else 1.0

    def refuse(self, touching: Array, at: Array, excess: float) -> Error:
        first, second = (show_point(self.region.to_points(u)) for u in (touching, at))
        return Error(
            f"func is not {'convex' if self.sign > 0 else 'concave'}, or its gradient is wrong: "
            f"the tangent plane at {first} passes it by {excess:.3g} at {second}"
        )
