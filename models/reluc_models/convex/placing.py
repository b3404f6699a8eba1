"""Choosing where the planes touch: greedy insertion or a lattice to start, then descent on the largest gaps."""

import functools

import numpy as np
from scipy.optimize import minimize

from reluc_models.convex.gaps import Gaps, Planes, sampled_gaps, shares, vertex_count, vertex_gaps
from reluc_models.convex.target import Target
from reluc_runtime.base.progress import reached
from reluc_runtime.base.types import Array

MOST_WORKING_VERTICES = 100_000
DESCENT_VERTICES = 600_000  # The vertices that one descent may look at, over all its steps.
POWERS = (4, 16, 64, 256)  # The p-norm of the gaps stands in for their max, ever more closely.
LATTICES = 12


class Placer:
    def __init__(self, target: Target, count: int) -> None:
        self.target, self.region, self.count = target, target.region, count
        self.rng = np.random.default_rng(0)
        self.by_vertices = vertex_count(count, self.region.inputs) <= MOST_WORKING_VERTICES or self.region.inputs <= 2
        self.work = vertex_count(count, self.region.inputs) if self.by_vertices else 4000 + 10 * count
        self.best: tuple[float, Planes] | None = None

    @functools.cached_property
    def samples(self) -> tuple[Array, Array]:
        points = self.region.sample(20_000 + 30 * self.count, self.rng)
        return points, self.target.values(points)

    def measure(self, points: Array) -> tuple[Planes, Gaps]:
        planes = Planes.touching(self.target, points)
        gaps = vertex_gaps(self.target, planes) if self.by_vertices else None
        gaps = gaps or sampled_gaps(self.target, planes, *self.samples)
        if self.best is None or gaps.sizes.max() < self.best[0]:
            self.best = gaps.sizes.max(), planes
        return planes, gaps

    def filled(self, points: Array) -> tuple[Planes, Gaps]:
        """Add planes at the largest gaps, some at a time but none twice in one cell, until there are enough."""
        while True:
            planes, gaps = self.measure(points)
            if len(points) >= self.count or gaps.sizes.max() <= self.target.noise * (1 if self.target.exact else 1e3):
                return planes, gaps
            order = np.argsort(-gaps.sizes, kind="stable")
            order = order[gaps.sizes[order] >= 0.6 * gaps.sizes.max()]
            meeting = np.where(gaps.meeting < len(points), gaps.meeting, gaps.meeting[:, :1])[order]
            first = np.full(len(points), len(order))
            np.minimum.at(first, meeting, np.arange(len(order))[:, None])
            chosen = order[(first[meeting] == np.arange(len(order))[:, None]).all(axis=1)][: self.count - len(points)]
            # A plane on the boundary wastes half its reach, and a gradient there may be singular.
            new, near = gaps.points[chosen], points[gaps.meeting[chosen, 0]]
            points = np.vstack(
                [points, new + np.where(self.region.depth(new) > 1 - 1e-9, 0.2, 0)[:, None] * (near - new)]
            )

    def descend(self, planes: Planes, gaps: Gaps, power: float, steps: int) -> tuple[Planes, Gaps, float]:
        """L-BFGS on the log of the gaps' p-norm. Each point moves in units of its own cell's size."""
        target, start, cells = self.target, planes.points, gaps.meeting < len(planes)
        reach, corners = np.zeros_like(start), np.broadcast_to(gaps.points[:, None], (*cells.shape, start.shape[1]))
        np.maximum.at(reach, gaps.meeting[cells], abs(corners[cells] - start[gaps.meeting[cells]]))
        reach = 0.2 * reach.clip(1e-9)
        best = [planes, gaps, np.inf]

        def objective(moves: Array) -> tuple[float, Array]:
            planes, gaps = self.measure(self.region.pulled_in(start + reach * moves.reshape(start.shape), 1e-9))
            largest = max(gaps.sizes.max(), 1e-300)
            rows = np.flatnonzero(gaps.sizes > largest * 1e-5 ** (1 / power))
            if not len(rows):
                return -np.inf, 0 * moves
            weights = (gaps.sizes[rows] / largest) ** power
            value = np.log(largest) + np.log(weights.sum()) / power
            if value < best[2]:
                best[:] = planes, gaps, value
            # A plane that touches at z rises at v by (v - z) @ H @ dz, where H is the Hessian at z.
            index = gaps.meeting[rows].clip(max=len(planes) - 1)
            pulls = shares(target, planes, gaps, rows) * (weights / weights.sum() / gaps.sizes[rows])[:, None]
            pull = np.zeros_like(start)
            np.add.at(pull, index, pulls[..., None] * (gaps.points[rows, None] - planes.points[index]))
            step = 1e-2 / (abs(pull) / reach).max(axis=1, keepdims=True).clip(1e-200)
            change = target.slopes(self.region.pulled_in(planes.points + step * pull))[1] - planes.slopes
            return value * len(start), -(change / step * reach).ravel() * len(start)

        minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxfun": steps, "maxls": 5})
        return tuple(best)  # type: ignore[return-value]

    def lattices(self, planes: Planes) -> list[Array]:
        """Turns of the thinnest lattice covering (hexagonal in the plane), in the metric of the average Hessian."""
        d, region = self.region.inputs, self.region
        design = np.column_stack([planes.points, np.ones(len(planes))])
        fit = np.linalg.lstsq(design, planes.slopes)[0]
        curvatures, axes = np.linalg.eigh(fit[:d] + fit[:d].T)
        misfit = np.linalg.norm(design @ fit - planes.slopes) / np.linalg.norm(design[:, :d] @ fit[:d]).clip(1e-300)
        if d > 3 or curvatures[0] <= 1e-3 * curvatures[-1] or misfit > 0.2:
            return []
        metric, lattice, found = axes * np.sqrt(curvatures), np.linalg.cholesky((d + 1) * np.eye(d) - 1), []
        for trial in range(LATTICES if self.count <= 2000 else 4):
            # A row of the lattice runs along a side of the box.
            turn = np.linalg.qr(np.roll(metric, trial, axis=0).T)[0].T
            basis = lattice @ turn @ np.linalg.inv(metric)
            basis *= (2**d / self.count / abs(np.linalg.det(basis))) ** (1 / d)
            extent = np.ceil(2.5 * abs(np.linalg.inv(basis)).sum(axis=0)).astype(int) + 1
            steps = np.indices(2 * extent + 1).reshape(d, -1).T - extent + self.rng.random(d)
            points = steps @ basis
            order = np.argsort(region.depth(region.centre + points))[: self.count]
            found.append(
                region.centre
                + points[order] / region.depth(region.centre + points[order]).max() * (1 - 0.1 / self.count ** (1 / d))
            )
        return found

    def place(self) -> Planes:
        starts = [self.filled(self.region.centre[None])]
        steps = int(np.clip(DESCENT_VERTICES / self.work, 24, 320)) // len(POWERS)
        if len(starts[0][0]) == self.count:
            starts += [self.measure(points) for points in self.lattices(starts[0][0])] if self.count > 2 else []
            # After each power the better third go on.
            for stage, power in enumerate(POWERS):
                reached(stage / len(POWERS))
                share = 4 if len(starts) > 5 else 1
                results = sorted(
                    (self.descend(*start, power, max(4, steps // share)) for start in starts), key=lambda r: r[2]
                )
                starts = [result[:2] for result in results[: max(1, len(results) // 3)]]
        assert self.best
        return self.best[1]
