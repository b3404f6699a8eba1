"""`approximate`: planes for a convex or concave function, and the bound on their error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from reluc_models.budget import Budget
from reluc_models.builders import extreme_affine
from reluc_models.convex.function import GradientMethod, OfPoints
from reluc_models.convex.gaps import Planes
from reluc_models.convex.judging import Judged, judge
from reluc_models.convex.placing import place
from reluc_models.convex.region import Polytope, Region
from reluc_models.convex.target import CONVEX, Target
from reluc_models.envelope import Envelope
from reluc_models.metadata import checked_names
from reluc_models.records import Approximation  # Old pickles look for it in this module.
from reluc_runtime.base.arguments import positive, whole
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import Names

Method: TypeAlias = Literal["adaptive", "grid"]

MOST_PIECES = 200_000
TRUSTED_PIECES = 256  # From so many on, the gap tells well enough how many pieces an error takes.
MOST_GROWTH = 8  # Of the number of pieces, from one attempt to the next.
WORTHWHILE = 0.96  # Once the error is met, only an attempt with at most this share of the pieces is made.


def approximate(
    func: OfPoints,
    domain: Polytope,
    pieces: int | None = None,
    error: float | None = None,
    gradient: OfPoints | GradientMethod | None = None,
    below: bool = False,
    *,
    method: Method = "adaptive",
    smoothness: float | None = None,
    lipschitz: float | None = None,
) -> Envelope:
    """A max of planes near a convex function, or a min of planes near a concave one.

    The result's `error_bound` is a certificate if `error.certified`, which takes true gradients.

    Args:
        func: Maps points of shape (n, d) to values of shape (n,), in numpy or in torch.
        domain: (lo, hi), whose length gives d; or a range for each input, in a list or in a dict that names them;
            or (H, h) for H @ x <= h; or a max of pieces that is <= 0 inside.
        pieces: The most planes to use. Give either this or `error`.
        error: The largest error to allow.
        gradient: Maps (n, d) points to (n, d) gradients. Or "autograd" or "differences". By default it is autograd
            for a function written for torch, an envelope's own gradient, and else differences.
        below: Whether the result must stay under the function. By default the error is split between the two sides.
        method: "adaptive" searches for where the planes should touch, and "grid" touches on a uniform grid.
        smoothness: A Lipschitz constant of the gradient. It bounds a grid's gap beforehand, in `record.a_priori`.
        lipschitz: A Lipschitz constant of the function, for the same.

    >>> f = reluc.approximate(lambda X: X[:, 0] ** 2, (0, 1), pieces=4, gradient=lambda X: 2 * X)
    >>> f.pieces, round(f.error_bound, 3), f.error.certified
    (4, 0.008, True)
    """
    if (pieces is None) == (error is None):
        raise Error("give either pieces or error")
    on_grid = choose("method", method, get_args(Method)) == "grid"
    if not on_grid and (smoothness is not None or lipschitz is not None):
        raise Error('smoothness and lipschitz bound the error of method="grid" only')
    if pieces is not None:
        pieces = whole(pieces, "pieces")
        if pieces > MOST_PIECES:
            raise Error(f"pieces is past the limit of {MOST_PIECES:,}")
    names = _input_names(func, domain)
    target = Target(func, gradient, Region.of(domain, names))

    def attempt(count: int) -> Judged:
        with working(f"placing {count:,} planes"):
            if on_grid:
                return _on_grid(target, count, smoothness, lipschitz)
            return judge(target, place(target, count))

    with working("approximating"):
        if pieces is not None:
            judged = attempt(pieces)
        else:
            error = positive(error, "error")
            allowed_span = error if below else 2 * error
            judged = _fewest(attempt, allowed_span, target.region.inputs, on_grid)
    record = Approximation(method, len(judged.planes), float(judged.gap), judged.certified, judged.a_priori)
    return replace(_envelope(target, judged, below), record=record).named(names)


def _input_names(func: OfPoints, domain: Polytope) -> Names:
    """Those of an envelope that is approximated, or else the keys of a domain that is a dict."""
    if isinstance(func, Envelope) and func.named_inputs:
        return func.named_inputs
    if not isinstance(domain, Mapping):
        return None
    if isinstance(func, Envelope) and set(domain) == set(func.input_names):
        return tuple(func.input_names)
    return checked_names(domain, len(domain), "input")


def _envelope(target: Target, judged: Judged, below: bool) -> Envelope:
    """The planes over the user's x and in the user's sign, with their error budget.

    They are lowered by their overshoot, so that they lie within `span` under the target, and then lifted.
    """
    span = judged.span
    if not below:
        lift = span / 2
    elif target.sign == CONVEX:
        lift = 0.0
    else:
        lift = span  # The target is -func, and what is above the one is below the other.

    region = target.region
    planes = judged.planes
    A = target.sign * planes.slopes / region.half_width
    at_middle = target.sign * (planes.intercepts + lift - judged.overshoot)
    b = at_middle - A @ (region.box.lo + region.half_width)

    if target.sign == CONVEX:
        budget = Budget.on(region.box, below=span - lift, above=lift)
    else:
        budget = Budget.on(region.box, below=lift, above=span - lift)
    budget = replace(budget, halfspaces=region.halfspaces, certified=judged.certified)
    return replace(extreme_affine(target.sign, A, b), error=budget)


def _on_grid(target: Target, count: int, smoothness: float | None, lipschitz: float | None) -> Judged:
    """The planes that touch on the finest uniform grid of at most `count` points."""
    region = target.region
    d = region.inputs
    per_axis = int(count ** (1 / d) + 1e-9)  # The root of an exact power may round down.
    if per_axis < 2 or len(region.halfspaces):
        raise Error(f"a grid needs a box, and at least 2^{d} pieces")
    steps = np.indices([per_axis] * d).reshape(d, -1).T
    judged = judge(target, Planes.touching(target, steps * 2 / (per_axis - 1) - 1))

    furthest = float(np.linalg.norm(region.half_width)) / (per_axis - 1)
    a_priori = _a_priori_gap(furthest, smoothness, lipschitz)
    if a_priori is None:
        return judged
    if judged.gap > 1.001 * a_priori + 1e3 * target.noise:
        raise Error(
            f"the gap is {judged.gap:.3g}, past the {a_priori:.3g} that the given constant implies: it is too small"
        )
    gap = judged.gap if judged.certified else a_priori
    return replace(judged, gap=gap, certified=target.has_gradient, a_priori=a_priori)


def _a_priori_gap(furthest: float, smoothness: float | None, lipschitz: float | None) -> float | None:
    """A bound on the gap when no x is further than `furthest` from a touching point; None without a constant."""
    bounds = []
    if smoothness is not None:
        bounds.append(positive(smoothness, "smoothness") * furthest**2 / 2)
    if lipschitz is not None:
        bounds.append(2 * positive(lipschitz, "lipschitz") * furthest)
    return min(bounds, default=None)


def _fewest(attempt: Callable[[int], Judged], allowed_span: float, inputs: int, on_grid: bool) -> Judged:
    """Few planes whose error has at most this span, found by attempts with different counts."""
    count = 2**inputs if on_grid else 1
    too_few = 0  # The last count that failed.
    best = None
    while True:
        judged = attempt(count)
        if on_grid:
            count = len(judged.planes)
        if judged.span <= allowed_span:
            best = judged
            count = len(judged.planes)
        else:
            too_few = count

        # The gap falls as count^(-2/d). The two limits only keep the power from overflowing.
        needed = count * min(judged.span / allowed_span, 1e9) ** min(inputs / 2, 16)
        if best is None:
            _require_in_reach(judged, count, needed)
        count = _next_count(count, needed, too_few)
        if on_grid:
            count = math.ceil(count ** (1 / inputs) - 1e-9) ** inputs
        if best is not None and count > WORTHWHILE * len(best.planes):
            return best
        if not on_grid:
            count = min(count, MOST_PIECES)


def _next_count(count: int, needed: float, too_few: int) -> int:
    """A little more than seems to be needed, and clearly more than has failed."""
    hopeful = math.ceil(min(1.01 * needed, MOST_GROWTH * count))
    return max(hopeful, math.ceil(1.02 * too_few), too_few + 1)


def _require_in_reach(failed: Judged, count: int, needed: float) -> None:
    """Give up after a failed attempt with `count` planes, if more of them cannot help."""
    only_noise_is_left = len(failed.planes) < count
    needs_far_too_many = count >= TRUSTED_PIECES and needed > 2 * MOST_PIECES
    if count >= MOST_PIECES or only_noise_is_left or needs_far_too_many:
        raise Error(
            f"that error is out of reach: {len(failed.planes):,} pieces leave a gap of {failed.span:.3g}, "
            f"and the limit is {MOST_PIECES:,}"
        )
