"""The points at which a model is checked against its envelope.

They are seeded, so a check always gives the same verdict. They come in sets, each of which fills one bounded box, and
each set is judged on its own scale.

Two pieces *tie* where they are equal, which is on the plane `bias + slopes @ x = 0` of their difference. The envelope
may have a kink there, so some points are put on such planes.
"""

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

MOST_VALUES = 1 << 20  # A set's points times the program's values. So a larger program gets fewer points.
FEWEST_POINTS = 16
MOST_POINTS = 512
FARTHEST_TIE = 1e12  # Pieces that tie further out than this stand for "never".
LEAST_REACH = 4.0  # How far the outer set of an open domain goes, however near the ties are.

RUNGS = 8.0 ** np.arange(10)  # The scales of the ladder: 1, 8, 64, and so on to about 1e8.
RUNG_POINTS = 64


def probes(program: Program, domain: Box, dtype: str) -> list[Array]:
    """Sets of points, each of shape (n, inputs), that `dtype` holds exactly.

    A bounded domain gets one set. An open one gets two: a set within about 1 of the origin, and an outer set that
    reaches past the typical tie.
    """
    rng = np.random.default_rng(0)
    affordable = MOST_VALUES // max(program.size, program.inputs)
    count = min(max(affordable, FEWEST_POINTS), MOST_POINTS)
    ties = _sample_ties(program, count, rng)
    boxes = [domain.within(1.0)]
    if not domain.bounded:
        boxes.append(domain.within(_reach_past(ties)))
    with np.errstate(over="ignore"):
        return [_rounded(_fill(box, count, ties, rng), dtype) for box in boxes]


def ladder(domain: Box, dtype: str) -> list[Array]:
    """A set of points at each scale from 1 up, as far as the domain goes. A nested max may change at any of them."""
    rng = np.random.default_rng(0)
    no_ties = np.zeros((0, 1 + len(domain.lo)))
    point_sets = []
    for reach in RUNGS:
        box = domain.around(reach)
        is_smaller = (box.lo > domain.lo).any() or (box.hi < domain.hi).any()
        if is_smaller:  # The whole domain is left to `probes`.
            point_sets.append(_rounded(_fill(box, RUNG_POINTS, no_ties, rng), dtype))
    return point_sets


def _rounded(points: Array, dtype: str) -> Array:
    """The points rounded to the model's type, so that it and the float64 envelope get the very same input."""
    return points.astype(dtype).astype(np.float64)


def _sample_ties(program: Program, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` planes, as rows (bias, slopes). Each is the difference of two neighbouring pieces of one max."""
    links = program.links
    is_piece_of_max = program.is_member & program.is_piece[links.source]
    same_max_as_next = links.target[:-1] == links.target[1:]
    starts_pair = is_piece_of_max[:-1] & is_piece_of_max[1:] & same_max_as_next
    first = starts_pair.nonzero()[0]  # The pairs are the links (first, first + 1).
    if len(first):
        first = rng.choice(first, count)
    planes = (program.leaf[links.source[first]] - program.leaf[links.source[first + 1]]).toarray()

    # A plane lies about |bias| / |slopes| from the origin. This also drops parallel pieces, which have no plane.
    largest_entry = abs(planes).max(axis=1, initial=0)
    largest_slope = abs(planes[:, 1:]).max(axis=1, initial=0)
    is_near = largest_slope * FARTHEST_TIE > largest_entry
    # Scaling a row leaves its plane where it is, and keeps the squares of its slopes from overflowing.
    return planes[is_near] / largest_entry[is_near, None]


def _reach_past(ties: Array) -> float:
    """Twice the median distance of the planes from the origin."""
    if not len(ties):
        return LEAST_REACH
    distances = abs(ties[:, 0]) / np.linalg.norm(ties[:, 1:], axis=1)
    return max(LEAST_REACH, 2 * np.median(distances))


def _fill(box: Box, count: int, ties: Array, rng: np.random.Generator) -> Array:
    """`count` points of a bounded box. The first quarter are corners, and up to a quarter, the last, lie on ties."""
    quarter = count // 4
    points = _in_simplex(len(box.lo), count, quarter, rng) if box.simplex else _in_box(box, count, quarter, rng)
    ties = ties[:quarter]
    if len(ties):
        points[-len(ties) :] = _projected(points[-len(ties) :], ties)

    # The projection may have left the domain.
    if not box.simplex:
        return points.clip(box.lo, box.hi)
    points = points.clip(box.lo + 1e-30, box.hi)  # Not quite to 0, so that no point sums to 0.
    return points / points.sum(axis=1, keepdims=True)


def _in_box(box: Box, count: int, corners: int, rng: np.random.Generator) -> Array:
    """So many corners; then the lowest corner, the centre and the highest corner; then uniform points."""
    d = len(box.lo)
    shares = rng.random((count, d))  # How far each input is along the way from lo to hi.
    if 2**d <= corners:
        # There is room for them all. Corner i is the binary digits of i: (0, 0), (1, 0), (0, 1), (1, 1).
        shares[:corners] = (np.arange(corners)[:, None] >> np.arange(d)) & 1
    else:
        shares[:corners] = shares[:corners].round()
    shares[corners] = 0.0
    shares[corners + 1] = 0.5
    shares[corners + 2] = 1.0
    return box.lo * (1 - shares) + box.hi * shares


def _in_simplex(d: int, count: int, corners: int, rng: np.random.Generator) -> Array:
    """So many corners, and then uniform points. At a corner one input is 1 and the others are 0."""
    points = rng.dirichlet(np.ones(d), count)
    # With room for all d corners this takes each of them, some more than once. Otherwise it takes distinct ones.
    input_at_one = rng.permutation(max(d, corners))[:corners] % d
    points[:corners] = 0.0
    points[np.arange(corners), input_at_one] = 1.0
    return points


def _projected(points: Array, planes: Array) -> Array:
    """Point i moved to the nearest point of plane i: x - slopes * (bias + slopes @ x) / |slopes|^2."""
    bias = planes[:, 0]
    slopes = planes[:, 1:]
    height = bias + (slopes * points).sum(axis=1)
    step = height / (slopes**2).sum(axis=1)
    return points - step[:, None] * slopes
