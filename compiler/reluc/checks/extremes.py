"""Where a file with a piece too many is furthest off: at corners of the domain, and at vertices of the source's cells.

A convex file less one piece of its source is convex. So on that piece's cell it is largest at a vertex.
"""

import numpy as np
from scipy.spatial import HalfspaceIntersection, QhullError

from reluc.checks.coordinates import coordinates
from reluc_models.ir.piece_groups import PieceGroups
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

MOST_VERTICES = 50_000  # For all the maxima together, by a rough forecast.
VERTICES_PER_INPUT = 4  # Each input multiplies the vertices of a piece by about this.
MOST_MAXIMA = 64


def corners(box: Box, slopes: list[Array], most: int) -> Array:
    """Every corner of a bounded box, if there are at most so many.

    If there are more, this gives those at which the first rows of each table of slopes are highest and lowest.
    """
    d = len(box.lo)
    if box.simplex:
        return np.eye(min(d, most), d)
    if 2**d <= most:
        is_high = (np.arange(2**d)[:, None] >> np.arange(d)) & 1 > 0  # Corner i is the binary digits of i.
    else:
        first = np.vstack([rows[: most // 2 // len(slopes)] for rows in slopes])
        is_high = np.vstack([first > 0, first < 0])
    return np.where(is_high, box.hi, box.lo)


def vertices(groups: PieceGroups) -> Array:
    """The vertices of the cells of the largest maxima, on a bounded domain. In many inputs there are too many."""
    inputs = len(groups.box.lo)
    sizes = np.diff(groups.offsets)
    forecast = sizes * float(VERTICES_PER_INPUT) ** min(inputs - 2, 32)
    largest = np.argsort(-sizes, kind="stable")
    largest = largest[forecast[largest] <= MOST_VERTICES][:MOST_MAXIMA]
    chosen = largest[forecast[largest].cumsum() <= MOST_VERTICES]
    found = [_of_one_max(groups.rows[groups.offsets[g] : groups.offsets[g + 1]], groups.box) for g in chosen]
    return np.vstack([np.zeros((0, inputs)), *found])


def _of_one_max(pieces: Array, box: Box) -> Array:
    """They are the vertices of the polytope of the (z, t) that lie above every piece, and below a lid."""
    basis, lo, hi = coordinates(box, reach=1.0)
    n = len(lo)
    centre = np.full(n, 1 / (n + 1)) if box.simplex else np.zeros(n)
    rows = pieces @ basis
    rows -= rows[(rows @ np.append(1.0, centre)).argmax()]  # So the max is 0 at the centre.
    rows /= abs(rows[:, 1:]).sum(axis=1).max()  # And below 1 throughout.
    if not (n and np.isfinite(rows).all()):
        return np.zeros((0, len(box.lo)))

    # Each halfspace is a row (normal, offset), for  normal @ (z, t) + offset <= 0.
    above_pieces = np.column_stack([rows[:, 1:], -np.ones(len(rows)), rows[:, 0]])
    lower_sides = np.column_stack([-np.eye(n, n + 1), lo])
    upper_sides = np.append(np.ones(n), [0.0, -1.0]) if box.simplex else np.column_stack([np.eye(n, n + 1), -hi])
    lid = np.append(np.zeros(n), [1.0, -2.0])
    halfspaces = np.vstack([above_pieces, lower_sides, upper_sides, lid])
    try:
        z = HalfspaceIntersection(halfspaces, np.append(centre, 1.0)).intersections[:, :-1]
    except QhullError:  # Too nearly flat for its arithmetic. The other points remain.
        z = np.zeros((0, n))
    return (basis[1:, 0] + z @ basis[1:, 1:].T).clip(box.lo, box.hi)
