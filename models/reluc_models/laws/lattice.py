"""One output f as a max over few terms of the min over each term's few laws.

`splitting` gives every cell a valid term that covers it, so the max of those is already f. Here each term is shortened,
which lets it cover more cells, and the terms that are then not needed are dropped. A term is a sorted array of laws.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.laws.bitsets import elements, intersection, pack, union
from reluc_models.laws.splitting import CellTerms
from reluc_runtime.base.progress import reached
from reluc_runtime.base.ragged import by_key
from reluc_runtime.base.types import Array

LEAST_APPEAL = 0.05  # That of a law which helps to cover no other cell. It must still be possible to choose it.


class Lattice(NamedTuple):
    """Terms whose max is f. Each covers a cell that no other does."""

    terms: list[Array]
    regions: list[Array]  # For each term, the region of each cell that it covers.


def lattice_of(cells: CellTerms) -> Lattice:
    groups = by_key(cells.in_force)
    below = pack(cells.below.T)
    terms = []
    for done, (law, own_cells) in enumerate(groups):
        reached(done / len(groups))
        terms += _terms_for(law, own_cells, cells, below)
    return _irredundant(terms, cells)


def _terms_for(law: int, own_cells: Array, cells: CellTerms, below: Array) -> list[Array]:
    """Short terms that together cover the cells on which a law is in force."""
    above = cells.above[own_cells]
    is_covered = np.zeros(len(own_cells), bool)
    times_above = above.sum(axis=0)  # On the cells that are still open.
    terms = []
    # The cells with the fewest laws to choose from go first.
    for i in np.argsort(above.sum(axis=1), kind="stable"):
        if is_covered[i]:
            continue
        candidates = np.flatnonzero(above[i])
        is_required = cells.needed[own_cells[i], candidates] | (candidates == law)
        # A law that is above f on the other open cells too lets the term cover those as well.
        appeal = LEAST_APPEAL + times_above[candidates] / np.count_nonzero(~is_covered)
        # The term stays valid if it keeps its required laws, and a law below f on every region that had one.
        term = candidates[_set_cover(below[candidates], is_required, appeal)]
        terms.append(term)
        is_new = above[:, term].all(axis=1) & ~is_covered
        times_above -= above[is_new].sum(axis=0)
        is_covered |= is_new
    return terms


def _set_cover(sets: Array, is_required: Array, appeal: Array) -> list[int]:
    """The positions, in order, of few of the bitsets that have the same union as all.

    After the required ones, the set whose new elements times its appeal are the most is taken, again and again.
    """
    required = np.flatnonzero(is_required).tolist()
    added = []
    missing = union(sets) & ~union(sets[required])
    by_word = np.ascontiguousarray(sets.T)
    while len(words := np.flatnonzero(missing)):
        gains = np.bitwise_count(by_word[words] & missing[words, None]).sum(axis=0, dtype=np.uint32) * appeal
        best = int(gains.argmax())
        added.append(best)
        missing &= ~sets[best]

    # Later choices may have made an earlier one needless.
    chosen = required + added
    for candidate in added:
        others = [other for other in chosen if other != candidate]
        if not (sets[candidate] & ~union(sets[others])).any():
            chosen = others
    return sorted(chosen)


def _irredundant(terms: list[Array], cells: CellTerms) -> Lattice:
    """Drop each term whose cells the others cover, starting with those that cover the fewest for their length."""
    above = pack(cells.above.T)
    in_force = pack(np.arange(len(above))[:, None] == cells.in_force)
    # A term's min is f on a cell if it has the law in force there, and no law that dips below that one.
    covered = [elements(union(in_force[term]) & intersection(above[term]), len(cells.region)) for term in terms]
    times_covered = np.bincount(np.concatenate(covered), minlength=len(cells.in_force))
    worth = [len(its_cells) / len(term) for its_cells, term in zip(covered, terms)]
    kept = []
    for i in np.argsort(worth, kind="stable"):
        if (times_covered[covered[i]] > 1).all():
            times_covered[covered[i]] -= 1
        else:
            kept.append(i)
    return Lattice([terms[i] for i in kept], [cells.region[covered[i]] for i in kept])
