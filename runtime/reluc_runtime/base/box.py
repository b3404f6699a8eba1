"""A box of inputs: the domain on which a network or a bound holds."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, Union

import numpy as np
from numpy.typing import DTypeLike

from reluc_runtime.base.errors import Error, point_error
from reluc_runtime.base.fence import Fence
from reluc_runtime.base.sides import read_sides
from reluc_runtime.base.types import Array, HasArray, Numbers

SLACK = 1e-6  # How far outside its domain a point may lie, as a share of the domain's size.
SLACK_WITHOUT_SIZE = 1e-12  # For [0, inf), which has no size: enough for a 0 that was computed with rounding.
SIDE_ROUNDING = 4 * np.finfo(np.float64).eps
MOST_ROUNDING = 1e-3  # How far a side gives way for float32 points, as a share of the box's width.
FAR_SIDE = 4096.0

# As users give it. sides.py has the table.
Range: TypeAlias = Sequence[float | None]
Domain: TypeAlias = Union[
    "Box", Literal["simplex"], Sequence[Numbers | Range | None], Mapping[str, Range], HasArray, None
]
BoxJson: TypeAlias = str | list[list[float | None]] | None


@dataclass(frozen=True, eq=False)
class Box:
    """The points with lo <= x <= hi; a side may be infinite.

    With `simplex`, only those that sum to 1 matter; with `strict` too, a function holds on no others.
    """

    lo: Array
    hi: Array
    simplex: bool = False
    strict: bool = False

    @staticmethod
    def of(domain: Domain | str, inputs: int, names: Sequence[str] | None = None) -> "Box":
        """Read a user's `domain`: None for everywhere, "simplex", or its sides, which may go by the inputs' `names`."""
        if domain is None:
            return Box(np.full(inputs, -np.inf), np.full(inputs, np.inf))
        if isinstance(domain, str) and domain in ("simplex", "strict simplex"):
            return Box(np.zeros(inputs), np.ones(inputs), simplex=True, strict=domain != "simplex")
        if isinstance(domain, Box) and len(domain.lo) == inputs:
            return domain
        lo, hi = read_sides(domain, inputs, names)
        empty = ~((lo <= hi) & (lo < np.inf) & (hi > -np.inf))
        if empty.any():
            j = empty.argmax()
            raise Error(f"the domain is empty: input {j} has lo = {lo[j]:g} and hi = {hi[j]:g}")
        return Box(lo, hi)

    def __reduce__(self) -> tuple[type["Box"], tuple[Array, Array, bool, bool]]:
        return Box, (self.lo, self.hi, self.simplex, self.strict)  # Without what is cached.

    @functools.cached_property
    def everywhere(self) -> bool:
        return bool(np.isinf(self.lo).all() and np.isinf(self.hi).all())

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lo).all() and np.isfinite(self.hi).all())

    @property
    def empty(self) -> bool:
        return bool((self.lo > self.hi).any())

    @property
    def nearest(self) -> Array:
        """The box's point that is nearest to 0."""
        return np.zeros_like(self.lo).clip(self.lo, self.hi)

    @property
    def radius(self) -> Array:
        """For each input, how far the further side is from the point nearest to 0."""
        return np.maximum(self.hi - self.nearest, self.nearest - self.lo)

    @property
    def largest_side(self) -> Array:
        """For each input, the larger of |lo| and |hi|, leaving out an open side."""
        sides = abs(np.array([self.lo, self.hi]))
        return np.where(np.isfinite(sides), sides, 0).max(axis=0)

    def contains(self, other: "Box") -> bool:
        """Whether a function that holds on this box holds on the other."""
        if self.strict and not other.simplex:
            return False
        return bool((self.lo <= other.lo).all() and (other.hi <= self.hi).all())

    def permuted(self, order: Array) -> "Box":
        """The box with input `order[i]` as input i."""
        return replace(self, lo=self.lo[order], hi=self.hi[order])

    def within(self, reach: float) -> "Box":
        """A bounded stand-in: each open side is closed at about `reach`."""
        lo = np.where(np.isinf(self.lo), np.minimum(self.hi, 0) - reach, self.lo)
        hi = np.where(np.isinf(self.hi), np.maximum(self.lo, 0) + reach, self.hi)
        return Box(lo, hi, self.simplex)

    def around(self, reach: float | Array) -> "Box":
        """The part of the box within `reach` of its point nearest to 0."""
        return Box(np.maximum(self.lo, self.nearest - reach), np.minimum(self.hi, self.nearest + reach))

    def near_sides(self) -> "Box":
        """The box with its very distant sides left open.

        Carrying x as relu(x - lo) loses digits when lo is far larger than x. So a distant bound counts as no bound.
        """
        near = self.around(FAR_SIDE * abs(self.nearest).clip(1))
        lo = np.where(self.lo < near.lo, -np.inf, self.lo)
        hi = np.where(self.hi > near.hi, np.inf, self.hi)
        return Box(lo, hi)

    def with_slack(self, dtype: DTypeLike) -> "Box":
        """The sides moved out by their slack, and rounded to this type.

        domain          with slack
        [0, 1]          [-1e-6, 1 + 1e-6]
        [0, 1e-9]       [-1e-15, 1e-9 + 1e-15]
        [0, 1e9]        [-1e-6, 1e9 + 1e3]
        [1e6, 1e6 + 1]  [1e6 - 1e-6, 1e6 + 1 + 1e-6]
        [0, inf)        [-1e-12, inf)
        """
        with np.errstate(over="ignore"):
            width = self.hi - self.lo
            lo = self.lo - _slack(self.lo, width)
            hi = self.hi + _slack(self.hi, width)
            if np.dtype(dtype) == np.float32:  # Rounding keeps order, so a corner that is rounded stays inside.
                lo = lo.astype(np.float32).astype(np.float64)
                hi = hi.astype(np.float32).astype(np.float64)
        return replace(self, lo=lo, hi=hi)

    def accepted(self, dtype: DTypeLike) -> "Box":
        """The sides within which a point of this type is accepted. The type holds them exactly.

        A corner may have moved out when it was rounded to float32. The sides give way for that, unless the box is too
        narrow for float32 to tell where it is.
        """
        exact = self.with_slack(np.float64)
        if np.dtype(dtype) != np.float32:
            return exact
        rounded = self.with_slack(np.float32)
        most = MOST_ROUNDING * self.hi - MOST_ROUNDING * self.lo  # The width itself could overflow.
        next_above = np.nextafter(rounded.lo.astype(np.float32), np.inf)
        next_below = np.nextafter(rounded.hi.astype(np.float32), -np.inf)
        lo = np.where(rounded.lo < exact.lo - most, next_above, rounded.lo)
        hi = np.where(rounded.hi > exact.hi + most, next_below, rounded.hi)
        return replace(self, lo=lo, hi=hi)

    @property
    def sum_slack(self) -> float:
        """How far from 1 the inputs of a point on the simplex may sum to."""
        return SLACK * len(self.lo)

    @functools.cached_property
    def _fences(self) -> dict[np.dtype, Fence]:
        """The accepted sides, for each type of points that has come."""
        return {}

    def require(self, points: Array, first: int = 0) -> None:
        """Refuse one point, or (n, inputs) points, outside the box. `first` is the number of the first point."""
        fence = self._fences.get(points.dtype)
        if fence is None:
            accepted = self.accepted(points.dtype)
            fence = self._fences[points.dtype] = Fence(accepted.lo, accepted.hi, points.dtype)
        if not fence.holds(points):
            self._refuse_crossing(fence, np.atleast_2d(points), first)
        if self.strict:
            self.require_sum(points, first)

    def _refuse_crossing(self, fence: Fence, points: Array, first: int) -> None:
        """A NaN is not between the sides, but nor is it past one."""
        is_past = (points < fence.lo) | (points > fence.hi)
        if is_past.any():
            i, j = np.argwhere(is_past)[0]
            raise point_error(
                first + i,
                f" is outside the domain: input {j} is {points[i, j]:.10g}, not in "
                f"[{self.lo[j]:.10g}, {self.hi[j]:.10g}]. Compile or prune the source with a wider domain, or none",
            )

    def require_sum(self, points: Array, first: int = 0) -> None:
        """The part of `require` that only the strict simplex has."""
        off = abs(points.dot(self._ones) - 1) > self.sum_slack
        if np.count_nonzero(off):
            words = " is outside the domain: the model was pruned for inputs that sum to 1"
            raise point_error(first + off.argmax(), words)

    @functools.cached_property
    def _ones(self) -> Array:
        """A product with these is the quickest sum along short rows."""
        return np.ones(len(self.lo))

    def to_json(self) -> BoxJson:
        """None for everywhere, a word for the simplex, or [lo, hi] with None for an open side."""
        if self.everywhere:
            return None
        if self.simplex:
            return "strict simplex" if self.strict else "simplex"
        return [[float(end) if np.isfinite(end) else None for end in side] for side in (self.lo, self.hi)]

    @staticmethod
    def from_json(data: BoxJson, inputs: int) -> "Box":
        if not isinstance(data, list):
            return Box.of(data, inputs)
        sides = [[far if end is None else end for end in side] for side, far in zip(data, (-np.inf, np.inf))]
        return Box.of(tuple(sides), inputs)


def _slack(side: Array, width: Array) -> Array:
    """How far past `side` a point may lie. The other side can shrink that, but a distant one does not widen it."""
    size = abs(side)
    scale = np.where(np.isfinite(width), np.minimum(width, size.clip(min=1)), size.clip(max=1))
    slack = SLACK * scale + SIDE_ROUNDING * size
    return np.where(slack > 0, slack, SLACK_WITHOUT_SIZE)


def intersection(boxes: Sequence[Box]) -> Box:
    """The points within all the boxes' sides. It may be empty."""
    return Box(np.max([box.lo for box in boxes], axis=0), np.min([box.hi for box in boxes], axis=0))


def common_domain(boxes: Sequence[Box]) -> Box:
    """Where functions that hold only on these boxes all hold."""
    strict = any(box.strict for box in boxes)
    # One of the boxes themselves is tried first, as an intersection forgets a simplex.
    for candidate in (*boxes, intersection(boxes)):
        if candidate.strict == strict and not candidate.empty and all(box.contains(candidate) for box in boxes):
            return candidate
    raise Error("cannot combine functions that were pruned or exported for domains with no box in common")
