"""Identities that make a program smaller. Each keeps every output's value and winner."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.ir.program import Links, Program
from reluc_runtime.base.ragged import owners, runs
from reluc_runtime.base.types import Array


def inline_sums(program: Program) -> Program:
    """Write out each sum that is used once, by another sum: 2 * (a + b) + c = 2a + 2b + c."""
    is_private_sum = ~program.is_max & (program.uses == 1)
    inlined = ~program.is_member & is_private_sum[program.links.source]
    if not inlined.any():
        return program
    links, paths = _merge_into_targets(program, inlined)
    square = (program.size, program.size)
    to_root = sparse.csr_array((paths.coefficient, (paths.root, np.arange(program.size))), square)
    is_member = program.is_max[links.target]
    terms = links[~is_member]
    # As a matrix, terms with one source add up, and may cancel.
    summed = sparse.csr_array((terms.coefficient, (terms.target, terms.source)), square)
    summed.eliminate_zeros()
    terms = Links.terms(owners(summed.indptr), summed.indices, summed.data)
    return replace(program, leaf=to_root @ program.leaf).relinked(Links.joined([links[is_member], terms]))


def drop_copies(program: Program) -> Program:
    """Replace each sum that only repeats one value, 1 * a, by that value."""
    links = program.links
    is_one_term = ~program.is_max & (program.fan_in == 1) & (program.leaf_entries == 0)
    copying = links[is_one_term[links.target] & (links.coefficient == 1)]
    if not len(copying):
        return program
    original = _paths_to_roots(program.size, children=copying.target, parents=copying.source, edges=copying).root
    return replace(program, outputs=original[program.outputs]).relinked(replace(links, source=original[links.source]))


def merge_maxima(program: Program) -> Program:
    """Use max(max(a, b), c) = max(a, b, c) where the inner max has no other use.

    A max of nothing but ReLUs does not swallow them. Each is known to be >= 0, so it can cross a layer in one unit, not
    two. Such a max may itself be merged into an outer one.
    """
    links = program.links
    is_private_max = program.is_hard_max & (program.uses == 1)
    merged = program.is_hard_max[links.target] & is_private_max[links.source]
    if merged.any():
        merged &= ~_is_pool_of_relus(program)[links.target]
    if not merged.any():
        return program
    remaining, _ = _merge_into_targets(program, merged)
    return program.relinked(remaining)


def drop_repeats(program: Program) -> Program:
    """Of the members of a max that are one value, or parallel pieces, keep the highest; at a tie, the first."""
    places = program.is_hard_max[program.links.target].nonzero()[0]
    members = program.links[places]
    fingerprint = _fingerprints(program)[members.source]
    ordered = np.sort(fingerprint)
    if (ordered[1:] != ordered[:-1]).all():
        return program

    # Sort so that each run has one max and one fingerprint, and starts with the member to keep.
    order = np.lexsort((members.number, -program.bias[members.source], fingerprint, members.target))
    source = members.source[order]
    run_of_equals = owners(runs(members.target[order])) + owners(runs(fingerprint[order]))  # Rises if either does.
    offsets = runs(run_of_equals)
    first_of_run = offsets[owners(offsets)]
    later = (first_of_run != np.arange(len(order))).nonzero()[0]
    repeat = source[later]
    kept = source[first_of_run[later]]

    # Equal fingerprints only suggest equal slopes.
    slope_difference = (program.leaf[repeat] - program.leaf[kept])[:, 1:]
    parallel = program.is_piece[repeat] & program.is_piece[kept] & (np.diff(slope_difference.indptr) == 0)
    dropped = np.zeros(len(program.links), bool)
    dropped[places[order[later]]] = parallel | (repeat == kept)
    return program.without(dropped)


PASSES = (inline_sums, drop_copies, merge_maxima, drop_repeats)


def simplify(program: Program) -> Program:
    """Apply each identity once."""
    for identity in PASSES:
        program = identity(program)
    return program


def _is_pool_of_relus(program: Program) -> Array:
    """Which values have only members of the form max(a, 0)."""

    def count_among_links(marked: Array) -> Array:
        return np.bincount(program.links.target, marked[program.links.source], program.size)

    is_zero = program.is_piece & (program.leaf_entries == 0)
    is_relu = program.is_hard_max & (program.fan_in == 2) & (count_among_links(is_zero) > 0)
    return count_among_links(is_relu) == program.fan_in


def _fingerprints(program: Program) -> Array:
    """A number for each value. Parallel pieces share one, and other values almost surely do not."""
    rng = np.random.default_rng(0)
    with np.errstate(over="ignore", invalid="ignore"):
        along_random_direction = program.leaf @ np.append(0.0, rng.random(program.inputs))
    return np.where(program.is_piece, along_random_direction, rng.random(program.size))


class _Paths(NamedTuple):
    """For each value of a forest: its root, and the product of the coefficients and sum of the numbers on the way."""

    root: Array
    coefficient: Array
    number: Array


def _paths_to_roots(size: int, children: Array, parents: Array, edges: Links) -> _Paths:
    """Follow `edges[i]` from `children[i]` to `parents[i]`, and on. A value with no parent is its own root."""
    ancestor = np.arange(size)
    coefficient = np.ones(size)
    number = np.zeros(size)
    ancestor[children] = parents
    coefficient[children] = edges.coefficient
    number[children] = edges.number
    # Each round skips to the ancestor's own ancestor, so a path of n edges takes log2(n) rounds.
    while (ancestor[ancestor] != ancestor).any():
        coefficient = coefficient * coefficient[ancestor]
        number = number + number[ancestor]
        ancestor = ancestor[ancestor]
    return _Paths(ancestor, coefficient, number)


def _merge_into_targets(program: Program, merged: Array) -> tuple[Links, _Paths]:
    """The links that remain when the source of each marked link, which has no other use, hands its own links on."""
    edges = program.links[merged]
    paths = _paths_to_roots(program.size, children=edges.source, parents=edges.target, edges=edges)
    rest = program.links[~merged]
    links = Links(
        target=paths.root[rest.target],
        source=rest.source,
        coefficient=rest.coefficient * paths.coefficient[rest.target],
        number=rest.number + paths.number[rest.target],
    )
    return links, paths
