"""The points at which a file is checked against its envelope."""

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

MOST_VALUES = 1 << 20
FEWEST_POINTS, MOST_POINTS = 16, 512
RUNGS, RUNG_POINTS = 8.0 ** np.arange(10), 64
FARTHEST = 1e12  # Pieces that cross further out than this stand for "never".


def _differences(program: Program, count: int, rng: np.random.Generator) -> Array:
    """A sample of the differences between neighbouring pieces of one max, over (1, x)."""
    piece = program.is_piece[program.links.source] & program.is_max[program.links.target]
    links = (piece[1:] & piece[:-1] & (program.links.target[1:] == program.links.target[:-1])).nonzero()[0]
    links = rng.choice(links, count) if len(links) else links
    differences = (program.leaf[program.links.source[links]] - program.leaf[program.links.source[links + 1]]).toarray()
    largest = abs(differences).max(axis=1, keepdims=True, initial=0)
    return (differences / np.where(largest > 0, largest, 1))[
        abs(differences[:, 1:]).max(axis=1, initial=0) * FARTHEST > largest[:, 0]
    ]


def _fill(box: Box, count: int, differences: Array, rng: np.random.Generator) -> Array:
    """Points of a bounded box: its centre, corners, points inside, and ties between pieces."""
    d, corners, ties = len(box.lo), count // 4, min(count // 4, len(differences))
    if box.simplex:
        points = rng.dirichlet(np.ones(d), count)
        points[:corners] = np.arange(d) == rng.permutation(max(d, corners))[:corners, None] % d
    else:
        shares = rng.random((count, d))
        every_corner = d < 30 and 2**d <= corners
        shares[:corners] = np.arange(corners)[:, None] >> np.arange(d) & 1 if every_corner else shares[:corners].round()
        shares[corners : corners + 3] = [[0.0], [0.5], [1.0]]
        points = box.lo * (1 - shares) + box.hi * shares
    if ties:
        bias, slopes, moved = differences[:ties, 0], differences[:ties, 1:], points[-ties:]
        moved -= ((bias + (slopes * moved).sum(axis=1)) / (slopes**2).sum(axis=1))[:, None] * slopes
    points = points.clip(box.lo + 1e-30 * box.simplex, box.hi)
    return points / points.sum(axis=1, keepdims=True) if box.simplex else points


def ladder(domain: Box, dtype: str) -> list[Array]:
    """A set of points at each scale from 1 up, as far as the domain goes. A nested max may change at any of them."""
    rng, none = np.random.default_rng(0), np.zeros((0, 1))
    boxes = [box for box in map(domain.around, RUNGS) if (box.lo > domain.lo).any() or (box.hi < domain.hi).any()]
    return [_fill(box, RUNG_POINTS, none, rng).astype(dtype).astype(np.float64) for box in boxes]


def probes(program: Program, domain: Box, dtype: str) -> list[Array]:
    """Seeded points that `dtype` holds exactly: one set for a bounded domain; else one in the unit box, and one at
    the scale at which pieces cross."""
    rng = np.random.default_rng(0)
    count = int(np.clip(MOST_VALUES // max(program.size, program.inputs), FEWEST_POINTS, MOST_POINTS))
    differences = _differences(program, count, rng)
    boxes = [domain.within(1.0)]
    if not domain.bounded:
        crossings = abs(differences[:, 0]) / np.linalg.norm(differences[:, 1:], axis=1)
        boxes.append(domain.within(max(4.0, 2 * np.median(crossings)) if len(crossings) else 4.0))
    with np.errstate(over="ignore"):
        return [_fill(box, count, differences, rng).astype(dtype).astype(np.float64) for box in boxes]
