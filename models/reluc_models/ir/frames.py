"""Each group of pieces in coordinates of its own, in which the user's units and offsets no longer show.

Which piece of a group is highest does not change if one affine function is subtracted from them all, if they are all
divided by one unit, or if an input is shifted or stretched. So an LP's tolerances mean the same for every model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from reluc_models.lp.problems import FAR
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import offsets_of, owners, ranks
from reluc_runtime.base.types import Array

MOST_SAMPLED = 65  # The pieces of a group from which its typical slopes are taken.
OUTSIZED = 1e5  # An LP may fail on a rival that is this much steeper or lower than a typical piece.
HUGE = 1e100  # Sides and pieces are cut off here, lest the solver overflow. A certificate uses the true ones.

_Measure: TypeAlias = Callable[[Array, Array, float], Array]  # `_typical_sizes` or `_largest_sizes`.


@dataclass(frozen=True, eq=False)
class Frames:
    """For each group, variables z with `x = centre + scales * z`, in which its slopes and their crossings are about 1.

    On the simplex z is all the inputs but the last, which is 1 less their sum.
    """

    box: Box
    slopes: Array  # Of each piece.
    bias: Array
    spreads: Array  # For each group, how far its pieces typically differ: at the centre, and in each slope.
    scales: Array  # (groups, variables), like the bounds on z below.
    lo: Array
    hi: Array

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(rows: Array, offsets: Array, box: Box, is_coarse: bool = False) -> "Frames":
        """For pieces over (1, x), in groups. Coarse frames go by the largest differences, and not the typical ones."""
        sampled, sample_offsets = _evenly_sampled(offsets)
        # This comes first, as a difference of close numbers is exact, and any later step would round them.
        rows = rows - _quantiles(rows[sampled], sample_offsets, 0.5)[owners(offsets)]
        on_domain = _on_simplex if box.simplex else _on_box
        frames = on_domain(rows, offsets, box, _largest_sizes if is_coarse else _typical_sizes)
        return replace(frames, slopes=_cut_off(frames.slopes), bias=_cut_off(frames.bias))

    @property
    def unit(self) -> Array:
        """For each group, what a height of 1 stands for."""
        return self.spreads[:, 0]

    @property
    def is_outsized(self) -> Array:
        """For each piece, whether it is far out of scale with its frame."""
        return np.maximum(abs(self.slopes).max(axis=1, initial=0), abs(self.bias)) > OUTSIZED

    def to_x(self, groups: Array, z: Array) -> Array:
        """Points of the domain, from the coordinates of each one's group."""
        if self.box.simplex:
            return np.column_stack([z, 1 - z.sum(axis=1)]).clip(0, 1)
        return (self.box.nearest + self.scales[groups] * z).clip(self.box.lo, self.box.hi)

    def to_z(self, groups: Array, x: Array) -> Array:
        if self.box.simplex:
            return x[:, :-1]
        return (x - self.box.nearest) / self.scales[groups]

    def heights(self, pieces: Array, z: Array) -> Array:
        """The value of `pieces[i]` at `z[i]`."""
        return self.bias[pieces] + np.einsum("nd,nd->n", self.slopes[pieces], z)


def _cut_off(values: Array) -> Array:
    return np.where(np.isnan(values), 0.0, values).clip(-HUGE, HUGE)


def _on_simplex(rows: Array, offsets: Array, box: Box, sizes_of: _Measure) -> Frames:
    group = owners(offsets)
    slopes = rows[:, 1:-1] - rows[:, -1:]
    bias = rows[:, 0] + rows[:, -1]
    steepness = sizes_of(abs(slopes).max(axis=1, keepdims=True, initial=0), offsets, 0.5)[:, 0]
    unit = np.where(steepness > 0, steepness, 1.0)
    ones = np.ones((len(unit), slopes.shape[1]))
    spreads = np.tile(unit[:, None], rows.shape[1])
    return Frames(box, slopes / unit[group, None], bias / unit[group], spreads, scales=ones, lo=0 * ones, hi=ones)


