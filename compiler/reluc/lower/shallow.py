"""A max of any number of pieces in depth ceil(log2(r + 1)), where r is the dimension that its slopes span.

Lift each slope by its intercept; the upper hull triangulates the slopes. The max of all the pieces is then the sum,
over the interior faces F of that triangulation, of (-1)^(r - dim F) times the max over F.
"""

import itertools

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull, QhullError

from reluc_models.ir.analysis import leaf_range
from reluc_models.ir.program import Program
from reluc_models.ir.prune import Contest, prune
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import ceil_log2
from reluc_runtime.base.types import Array

MOST_FACES = 20_000_000
HUGE = 1e9
LEVELS = 8  # Room between a program's steps for the faces' own.


class _Untriangulated(Exception):
    """Why a group of pieces has no shallow form."""


def _spanned(slopes: Array) -> Array:
    """The slopes in coordinates of their own affine hull, about equally spread along each."""
    centred = slopes - slopes[0]
    centred = centred / np.where((sizes := abs(centred).max(axis=0)) > 0, sizes, 1)
    axes, spreads, _ = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)
    return axes[:, spreads > 1e-13 * spreads[0]] * np.sqrt(len(slopes))


def _upper_hull(points: Array) -> Array:
    """A point far below gives the hull a volume; joggling makes it simplicial, even for a grid."""
    below = np.append(points[:, :-1].mean(axis=0), points[:, -1].min() - 1)
    hull = ConvexHull(np.vstack([points, below]), qhull_options="QJ")
    return np.sort(hull.simplices[(hull.equations[:, -2] > 0) & (hull.simplices < len(points)).all(axis=1)], axis=1)


def _triangulation(rows: Array) -> Array:
    """The simplices. Past the plane their number can explode, so it is forecast from ever larger samples."""
    slopes = _spanned(rows[:, 1:])
    (m, r), heights = slopes.shape, rows[:, 0] - rows[:, 0].mean()
    if r == 0:
        return np.array([[heights.argmax()]])
    heights -= slopes @ (slopes.T @ heights) / m  # A linear part changes no face.
    points = np.column_stack([slopes, heights / max(np.ptp(heights), 1e-6 * abs(rows[:, 0]).max(), 1e-300)])
    order, size, before = np.random.default_rng(0).permutation(m), 2 * r + 4, 0
    try:
        while r > 2 and size < m:
            count = len(_upper_hull(points[order[:size]]))
            forecast = count * (count / (before or count)) ** np.log2(min(m / size, 4 if size > 100 else 2)) * 2**r
            if forecast > MOST_FACES:
                raise _Untriangulated(f"the shallow form of {m:,} pieces would have more than {MOST_FACES:,} faces")
            size, before = 2 * size, count
        simplices = _upper_hull(points)
    except QhullError:
        raise _Untriangulated("rounding keeps the slopes from being triangulated") from None
    if len(simplices) * 2**r > MOST_FACES:
        raise _Untriangulated(f"the shallow form of {m:,} pieces would have more than {MOST_FACES:,} faces")
    return simplices


def _faces(simplices: Array, size: int) -> Array:
    return simplices[:, list(itertools.combinations(range(simplices.shape[1]), size))].reshape(-1, size)


def _distinct(faces: Array) -> tuple[Array, Array]:
    """The distinct faces, and which of them each one is. A faster `np.unique(axis=0)`."""
    key = np.zeros(len(faces), np.int64)
    for column in faces.T:
        _, first, key = np.unique(key * (faces.max(initial=0) + 1) + column, return_index=True, return_inverse=True)
    return faces[first], key


def _interior_faces(simplices: Array) -> dict[int, Array]:
    """By size. A face is on the boundary if it lies in a ridge that only one simplex has."""
    top = simplices.shape[1]
    interior = {top: simplices}
    if top > 1:
        ridges, which = _distinct(_faces(simplices, top - 1))
        boundary = ridges[np.bincount(which) == 1]
        for size in range(1, top):
            outer = _faces(boundary, size)
            faces, which = _distinct(np.vstack([outer, _faces(simplices, size)]))
            interior[size] = np.delete(faces, which[: len(outer)], axis=0)
    return interior


