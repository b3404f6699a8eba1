"""`piecewise`: from regions with an affine law each to an envelope."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from reluc_models.builders import affine
from reluc_models.envelope import Envelope, stack
from reluc_models.expr import algebra
from reluc_models.expr.algebra import MAX
from reluc_models.expr.nodes import Node
from reluc_models.laws.continuity import require_continuity
from reluc_models.laws.lattice import lattice_terms
from reluc_models.laws.output import Output
from reluc_models.laws.regions import Regions, magnitudes
from reluc_models.laws.sharing import share_pairs
from reluc_models.laws.violation import violation
from reluc_models.lp.polytopes import Extents, extents
from reluc_runtime.base.arguments import finite, positive, real
from reluc_runtime.base.box import Box, Domain
from reluc_runtime.base.errors import Error, show_point
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.progress import working
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, Numbers

TOLERANCE = 1e-10
MOST_ERROR = 1e-6  # As a share of an output's scale.
LEAST_SCALE = 1e-4  # As a share of an output's level. Values far from 0 are rounded at their own size.

Halfspaces: TypeAlias = Sequence[Numbers]  # A region as users give it: the pair (H, h).
Outputs: TypeAlias = int | str | Sequence[int] | Sequence[str] | None


class CriticalRegion(Protocol):
    """A region of a PPOPT solution: on `E @ x <= f`, the law is `A @ x + b`."""

    E: Array
    f: Array
    A: Array
    b: Array


class ParametricSolution(Protocol):
    """A PPOPT solution, told by its attributes, so that reluc needs no PPOPT."""

    @property
    def critical_regions(self) -> Sequence[CriticalRegion]: ...


class _Samples(NamedTuple):
    """Points x, each in a known region, with the values of that region's own law."""

    points: Array
    regions: Array  # By their place in the user's list.
    values: Array  # (points, outputs)


def piecewise(
    regions: Iterable[Halfspaces] | ParametricSolution,
    slopes: Numbers | None = None,
    intercepts: Numbers | None = None,
    *,
    tolerance: float = TOLERANCE,
    feasibility: bool = False,
) -> Envelope:
    """The continuous law that is `slopes[r] @ x + intercepts[r]` on region r, as an exact max of mins.

    Outside the regions the result is merely some continuous extension. A law that jumps is refused.

    Args:
        regions: For each region a pair (H, h), for H @ x <= h. Or a PPOPT solution, which holds the laws as well.
        slopes: Of shape (regions, d), or (regions, outputs, d).
        intercepts: Of shape (regions,), or (regions, outputs).
        tolerance: Laws that agree to this share of an output's range are merged.
        feasibility: Whether to add an output, "violation", that is positive outside the regions.

    >>> negative = ([[1]], [0])
    >>> positive = ([[-1]], [0])
    >>> reluc.piecewise([negative, positive], slopes=[[0], [2]], intercepts=[1, 1])([[-3], [3]])
    array([1., 7.])
    """
    if hasattr(regions, "critical_regions"):
        found = regions.critical_regions
        regions = [(region.E, region.f) for region in found]
        slopes = [region.A for region in found]
        intercepts = [np.ravel(region.b) for region in found]
    pairs, slopes, intercepts = _checked(regions, finite(slopes, "slopes"), finite(intercepts, "intercepts"))
    H = np.concatenate([normals for normals, _ in pairs])
    h = np.concatenate([limits for _, limits in pairs])
    offsets = offsets_of([len(limits) for _, limits in pairs])
    return from_arrays(H, h, offsets, slopes, intercepts, tolerance=tolerance, feasibility=feasibility)


def _checked(
    regions: Iterable[Halfspaces], slopes: Array, intercepts: Array
) -> tuple[list[tuple[Array, Array]], Array, Array]:
    """Each region's H and h, slopes of shape (regions, outputs, d), and intercepts of shape (regions, outputs)."""
    if slopes.ndim == 2:
        slopes = slopes[:, None]
    try:
        d = slopes.shape[-1]
        pairs = [(finite(H, "H").reshape(-1, d), finite(h, "h").ravel()) for H, h in regions]
        rows_fit = all(len(H) == len(h) for H, h in pairs)
        columns_fit = all(_has_columns(real(H, "H"), d) for H, _ in regions)
        intercepts = intercepts.reshape(slopes.shape[:2])
        if rows_fit and columns_fit and slopes.ndim == 3 and slopes.size and len(pairs) == len(slopes):
            return pairs, slopes, intercepts
    except Error:  # It is a ValueError too, and says more than the message below.
        raise
    except (ValueError, TypeError, IndexError):
        pass
    raise Error(
        "expected a pair (H, h) for each region, slopes of shape (regions, outputs, d) with H's d columns, and "
        f"intercepts of shape (regions, outputs); got slopes {slopes.shape} and intercepts {intercepts.shape}"
    )


def _has_columns(H: Array, count: int) -> bool:
    """An H without rows may be just [], which has no columns either."""
    return H.ndim > 0 and H.shape[-1] in (count, 0)