def _on_box(rows: Array, offsets: Array, box: Box, sizes_of: _Measure) -> Frames:
    """The centre is the box's point nearest to 0, where the pieces' values are least rounded."""
    group = owners(offsets)
    slopes = rows[:, 1:]
    bias = rows[:, 0] + slopes @ box.nearest
    bias -= np.maximum.reduceat(bias, offsets[:-1])[group]

    spreads = sizes_of(abs(slopes), offsets, 0.5)
    matters = spreads > 0
    unit = _unit(sizes_of(-bias[:, None], offsets, 0.25)[:, 0], spreads, box)

    scales = (unit[:, None] / np.where(matters, spreads, unit[:, None])).clip(1 / HUGE**3, HUGE**3)
    lo = np.where(np.isinf(box.lo), -FAR, (box.lo - box.nearest) / scales).clip(min=-HUGE)
    hi = np.where(np.isinf(box.hi), FAR, (box.hi - box.nearest) / scales).clip(max=HUGE)
    slopes = slopes / np.where(matters, spreads, 1)[group]
    return Frames(box, slopes, bias / unit[group], np.column_stack([unit, spreads]), scales, lo * matters, hi * matters)


def _unit(gap: Array, spreads: Array, box: Box) -> Array:
    """For each group, the `gap` between its higher pieces at the centre, unless the box is too small for them to cross.

    Pieces that all meet at the centre have no gap. Then only the closed sides give a size, and without any, all do.
    """

    def rise(distances: Array) -> Array:
        return (spreads * np.where(spreads > 0, distances, 0)).max(axis=1, initial=0)

    distances = abs(np.array([box.lo, box.hi]) - box.nearest)
    to_closed_side = np.where(np.isinf(distances), 0, distances).max(axis=0)
    unit = np.where(gap > 0, gap, rise(to_closed_side))
    whole_rise = rise(box.radius)
    unit = np.where(whole_rise > 0, np.minimum(unit, whole_rise), unit)
    return np.where((unit > 0) & np.isfinite(unit), unit, 1.0)


def _evenly_sampled(offsets: Array) -> tuple[Array, Array]:
    """Some entries of each group, and their own offsets."""
    sizes = np.diff(offsets)
    counts = sizes.clip(max=MOST_SAMPLED)
    places = ranks(counts) * sizes.repeat(counts) // counts.repeat(counts)
    return offsets[:-1].repeat(counts) + places, offsets_of(counts)


def _typical_sizes(sizes: Array, offsets: Array, share: float) -> Array:
    """For each group and column, a quantile of the sizes that are not 0. It is 0 only if they all are."""
    sampled, sample_offsets = _evenly_sampled(offsets)
    typical = _quantiles(np.where(sizes[sampled] > 0, sizes[sampled], np.nan), sample_offsets, share)
    return np.where(np.isnan(typical), _largest_sizes(sizes, offsets, share), typical)


def _largest_sizes(sizes: Array, offsets: Array, _share: float) -> Array:
    return np.maximum.reduceat(sizes, offsets[:-1])


def _sorted_in_groups(table: Array, offsets: Array) -> Array:
    """Each column, sorted within each group's rows."""
    if len(offsets) == 2:
        return np.sort(table, axis=0)
    by_value = table.argsort(axis=0)
    by_group = owners(offsets)[by_value].argsort(axis=0, kind="stable")
    return np.take_along_axis(table, np.take_along_axis(by_value, by_group, axis=0), axis=0)


def _quantiles(table: Array, offsets: Array, share: float) -> Array:
    """For each group and column, the entry that has this share of the others below it. NaNs do not count."""
    ordered = _sorted_in_groups(table, offsets)
    counts = np.add.reduceat(~np.isnan(table), offsets[:-1], dtype=np.int64)
    return np.take_along_axis(ordered, offsets[:-1, None] + (share * counts).astype(np.int64), axis=0)
