"""`approximate`: planes for a convex or concave function, and the bound on their error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reluc_models.budget import Budget
from reluc_models.builders import extreme_affine
from reluc_models.convex.gaps import Planes, sampled_gaps, vertex_count, vertex_gaps
from reluc_models.convex.placing import Placer
from reluc_models.convex.region import Region
from reluc_models.convex.target import Target
from reluc_models.envelope import Envelope
from reluc_models.records import Approximation
from reluc_runtime.base.arguments import positive, whole
from reluc_runtime.base.errors import Error, choose
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import Array

MOST_PIECES = 200_000
MOST_VERTICES = 1_500_000
SAMPLES = 50_000


@dataclass(frozen=True, eq=False)
class _Judged:
    planes: Planes
    gap: float
    overshoot: float
    certified: bool
    a_priori: float | None = None


def _judge(target: Target, planes: Planes) -> _Judged:
    """The largest gap, over the cells' vertices if there are not too many, and the largest overshoot."""
    points = np.vstack([target.region.sample(SAMPLES, np.random.default_rng(1)), planes.points])
    vertices = vertex_gaps(target, planes) if vertex_count(len(planes), target.region.inputs) <= MOST_VERTICES else None
    points = np.vstack([points, vertices.points]) if vertices else points
    gaps = sampled_gaps(target, planes, points, target.values(points))
    reach = np.maximum(-target.region.box.lo, target.region.box.hi) / target.region.half  # x rounds at its own size.
    worst, noise = gaps.sizes.argmin(), target.noise + 8 * target.roundoff * (abs(planes.slopes) @ reach).max()
    if target.exact and -gaps.sizes[worst] > 16 * noise:
        raise target.refuse(planes.points[gaps.meeting[worst, 0]], points[worst], -gaps.sizes[worst])
    gap, overshoot = (float(max(0.0, size) + noise) for size in (gaps.sizes.max(), -gaps.sizes[worst]))
    return _Judged(planes, gap, overshoot, target.exact and vertices is not None)


def _grid(target: Target, count: int, smoothness: float | None, lipschitz: float | None) -> _Judged:
    region, d = target.region, target.region.inputs
    side = int(count ** (1 / d) + 1e-9)
    if side < 2 or len(region.halfspaces):
        raise Error(f"a grid needs a box, and at least 2^{d} pieces")
    judged = _judge(target, Planes.touching(target, np.indices([side] * d).reshape(d, -1).T * 2 / (side - 1) - 1))
    h = float(np.linalg.norm(region.half)) / (side - 1)  # No point is further from the grid.
    bounds = [positive(smoothness, "smoothness") * h**2 / 2] if smoothness is not None else []
    bounds += [2 * positive(lipschitz, "lipschitz") * h] if lipschitz is not None else []
    if not bounds:
        return judged
    if judged.gap > 1.001 * min(bounds) + 1e3 * target.noise:
        raise Error(
            f"the gap is {judged.gap:.3g}, past the {min(bounds):.3g} that the given constant implies: it is too small"
        )
    gap = judged.gap if judged.certified else min(bounds)
    return replace(judged, gap=gap, certified=target.exact, a_priori=min(bounds))


def _fewest(attempt: Callable[[int], _Judged], allowed: float, inputs: int, grid: bool) -> _Judged:
    """Few planes that leave at most this gap. The gap falls as N^(-2/d), which tells what count to try next."""
    count, failed, best = 2**inputs if grid else 1, 0, None
    while True:
        judged = attempt(count)
        count, gap = len(judged.planes) if grid else count, judged.gap + judged.overshoot
        if gap <= allowed:
            best, count = judged, len(judged.planes)
        else:
            failed = count
        wanted = count * min(gap / allowed, 1e9) ** min(inputs / 2, 16)
        if best is None and (
            count >= MOST_PIECES or len(judged.planes) < count or (count >= 256 and wanted > 2 * MOST_PIECES)
        ):
            raise Error(
                f"that error is out of reach: {len(judged.planes):,} pieces leave a gap of {gap:.3g}, "
                f"and the limit is {MOST_PIECES:,}"
            )
        count = max(math.ceil(min(1.01 * wanted, 8 * count)), math.ceil(1.02 * failed), failed + 1)
        if grid:
            count = math.ceil(count ** (1 / inputs) - 1e-9) ** inputs
        if best and count > 0.96 * len(best.planes):
            return best
        count = count if grid else min(count, MOST_PIECES)


def approximate(
    func: Callable[[Array], Any],
    domain: Any,
    pieces: int | None = None,
    error: float | None = None,
    gradient: Any = None,
    below: bool = False,
    *,
    method: str = "adaptive",
    smoothness: float | None = None,
    lipschitz: float | None = None,
) -> Envelope:
    """A max of planes near a convex `func` (a min, for a concave one), with at most `pieces` or within `error`.

    `func` maps (n, d) points to (n,), in numpy or torch. `domain` is (lo, hi), or (H, h) for H @ x <= h. The planes
    are lifted by half their gap, unless `below` asks for a minorant. The result's `error_bound` is a certificate if
    `error.certified`, which takes true gradients: from `gradient`, or from autograd for a torch function.
    `method="grid"` touches on a uniform grid, with a bound known beforehand from `smoothness` or `lipschitz`.
    """
    if (pieces is None) == (error is None):
        raise Error("give either pieces or error")
    grid = choose("method", method, ("adaptive", "grid")) == "grid"
    if not grid and (smoothness is not None or lipschitz is not None):
        raise Error('smoothness and lipschitz bound the error of method="grid" only')
    if pieces is not None and (pieces := whole(pieces, "pieces")) > MOST_PIECES:
        raise Error(f"pieces is past the limit of {MOST_PIECES:,}")
    region = Region.of(domain)
    target = Target(func, gradient, region)

    def attempt(count: int) -> _Judged:
        with working(f"placing {count:,} planes"):
            return (
                _grid(target, count, smoothness, lipschitz) if grid else _judge(target, Placer(target, count).place())
            )

    with working("approximating"):
        judged = (
            attempt(pieces)
            if pieces
            else _fewest(attempt, positive(error, "error") * (1 if below else 2), region.inputs, grid)
        )
    planes, span = judged.planes, judged.gap + judged.overshoot
    # In the target's own sign: all the way down for a convex minorant, all the way up for a concave one.
    lift = span / 2 if not below else 0.0 if target.sign > 0 else span
    A = target.sign * planes.slopes / region.half
    b = target.sign * (planes.intercepts + lift - judged.overshoot) - A @ (region.box.lo + region.half)
    under, over = (span - lift, lift)[:: int(target.sign)]
    budget = replace(Budget.on(region.box, under, over), halfspaces=region.halfspaces, certified=judged.certified)
    record = Approximation(method, len(planes), float(judged.gap), judged.certified, judged.a_priori)
    return replace(extreme_affine(target.sign, A, b), error=budget, record=record)