def from_arrays(
    H: Array,
    h: Array,
    offsets: Array,
    slopes: Array,
    intercepts: Array,
    *,
    tolerance: float | None = None,
    feasibility: bool = False,
    domain: Domain = None,
    outputs: Outputs = None,
) -> Envelope:
    """As `piecewise`. Region r has the rows `offsets[r]:offsets[r + 1]`, and slopes are (regions, outputs, d)."""
    tolerance = TOLERANCE if tolerance is None else positive(tolerance, "tolerance")
    chosen = affine(slopes[0], intercepts[0]).named(outputs=default_names("u", slopes.shape[1]))
    names = chosen.output_names if outputs is None else chosen[outputs].output_names
    rows = [chosen.output_names.index(name) for name in names]
    slopes = slopes[:, rows].astype(np.float64)
    intercepts = intercepts[:, rows].astype(np.float64)
    H = H.astype(np.float64)
    h = h.astype(np.float64)
    box = Box.of(domain, H.shape[1])
    if not box.everywhere:
        sides = np.vstack([-np.eye(H.shape[1]), np.eye(H.shape[1])])
        limits = np.append(-box.lo, box.hi)
        is_closed = np.isfinite(limits)
        ends = offsets[1:].repeat(is_closed.sum())
        H = np.insert(H, ends, np.tile(sides[is_closed], (len(slopes), 1)), axis=0)
        h = np.insert(h, ends, np.tile(limits[is_closed], len(slopes)))
        offsets = offsets + is_closed.sum() * np.arange(len(offsets))
    boxes = extents(H, h, offsets)
    regions = Regions.of(H, h, offsets, boxes)
    samples = _samples(regions, boxes, slopes, intercepts)
    laws, scales = _scaled_laws(regions, slopes, intercepts, samples)
    with working("checking continuity"):
        require_continuity(regions, laws, scales, tolerance)

    results = []
    for k in range(len(scales)):
        with working(f"finding the lattice of output {k}"):
            output = Output.of(regions, laws[:, k], tolerance)
            terms = lattice_terms(output)
        # The scaled laws only choose the terms. The envelope is made of the user's own numbers.
        users_terms = [regions.numbers[output.origins[term]] for term in terms]
        results.append(_max_of_mins(affine(slopes[:, k], intercepts[:, k]), users_terms))
    f = stack(results).named(outputs=names)
    _require_accurate(f, regions, samples, allowed=max(MOST_ERROR, 100 * tolerance) * scales)
    if feasibility:
        f = stack(f, violation(regions).named(outputs=["violation"]))
    return f if box.everywhere else replace(f, metadata=f.metadata._replace(domain=box))


def _samples(regions: Regions, boxes: Extents, slopes: Array, intercepts: Array) -> _Samples:
    """A point deep inside each region, and its extreme corners. They set the scale, and check the result."""
    has_width = (boxes.hi > boxes.lo).all(axis=1, keepdims=True)
    is_known = has_width & ~np.isnan(boxes.corners[..., 0])
    corner_regions, _ = is_known.nonzero()
    region = np.append(regions.numbers, corner_regions)
    points = np.vstack([regions.to_x(regions.inside), boxes.corners[is_known]])
    values = np.einsum("nkd,nd->nk", slopes[region], points) + intercepts[region]
    return _Samples(points, region, values)


def _scaled_laws(regions: Regions, slopes: Array, intercepts: Array, samples: _Samples) -> tuple[Array, Array]:
    """The laws as rows over (u, 1), less each output's usual level and divided by its scale; and the scales."""
    level = np.median(samples.values, axis=0)
    laws = np.dstack([slopes * regions.half_width, slopes @ regions.centre + intercepts - level])[regions.numbers]
    value_range = np.ptp(samples.values, axis=0)
    usual_law_size = np.median(abs(laws).sum(axis=2), axis=0)
    sizes = np.max([value_range, usual_law_size, LEAST_SCALE * abs(level)], axis=0)
    scales = np.where(sizes > 0, sizes, 1.0)
    laws /= scales[:, None]
    return laws, scales


def _max_of_mins(pieces: Envelope, terms: list[Array]) -> Envelope:
    """The max over the terms of the min of each one's pieces.

    The mins are written as maxima of the negated pieces, and negated back only once.
    """
    rounds, terms = share_pairs(terms, pieces.size)
    negated: list[Node] = [algebra.scale(pieces.node, -1.0)]  # The pieces, and then the shared pairs of each round.

    def negated_minima(members: Array, offsets: Array) -> Node:
        # Only a piece adds to the winner's number, so that the winner is the law's own number.
        numbers = np.where(members < pieces.size, members, 0)
        return algebra.extreme(MAX, algebra.concatenate(negated), offsets, members, numbers)

    for pairs in rounds:
        negated.append(negated_minima(pairs.ravel(), offsets=2 * np.arange(len(pairs) + 1)))
    term_offsets = offsets_of([len(term) for term in terms])
    minima = algebra.scale(negated_minima(np.concatenate(terms), term_offsets), -1.0)
    return replace(pieces, node=algebra.extreme(MAX, minima, numbers=np.zeros(len(terms), int)))


def _require_accurate(f: Envelope, regions: Regions, samples: _Samples, allowed: Array) -> None:
    """Refuse a result that misses the regions' own laws. Each output is allowed more at a distant point."""
    errors = abs(f(samples.points).reshape(samples.values.shape) - samples.values)
    allowed = allowed * magnitudes(regions.to_u(samples.points))[:, None]
    if (errors > allowed).any():
        worst = (errors / allowed).max(axis=1).argmax()
        raise Error(
            f"it would be off by {errors[worst].max():.3g} in region {samples.regions[worst]}, "
            f"at x = {show_point(samples.points[worst])}: "
            "the regions differ too much in size for float64, or overlap with different laws"
        )
