"""Piecewise-affine laws whose true values are known another way."""

import itertools

import numpy as np
from scipy.optimize import linprog, lsq_linear
from scipy.spatial import Delaunay, HalfspaceIntersection


def interpolant(points, values):
    """The regions, slopes and intercepts of a Delaunay interpolant."""
    simplices = Delaunay(points).simplices
    shares = np.linalg.inv(np.pad(points[simplices], ((0, 0), (0, 0), (0, 1)), constant_values=1))
    laws = shares @ values[simplices]
    return [(-each[:-1].T, each[-1]) for each in shares], laws[:, :-1].mT, laws[:, -1]


def slabs(gain, knots, values, box, outer_slope=0.0):
    """`np.interp(gain @ x, knots, values)` within [-box, box]^d, with unit normals. It may slope beyond the knots."""
    gain = np.array(gain, float)
    length = np.linalg.norm(gain)
    sides = np.vstack([np.eye(len(gain)), -np.eye(len(gain))])
    ends = [-np.inf, *knots, np.inf]
    regions = []
    for lo, hi in itertools.pairwise(ends):
        H = np.vstack([-gain / length, gain / length, sides])
        h = np.append([-lo / length, hi / length], np.full(len(sides), box))
        regions.append((H[np.isfinite(h)], h[np.isfinite(h)]))
    rates = np.array([outer_slope, *np.diff(values) / np.diff(knots), outer_slope])
    intercepts = np.array([values[0], *values]) - rates * [knots[0], *knots]
    return regions, np.outer(rates, gain), intercepts


class Controller:
    """The moves u in [-limit, limit]^n that minimise |R u - S x|, for x in [-box, box]^d."""

    def __init__(self, seed, moves=3, states=3, gain=1.0, limit=1.0, box=5.0):
        rng = np.random.default_rng(seed)
        self.R = np.eye(moves) + np.triu(rng.normal(size=(moves, moves)), 1)
        self.S = gain * rng.normal(size=(moves, states))
        self.limit = limit
        self.box = box

    def online(self, X):
        return np.array([lsq_linear(self.R, self.S @ x, (-self.limit, self.limit), "bvls").x for x in X])

    def explicit(self):
        """A region for each choice of the moves that are at a limit. Some of them are empty."""
        moves, states = self.S.shape
        Q = self.R.T @ self.R
        pull = np.column_stack([self.R.T @ self.S, np.zeros(moves)])
        one = np.eye(states + 1)[-1]
        sides = np.column_stack([np.vstack([np.eye(states), -np.eye(states)]), np.full(2 * states, -self.box)])
        regions, laws = [], []
        for signs in map(np.array, itertools.product([0, -1, 1], repeat=moves)):
            free = signs == 0
            law = np.outer(signs * self.limit, one)
            law[free] = np.linalg.solve(Q[np.ix_(free, free)], (pull - Q @ law)[free])
            forces = (signs[:, None] * (Q @ law - pull))[~free]
            rows = np.vstack([law[free] - self.limit * one, -law[free] - self.limit * one, forces, sides])
            rows /= np.linalg.norm(rows[:, :-1], axis=1, keepdims=True)
            regions.append((rows[:, :-1], -rows[:, -1]))
            laws.append(law)
        return regions, np.array(laws)[..., :-1], np.array(laws)[..., -1]


def rounded(law, digits):
    """The law as it is printed with so many digits, or as "float32" holds it."""

    def each(numbers):
        if digits == "float32":
            return np.float32(numbers)
        return np.vectorize(lambda number: float(f"{number:.{digits - 1}e}"))(numbers)

    regions, slopes, intercepts = law
    return [(each(H), each(h)) for H, h in regions], each(slopes), each(intercepts)


def worst_error(f, law):
    """The largest distance of f from a region's own law, at the regions' vertices and at points between them."""
    rng = np.random.default_rng(0)
    worst = 0.0
    for (H, h), slopes, intercepts in zip(*law):
        H, h = np.float64(H), np.float64(h)
        depth = np.linalg.norm(H, axis=1)
        ball = linprog([*np.zeros(H.shape[1]), -1], np.column_stack([H, depth]), h, bounds=(None, None)).x
        if ball[-1] < 1e-6:
            continue
        vertices = HalfspaceIntersection(np.column_stack([H, -h]), ball[:-1]).intersections
        X = np.vstack([vertices, rng.dirichlet(np.full(len(vertices), 0.1), 50) @ vertices])
        own = X @ np.float64(slopes).T + intercepts
        worst = max(worst, abs(f(X).reshape(own.shape) - own).max())
    return worst
