"""Questions about polytopes `H @ x <= h`, answered by LPs for many polytopes at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc_models.lp.problems import FAR, RowRange, maximise, ranges_of
from reluc_runtime.base.types import Array


class Extents(NamedTuple):
    """The bounding box of each polytope. A side is infinite where it is open; an empty one has lo = inf, hi = -inf."""

    lo: Array
    hi: Array


def unit_rows(H: Array, h: Array) -> tuple[Array, Array]:
    """The same halfspaces with normals of length 1. A row without a normal stays true or false."""
    lengths = np.linalg.norm(H, axis=1)
    has_normal = lengths > 0
    normals = H / np.where(has_normal, lengths, 1)[:, None]
    verdicts = np.where(h < 0, -1.0, 1.0)  # 0 <= -1 is clearly false, and 0 <= 1 clearly true.
    return normals, np.where(has_normal, h / lengths.clip(1e-300), verdicts)


def extents(H: Array, h: Array, offsets: Array) -> Extents:
    """The bounding boxes of the polytopes. Polytope i has the rows `offsets[i]:offsets[i + 1]`."""
    d = H.shape[1]
    count = len(offsets) - 1
    # Each side of each box is an LP: how far does the polytope reach in that direction?
    directions = np.tile(np.vstack([-np.eye(d), np.eye(d)]), (count, 1))
    ranges = [(offsets[:-1].repeat(2 * d), offsets[1:].repeat(2 * d))]
    reaches = np.full(len(directions), np.inf)

    # The solver needs a box of its own. What reaches the edge of the first may still end inside the second.
    asked = np.arange(len(directions))
    usual_scale = _axis_scales(*unit_rows(H, h))
    for scale in (usual_scale, FAR * usual_scale):
        found = maximise(directions[asked], *unit_rows(H * scale, h), ranges_of(asked, ranges), -FAR, FAR)
        is_feasible = found.values > -np.inf
        is_edge = found.rows < 0
        presses_on_edge = is_feasible & (is_edge & (found.multipliers > 1e-12)).any(axis=1)
        is_settled = ~presses_on_edge & ~np.isnan(found.values)
        unit = abs(directions[asked]) @ scale
        reaches[asked[is_settled]] = (found.values * unit)[is_settled]
        asked = asked[~is_settled]
    sides = reaches.reshape(count, 2, d)
    return Extents(lo=-sides[:, 0], hi=sides[:, 1])


def _axis_scales(normals: Array, limits: Array) -> Array:
    """How far from 0 the halfspaces' boundaries typically cut each axis."""
    if not len(limits):
        return np.ones(normals.shape[1])
    slopes = abs(normals)
    distances = abs(limits)[:, None]
    # A boundary that runs along the axis or through 0, to within rounding, tells nothing.
    tells_nothing = (slopes < 1e-13) | (distances <= 1e-14 * distances.max())
    cuts = np.ma.masked_where(tells_nothing, distances / slopes.clip(1e-13))
    return np.ma.median(cuts, axis=0).filled(1.0)


def deepest(H: Array, h: Array, ranges: Sequence[RowRange], reach: float) -> tuple[Array, Array]:
    """The centre and the radius of the largest ball in each polytope. A radius is at most 1, and negative if empty.

    Normals have length 1. The centre is sought within `reach` of 0 on every axis.
    """
    d = H.shape[1]
    first_starts, _ = ranges[0]
    # The LP is over (centre, radius): maximise the radius, subject to H @ centre + radius <= h.
    objectives = np.zeros((np.size(first_starts), d + 1))
    objectives[:, -1] = 1
    G = np.column_stack([H, np.ones(len(h))])
    hi = np.append(np.full(d, reach), 1.0)
    solutions = maximise(objectives, G, h, ranges, -hi, hi)
    return solutions.points[:, :-1], solutions.values
