"""How the pieces of one max are arranged: which are neighbours, and which run in a chain.

A *chain* compares its running result with one fresh piece after another: max(max(max(a, b), c), d). The carried
operand is the fresh piece, which x alone gives, so it needs no unit of its own to cross a layer. In a balanced
tree, every comparison above the first layer carries an earlier result, and that does take a unit. So chains are
deeper than a tree, but smaller. The ends of the chains are then joined by a tree.
"""

import math

import numpy as np

from reluc_runtime.base.ragged import ceil_log2, offsets_of, owners, ranks, runs
from reluc_runtime.base.types import Array


def near_slopes_together(slopes: Array, offsets: Array) -> Array:
    """An order of each group's pieces in which neighbours have near slopes, as in the leaves of a k-d tree.

    Each round sorts every part along its widest coordinate, and cuts it where a balanced tree would.
    """
    order = np.arange(len(slopes))
    while ((sizes := np.diff(offsets)) > 2).any():
        starts = offsets[:-1]
        part = owners(offsets)
        ordered = slopes[order]
        extent = np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)
        along_widest = ordered[np.arange(len(order)), extent.argmax(axis=1)[part]]
        order = order[np.lexsort((along_widest, part))]
        is_cut = sizes > 2
        offsets = np.union1d(offsets, starts[is_cut] + 2 ** (ceil_log2(sizes[is_cut]) - 1))
    return order


def chain_offsets(sizes: Array, spare: int, inputs: int) -> Array:
    """Cut groups of pieces into the fewest chains that take at most `spare` more layers than a balanced tree.

    Returns where each chain starts among all the pieces. With 6 pieces, a balanced tree takes 3 layers; so do two
    chains of 3 and one comparison of their ends:

    >>> chain_offsets(np.array([6]), spare=0, inputs=1)
    array([0, 3, 6])
    """
    # With m pieces in chains of k, the m / k ends take a unit each to carry, and x takes 2d in each of k layers.
    # m / k + 2dk is least at k = sqrt(m / 2d). Up to 4, a chain is at most a layer deeper than a tree: try it.
    longest = max(4, math.isqrt(int(sizes.sum()) // (2 * inputs)))
    depth = ceil_log2(sizes) + spare

    def most_chains(length: Array) -> Array:
        """A chain of k pieces takes k - 1 layers. A tree in the layers that remain joins this many, or 0."""
        layers_left = depth - (length - 1)
        return np.where(layers_left >= 0, 2 ** layers_left.clip(0, 40), 0)

    # The greatest length at which the chains still hold all of a group's pieces. 2 + spare always does.
    limit = np.minimum(sizes, longest)
    length = np.minimum(2 + spare, limit)
    while (grows := (length < limit) & ((length + 1) * most_chains(length + 1) >= sizes)).any():
        length += grows

    # Some room may be left. A chain one piece longer takes the place of two, and so uses up length - 1 of it.
    room = length * most_chains(length) - sizes
    long_chains = np.minimum(room // (length - 1), most_chains(length) // 2)
    long_chains[length >= longest] = 0

    # In each group the long chains come first. Find each piece's chain, counted within its group.
    rank = ranks(sizes)
    length = length.repeat(sizes)
    long_chains = long_chains.repeat(sizes)
    in_long_chains = long_chains * (length + 1)
    chain = np.where(rank < in_long_chains, rank // (length + 1), long_chains + (rank - in_long_chains) // length)
    return runs(offsets_of(sizes)[:-1].repeat(sizes) + chain)
