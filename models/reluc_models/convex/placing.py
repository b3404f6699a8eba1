"""Choosing where the planes touch: greedy insertion or a lattice to start, then descent on the largest gaps."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from reluc_models.convex.coverings import lattice_points
from reluc_models.convex.gaps import Gaps, Planes, sampled_gaps, shares, vertex_count, vertex_gaps
from reluc_models.convex.target import Target
from reluc_runtime.base.progress import reached
from reluc_runtime.base.ragged import first_to_name
from reluc_runtime.base.types import Array

MOST_WORKING_VERTICES = 100_000  # With more, the search goes by samples.
DESCENT_VERTICES = 600_000  # The vertices that one descent may look at, over all its steps.
LEAST_STEPS = 24
MOST_STEPS = 320
POWERS = (4, 16, 64, 256)  # The p-norm of the gaps stands in for their max, ever more closely.
LEAST_WEIGHT = 1e-5  # A gap that weighs less in the p-norm, beside the largest, is left out.
LARGE_GAP = 0.6  # A round of insertion fills the gaps that are at least this share of the largest.
STEP_BACK = 0.2  # How far a new point on the boundary moves towards the touching point of its cell.
UNIT_MOVE = 0.2  # As a share of the point's cell.


class _Placement(NamedTuple):
    planes: Planes
    gaps: Gaps


class _Gauge:
    """Measures placements of up to `count` planes, and remembers the best that it has seen."""

    def __init__(self, target: Target, count: int, rng: np.random.Generator) -> None:
        self.target = target
        self.count = count
        self.rng = rng
        self.best: _Placement | None = None
        inputs = target.region.inputs
        vertices = vertex_count(count, inputs)
        self.by_vertices = vertices <= MOST_WORKING_VERTICES or inputs <= 2
        self.cost = vertices if self.by_vertices else 4000 + 10 * count  # Of one measurement, counted in vertices.

    @functools.cached_property
    def _samples(self) -> tuple[Array, Array]:
        """Points, and the target's values there. Every placement is measured on the same ones."""
        points = self.target.region.sample(20_000 + 30 * self.count, self.rng)
        return points, self.target.values(points)

    def measure(self, points: Array) -> _Placement:
        """The planes that touch at these points, and their gaps."""
        planes = Planes.touching(self.target, points)
        gaps = vertex_gaps(self.target, planes) if self.by_vertices else None
        if gaps is None:
            gaps = sampled_gaps(planes, *self._samples)
        placement = _Placement(planes, gaps)
        if self.best is None or gaps.largest < self.best.gaps.largest:
            self.best = placement
        return placement


def place(target: Target, count: int) -> Planes:
    """At most `count` tangent planes whose largest gap is small. There are fewer if those leave no gap."""
    rng = np.random.default_rng(0)
    gauge = _Gauge(target, count, rng)
    greedy = _insert_greedily(gauge)
    if len(greedy.planes) == count:
        lattices = lattice_points(target.region, greedy.planes, rng) if count > 2 else []
        _race(gauge, [greedy, *(gauge.measure(points) for points in lattices)])
    assert gauge.best is not None
    return gauge.best.planes


def _insert_greedily(gauge: _Gauge) -> _Placement:
    """Add planes at the largest gaps, a round at a time, until there are enough or only noise is left."""
    target = gauge.target
    negligible = target.noise if target.has_gradient else 1e3 * target.noise  # Differences magnify the rounding.
    points = target.region.centre[None]
    while True:
        placement = gauge.measure(points)
        gaps = placement.gaps
        if len(points) >= gauge.count or gaps.largest <= negligible:
            return placement
        chosen = _large_gaps_apart(gaps, len(points))[: gauge.count - len(points)]
        new = gaps.points[chosen]
        # A plane on the boundary wastes half its reach, and a gradient there may be singular.
        is_on_boundary = target.region.outwardness(new) > 1 - 1e-9
        step_back = np.where(is_on_boundary, STEP_BACK, 0)[:, None]
        new = new + step_back * (points[gaps.highest_plane[chosen]] - new)
        points = np.vstack([points, new])


def _large_gaps_apart(gaps: Gaps, cell_count: int) -> Array:
    """The large gaps that are the largest of every cell that they touch, largest first. No two share a cell."""
    order = np.argsort(-gaps.sizes, kind="stable")
    order = order[gaps.sizes[order] >= LARGE_GAP * gaps.largest]
    # A side is no cell, so one of the gap's planes is named twice in its place.
    cells = np.where(gaps.meeting < cell_count, gaps.meeting, gaps.highest_plane[:, None])[order]
    return order[first_to_name(cells, cell_count)]