class _Builder:
    """Adds the faces' maxima to a program as new values. Each is the max of its two halves, which are shared."""

    def __init__(self, program: Program) -> None:
        self.size = program.size
        self.steps: list[Array] = []
        self.links: list[tuple[Array, Array, Array]] = []

    def add(self, value: int, step: int, pieces: Array, interior: dict[int, Array]) -> None:
        top = max(interior)
        # Each request is some faces, the values that use them, and the weights there.
        wanted = {
            size: [(faces, np.full(len(faces), value), (-1.0) ** (top - size))] for size, faces in interior.items()
        }
        for size in range(top, 0, -1):
            faces, which = _distinct(np.vstack([request[0] for request in wanted[size]]))
            ids = pieces[faces[:, 0]] if size == 1 else self.size + np.arange(len(faces))
            weights = np.concatenate([np.full(len(users), weight) for _, users, weight in wanted[size]])
            self.links.append((np.concatenate([request[1] for request in wanted[size]]), ids[which], weights))
            if size > 1:
                self.size += len(faces)
                self.steps.append(np.full(len(faces), LEVELS * step + ceil_log2(size)))
                for half in np.split(faces, [(size + 1) // 2], axis=1):
                    wanted[half.shape[1]].append((half, ids, 0.0))


def depth_of(program: Program, heights: Array | None = None) -> int:
    """The depth of the program's trees; a max with a height of 0 or more takes that many layers instead."""
    depth = np.zeros(program.size, np.int64)
    for step, values, starts in program.linked_steps():
        below = depth[program.source[step.links]]
        depth[values] = top = np.maximum.reduceat(below, starts)
        if step.is_max:  # Pairing the shallowest first takes ceil(log2(sum of 2^depth)) layers.
            share, exponent = np.frexp(
                np.add.reduceat(2.0 ** (below - top.repeat(program.fan_in[values])).clip(-26), starts)
            )
            depth[values] += exponent - (share == 0.5)
            if heights is not None:
                depth[values] = np.where(heights[values] >= 0, heights[values], depth[values])
    return int(depth.max())


def flattened(program: Program, box: Box, depth: int) -> Program:
    """The program with its tallest maxima of pieces as signed sums, so that it fits in `depth` layers."""
    sizes = abs(program.bias[program.bias != 0])
    if len(sizes) and sizes.max() > HUGE * np.quantile(sizes, 0.1):  # A piece for "never" would flatten the hull.
        program = simplify(prune(program, Box(box.lo, box.hi))[0])
    contest, tree = Contest.of(program, box), depth_of(program)
    values, heights = program.target[contest.links[contest.offsets[:-1]]], np.full(program.size, -1)
    groups = {
        value: slice(*ends)
        for value, *ends in zip(values, contest.offsets, contest.offsets[1:])
        if program.fan_in[value] == ends[1] - ends[0] > 2
    }
    for value, rows in groups.items():
        heights[value] = ceil_log2(_spanned(contest.rows[rows, 1:]).shape[1] + 1)
    own = ceil_log2(program.fan_in.clip(1))
    heights[heights >= own] = -1
    tallest = np.where(own > own[heights >= 0].max(initial=0) - (tree - depth), heights, -1)
    heights = tallest if depth_of(program, tallest) <= depth else heights
    if (least := depth_of(program, heights)) > depth:
        raise Error(f"depth {depth} cannot be reached; the least depth for this envelope is {least}")

    builder, chosen = _Builder(program), heights >= 0
    lo = leaf_range(program.leaf, box.within(1.0))[0]
    for value in chosen.nonzero()[0].tolist():
        # In rising order, a triangle carries its third piece, which costs no unit.
        pieces = program.source[contest.links[groups[value]]]
        order = lo[pieces].argsort(kind="stable")
        try:
            simplices = _triangulation(contest.rows[groups[value]][order])
        except _Untriangulated as cause:
            raise Error(f"depth {depth} cannot be reached: {cause}. The least depth without it is {tree}") from None
        builder.add(value, program.step[value], pieces[order], _interior_faces(simplices))
    extra, old = builder.size - program.size, ~chosen[program.target]
    links = [(program.target[old], program.source[old], program.weight[old]), *builder.links]
    return Program.assembled(
        sparse.vstack([program.leaf, sparse.csr_array((extra, program.leaf.shape[1]))], format="csr"),
        np.append(program.is_max & ~chosen, np.ones(extra, bool)),
        np.concatenate([LEVELS * program.step + (LEVELS - 1) * chosen, *builder.steps]),
        [np.concatenate(column) for column in zip(*links)],
        program.outputs,
    )
