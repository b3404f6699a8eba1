"""The bounded polytope on which a function is approximated."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from reluc_models import builders
from reluc_models.envelope import Envelope, align
from reluc_models.lp.polytopes import deepest, extents, unit_rows
from reluc_runtime.base.arguments import finite
from reluc_runtime.base.box import Box, Range
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.labels import by_name, labels_of
from reluc_runtime.base.types import Array, Names, Numbers

# As users give it: the sides of a box, or (H, h) for H @ x <= h, or a max of pieces that is <= 0 inside.
Polytope: TypeAlias = Sequence[Numbers | Range] | Mapping[str, Range] | Array | Envelope

LEAST_RADIUS = 1e-9  # A region with no larger ball in it has no interior.
SNAPPED_SHARES = (0, 0, 0.3, 0.7, 1)  # A sample draws one of these: the chance that each coordinate goes to -1 or 1.


@dataclass(frozen=True, eq=False)
class Region:
    """The polytope `normals @ u <= limits`, in coordinates u that map its bounding box to [-1, 1]^d."""

    box: Box  # Over the user's x.
    halfspaces: Array  # The user's own, as rows over (x, 1) that are <= 0 inside. A plain box has none.
    normals: Array  # Of length 1. The sides of the box come first.
    limits: Array
    centre: Array  # The centre of the largest ball inside.

    @staticmethod
    def of(domain: Polytope, names: Names = None) -> "Region":
        """Read a user's `domain`, whose labels are matched to the inputs' `names`."""
        box, H, h = _box_and_halfspaces(domain, names)
        if not box.bounded or (box.lo == box.hi).any():
            raise Error("the domain must be bounded, not empty, and have some width in every direction")
        d = len(box.lo)
        half_width = (box.hi - box.lo) / 2
        normals, limits = unit_rows(H * half_width, h - H @ (box.lo + half_width))
        limits = limits.clip(max=2.0 * d)  # A row that far out cuts nothing off the box, wherever it lies.
        normals = np.vstack([np.eye(d), -np.eye(d), normals])
        limits = np.append(np.ones(2 * d), limits)
        centre = _deepest_point(normals, limits) if len(H) else np.zeros(d)
        return Region(box, np.column_stack([H, -h]), normals, limits, centre)

    @property
    def inputs(self) -> int:
        return len(self.centre)

    @property
    def half_width(self) -> Array:
        """How far each x moves as its u moves by 1."""
        return (self.box.hi - self.box.lo) / 2

    @property
    def clearances(self) -> Array:
        """The distance from the centre to each side."""
        return self.limits - self.normals @ self.centre

    def to_x(self, u: Array) -> Array:
        """Points in the user's coordinates. Rounding never takes one out of the box."""
        return (self.box.lo + (u + 1) * self.half_width).clip(self.box.lo, self.box.hi)

    def outwardness(self, u: Array) -> Array:
        """How far out each point is: 0 at the centre, 1 on the boundary, and more outside."""
        return ((u - self.centre) @ self.normals.T / self.clearances).max(axis=1)

    def pulled_in(self, u: Array, margin: float | np.floating = 0.0) -> Array:
        """Points moved inside, at least `margin` of the way from the boundary to the centre."""
        u = u.clip(-1, 1)
        shrink = np.minimum(1, (1 - margin) / self.outwardness(u).clip(1e-300))
        return self._shrunk(u, shrink)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Points throughout the region, many on its boundary, where a convex function's gaps are largest."""
        u = rng.uniform(-1, 1, (count, self.inputs))
        is_snapped = rng.random(u.shape) < rng.choice(SNAPPED_SHARES, (count, 1))
        u = np.where(is_snapped, np.sign(u), u)
        # The points outside the polytope are pulled onto its boundary. Half of them go on to a depth uniform by volume.
        goes_on = (self.outwardness(u) > 1) & (rng.random(count) < 0.5)
        shrink = np.where(goes_on, rng.random(count) ** (1 / self.inputs), 1)
        return self._shrunk(self.pulled_in(u), shrink)

    def _shrunk(self, u: Array, factors: Array) -> Array:
        """Each point with its distance from the centre multiplied by its factor."""
        return self.centre + (u - self.centre) * factors[:, None]


def _box_and_halfspaces(domain: Polytope, names: Names) -> tuple[Box, Array, Array]:
    """The domain's bounding box, and the H and h of any halfspaces that it was given by."""
    if isinstance(domain, Envelope):
        domain = _halfspaces_of(align([builders.inputs(names), domain])[1] if names else domain)
    if (
        not isinstance(domain, tuple | list | np.ndarray | Mapping)
        or getattr(domain, "ndim", 1) == 0
        or not len(domain)
    ):
        raise Error(f"domain must be (lo, hi), a range for each input, or (H, h) for H @ x <= h; got {show(domain)}")
    if isinstance(domain, Mapping) or len(domain) != 2:
        return _plain_box(Box.of(domain, len(names or domain), names))
    if len(_shape(domain[0])) < 2:
        inputs = len(names) if names else max(math.prod(_shape(side)) for side in domain)
        return _plain_box(Box.of(domain, inputs, names or _side_names(domain[0])))

    H = finite(by_name(domain[0], names, len(names)) if names else domain[0], "H")
    h = finite(domain[1], "h")
    if H.ndim != 2 or h.shape != (len(H),):
        raise Error(f"H has shape {H.shape}, so h must have shape ({len(H)},); got {h.shape}")
    boxes = extents(H, h, offsets=np.array([0, len(h)]))
    return Box(boxes.lo[0], boxes.hi[0]), H, h


def _shape(numbers: object) -> tuple[int, ...]:
    """The shape of a user's numbers, before they are checked."""
    if isinstance(numbers, Mapping):
        return (len(numbers),)
    return tuple(numbers.shape) if hasattr(numbers, "shape") else np.array(numbers, object).shape


def _side_names(lo: object) -> list[str]:
    """The labels of one side, which the other must follow."""
    return [label for label in labels_of(lo) or [] if isinstance(label, str)]


def _plain_box(box: Box) -> tuple[Box, Array, Array]:
    return box, np.zeros((0, len(box.lo))), np.zeros(0)


def _halfspaces_of(f: Envelope) -> tuple[Array, Array]:
    """The H and h of `f(x) <= 0`, which is the epigraph `f(x) <= t` at t = 0. It keeps to f's own domain."""
    rows, limits = f.epigraph()
    if rows.shape[1] != f.inputs + 1:
        raise Error("as a domain, an envelope must be one max of affine pieces")
    return rows.toarray()[:, :-1], limits


def _deepest_point(normals: Array, limits: Array) -> Array:
    centres, radii = deepest(normals, limits, [(0, len(limits))], reach=1.0)
    if radii[0] < LEAST_RADIUS:
        raise Error("the domain has no interior; write the function in fewer inputs")
    return centres[0]
