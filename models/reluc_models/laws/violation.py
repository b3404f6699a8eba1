"""An envelope that tells the points in the regions from those outside them."""

from dataclasses import replace

import numpy as np

from reluc_models.builders import affine, min_affine
from reluc_models.envelope import Envelope
from reluc_models.laws.cells import Cells, split, split_points
from reluc_models.laws.margins import SOLVED, at
from reluc_models.laws.output import BATCH_LPS, BATCH_VALUES, representatives
from reluc_models.laws.regions import Regions
from reluc_runtime.base.ragged import batches, owners, spans
from reluc_runtime.base.types import Array

ROOM = 4.0  # A facet gives way by so many margins, so that a point on it falls into no gap.
STEP_ACROSS = 1e-5  # How far beyond each facet to look for a dent or a hole, as a share of its distance from 0.
SCATTERED_POINTS = 4096


def violation(regions: Regions, share: float) -> Envelope:
    """A function of x that is at most 0 in the regions, and positive outside. Their numbers are off by `share`.

    The min over the regions of each one's most violated row always is. If the union shows no dent or hole, then the
    max over its outer facets is too, and that is far smaller.
    """
    share = max(share, SOLVED)
    cores = regions.cores(share)
    balls = cores.balls()
    rows = regions.facets.rows
    margins = regions.facets.margins(share)
    region = owners(regions.offsets)

    # A facet's scale is taken where it is nearest to its region's deep point.
    inside = balls.points[region]
    feet = abs(inside - at(rows, inside)[:, None] * rows[:, :-1])
    room = ROOM * at(margins, feet)
    steps = np.maximum(STEP_ACROSS * (np.vecdot(abs(rows[:, :-1]), feet) + 1), 10 * room)
    slopes = rows[:, :-1] / regions.frame.unit
    intercepts = rows[:, -1].clip(-regions.reach * 1e10) - room - slopes @ regions.frame.centre

    by_regions = min_affine(slopes, intercepts, groups=region)
    outer = _outer_rows(rows, margins, cores[~balls.is_empty], balls.points[~balls.is_empty])
    by_hull = affine(slopes[outer], intercepts[outer]).max() if len(outer) else _never_violated(regions.inputs)

    beyond, is_found = _beyond_facets(regions, cores, steps)
    box = regions.lo.min(axis=0).clip(-regions.reach), regions.hi.max(axis=0).clip(max=regions.reach)
    scattered = np.random.default_rng(0).uniform(*box, (SCATTERED_POINTS, regions.inputs))
    points = regions.frame.to_x(np.vstack([beyond[is_found], scattered]))
    least = np.append(steps[is_found] / 2, ROOM * at(margins.max(axis=0), abs(scattered)))
    is_in_dent = (by_hull(points) <= 0) & (by_regions(points) > least)
    return by_regions if is_in_dent.any() else by_hull


def _never_violated(inputs: int) -> Envelope:
    return affine(np.zeros((1, inputs)), [-1.0])


def _outer_rows(rows: Array, margins: Array, cores: Cells, inside: Array) -> Array:
    """The rows that every region obeys, each once. They bound the regions' union if that is convex."""
    clearances = split(-rows, ROOM * margins)
    candidates = np.unique(representatives(rows, margins))
    candidates = candidates[rows[candidates, :-1].any(axis=1)]

    # Most rows cut off some region's deep point, which is cheap to see.
    holds_inside = np.zeros(len(candidates), bool)
    points = split_points(inside)
    for part in batches(len(candidates), BATCH_VALUES // len(cores)):
        holds_inside[part] = (clearances[candidates[part]] @ points.T).min(axis=1) >= 0
    candidates = candidates[holds_inside]

    # The rest take an LP on every region.
    holds = np.zeros(len(candidates), bool)
    for part in batches(len(candidates), BATCH_LPS // len(cores)):
        tried = candidates[part]
        every_core = np.tile(np.arange(len(cores)), len(tried))
        is_crossed = cores.dips(clearances[tried].repeat(len(cores), axis=0), every_core).depths > 0
        holds[part] = ~is_crossed.reshape(len(tried), -1).any(axis=1)
    return candidates[holds]


def _beyond_facets(regions: Regions, cores: Cells, steps: Array) -> tuple[Array, Array]:
    """A point just across the middle of each facet, and whether the facet has a middle.

    The region's other rows are flattened onto the facet. A point deep in them then lies over the facet's interior.
    """
    rows = regions.facets.rows
    region = owners(regions.offsets)
    sizes = np.diff(regions.offsets)[region]
    points = np.zeros((len(rows), regions.inputs))
    is_found = np.zeros(len(rows), bool)
    no_facets = replace(cores, facets=cores.facets[:0], facet_offsets=np.zeros_like(cores.facet_offsets))
    for part in batches(len(rows), BATCH_LPS // sizes.max()):
        facet = np.arange(len(rows))[part].repeat(sizes[part])
        other = spans(regions.offsets[region[part]], sizes[part])
        is_other = other != facet
        facet = facet[is_other]
        other = other[is_other]
        flattened = rows[other] - np.vecdot(rows[other, :-1], rows[facet, :-1])[:, None] * rows[facet]
        balls = no_facets[region[part]].cut(split(flattened, np.zeros_like(flattened)), sizes[part] - 1).balls()
        heights = at(rows[part], balls.points)
        points[part] = balls.points + (steps[part] - heights)[:, None] * rows[part, :-1]
        is_found[part] = ~balls.is_empty & rows[part, :-1].any(axis=1)
    return points, is_found
