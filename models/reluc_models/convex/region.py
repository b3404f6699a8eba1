"""The bounded polytope on which a function is approximated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.lp.polytopes import deepest, extents, unit_rows
from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Region:
    """In coordinates u that map `box` to [-1, 1]^d, the region is `normals @ u <= limits`, with `centre` inside.

    `halfspaces` are the user's own, as rows over (x, 1); a plain box has none.
    """

    box: Box
    halfspaces: Array
    normals: Array
    limits: Array
    centre: Array

    @staticmethod
    def of(domain: Any) -> "Region":
        """From (lo, hi), from (H, h) for H @ x <= h, or from a max of pieces that is <= 0 inside."""
        if isinstance(domain, Envelope):
            rows, limits = domain.epigraph()
            if rows.shape[1] != domain.inputs + 1:
                raise Error("as a domain, an envelope must be one max of affine pieces")
            domain = rows.toarray()[:, :-1], limits
        if not isinstance(domain, tuple | list | np.ndarray) or len(domain) != 2:
            raise Error(f"domain must be (lo, hi), or (H, h) for H @ x <= h; got {show(domain)}")
        if real(domain[0], "domain").ndim < 2:
            box = Box.of(domain, max(np.size(side) for side in domain))
            H, h = np.zeros((0, len(box.lo))), np.zeros(0)
        else:
            H, h = finite(domain[0], "H"), finite(domain[1], "h")
            if H.ndim != 2 or h.shape != (len(H),):
                raise Error(f"H has shape {H.shape}, so h must have shape ({len(H)},); got {h.shape}")
            box = Box(*(side[0] for side in extents(H, h, np.array([0, len(h)]))[:2]))
        if not box.bounded or (box.lo == box.hi).any():
            raise Error("the domain must be bounded, not empty, and have some width in every direction")
        d, half = len(box.lo), (box.hi - box.lo) / 2
        normals, limits = unit_rows(H * half, h - H @ (box.lo + half))
        normals = np.vstack([np.eye(d), -np.eye(d), normals])
        limits = np.append(np.ones(2 * d), limits.clip(max=2.0 * d))
        centre, radius = np.zeros(d), 1.0
        if len(H):
            (centre,), (radius,) = deepest(normals, limits, (0, len(limits)), -1.0, 1.0)
        if radius < 1e-9:
            raise Error("the domain has no interior; write the function in fewer inputs")
        return Region(box, np.column_stack([H, -h]), normals, limits, centre)

    @property
    def inputs(self) -> int:
        return len(self.centre)

    @property
    def half(self) -> Array:
        return (self.box.hi - self.box.lo) / 2

    def to_points(self, u: Array) -> Array:
        return (self.box.lo + (u + 1) * self.half).clip(self.box.lo, self.box.hi)

    def depth(self, u: Array) -> Array:
        """0 at the centre, 1 on the boundary."""
        return ((u - self.centre) @ self.normals.T / (self.limits - self.normals @ self.centre)).max(axis=1)

    def pulled_in(self, u: Array, margin: Any = 0.0) -> Array:
        """Points moved inside, at least `margin` of the way from the boundary to the centre."""
        u = u.clip(-1, 1)
        return self.centre + (u - self.centre) * np.minimum(1, (1 - margin) / self.depth(u).clip(1e-300))[:, None]

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Points throughout the region, many on its boundary, where a convex function's gaps are largest."""
        u = rng.uniform(-1, 1, (count, self.inputs))
        u = np.where(rng.random(u.shape) < rng.choice([0, 0, 0.3, 0.7, 1], (count, 1)), np.sign(u), u)
        outside = self.depth(u) > 1
        u = self.pulled_in(u)
        shrink = np.where(outside & (rng.random(count) < 0.5), rng.random(count) ** (1 / self.inputs), 1)
        return self.centre + (u - self.centre) * shrink[:, None]