def _race(gauge: _Gauge, starts: list[_Placement]) -> None:
    """Descend from every start, a power at a time. After each power the better third go on."""
    steps_per_power = int(np.clip(DESCENT_VERTICES / gauge.cost, LEAST_STEPS, MOST_STEPS)) // len(POWERS)
    for stage, power in enumerate(POWERS):
        reached(stage / len(POWERS))
        steps = steps_per_power // 4 if len(starts) > 5 else steps_per_power  # A large field gets a short heat.
        descents = [_Descent(gauge, start, power) for start in starts]
        for descent in descents:
            descent.run(max(4, steps))
        descents.sort(key=lambda descent: descent.least_log_norm)
        starts = [descent.best for descent in descents[: max(1, len(descents) // 3)]]


class _Descent:
    """L-BFGS on the log of the gaps' p-norm. Each touching point moves in units that suit its own cell's size."""

    def __init__(self, gauge: _Gauge, start: _Placement, power: float) -> None:
        self.gauge = gauge
        self.power = power
        self.origins = start.planes.points
        self.units = UNIT_MOVE * _cell_sizes(start).clip(1e-9)
        self.best = start
        self.least_log_norm = np.inf

    def run(self, steps: int) -> None:
        no_moves = np.zeros(self.origins.size)
        minimize(self._objective, no_moves, jac=True, method="L-BFGS-B", options={"maxfun": steps, "maxls": 5})

    def _objective(self, moves: Array) -> tuple[float, Array]:
        """The log of the p-norm after these moves, and its gradient."""
        points = self.origins + self.units * moves.reshape(self.origins.shape)
        placement = self.gauge.measure(self.gauge.target.region.pulled_in(points, margin=1e-9))
        sizes = placement.gaps.sizes
        largest = max(placement.gaps.largest, 1e-300)
        chosen = np.flatnonzero(sizes > largest * LEAST_WEIGHT ** (1 / self.power))
        if not len(chosen):
            return -np.inf, np.zeros_like(moves)

        weights = (sizes[chosen] / largest) ** self.power
        log_norm = np.log(largest) + np.log(weights.sum()) / self.power
        if log_norm < self.least_log_norm:
            self.best = placement
            self.least_log_norm = log_norm
        rates = weights / weights.sum() / sizes[chosen]  # The derivative of `log_norm` in each gap.
        gradient = -self._downhill(placement, chosen, rates) * self.units
        # Each point has only a small part in the norm. This factor keeps its gradient near 1, as L-BFGS expects.
        return log_norm * len(points), gradient.ravel() * len(points)

    def _downhill(self, placement: _Placement, chosen: Array, rates: Array) -> Array:
        """The gradient, in the touching points, of how much `rates @ gaps.sizes[chosen]` falls.

        As a touching point z moves by dz, its plane rises at v by (v - z) @ H @ dz, where H is the Hessian at z. So
        the answer for z is H @ pull, where the pull is a weighted sum of v - z over the vertices of its cell.
        """
        target = self.gauge.target
        planes, gaps = placement
        plane = gaps.meeting[chosen].clip(max=len(planes) - 1)  # A side has no share, so any plane can stand for it.
        weights = shares(target, planes, gaps, chosen) * rates[:, None]
        pulls = np.zeros_like(self.origins)
        np.add.at(pulls, plane, weights[..., None] * (gaps.points[chosen, None] - planes.points[plane]))

        # H @ pull is a difference of gradients, over a hundredth of a unit move along the pull.
        step = 1e-2 / (abs(pulls) / self.units).max(axis=1, keepdims=True).clip(1e-200)
        _, slopes_ahead = target.slopes(target.region.pulled_in(planes.points + step * pulls))
        return (slopes_ahead - planes.slopes) / step


def _cell_sizes(placement: _Placement) -> Array:
    """For each plane and each axis, how far the points of its cell lie from where it touches, at most."""
    planes, gaps = placement
    point, column = (gaps.meeting < len(planes)).nonzero()
    plane = gaps.meeting[point, column]
    sizes = np.zeros_like(planes.points)
    np.maximum.at(sizes, plane, abs(gaps.points[point] - planes.points[plane]))
    return sizes
