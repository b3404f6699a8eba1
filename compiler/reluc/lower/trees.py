"""Spelling each max as a binary tree of `max(u, v) = v + relu(u - v)`.

The result is a program in which every max has two links: first u, then the carried operand v.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_models.ir.analysis import leaf_range
from reluc_models.ir.program import Program, Step
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import ceil_log2, offsets_of, owners, runs, spans
from reluc_runtime.base.types import Array

MOST_ORDERED = 1 << 16  # Slope entries. The order helps verifiers, and they take nothing larger.
MODEST = 16.0  # Carrying a constant this many times the other operand costs four bits at most.


@dataclass(frozen=True, eq=False)
class Trees:
    """A paired program, and for each value the number of hidden layers after which it is ready."""

    program: Program
    level: Array
    chained: int  # The carried units that chains save.

    @property
    def depth(self) -> int:
        return int(self.level.max())

    @property
    def comparisons(self) -> int:
        return int(self.program.is_max.sum())


def operands(program: Program, comparisons: Array) -> tuple[Array, Array]:
    """The u and v of comparisons."""
    first = program.offsets[comparisons]
    return program.source[first], program.source[first + 1]


def near_slopes_together(slopes: Array, offsets: Array) -> Array:
    """An order within each group that halves it again and again, along its widest coordinate."""
    order = np.arange(len(slopes))
    while ((sizes := np.diff(offsets)) > 2).any():
        starts, part, ordered = offsets[:-1], owners(offsets), slopes[order]
        widest = (np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)).argmax(axis=1)
        order = order[np.lexsort((ordered[np.arange(len(order)), widest[part]], part))]
        offsets = np.union1d(offsets, starts[sizes > 2] + 2 ** (ceil_log2(sizes[sizes > 2]) - 1))
    return order


def chain_of(sizes: Array, spare: int, longest: int) -> Array:
    """Cut groups of pieces into the fewest chains whose tree is at most `spare` layers deeper than a balanced one.

    Returns each piece's chain, counted within its group. A chain of k pieces takes k - 1 layers.
    """
    depth = ceil_log2(sizes) + spare
    length = np.minimum(2 + spare, np.minimum(sizes, longest)).clip(2)
    while True:
        fits = np.ldexp(length + 1, np.minimum(depth - length, 60)) >= sizes
        grows = fits & (length <= depth) & (length < np.minimum(sizes, longest))
        if not grows.any():
            break
        length += grows
    # What room is left lets a chain that is one piece longer take the place of two.
    places = 2 ** np.clip(depth - length + 1, 0, 40)
    longer = np.where(length < longest, np.minimum((length * places - sizes) // (length - 1), places // 2), 0)
    position = spans(np.zeros_like(sizes), sizes)
    length, longer = length.repeat(sizes), longer.repeat(sizes)
    return np.where(position < longer * (length + 1), position // (length + 1), (position - longer) // length)


class _Planter:
    """Goes through a program's steps once, adding comparisons as values after the program's own."""

    def __init__(self, program: Program, box: Box, pad: bool, spare: int | None) -> None:
        self.program, self.pad, self.spare = program, pad, spare
        room = (2 if pad else 1) * int(program.fan_in[program.is_max].sum())

        def extended(values: Array) -> Array:
            return np.concatenate([values, np.zeros(room, values.dtype)])

        self.lo, self.hi = map(extended, leaf_range(program.leaf, box.within(1.0)))
        self.is_constant = extended(program.is_constant)
        self.level, self.step = np.zeros((2, program.size + room), np.int64)
        self.stands_for = np.arange(program.size)
        self.pairs: list[Array] = []
        self.size, self.steps, self.chained = program.size, 0, 0

    def add_sums(self, step: Step) -> None:
        program = self.program
        self.steps += 1
        self.step[step.values] = self.steps
        source, weight = self.stands_for[program.source[step.links]], program.weight[step.links]
        if len(source):
            starts = runs(program.target[step.links])[:-1]
            values = program.target[step.links][starts]
            ends = weight * self.lo[source], weight * self.hi[source]
            self.lo[values] += np.add.reduceat(np.minimum(*ends), starts)
            self.hi[values] += np.add.reduceat(np.maximum(*ends), starts)
            self.level[values] = np.maximum.reduceat(self.level[source], starts)

    def compare(self, a: Array, b: Array) -> Array:
        """Add max(a, b), carrying the operand with the higher lower bound: a huge loser would absorb the winner."""
        lo_a, lo_b = self.lo[a], self.lo[b]
        free_a = self.is_constant[a] & (lo_a >= -MODEST * abs(lo_b))  # A constant crosses a layer in the bias.
        free_b = self.is_constant[b] & (lo_b >= -MODEST * abs(lo_a))
        swap = np.where(free_a == free_b, lo_a > lo_b, free_a)
        new = slice(self.size, self.size + len(a))
        self.size, self.steps = new.stop, self.steps + 1
        self.pairs.append(np.where(swap, (b, a), (a, b)).T.ravel())
        self.lo[new], self.hi[new] = np.maximum(lo_a, lo_b), np.maximum(self.hi[a], self.hi[b])
        self.level[new], self.step[new] = 1 + np.maximum(self.level[a], self.level[b]), self.steps
        return np.arange(new.start, new.stop)

    def add_maxima(self, step: Step) -> None:
        program = self.program
        group, members = program.target[step.links], program.source[step.links]
        sizes = program.fan_in[step.values]
        if self.pad:
            padded = 2 ** ceil_log2(sizes)
            kept = offsets_of(sizes)[:-1].repeat(padded) + spans(np.zeros_like(sizes), padded) % sizes.repeat(padded)
            group, members = group[kept], members[kept]
        elif (sizes > 2).any():
            plain = np.logical_and.reduceat(program.is_piece[members], offsets_of(sizes)[:-1]) & (sizes > 2)
            if plain.any():
                among = plain.repeat(sizes)
                self.pair_up(*self.arrange(group[among], members[among], sizes[plain]))
                group, members = group[~among], members[~among]
        self.pair_up(group, self.stands_for[members])

    def arrange(self, group: Array, pieces: Array, sizes: Array) -> tuple[Array, Array]:
        """Order groups of pieces, and run chains: comparing with a fresh piece needs no unit to carry it."""
        program = self.program
        if len(pieces) * program.inputs <= MOST_ORDERED:
            pieces = pieces[near_slopes_together(program.leaf[pieces].toarray()[:, 1:], offsets_of(sizes))]
        if self.spare is None:
            return group, pieces
        longest = max(4, math.isqrt(len(pieces) // (2 * program.inputs)))  # Past this, carrying x costs more.
        starts = runs(chain_of(sizes, self.spare, longest) + offsets_of(sizes)[:-1].repeat(sizes))
        lengths = np.diff(starts)
        if lengths.max() <= 2:
            return group, pieces
        self.chained += int(((sizes + 1) // 2).sum()) - len(lengths)
        # In rising order, the fresh piece is always the one to carry.
        pieces = pieces[np.lexsort((self.lo[pieces], owners(starts)))]
        starts = starts[:-1]
        ends = pieces[starts]
        for position in range(1, lengths.max()):
            going = lengths > position
            ends[going] = self.compare(ends[going], pieces[starts[going] + position])
        return group[starts], ends

    def pair_up(self, group: Array, values: Array) -> None:
        """Reduce each group to one value, pairing the shallowest first."""
        while len(group):
            starts = runs(group)
            sizes = starts[1:] - starts[:-1]
            if (sizes == 1).any():
                done = (sizes == 1).repeat(sizes)
                self.stands_for[group[done]] = values[done]
                group, values = group[~done], values[~done]
                continue
            if (sizes == 2).all():
                self.stands_for[group[::2]] = self.compare(values[::2], values[1::2])
                return
            # In each group, all that is ready by the time its second member is.
            level, starts = self.level[values], starts[:-1]
            lowest = level == np.minimum.reduceat(level, starts).repeat(sizes)
            second = np.minimum.reduceat(np.where(lowest, self.size, level), starts)
            alone = np.add.reduceat(lowest, starts) == 1
            ready = (lowest | (level == np.where(alone, second, -1).repeat(sizes))).nonzero()[0]
            counts = np.diff(runs(group[ready]))
            odd = (spans(np.zeros_like(counts), counts) % 2).nonzero()[0]
            a, b = ready[odd - 1], ready[odd]
            values[a] = self.compare(values[a], values[b])
            group, values = np.delete(group, b), np.delete(values, b)

    def finish(self) -> Trees:
        program, size = self.program, self.size
        is_max = np.arange(size) >= program.size
        kept = np.append(~program.is_max, is_max[program.size :]).nonzero()[0]
        kept = kept[np.argsort(self.step[kept], kind="stable")]
        new = np.zeros(size, np.int64)
        new[kept] = np.arange(len(kept))
        sums = ~program.is_max[program.target]
        target = new[np.append(program.target[sums], np.arange(program.size, size).repeat(2))]
        source = new[np.concatenate([self.stands_for[program.source[sums]], *self.pairs])]
        weight = np.append(program.weight[sums], np.zeros(2 * (size - program.size)))
        order = np.argsort(target, kind="stable")
        # Sums keep their order, so their rows only move apart.
        lengths = np.append(np.diff(program.leaf.indptr), np.zeros(size - program.size, np.int32))[kept]
        rows = (program.leaf.data, program.leaf.indices, offsets_of(lengths).astype(np.int32))
        values = sparse.csr_array(rows, (len(kept), 1 + program.inputs)), is_max[kept], np.zeros(len(kept))
        links = target[order], source[order], weight[order]
        paired = Program(*values, self.step[kept], *links, new[self.stands_for[program.outputs]])
        return Trees(paired, self.level[kept], self.chained)


@np.errstate(over="ignore", invalid="ignore")
def plant(program: Program, box: Box, pad: bool = False, spare: int | None = None) -> Trees:
    """Pair up every max. `pad` repeats members up to a power of two; `spare` allows chains, so much deeper."""
    planter = _Planter(program, box, pad, spare)
    for step in program.steps:
        (planter.add_maxima if step.is_max else planter.add_sums)(step)
    return planter.finish()
