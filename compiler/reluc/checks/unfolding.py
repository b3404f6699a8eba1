"""The pieces of a program as its outputs see them, also where ReLUs have left only their differences.

A file spells max(u, v) as v + relu(u - v), so it holds v and u - v, and never u. Adding up the leaves on the way down
from an output gives u back. That is exact for a max or min of pieces, and a good guess for anything else. A guess is
harmless, as these pieces only suggest where to run a file.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from reluc_models.ir.analysis import intervals
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array

PROJECTIONS = 4  # Pieces are compared by their values at so many points.
UNREACHED = -1
NEARLY = 1e-6  # A unit is never off if its argument is below 0 by only this share of its range, through rounding.


class Unfolded(NamedTuple):
    """Some of a program's values, each as the piece that it would give to an output."""

    values: Array
    rows: Array  # Over (1, x).
    outputs: Array
    signs: Array  # 1 for a piece that competes to be the highest, and -1 the lowest.


@np.errstate(over="ignore", invalid="ignore")
def unfold(program: Program, domain: Box) -> Unfolded:
    """The pieces under the maxima that raise an output, and then those under the maxima that lower one.

    >>> f = reluc.parse("x + relu(y - x)")
    >>> unfold(f.program, f.box(None)).rows
    array([[0., 0., 1.],
           [0., 1., 0.],
           [0., 1., 0.]])
    """
    carried = _carried_shares(program, domain)
    bases = _through_sums(program, program.leaf.toarray(), carried)
    sides = [_unfold_side(program, bases, carried > 0, sign) for sign in (1.0, -1.0)]
    return Unfolded(*map(np.concatenate, zip(*sides)))


def _through_sums(program: Program, values: Array, carried: Array) -> Array:
    """Add to each row of `values` those of its terms; and for a max, its `carried` share of those of its members."""
    for step in program.linked_steps:
        sources, weights = program.link_matrix(step.values)
        share = carried[step.values, None] if step.is_max else 1.0
        values[step.values] += share * (weights @ values[sources])
    return values


def _carried_shares(program: Program, domain: Box) -> Array:
    """For each relu(z) that only carries z across a layer, the share of z that it stands for. For other values, 0.

    One that is never off stands for all of z. In relu(z) - relu(-z), each stands for half of its own argument.
    """
    links = program.links
    is_zero = program.is_piece & (program.leaf_entries == 0)
    has_zero = np.bincount(links.target, is_zero[links.source], program.size) > 0
    is_relu = program.is_hard_max & (program.fan_in == 2) & has_zero
    arguments = links[is_relu[links.target] & ~is_zero[links.source]]

    # With a random number for each input and each max, opposite sums get opposite numbers, and others almost never.
    rng = np.random.default_rng(0)
    leaves = program.leaf @ rng.random((program.inputs + 1, 1))
    seeds = np.where(program.is_max[:, None], rng.random((program.size, 1)), leaves)
    fingerprints = _through_sums(program, seeds, np.zeros(program.size))[arguments.source, 0].astype(np.float32)
    lo, hi = intervals(program, domain)
    is_never_off = np.isfinite(lo) & (lo >= -NEARLY * np.where(np.isfinite(hi), hi, 0))

    shares = np.zeros(program.size)
    shares[arguments.target[np.isin(-fingerprints, fingerprints)]] = 0.5
    shares[arguments.target[is_never_off[arguments.source]]] = 1.0
    return shares


def _unfold_side(program: Program, bases: Array, is_carry: Array, sign: float) -> Unfolded:
    """`bases` holds what each value is if every max that is no carry gives 0."""
    rows = bases.copy()
    gain = np.ones(program.size)  # How much the output moves as the value rises by 1.
    output = np.full(program.size, UNREACHED)
    output[program.outputs] = np.arange(len(program.outputs))
    is_piece = output != UNREACHED
    for step in reversed(program.linked_steps):
        links = step.links[output[step.links.target] != UNREACHED]
        # What pulls the other way may be the v of some relu(u - v). It is reached where that v is added.
        links = links[step.is_max | (sign * gain[links.target] * links.coefficient > 0)]
        gain[links.source] = gain[links.target] * links.coefficient
        output[links.source] = output[links.target]
        is_choice = step.is_max & ~is_carry[links.target]
        is_piece[links.source] = is_choice
        rows[links.source] = rows[links.target] + (is_choice * gain[links.source])[:, None] * bases[links.source]
    values = (is_piece & bases.any(axis=1) & np.isfinite(rows).all(axis=1)).nonzero()[0]
    return Unfolded(values, rows[values], output[values], np.full(len(values), sign))


@np.errstate(over="ignore", invalid="ignore")
def strangeness(pieces: Unfolded, others: Unfolded, box: Box) -> Array:
    """How far each piece is, on a bounded box, from the most similar of the others."""
    points = np.random.default_rng(0).uniform(box.lo, box.hi, (PROJECTIONS, len(box.lo)))
    basis = np.vstack([np.ones(PROJECTIONS), points.T])
    own = pieces.rows @ basis
    known = others.rows @ basis
    if not (len(known) and np.isfinite(own).all() and np.isfinite(known).all()):
        return np.zeros(len(own))
    distances, _ = KDTree(np.unique(known, axis=0)).query(own, p=np.inf)
    return np.asarray(distances)
