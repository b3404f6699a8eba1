"""Sharing what several minima have in common: a pair of members that is in several terms is worked out once."""

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import first_to_name, offsets_of
from reluc_runtime.base.types import Array

COMMON = 0.7  # A round takes the pairs that are in at least this share of as many terms as the commonest.


def share_pairs(terms: list[Array], count: int) -> tuple[list[Array], list[Array]]:
    """While some pair of members is in several terms, replace it by a new member. Those are numbered from `count`.

    Returns the pairs, round by round, and the terms over all the members. Here member 4 stands for min(0, 1):

    >>> share_pairs([np.array([0, 1, 2]), np.array([0, 1, 3])], count=4)
    ([array([[0, 1]])], [array([2, 4]), array([3, 4])])
    """
    # Entry i of these two says that `term[i]` has `member[i]`.
    term = np.arange(len(terms)).repeat([len(members) for members in terms])
    member = np.concatenate(terms)
    heights = np.zeros(count, np.int64)  # Of each member's tree of pairs.
    rounds = []
    while True:
        count = len(heights)
        table = sparse.csc_array((np.ones(len(term), np.int32), (term, member)), shape=(len(terms), count))
        pairs = _common_pairs(table, heights)
        pairs = pairs[first_to_name(pairs, count)]  # No member may join two pairs in one round.
        if not len(pairs):
            break
        rounds.append(pairs)

        # Each term that has both members of a pair loses those two entries, and gains one for the pair.
        has_both = (table[:, pairs[:, 0]] * table[:, pairs[:, 1]]).tocoo()
        sharer = has_both.row.astype(np.int64)
        pair = has_both.col
        is_replaced = np.isin(term * count + member, sharer[:, None] * count + pairs[pair])
        term = np.append(term[~is_replaced], sharer)
        member = np.append(member[~is_replaced], count + pair)
        heights = np.append(heights, heights[pairs[:, 0]] + 1)

    by_term = member[np.lexsort((member, term))]
    offsets = offsets_of(np.bincount(term))
    return rounds, np.split(by_term, offsets[1:-1])


def _common_pairs(table: sparse.csc_array, heights: Array) -> Array:
    """The pairs that are worth sharing, commonest first. `table` is of (terms, members), and 1 for a membership."""
    together = sparse.triu(table.T @ table, 1, format="coo")  # How many terms have both members.
    is_balanced = heights[together.row] == heights[together.col]  # Only such a pair adds no depth.
    uses = np.where(is_balanced, together.data, 0)
    is_common = uses >= max(2, COMMON * uses.max(initial=0))
    order = np.argsort(-uses, kind="stable")[: np.count_nonzero(is_common)]
    return np.column_stack([together.row, together.col])[order]
