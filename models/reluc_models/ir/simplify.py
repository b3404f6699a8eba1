"""Identities that make a program smaller. Each keeps every output's value and winner."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from reluc_models.ir.program import Program
from reluc_runtime.base.ragged import owners, runs
from reluc_runtime.base.types import Array


def _follow(parent: Array, label: Array, join: np.ufunc) -> tuple[Array, Array]:
    """The root of each value in a forest, and its labels joined along the way, by pointer jumping."""
    while (moving := parent[parent] != parent).any():
        label = np.where(moving, join(label, label[parent]), label)
        parent = parent[parent]
    return parent, label


def _absorbed(program: Program, links: Array, join: np.ufunc) -> tuple[Array, Array, Program]:
    """Merge the sources of the marked links, which nothing else uses, into their targets."""
    parent, label = np.arange(program.size), np.full(program.size, float(join.identity))
    parent[program.source[links]], label[program.source[links]] = program.target[links], program.weight[links]
    root, label = _follow(parent, label, join)
    target = program.target[~links]
    weight = join(program.weight[~links], label[target])
    return root, label, replace(program, target=root[target], source=program.source[~links], weight=weight)


def inline_sums(program: Program) -> Program:
    """Write out each sum that is used once, by another sum."""
    links = ~program.is_max[program.target] & ~program.is_max[program.source] & (program.uses[program.source] == 1)
    if not links.any():
        return program
    root, factor, new = _absorbed(program, links, np.multiply)
    size = program.size
    leaf = sparse.csr_array((factor, (root, np.arange(size))), (size, size)) @ program.leaf
    members = program.is_max[new.target]
    terms = sparse.csr_array((new.weight[~members], (new.target[~members], new.source[~members])), (size, size))
    terms.eliminate_zeros()
    return program.relinked(
        np.append(new.target[members], owners(terms.indptr)),
        np.append(new.source[members], terms.indices),
        np.append(new.weight[members], terms.data),
        leaf=leaf,
    )


def drop_copies(program: Program) -> Program:
    """Replace each sum that only repeats one value by that value."""
    copies = ((program.fan_in == 1) & ~program.is_max & (np.diff(program.leaf.indptr) == 0)).nonzero()[0]
    copies = copies[program.weight[program.offsets[copies]] == 1]
    if not len(copies):
        return program
    parent = np.arange(program.size)
    parent[copies] = program.source[program.offsets[copies]]
    root, _ = _follow(parent, np.zeros(program.size), np.add)
    return program.relinked(program.target, root[program.source], program.weight, outputs=root[program.outputs])


def merge_maxima(program: Program) -> Program:
    """Use max(max(a, b), c) = max(a, b, c) where the inner max has no other use.

    A pool of ReLUs stays as it is: values that are known to be nonnegative are the cheapest to compare.
    """
    hard = program.is_max & (program.tau == 0)
    links = hard[program.target] & hard[program.source] & (program.uses[program.source] == 1)
    if links.any():
        is_zero = program.is_piece & (np.diff(program.leaf.indptr) == 0)
        is_relu = (
            hard & (program.fan_in == 2) & (np.bincount(program.target, is_zero[program.source], program.size) > 0)
        )
        links &= (np.bincount(program.target, is_relu[program.source], program.size) < program.fan_in)[program.target]
    if not links.any():
        return program
    new = _absorbed(program, links, np.add)[2]
    return program.relinked(new.target, new.source, new.weight)


def drop_repeats(program: Program) -> Program:
    """Keep in each max, of members that are equal or parallel pieces, only the highest and first."""
    links = (program.is_max & (program.tau == 0))[program.target].nonzero()[0]
    target, source = program.target[links], program.source[links]
    rng = np.random.default_rng(0)
    with np.errstate(over="ignore", invalid="ignore"):
        fingerprint = program.leaf @ np.append(0.0, rng.random(program.inputs))
    fingerprint = np.where(program.is_piece, fingerprint, rng.random(program.size))[source]
    if len(np.unique(fingerprint)) == len(links):
        return program
    order = np.lexsort((program.weight[links], -program.bias[source], fingerprint, target))
    links, target, source, fingerprint = links[order], target[order], source[order], fingerprint[order]
    starts = np.union1d(runs(target), runs(fingerprint))
    best = source[starts[owners(starts)]]
    repeats = np.setdiff1d(np.arange(len(links)), starts, assume_unique=True)
    source, best = source[repeats], best[repeats]
    # Equal fingerprints only suggest equal slopes.
    parallel = np.diff((program.leaf[source] - program.leaf[best])[:, 1:].indptr) == 0
    dropped = np.zeros(len(program.target), bool)
    dropped[links[repeats[(source == best) | (parallel & program.is_piece[source] & program.is_piece[best])]]] = True
    return program.without(dropped)


def simplify(program: Program) -> Program:
    for identity in (inline_sums, drop_copies, merge_maxima, drop_repeats):
        program = identity(program)
    return program
