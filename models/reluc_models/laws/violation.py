"""An envelope that tells the points in the regions from those outside them."""

import numpy as np

from reluc_models.builders import affine, min_affine
from reluc_models.envelope import Envelope
from reluc_models.laws.regions import BATCH_VALUES, TOUCHING, Regions, interior
from reluc_models.lp.problems import RowRange
from reluc_runtime.base.ragged import batches, owners
from reluc_runtime.base.types import Array

STEP_ACROSS = 1e-5  # How far beyond each facet to look for a dent or a hole.
SCATTERED_POINTS = 4096


def violation(regions: Regions) -> Envelope:
    """A function of x that is at most 0 in the regions, and positive outside.

    The min over the regions of each one's most violated row always is. If the union shows no dent or hole, then the
    max over its outer facets is too, and that is far smaller.
    """
    H = regions.H / regions.half_width
    h = regions.h + H @ regions.centre + 10 * TOUCHING  # A point on a shared facet must not fall between two regions.
    some_region_is_everything = (np.diff(regions.offsets) == 0).any()
    if some_region_is_everything:
        return _never_violated(regions.inputs)
    by_regions = min_affine(H, -h, groups=owners(regions.offsets))
    outer = _outer_rows(regions)
    by_hull = affine(H[outer], -h[outer]).max() if len(outer) else _never_violated(regions.inputs)

    scattered = np.random.default_rng(0).uniform(-1, 1, (SCATTERED_POINTS, regions.inputs))
    points = regions.to_x(np.vstack([_beyond_facets(regions), scattered]))
    is_in_dent = (by_hull(points) <= 0) & (by_regions(points) > STEP_ACROSS / 2)
    return by_regions if is_in_dent.any() else by_hull


def _never_violated(inputs: int) -> Envelope:
    return affine(np.zeros((1, inputs)), [-1.0])


def _outer_rows(regions: Regions) -> Array:
    """The rows that every region obeys, each once. They bound the regions' union if that is convex."""
    count = len(regions)
    rows = np.column_stack([regions.H, -regions.h])  # Over (u, 1).
    _, distinct = np.unique(rows.round(9) + 0.0, axis=0, return_index=True)  # Adding 0 turns -0 into 0.
    candidates = np.sort(distinct)

    # Most rows cut off some region's inside point, which is cheap to see.
    holds_inside = np.zeros(len(candidates), bool)
    for part in batches(len(candidates), BATCH_VALUES // count):
        tried = candidates[part]
        holds_inside[part] = (regions.H[tried] @ regions.inside.T).max(axis=1) <= regions.h[tried]
    candidates = candidates[holds_inside]

    # The rest take an LP on every region.
    holds = np.zeros(len(candidates), bool)
    for part in batches(len(candidates), BATCH_VALUES // 16 // count):
        tried = candidates[part]
        every_region = np.tile(np.arange(count), len(tried))
        excesses = regions.highest(rows[tried].repeat(count, axis=0), every_region).values
        holds[part] = (excesses.reshape(len(tried), count) <= 100 * TOUCHING).all(axis=1)
    return candidates[holds]


def _beyond_facets(regions: Regions) -> Array:
    """A point just across the middle of each facet.

    For each row, it is the point deepest in the region's other rows, within a thin slab just beyond that row.
    """
    count = len(regions.h)
    # After the regions' own rows come two for each slab: its far face, and its near one.
    slab_normals = np.stack([regions.H, -regions.H], axis=1).reshape(-1, regions.inputs)
    slab_limits = np.column_stack([regions.h + 1.01 * STEP_ACROSS, -regions.h - STEP_ACROSS])
    H = np.vstack([regions.H, slab_normals])
    h = np.append(regions.h, slab_limits)
    is_slab = np.arange(len(h)) >= count

    row = np.arange(count)
    start, stop = regions.rows_of(owners(regions.offsets))
    slab = count + 2 * row
    ranges: list[RowRange] = [(start, row), (row + 1, stop), (slab, slab + 2)]
    points, radii = interior(H, h, ranges, may_cross=is_slab)
    return points[radii > STEP_ACROSS]
