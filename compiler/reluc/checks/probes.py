"""The points at which a network or a file is tried against its envelope. They are seeded.

Two pieces *tie* where they are equal, which is on the plane `bias + slopes @ x = 0` of their difference. The envelope
may have a kink there. So the ties tell where its detail is, in whatever units each input has, and some points are put
on them.
"""

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

MOST_VALUES = 1 << 19  # A set's points times the program's values. So a larger program gets fewer points.
FEWEST_POINTS = 16
MOST_POINTS = 256
TIES = 256
FARTHEST_TIE = 1e12  # Pieces that tie further out than this stand for "never". Nearer in than 1 over it, they tie at 0.
# Ties through 0 look the same at every scale. A domain gives them a scale, but one as wide as 1e20 stands for "any".
WIDEST_UNCUT = 1e5
FAR = 2.0**24  # The far points reach so many times further than the natural box.


def natural_box(program: Program, domain: Box) -> Box:
    """The part of the domain in which the envelope has its detail: out to twice where the typical tie cuts each axis.

    It is measured from the domain's point nearest to 0. An input that no tie cuts gets its range, if it has one, or 1.
    """
    if domain.simplex:
        return domain
    ties = _sample_ties(program, TIES, np.random.default_rng(0))
    heights = abs(ties[:, 0] + ties[:, 1:] @ domain.nearest)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        cuts = heights[:, None] / abs(ties[:, 1:])
    is_cut = np.isfinite(cuts) & (cuts > 1 / FARTHEST_TIE)
    ordered = np.sort(np.vstack([np.where(is_cut, cuts, np.inf), np.full(program.inputs, np.inf)]), axis=0)
    typical = ordered[is_cut.sum(axis=0) // 2, np.arange(program.inputs)]
    is_bounded = np.isfinite(domain.lo) & np.isfinite(domain.hi)
    reach = np.where(is_cut.any(axis=0), 2 * typical, np.where(is_bounded, WIDEST_UNCUT, 1.0))
    # Far from 0, a narrower box than this would be lost in the rounding of its own sides.
    return domain.around(np.maximum(reach, 1e-3 * abs(domain.nearest)))


def tried_box(natural: Box, domain: Box) -> Box:
    """The domain with its open sides closed: at the natural box, and at least 1 out, as any user would try that."""
    unit = domain.around(1.0)
    lo = np.where(np.isinf(domain.lo), np.minimum(natural.lo, unit.lo), domain.lo)
    hi = np.where(np.isinf(domain.hi), np.maximum(natural.hi, unit.hi), domain.hi)
    return Box(lo, hi, domain.simplex)


def probes(program: Program, natural: Box, domain: Box, dtype: str) -> list[Array]:
    """Sets of points, each of shape (n, inputs), that `dtype` holds exactly.

    The first fills the natural box. If the tried box is larger, a second set fills that, and mixes the two scales.
    """
    rng = np.random.default_rng(0)
    count = _affordable(program)
    ties = _sample_ties(program, count, rng)
    outer = tried_box(natural, domain)
    point_sets = [_fill(natural, count, ties, rng)]
    if not natural.contains(outer):
        point_sets.append(np.vstack([_fill(outer, count // 2, ties, rng), _mixed(natural, outer, count // 2, rng)]))
    with np.errstate(over="ignore"):
        return [_rounded(points, dtype) for points in point_sets]


def far_probes(program: Program, natural: Box, domain: Box) -> Array:
    """Points of the domain at every scale from the natural box to far beyond it."""
    return _mixed(natural, domain.around(FAR * natural.radius), _affordable(program) // 2, np.random.default_rng(1))


def _affordable(program: Program) -> int:
    return min(max(MOST_VALUES // max(program.size, program.inputs), FEWEST_POINTS), MOST_POINTS)


def _mixed(inner: Box, outer: Box, count: int, rng: np.random.Generator) -> Array:
    """Points of the inner box with some inputs moved out towards the outer one, by any order of magnitude.

    A small winner beside a huge loser is what a ReLU network rounds worst, and uniform points never have both.
    """
    d = len(inner.lo)
    near = rng.uniform(inner.lo, inner.hi, (count, d))
    goes_up = rng.random((count, d)) < 0.5
    start = np.where(goes_up, inner.hi, inner.lo)
    gap = np.where(goes_up, outer.hi, outer.lo) - start
    # Half of the points go all the way. The others go anything down to the inner box's width, evenly in magnitude.
    least_share = np.minimum((inner.hi - inner.lo) / abs(gap).clip(1e-300), 1)
    far = start + gap * least_share ** rng.uniform(-1, 1, (count, 1)).clip(0)
    # Each point moves from about one of its inputs to all of them.
    is_moved = rng.random((count, d)) < (1 / (d + 1)) ** rng.random((count, 1))
    return np.where(is_moved, far, near)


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
