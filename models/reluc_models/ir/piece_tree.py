"""An index over very many pieces in few inputs, with which an LP reads only the pieces that are high at its vertex.

The pieces are halved again and again by their slopes. Pieces with like slopes win near each other, if at all. So a
node's pieces are bounded closely by their max at one point there, plus the steepest rise from it that any of them has.
"""

import numpy as np

from reluc_models.ir.frames import Frames
from reluc_models.lp.problems import RowTree, maximise
from reluc_runtime.base.ragged import ceil_log2, owners
from reluc_runtime.base.types import Array

LEAF_SIZE = 32
FURTHEST_ANCHOR = 100.0  # One further out would add rounding to the bounds.


def tree_order(frames: Frames, group: Array) -> Array:
    """The pieces in an order that makes each node a range. Each group keeps its own range."""
    order = np.arange(len(group))
    for offsets in _levels(len(group))[:-1]:
        offsets = np.union1d(offsets, np.flatnonzero(np.diff(group)) + 1)
        node = owners(offsets)
        slopes = frames.slopes[order]
        widths = np.maximum.reduceat(slopes, offsets[:-1]) - np.minimum.reduceat(slopes, offsets[:-1])
        keys = slopes[np.arange(len(order)), widths.argmax(axis=1)[node]]
        by_key = keys.argsort()
        order = order[by_key[node[by_key].argsort(kind="stable")]]
    return order


def piece_tree(frames: Frames, order: Array) -> RowTree:
    """The tree over the rows `piece(z) - t <= 0`, for the pieces in `tree_order`."""
    normals = np.column_stack([frames.slopes[order], -np.ones(len(order))])
    bias = frames.bias[order]
    lo = frames.lo.min(axis=0).clip(min=-FURTHEST_ANCHOR)
    hi = frames.hi.max(axis=0).clip(max=FURTHEST_ANCHOR)
    levels = [_nodes(normals, bias, offsets, lo, hi) for offsets in _levels(len(order))]
    return RowTree(*(np.concatenate(field) for field in zip(*levels)))


def _levels(count: int) -> list[Array]:
    """The offsets of the nodes on each level, from the root down."""
    height = int(ceil_log2(-(-count // LEAF_SIZE)))
    return [np.arange(2**level + 1) * count // 2**level for level in range(height + 1)]


def _nodes(normals: Array, bias: Array, offsets: Array, lo: Array, hi: Array) -> RowTree:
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
    return RowTree(
        starts=starts,
        stops=offsets[1:],
        anchors=anchors,
        peaks=np.maximum.reduceat(heights, starts),
        least=np.minimum.reduceat(normals, starts),
        most=np.maximum.reduceat(normals, starts),
    )
