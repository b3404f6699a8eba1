"""One output f as a max over few terms of the min over each term's few laws.

`cells` gives every cell a valid term that covers it, so the max of those is already f. Here each term is shortened,
which lets it cover more cells, and the terms that are then not needed are dropped. A term is a sorted array of laws.
"""

import numpy as np

from reluc_models.laws.cells import CellTerms, cell_terms, laws_below
from reluc_models.laws.output import Output
from reluc_runtime.base.progress import reached
from reluc_runtime.base.types import Array

LEAST_APPEAL = 0.05  # That of a law which helps to cover no other cell. It must still be possible to choose it.


def lattice_terms(output: Output) -> list[Array]:
    """Terms whose max is f. Each covers a cell that no other does."""
    below = laws_below(output)
    cells = cell_terms(output, below)
    terms = []
    for done, law in enumerate(np.unique(cells.in_force)):
        reached(done / len(output.laws))
        terms += _terms_for(law, cells, below)
    return _irredundant(terms, cells)


def _terms_for(law: int, cells: CellTerms, below: Array) -> list[Array]:
    """Short terms that together cover the cells on which a law is in force."""
    own_cells = np.flatnonzero(cells.in_force == law)
    above = cells.above[own_cells]
    is_covered = np.zeros(len(own_cells), bool)
    terms = []
    # The cells with the fewest laws to choose from go first.
    for i in np.argsort(above.sum(axis=1), kind="stable"):
        if is_covered[i]:
            continue
        candidates = np.flatnonzero(above[i])
        is_required = cells.needed[own_cells[i], candidates] | (candidates == law)
        # A law that is above f on the other open cells too lets the term cover those as well.
        appeal = LEAST_APPEAL + above[~is_covered].mean(axis=0)
        # The term stays valid if it keeps its required laws, and a law below f on every region that had one.
        term = candidates[_set_cover(below[candidates], is_required, appeal[candidates])]
        terms.append(term)
        is_covered |= above[:, term].all(axis=1)
    return terms


def _set_cover(sets: Array, is_required: Array, appeal: Array) -> list[int]:
    """The positions, in order, of few sets that have the same union as all. `sets` is a table of (sets, elements).

    After the required ones, the set whose new elements times its appeal are the most is taken, again and again.
    """
    required = np.flatnonzero(is_required).tolist()
    added = []
    missing = sets[:, ~sets[required].any(axis=0)].astype(np.float32)
    while True:
        gains = missing.sum(axis=1) * appeal
        best = int(gains.argmax())
        if gains[best] == 0:
            break
        added.append(best)
        missing = missing[:, missing[best] == 0]

    # Later choices may have made an earlier one needless.
    chosen = required + added
    for candidate in added:
        others = [other for other in chosen if other != candidate]
        if sets[others][:, sets[candidate]].any(axis=0).all():
            chosen = others
    return sorted(chosen)


def _irredundant(terms: list[Array], cells: CellTerms) -> list[Array]:
    """Drop each term whose cells the others cover, starting with those that cover the fewest for their length."""
    covered = [_covered_cells(term, cells) for term in terms]
    times_covered = np.bincount(np.concatenate(covered), minlength=len(cells.in_force))
    worth = [len(its_cells) / len(term) for its_cells, term in zip(covered, terms)]
    kept = []
    for i in np.argsort(worth, kind="stable"):
        if (times_covered[covered[i]] > 1).all():
            times_covered[covered[i]] -= 1
        else:
            kept.append(terms[i])
    return kept


def _covered_cells(term: Array, cells: CellTerms) -> Array:
    """The cells on which the term's min is f: it has the law in force, and no law that dips below that one."""
    return np.flatnonzero(np.isin(cells.in_force, term) & cells.above[:, term].all(axis=1))
