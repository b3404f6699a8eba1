"""An index over very many pieces in few inputs, with which an LP reads only the pieces that are high at its vertex.

The pieces are halved again and again by their slopes. Pieces with like slopes win near each other, if at all. So a
node's pieces are bounded closely by their max at one point there, plus the steepest rise from it that any of them has.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.ir.frames import Frames
from reluc_models.lp.problems import maximise
from reluc_models.lp.terms import RowTree
from reluc_runtime.base.ragged import ceil_log2, owners
from reluc_runtime.base.types import Array

LEAF_SIZE = 32
MOST_SAMPLED = 2000  # The pieces from which the axes are chosen.
FLATTEST = 1e-3  # No axis is squeezed more than this, which would add rounding to the bounds.
FURTHEST_ANCHOR = 100.0  # One further out would add rounding to the bounds.


class _Level(NamedTuple):
    """The fields of a `RowTree` that have an entry for each node."""

    starts: Array
    stops: Array
    anchors: Array
    peaks: Array
    least: Array
    most: Array


def piece_tree(frames: Frames, offsets: Array) -> tuple[Array, RowTree]:
    """An order of the pieces, and the tree over their rows `piece(z) - t <= 0` in it. Each group keeps its range."""
    largest = np.diff(offsets).argmax()
    start, stop = offsets[largest : largest + 2]
    sampled = slice(start, stop, 1 + (stop - start) // MOST_SAMPLED)
    axes = _natural_axes(frames.slopes[sampled], frames.bias[sampled])
    order = _halved(frames.slopes @ axes, offsets)

    normals = np.column_stack([frames.slopes[order], -np.ones(len(order))])
    lo = frames.lo.min(axis=0).clip(min=-FURTHEST_ANCHOR)
    hi = frames.hi.max(axis=0).clip(max=FURTHEST_ANCHOR)
    with_height = np.eye(len(axes) + 1)
    with_height[:-1, :-1] = axes
    levels = [_nodes(normals, frames.bias[order], nodes, lo, hi, with_height) for nodes in _levels(len(order))]
    every = _Level(*(np.concatenate(field) for field in zip(*levels)))
    turn = np.linalg.inv(with_height)
    return order, RowTree(**every._replace(anchors=every.anchors @ turn.T)._asdict(), turn=turn)


def _natural_axes(slopes: Array, bias: Array) -> Array:
    """A matrix that turns and stretches the slopes, so that the bias curves about alike along every axis.

    Then halving the widest axis gives round nodes, even if the inputs are correlated. Any matrix gives true bounds.
    """
    slopes = slopes.clip(-FURTHEST_ANCHOR, FURTHEST_ANCHOR)
    centred = slopes - slopes.mean(axis=0)
    directions, spreads = _principal_axes(centred.T @ centred)
    whitening = directions / spreads
    white = centred @ whitening
    count, d = white.shape
    products = (white[:, :, None] * white[:, None]).reshape(count, -1)
    terms = np.column_stack([products, white, np.ones(count)])
    coefficients, *_ = np.linalg.lstsq(terms, bias.clip(-(FURTHEST_ANCHOR**2), FURTHEST_ANCHOR**2), rcond=1e-9)
    directions, curvings = _principal_axes(coefficients[: d * d].reshape(d, d))
    return whitening @ (directions * curvings)


def _principal_axes(symmetric: Array) -> tuple[Array, Array]:
    """The eigenvectors, and the roots of the eigenvalues' sizes as shares of the largest."""
    values, vectors = np.linalg.eigh(symmetric)
    roots = np.sqrt(abs(values) + np.finfo(float).tiny)
    return vectors, (roots / roots.max()).clip(min=FLATTEST)


def _halved(keys: Array, group_offsets: Array) -> Array:
    """The order in which each node, within each group, is sorted along its widest axis."""
    order = np.arange(len(keys))
    for nodes in _levels(len(keys))[:-1]:
        offsets = np.union1d(nodes, group_offsets)
        node = owners(offsets)
        ordered = keys[order]
        widths = np.maximum.reduceat(ordered, offsets[:-1]) - np.minimum.reduceat(ordered, offsets[:-1])
        by_key = ordered[np.arange(len(order)), widths.argmax(axis=1)[node]].argsort()
        order = order[by_key[node[by_key].argsort(kind="stable")]]
    return order


def _levels(count: int) -> list[Array]:
    """The offsets of the nodes on each level, from the root down."""
    height = int(ceil_log2(-(-count // LEAF_SIZE)))
    return [np.arange(2**level + 1) * count // 2**level for level in range(height + 1)]


def _nodes(normals: Array, bias: Array, offsets: Array, lo: Array, hi: Array, axes: Array) -> _Level:
    """One level. Any anchor gives a true bound. A good one is where the node's max has its pieces' mean slope."""
    starts = offsets[:-1]
    means = np.add.reduceat(normals, starts) / np.diff(offsets)[:, None]
    lengths = abs(normals).sum(axis=1)
    top = 1 + 2 * (FURTHEST_ANCHOR * lengths + abs(bias)).max()
    ranges = [(starts, offsets[1:])]
    found = maximise(
        means, normals / lengths[:, None], -bias / lengths, ranges, np.append(lo, -top), np.append(hi, top)
    )
    anchors = np.column_stack([np.nan_to_num(found.points[:, :-1]).clip(lo, hi), np.zeros(len(starts))])
    heights = bias + np.einsum("nd,nd->n", normals, anchors[owners(offsets)])
    turned = normals @ axes
    return _Level(
        starts=starts,
        stops=offsets[1:],
        anchors=anchors,
        peaks=np.maximum.reduceat(heights, starts),
        least=np.minimum.reduceat(turned, starts),
        most=np.maximum.reduceat(turned, starts),
    )
