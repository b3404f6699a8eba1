"""Index arithmetic for ragged arrays.

A ragged array is groups of different sizes, one after another in a flat array. Group g is the entries
`offsets[g]:offsets[g + 1]`.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from reluc_runtime.base.types import Array


def batches(count: int, size: int) -> Iterator[slice]:
    """Slices of at most `size` rows that cover `count` rows."""
    size = max(1, size)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def offsets_of(sizes: Array | Sequence[int]) -> Array:
    """Where each group starts, and where the last one ends.

    >>> offsets_of([2, 1, 3])
    array([0, 2, 3, 6])
    """
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.asarray(sizes).cumsum(out=offsets[1:])
    return offsets


def owners(offsets: Array) -> Array:
    """The group of each entry.

    >>> owners(np.array([0, 2, 3, 6]))
    array([0, 0, 1, 2, 2, 2])
    """
    sizes = offsets[1:] - offsets[:-1]
    return np.arange(len(sizes)).repeat(sizes)


def spans(starts: Array, sizes: Array) -> Array:
    """The ranges `start, ..., start + size - 1`, joined.

    >>> spans(np.array([10, 50]), np.array([2, 3]))
    array([10, 11, 50, 51, 52])
    """
    places = sizes.cumsum() - sizes
    joined = (starts - places).repeat(sizes)
    joined += np.arange(len(joined))
    return joined


def ranks(sizes: Array) -> Array:
    """The position of each entry within its group.

    >>> ranks(np.array([2, 1, 3]))
    array([0, 1, 0, 0, 1, 2])
    """
    return spans(np.zeros_like(sizes), sizes)


def in_spans(starts: Array, sizes: Array, positions: Array) -> Array:
    """`spans(starts, sizes)[positions]`, at a cost that follows the positions and not the sizes."""
    offsets = offsets_of(sizes)
    span = offsets[1:].searchsorted(positions, "right")
    found = (starts - offsets[:-1])[span]
    found += positions
    return found


def runs(keys: Array) -> Array:
    """The offsets of the runs of equal neighbours.

    >>> runs(np.array([7, 7, 4, 7]))
    array([0, 2, 3, 4])
    """
    is_edge = np.ones(len(keys) + 1, bool)
    is_edge[1:-1] = keys[1:] != keys[:-1]
    return is_edge.nonzero()[0]


def by_key(keys: Array) -> list[tuple[int, Array]]:
    """Each distinct key, with the places that have it.

    >>> by_key(np.array([7, 7, 4, 7]))
    [(4, array([2])), (7, array([0, 1, 3]))]
    """
    order = keys.argsort(kind="stable")
    bounds = runs(keys[order]).tolist()
    return [(keys.item(order[start]), order[start:stop]) for start, stop in itertools.pairwise(bounds)]


def padded(offsets: Array, groups: Array, length: int = 0) -> tuple[Array, Array]:
    """The entries of some groups as columns of one `length`, by default the longest's; and which of them are real.

    A short column is filled with its first entry, which changes no max.

    >>> padded(np.array([0, 3, 5]), np.array([0, 1]))[0].T
    array([[0, 1, 2],
           [3, 4, 3]])
    """
    sizes = offsets[groups + 1] - offsets[groups]
    rank = np.arange(length or sizes.max())[:, None]
    is_real = rank < sizes
    return offsets[groups] + np.where(is_real, rank, 0), is_real


def ceil_log2(counts: Array | int) -> Array:
    """The height of a balanced binary tree with so many leaves.

    >>> ceil_log2(np.array([1, 2, 3, 4, 5]))
    array([0, 1, 2, 2, 3])
    """
    _, exponent = np.frexp(np.asarray(counts) - 1)
    return exponent.astype(np.int64)


def first_to_name(rows: Array, count: int) -> Array:
    """Which rows are the first to name every one of their entries, each below `count`. No two of those share one.

    >>> first_to_name(np.array([[0, 1], [1, 2], [3, 4]]), 5)
    array([ True, False,  True])
    """
    row = np.arange(len(rows))[:, None]
    first_row = np.full(count, len(rows))
    np.minimum.at(first_row, rows, row)
    return np.asarray((first_row[rows] == row).all(axis=1))
