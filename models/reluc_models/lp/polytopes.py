"""The one LP routine, and the questions about polytopes that it answers."""

from typing import Any

import numpy as np

from reluc_models.lp.problems import FAR, maximise
from reluc_runtime.base.types import Array


def unit_rows(H: Array, h: Array) -> tuple[Array, Array]:
    """The same halfspaces with normals of length 1. A row without a normal stays true or false."""
    lengths = np.linalg.norm(H, axis=1)
    return H / np.where(lengths > 0, lengths, 1)[:, None], np.where(
        lengths > 0, h / lengths.clip(1e-300), 1 - 2.0 * (h < 0)
    )


def _axis_scales(H: Array, h: Array) -> Array:
    """Where the halfspaces' boundaries typically cut each axis. Entries that are only rounding do not count."""
    H, h = abs(H), abs(h)[:, None]
    cuts = np.ma.masked_where((H < 1e-13) | (h <= 1e-14 * h.max(initial=0)), h / H.clip(1e-13))
    return np.ma.median(cuts, axis=0).filled(1.0) if len(h) else np.ones(H.shape[1])


def extents(H: Array, h: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """The bounding box of each polytope `H @ x <= h` over the rows `offsets[i]:offsets[i + 1]`, and the 2d points
    at which it touches that box.

    A side is infinite where the polytope is open, and its point is NaN. An empty one has lo = inf and hi = -inf.
    """
    scales, d, count = _axis_scales(*unit_rows(H, h)), H.shape[1], len(offsets) - 1
    C, ranges = (
        np.tile(np.vstack([-np.eye(d), np.eye(d)]), (count, 1)),
        np.repeat([offsets[:-1], offsets[1:]], 2 * d, axis=1),
    )
    values, points, asked = np.full(len(C), np.inf), np.full(C.shape, np.nan), np.arange(len(C))
    for scale in (scales, FAR * scales):  # What reaches the edge of the first box may still end inside the second.
        found = maximise(C[asked], *unit_rows(H * scale, h), ranges[:, asked], -FAR, FAR)
        open_ = ((found.rows < 0) & (found.multipliers > 1e-12)).any(axis=1) & (found.values > -np.inf)
        closed = ~open_ & ~np.isnan(found.values)
        values[asked[closed]] = (found.values * (abs(C[asked]) @ scale))[closed]
        touching = closed & (found.values > -np.inf) & (found.rows >= 0).all(axis=1)
        points[asked[touching]], asked = found.points[touching] * scale, asked[~closed]
    sides = values.reshape(count, 2, d)
    return -sides[:, 0], sides[:, 1], points.reshape(count, 2 * d, d)


def deepest(H: Array, h: Array, ranges: Any, lo: Any, hi: Any, flat: Any = False) -> tuple[Array, Array]:
    """The centre and radius, at most 1, of the largest ball in each polytope. The ball may cross the `flat` rows.

    Normals have length 1. The radius is negative where the polytope is empty.
    """
    count, d = np.size(ranges[0]), H.shape[1]
    G = np.column_stack([H, np.ones(len(h)) - flat])
    box = np.append(np.broadcast_to(lo, d), -1.0), np.append(np.broadcast_to(hi, d), 1.0)
    solutions = maximise(np.tile(np.eye(1, d + 1, d), (count, 1)), G, h, ranges, *box)
    return solutions.points[:, :-1], solutions.values
