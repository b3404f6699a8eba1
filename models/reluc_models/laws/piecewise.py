"""`piecewise`: from regions with an affine law each to an envelope."""

from dataclasses import replace
from typing import Any

import numpy as np

from reluc_models.builders import affine, min_affine
from reluc_models.envelope import Envelope, stack
from reluc_models.expr import algebra
from reluc_models.laws.lattice import Lattice, factored
from reluc_models.laws.regions import TOUCHING, Regions
from reluc_models.lp.polytopes import extents
from reluc_runtime.base.arguments import finite, positive
from reluc_runtime.base.errors import Error, show_point
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.progress import working
from reluc_runtime.base.ragged import offsets_of, owners
from reluc_runtime.base.types import Array

TOLERANCE = 1e-10
STEP_ACROSS = 1e-5
MOST_ERROR = 1e-6  # As a share of an output's scale.


def _require_continuity(regions: Regions, laws: Array, scales: Array, tolerance: float) -> None:
    """`laws` is (regions, outputs, d + 1), with each output divided by its scale."""
    for first, second in regions.near_pairs():
        meeting = regions.on_both(laws[first, 0] - laws[second, 0], first, second).values > -np.inf
        first, second = first[meeting], second[meeting]
        for output, side in np.ndindex(laws.shape[1], 2):
            difference = (1 - 2 * side) * (laws[first, output] - laws[second, output])
            jumps, points, *_ = regions.on_both(difference, first, second)
            # Regions touch only to within a tolerance, and at a sharp corner that reaches a long way.
            allowed = 4 * tolerance + 1e3 * TOUCHING * abs(difference[:, :-1]).sum(axis=1)
            if (broken := jumps > allowed * abs(points).max(axis=1, initial=1)).any():
                at = np.where(broken, jumps, 0).argmax()
                raise Error(
                    f"the law is discontinuous, so no envelope equals it: output {output} jumps by "
                    f"{jumps[at] * scales[output]:.6g} between regions {regions.numbers[first[at]]} and "
                    f"{regions.numbers[second[at]]}, at x = {regions.words(points[at])}. "
                    "If that is only rounding, raise the tolerance"
                )


def _max_of_mins(pieces: Envelope, terms: list[Array]) -> Envelope:
    """The mins are written as maxima of the negated pieces, and negated back only once."""
    rounds, terms = factored(terms, pieces.size)
    nodes = [algebra.scale(pieces.node, -1.0)]

    def maxima(members: Array, offsets: Array) -> Any:
        numbers = np.where(members < pieces.size, members, 0)  # So that the winner is the law's own number.
        return algebra.extreme(1.0, algebra.concatenate(nodes), offsets, members, numbers)

    for pairs in rounds:
        nodes.append(maxima(pairs.ravel(), 2 * np.arange(len(pairs) + 1)))
    minima = algebra.scale(maxima(np.concatenate(terms), offsets_of([len(term) for term in terms])), -1.0)
    return replace(pieces, node=algebra.extreme(1.0, minima, numbers=np.zeros(len(terms), int)))


def _violation(regions: Regions) -> Envelope:
    """At most 0 in the regions and positive outside: by the outer facets alone if the union shows no dent or hole."""
    H = regions.H / regions.half
    h = regions.h + H @ regions.centre + 10 * TOUCHING  # A point on a shared facet must not fall between two regions.
    if (np.diff(regions.offsets) == 0).any():
        return affine(np.zeros((1, len(regions.half))), [-1.0])
    exact, outer = min_affine(H, -h, owners(regions.offsets)), regions.outer_rows()
    hull = affine(H[outer], -h[outer]).max() if len(outer) else affine(0 * H[:1], [-1.0])
    scattered = np.random.default_rng(0).uniform(-1, 1, (4096, len(regions.half)))
    points = regions.centre + regions.half * np.vstack([regions.beyond_facets(STEP_ACROSS), scattered])
    return exact if ((hull(points) <= 0) & (exact(points) > STEP_ACROSS / 2)).any() else hull


