"""Walking along line segments, from one region into the next. That shows how inexact a law is, and where it jumps."""

from dataclasses import dataclass

import numpy as np

from reluc_models.laws.margins import EXACT, SOLVED, Inexact, at, with_one
from reluc_models.laws.regions import Regions
from reluc_runtime.base.ragged import offsets_of, owners
from reluc_runtime.base.types import Array

SAFETY = 4.0  # The margins are this many times the mismatch that was seen, as most facets were not.
OUTLIERS = 0.02  # So many of the crossings may be worse. They may have stepped over a region that was left out.
CLEAR = 10.0  # A jump of so many times the widest margin of any law is no rounding.


@dataclass(frozen=True, eq=False)
class Crossings:
    """Points at which a segment enters the region `after`, coming from the region `before`."""

    regions: Regions
    tolerance: float
    before: Array
    after: Array
    points: Array
    is_clean: Array  # Whether the segment runs through both cores. In a thin or sharp part, rounding can do anything.

    @staticmethod
    def along(regions: Regions, starts: Array, ends: Array, tolerance: float) -> "Crossings":
        stays = [_stays(regions, start, end) for start, end in zip(starts, ends)]
        region, entries, middles = (np.concatenate(parts) for parts in zip(*stays))
        is_in_core = regions.outside(region, middles, tolerance, 1.0) <= 0
        segment = owners(offsets_of([len(visited) for visited, _, _ in stays]))
        first = np.flatnonzero(segment[:-1] == segment[1:])
        is_clean = is_in_core[first] & is_in_core[first + 1]
        return Crossings(regions, tolerance, region[first], region[first + 1], entries[first + 1], is_clean)

    def share(self, laws: Inexact) -> float:
        """The share by which the numbers seem to be off, up to the tolerance."""
        is_rounding = self.is_clean & ~self._clash(laws, self.tolerance)
        if not self._clash(laws, EXACT)[is_rounding].any():
            return EXACT
        share = SOLVED
        while share < self.tolerance and self._clash(laws, share / SAFETY)[is_rounding].mean() > OUTLIERS:
            share *= 2
        return min(share, self.tolerance)

    def has_clear_jump(self, laws: Inexact) -> bool:
        """Whether a jump is too large to be the work of a steep law, in a region that rounding has squeezed out."""
        widest = at(laws.margins(self.tolerance).max(axis=0), abs(self.points))
        return bool((self.is_clean & self._touch(self.tolerance) & (self._jumps(laws) > CLEAR * widest)).any())

    def fault(self, laws: Inexact, name: str) -> str | None:
        """What is wrong with the output of this name at these crossings, if anything is."""
        touch = self._touch(self.tolerance)
        margins = self._margins(laws, self.tolerance)
        jumps = self._jumps(laws)
        is_jump = touch & (jumps > margins)
        if is_jump.any():
            severity = np.where(is_jump, jumps / margins.clip(np.finfo(float).tiny ** 0.5), 0)
            i = int(np.lexsort((severity, is_jump & self.is_clean))[-1])
            return self._jump_text(i, name, jumps[i], self.tolerance * severity[i])
        if not touch.all():
            i = int(touch.argmin())
            return f"no max of mins of the laws gives {name}: the regions have a hole or a dent {self._place(i)}"
        return None

    def _jump_text(self, i: int, name: str, jump: float, share: float) -> str:
        overlap = self.regions.outside(self.before, self.points, self.tolerance, 1.0)[i] < 0
        if overlap:
            return f"no envelope equals {name}: regions overlap, and it differs by {jump:.6g} {self._place(i)}"
        text = f"the law is discontinuous, so no envelope equals it: {name} jumps by {jump:.6g} {self._place(i)}"
        if share < 1e-3:
            return f"{text}. That is {share:.1g} of its terms there, and the tolerance is {self.tolerance:g}"
        return text

    def _place(self, i: int) -> str:
        first, second = sorted(self.regions.numbers[[self.before[i], self.after[i]]])
        return f"between regions {first} and {second}, at x = {self.regions.frame.show(self.points[i])}"

    def _clash(self, laws: Inexact, share: float) -> Array:
        """Whether the regions meet, with laws that differ by more than their margins. A gap between them is no harm."""
        return self._touch(share) & (self._jumps(laws) > self._margins(laws, share))

    def _touch(self, share: float) -> Array:
        return self.regions.outside(self.before, self.points, share, -2.0) <= 0

    def _jumps(self, laws: Inexact) -> Array:
        return abs(at(laws.rows[self.before] - laws.rows[self.after], self.points))

    def _margins(self, laws: Inexact, share: float) -> Array:
        margins = laws.margins(share)
        return at(margins[self.before] + margins[self.after], abs(self.points))


def _stays(regions: Regions, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """The regions that a segment runs through, in order; where it enters each; and the middle of its stay."""
    # The segment is `origin + s * step`. Measuring from its line's point nearest to 0 keeps the digits there.
    step = end - start
    origin = start
    nearest = 0.0
    for _ in range(2):  # From very far away, the first move misses by its own rounding.
        move = np.clip(-(origin @ step) / max(step @ step, np.finfo(float).tiny), -nearest, 1 - nearest)
        origin = origin + move * step
        nearest += move
    heights = regions.facets.rows @ with_one(origin)
    rates = regions.facets.rows[:, :-1] @ step
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        zeros = -heights / rates
    entries = np.where(rates < 0, zeros, np.where((rates == 0) & (heights > 0), np.inf, -np.inf))
    exits = np.where(rates > 0, zeros, np.inf)
    entry = np.maximum.reduceat(entries, regions.offsets[:-1]).clip(-nearest)
    exit = np.minimum.reduceat(exits, regions.offsets[:-1]).clip(max=1 - nearest)

    visited = np.flatnonzero(entry < exit)
    visited = visited[np.lexsort((exit[visited], entry[visited]))]
    middle = (entry[visited] + exit[visited]) / 2
    return visited, origin + entry[visited, None] * step, origin + middle[:, None] * step
