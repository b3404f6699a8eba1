"""A box of inputs: the domain on which a network or a bound holds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reluc_runtime.base.arguments import real
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array

SLACK = 1e-6
FAR_SIDE = 4096.0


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
    def of(domain: Any, inputs: int) -> "Box":
        """Read a user's `domain`: None for everywhere, (lo, hi), or "simplex"."""
        if domain is None:
            return Box(np.full(inputs, -np.inf), np.full(inputs, np.inf))
        if isinstance(domain, str) and domain in ("simplex", "strict simplex"):
            return Box(np.zeros(inputs), np.ones(inputs), simplex=True, strict=domain != "simplex")
        if isinstance(domain, Box) and len(domain.lo) == inputs:
            return domain
        try:
            lo, hi = (np.broadcast_to(real(side, "domain"), inputs).astype(np.float64) for side in domain)
        except (TypeError, ValueError):
            raise Error(
                f'domain must be "simplex" or (lo, hi), each a number or {inputs} numbers; got {show(domain)}'
            ) from None
        empty = ~((lo <= hi) & (lo < np.inf) & (hi > -np.inf))
        if empty.any():
            j = empty.argmax()
            raise Error(f"the domain is empty: input {j} has lo = {lo[j]:g} and hi = {hi[j]:g}")
        return Box(lo, hi)

    @property
    def everywhere(self) -> bool:
        return bool(np.isinf(self.lo).all() and np.isinf(self.hi).all())

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lo).all() and np.isfinite(self.hi).all())

    def contains(self, other: "Box") -> bool:
        return bool((self.lo <= other.lo).all() and (other.hi <= self.hi).all()) and other.simplex >= self.strict

    def permuted(self, order: Array) -> "Box":
        """The box with input `order[i]` as input i."""
        return replace(self, lo=self.lo[order], hi=self.hi[order])

    def within(self, reach: float) -> "Box":
        """A bounded stand-in: each open side is closed at about `reach`."""
        lo = np.where(np.isinf(self.lo), np.minimum(self.hi, 0) - reach, self.lo)
        hi = np.where(np.isinf(self.hi), np.maximum(self.lo, 0) + reach, self.hi)
        return Box(lo, hi, self.simplex)

    def around(self, reach: Any) -> "Box":
        """The part of the box within `reach` of its point nearest to 0."""
        nearest = np.zeros_like(self.lo).clip(self.lo, self.hi)
        return Box(np.maximum(self.lo, nearest - reach), np.minimum(self.hi, nearest + reach))

    def near_sides(self) -> "Box":
        """The box less its far sides. Measured from one of those, a small x would round away."""
        near = self.around(FAR_SIDE * abs(self.around(0.0).lo).clip(1))
        return Box(np.where(near.lo > self.lo, -np.inf, self.lo), np.where(near.hi < self.hi, np.inf, self.hi))

    def require(self, points: Array, first: int = 0) -> None:
        """Refuse points outside the box. `first` is the number of the first point."""
        lo, hi = self.lo - SLACK, self.hi + SLACK
        if points.dtype == np.float32:  # A corner of the box, rounded to float32, is still inside.
            lo, hi = np.minimum(lo, self.lo.astype(np.float32)), np.maximum(hi, self.hi.astype(np.float32))
        outside = (points < lo) | (points > hi)
        if outside.any():
            i, j = np.argwhere(outside)[0]
            raise Error(
                f"point {first + i} is outside the domain: input {j} is {points[i, j]:.10g}, not in "
                f"[{self.lo[j]:.10g}, {self.hi[j]:.10g}]. Compile with a wider domain, or none"
            )
        if self.strict and (off := abs(points.sum(axis=1, dtype=float) - 1) > SLACK * len(lo)).any():
            raise Error(
                f"point {first + off.argmax()} is outside the domain: the model was pruned for inputs that sum to 1"
            )

    def to_json(self) -> Any:
        if self.everywhere:
            return None
        if self.simplex:
            return "strict simplex" if self.strict else "simplex"
        return [[float(end) if np.isfinite(end) else None for end in side] for side in (self.lo, self.hi)]

    @staticmethod
    def from_json(data: Any, inputs: int) -> "Box":
        if isinstance(data, list):
            data = [[far if end is None else end for end in side] for side, far in zip(data, (-np.inf, np.inf))]
        return Box.of(data, inputs)


def common_domain(boxes: list[Box]) -> Box | None:
    """Where functions that hold only on these boxes all hold; None if there are no boxes."""
    if not boxes:
        return None
    meet = Box(np.max([box.lo for box in boxes], axis=0), np.min([box.hi for box in boxes], axis=0))
    for candidate in (*boxes, meet):
        if (candidate.lo <= candidate.hi).all() and all(
            box.contains(candidate) and candidate.strict >= box.strict for box in boxes
        ):
            return candidate
    raise Error("cannot combine functions that were pruned or exported for domains with no box in common")