def from_arrays(
    H: Array,
    h: Array,
    offsets: Array,
    slopes: Array,
    intercepts: Array,
    tolerance: float = TOLERANCE,
    feasibility: bool = False,
) -> Envelope:
    """Region r has the rows `offsets[r]:offsets[r + 1]` of `H @ x <= h`. Slopes are (regions, outputs, d)."""
    (lo, hi, corners), tolerance = extents(H, h, offsets), positive(tolerance, "tolerance")
    regions = Regions.of(H, h, offsets, lo, hi)
    # Each region's own values, deep inside it and at some corners, set the scale and check the result.
    known = ~np.isnan(corners[..., 0]) & (hi > lo).all(axis=1, keepdims=True)
    owner = np.append(regions.numbers, known.nonzero()[0])
    points = np.vstack([regions.centre + regions.half * regions.inside, corners[known]])
    values = np.einsum("nkd,nd->nk", slopes[owner], points) + intercepts[owner]
    level = np.median(values, axis=0)
    laws = np.dstack([slopes * regions.half, slopes @ regions.centre + intercepts - level])[regions.numbers]
    sizes = [np.ptp(values, axis=0), np.median(abs(laws).sum(axis=2), axis=0), 1e-4 * abs(level)]
    scales = np.where(np.max(sizes, axis=0) > 0, np.max(sizes, axis=0), 1.0)
    laws /= scales[:, None]
    with working("checking continuity"):
        _require_continuity(regions, laws, scales, tolerance)
    outputs = []
    for output in range(laws.shape[1]):
        with working(f"finding the lattice of output {output}"):
            lattice = Lattice(regions, laws[:, output], tolerance)
            terms = [regions.numbers[lattice.representatives[term]] for term in lattice.terms()]
        outputs.append(_max_of_mins(affine(slopes[:, output], intercepts[:, output]), terms))
    f = stack(outputs).named(outputs=default_names("u", len(outputs)))
    errors = abs(f(points).reshape(values.shape) - values)
    allowed = (
        max(MOST_ERROR, 100 * tolerance)
        * scales
        * abs((points - regions.centre) / regions.half).max(axis=1, keepdims=True, initial=1)
    )
    if (errors > allowed).any():
        at = (errors / allowed).max(axis=1).argmax()
        raise Error(
            f"it would be off by {errors[at].max():.3g} in region {owner[at]}, at x = {show_point(points[at])}: "
            "the regions differ too much in size for float64, or overlap with different laws"
        )
    return stack(f, _violation(regions).named(outputs=["violation"])) if feasibility else f


def piecewise(
    regions: Any, slopes: Any = None, intercepts: Any = None, *, tolerance: float = TOLERANCE, feasibility: bool = False
) -> Envelope:
    """The continuous law that is `slopes[r] @ x + intercepts[r]` on region r, as an exact max of mins.

    A region is a pair (H, h), for H @ x <= h. Slopes are (regions, d) or (regions, outputs, d). A PPOPT solution can
    stand for all three. Laws that agree to `tolerance`, as a share of an output's range, are merged. Outside the
    regions the result is merely some extension; `feasibility` adds an output, "violation", that is positive there.
    """
    if hasattr(regions, "critical_regions"):
        found = regions.critical_regions
        regions, slopes, intercepts = [(r.E, r.f) for r in found], [r.A for r in found], [np.ravel(r.b) for r in found]
    slopes, intercepts = finite(slopes, "slopes"), finite(intercepts, "intercepts")
    slopes = slopes[:, None] if slopes.ndim == 2 else slopes
    try:
        pairs = [(finite(H, "H").reshape(-1, slopes.shape[-1]), finite(h, "h").ravel()) for H, h in regions]
        fits = all(
            len(H) == len(h) and np.shape(given[0])[-1:] in (H.shape[1:], (0,)) for (H, h), given in zip(pairs, regions)
        )
        intercepts = intercepts.reshape(slopes.shape[:2])
    except Error:
        raise
    except (ValueError, TypeError, IndexError):
        fits = False
    if not fits or slopes.ndim != 3 or not slopes.size or len(pairs) != len(slopes):
        raise Error(
            "expected a pair (H, h) for each region, slopes of shape (regions, outputs, d) with H's d columns, and "
            f"intercepts of shape (regions, outputs); got slopes {slopes.shape} and intercepts {intercepts.shape}"
        )
    H, h = (np.concatenate(side) for side in zip(*pairs))
    return from_arrays(H, h, offsets_of([len(rows) for rows, _ in pairs]), slopes, intercepts, tolerance, feasibility)
