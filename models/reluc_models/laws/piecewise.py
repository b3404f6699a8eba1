"""`piecewise`: from regions with an affine law each to an envelope."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from reluc_models.budget import Budget
from reluc_models.builders import affine
from reluc_models.envelope import Envelope, stack
from reluc_models.expr import algebra
from reluc_models.expr.algebra import MAX
from reluc_models.expr.nodes import Node
from reluc_models.laws.building import Builder, Built
from reluc_models.laws.law import Halfspaces, Law, ParametricSolution
from reluc_models.laws.margins import Digits, Inexact, noise_in
from reluc_models.laws.regions import Regions
from reluc_models.laws.sharing import share_pairs
from reluc_models.laws.violation import violation
from reluc_models.output_keys import OutputKey, chosen_rows
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.box import Box, Domain
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.progress import working
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, Numbers

# What a solver may leave in place of a 0, as a share of the output's steepest slope, its level, and any output's slope.
NOISE_OF_SLOPE = 1e-11
NOISE_OF_LEVEL = 1e-13
NOISE_OF_OTHERS = 1e-14
MOST_TOLERANCE = 0.01


def piecewise(
    regions: Iterable[Halfspaces] | ParametricSolution,
    slopes: Numbers | None = None,
    intercepts: Numbers | None = None,
    *,
    tolerance: float | None = None,
    feasibility: bool = False,
    domain: Domain = None,
    outputs: OutputKey | None = None,
) -> Envelope:
    """The continuous law that is `slopes[r] @ x + intercepts[r]` on region r, as a max of mins.

    Exact numbers give an exact result. With rounded ones, `error_bound` says how far it may be from any region's law.
    Outside the regions the result is merely some continuous extension. A law that jumps is refused.

    Args:
        regions: For each region a pair (H, h), for H @ x <= h. Or a PPOPT solution, which holds the laws as well.
        slopes: Of shape (regions, d), or (regions, outputs, d).
        intercepts: Of shape (regions,), or (regions, outputs).
        tolerance: The largest jump to take for rounding, as a share of the law's terms at that point. By default it is
            1e-6, or more if the numbers have only 5 to 7 digits. Only as much is used as is needed, and 0.01 at most.
        feasibility: Whether to add an output, "violation", that is positive outside the regions.
        domain: The box in which the law is needed. It becomes the result's domain, and the rest plays no part.
        outputs: The outputs that are needed, by position or by name (u0, u1, ...). The rest play no part.

    >>> negative = ([[1]], [0])
    >>> positive = ([[-1]], [0])
    >>> reluc.piecewise([negative, positive], slopes=[[0], [2]], intercepts=[1, 1])([[-3], [3]])
    array([1., 7.])
    """
    law = Law.of_solution(regions) if isinstance(regions, ParametricSolution) else Law.of(regions, slopes, intercepts)
    return envelope_of(law, tolerance, feasibility, domain, outputs)


def envelope_of(
    law: Law, tolerance: float | None, feasibility: bool, domain: Domain, outputs: OutputKey | None
) -> Envelope:
    """As `piecewise`."""
    names = default_names("u", law.slopes.shape[1])
    chosen = range(len(names)) if outputs is None else dict.fromkeys(chosen_rows(_listed(outputs), len(names), names))
    d = law.H.shape[1]
    box = Box.of(domain, d, default_names("x", d))
    digits = Digits.of(law)
    tolerance = digits.tolerance if tolerance is None else min(positive(tolerance, "tolerance"), MOST_TOLERANCE)

    with working("measuring the regions"):
        regions = Regions.of(law.within(box), digits)
        builder = Builder(regions, tolerance)
    built = []
    envelopes = {}
    for k in chosen:
        with working(f"finding the lattice of {names[k]}"):
            built.append(builder.build(_laws_of_output(law, k, regions, digits), names[k]))
        # The frame only serves to choose the terms. The envelope is made of the user's own numbers.
        envelopes[names[k]] = _max_of_mins(affine(law.slopes[:, k], law.intercepts[:, k]), built[-1].terms)

    f = stack(list(envelopes.values())).named(outputs=list(envelopes))
    f = replace(f, error=_budget(built, builder, box))
    if feasibility:
        f = stack(f, violation(regions, max(each.share for each in built)).named(outputs=["violation"]))
    return f if box.everywhere else replace(f, metadata=f.metadata._replace(domain=box))


def _listed(key: OutputKey) -> OutputKey:
    """A tuple would index several axes."""
    return list(key) if isinstance(key, tuple) else key


def _laws_of_output(law: Law, k: int, regions: Regions, digits: Digits) -> Inexact:
    """Each region's law in the frame, less the output's usual level."""
    slopes = law.slopes[regions.numbers]
    intercepts = law.intercepts[regions.numbers, k]
    rows = regions.frame.rows(slopes[:, k], intercepts)
    level = np.quantile(rows[:, -1], 0.5, method="lower")
    rows[:, -1] -= level

    steepest = abs(slopes * regions.frame.unit).max(axis=(0, 2))
    noise = max(NOISE_OF_SLOPE * steepest[k], NOISE_OF_LEVEL * abs(level), NOISE_OF_OTHERS * steepest.max())
    at_centre = regions.frame.sizes_at_centre(slopes[:, k], intercepts)
    step = max(digits.last_place, noise_in(slopes[:, k], regions.frame.unit, steepest[k]))
    # A facet that has moved makes a jump too, as large as the law is steep.
    floors = regions.frame.floors(step + regions.step * np.linalg.norm(slopes[:, k], axis=1))
    return Inexact(rows, at_centre, floors, digits.of_shifts, steepest[k], noise)


def _budget(built: list[Built], builder: Builder, box: Box) -> Budget | None:
    """It holds in the whole domain, as far as there are regions. Only where those are open does it end."""
    below = np.array([each.below for each in built])
    above = np.array([each.above for each in built])
    if not below.any() and not above.any():
        return None
    regions = builder.regions
    limit = np.full(regions.inputs, builder.limit)
    lo = np.where(regions.lo.min(axis=0) < -limit, regions.frame.to_x(-limit), box.lo)
    hi = np.where(regions.hi.max(axis=0) > limit, regions.frame.to_x(limit), box.hi)
    return Budget.on(Box(lo, hi), below, above, len(built))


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
