"""Boolean tables with 64 entries to a word, so that a union or a count of a long row is quick."""

import numpy as np

from reluc_runtime.base.types import Array


def pack(table: Array) -> Array:
    padded = np.pad(table, ((0, 0), (0, -table.shape[1] % 64)))
    return np.packbits(np.ascontiguousarray(padded), axis=1).view(np.uint64)


def union(sets: Array) -> Array:
    return np.bitwise_or.reduce(sets, axis=0)


def intersection(sets: Array) -> Array:
    return np.bitwise_and.reduce(sets, axis=0)


def elements(bits: Array, count: int) -> Array:
    """Which of the `count` possible elements a set has."""
    return np.unpackbits(bits.view(np.uint8), count=count).view(bool).nonzero()[0]


def left_out(choices: list[Array], sets: Array, count: int) -> tuple[Array, Array]:
    """The pairs of a choice of sets and an element, of `count`, that none of the chosen sets has.

    >>> left_out([np.array([0]), np.array([0, 1])], pack(np.array([[1, 0, 0], [0, 0, 1]], bool)), 3)
    (array([0, 0, 1]), array([1, 2, 1]))
    """
    missing = [elements(~union(sets[choice]), count) for choice in choices]
    return np.arange(len(choices)).repeat([len(each) for each in missing]), np.concatenate(missing)
