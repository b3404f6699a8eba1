"""Index arithmetic for ragged arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from reluc_runtime.base.types import Array


def batches(count: int, size: int) -> Iterator[slice]:
    """Slices of at most `size` rows that cover `count` rows."""
    size = max(1, size)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def offsets_of(sizes: Any) -> Array:
    """Where each of consecutive groups starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def owners(offsets: Array) -> Array:
    """The group of each entry."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def spans(starts: Array, sizes: Array) -> Array:
    """The ranges `start, ..., start + size - 1`, joined."""
    ends = sizes.cumsum()
    joined = (starts - ends + sizes).repeat(sizes)
    joined += np.arange(len(joined))
    return joined


def in_spans(starts: Array, sizes: Array, positions: Array) -> Array:
    """`spans(starts, sizes)[positions]`, at a cost that follows the positions and not the sizes."""
    offsets = offsets_of(sizes)
    found = (starts - offsets[:-1])[offsets[1:].searchsorted(positions, "right")]
    found += positions
    return found


def runs(keys: Array) -> Array:
    """The offsets of the runs of equal neighbours."""
    edge = np.ones(len(keys) + 1, bool)
    edge[1:-1] = keys[1:] != keys[:-1]
    return edge.nonzero()[0]


def ceil_log2(counts: Any) -> Any:
    """The height of a balanced binary tree with so many leaves."""
    return np.frexp(np.asarray(counts) - 1)[1].astype(np.int64)


def padded(offsets: Array, groups: Array, length: int = 0) -> tuple[Array, Array]:
    """The entries of groups as a rectangle (longest, groups) in which each repeats its first; and which are real."""
    sizes = offsets[groups + 1] - offsets[groups]
    position = np.arange(length or sizes.max())[:, None]
    return offsets[groups] + np.where(position < sizes, position, 0), position < sizes
