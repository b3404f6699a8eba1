"""From a program to trees: choose which two values each comparison takes, and which of them it carries.

All the maxima of one step are paired together. Their operands stand in one array, max after max, and a second array
`owner` tells which max each belongs to.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from reluc.lower.chains import chain_offsets, near_slopes_together
from reluc.lower.trees import Trees
from reluc_models.ir.analysis import intervals, is_max_of_pieces
from reluc_models.ir.program import Links, Program, Step
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import ceil_log2, offsets_of, owners, ranks, runs
from reluc_runtime.base.types import Array

# Pairing pieces with near slopes helps verifiers. Past so many slopes in all, none would cope anyway, so it is skipped.
MOST_ORDERED = 1 << 16
MODEST = 16.0  # Carrying a constant this many times the other operand loses four bits at most.


def pair(program: Program, box: Box, optimize: bool = True, spare: int | None = None) -> Trees:
    """Spell every max as comparisons.

    With `spare`, a max of pieces may run in chains that take up to so many more layers than a balanced tree.
    Without `optimize`, members are repeated up to a power of two, as in the textbook.
    """
    return _paired(program, box, functools.partial(_pair_pieces, spare=spare) if optimize else None)


def pair_by_halving(program: Program, box: Box) -> Trees:
    """The trees of the `relu` form. It carries values for free, so it gains nothing from chains.

    What it needs is regular trees, in which a level compares one half of a tensor with the other.
    """
    return _paired(program, box, _halve_pieces)


@np.errstate(over="ignore", invalid="ignore")
def _paired(program: Program, box: Box, pair_pieces: Callable[["_Values", Links], None] | None) -> Trees:
    """`pair_pieces` takes the members of the maxima of pieces. Without it, the trees are the textbook's."""
    values = _Values(program, box)
    of_pieces = is_max_of_pieces(program)
    for step in program.steps:
        if not step.is_max:
            values.add_sums(step)
            continue
        members = step.links if pair_pieces else _repeated_to_power_of_two(step)
        if pair_pieces and of_pieces[step.values].any():
            is_piece = of_pieces[members.target]
            pair_pieces(values, members[is_piece])
            members = members[~is_piece]
        _pair_shallowest_first(values, members.target, values.stands_for[members.source])
    return values.as_trees()


class _Values:
    """The values of the trees so far: the program's own, and after them each comparison as it is made."""

    def __init__(self, program: Program, box: Box) -> None:
        self.program = program
        self.count = program.size
        self.steps = 0
        self.saved_by_chains = 0  # About how many units.
        self.members: list[Array] = []  # The u and the v of each comparison, in turn.
        self.stands_for = np.arange(program.size)  # A max, once it is paired, stands for its last comparison.

        room = 2 * int(program.is_member.sum())  # Even padded, m members make fewer than 2m comparisons.
        self.level = np.zeros(program.size + room, np.int64)
        self.step = np.zeros(program.size + room, np.int64)
        self.is_constant = np.append(program.is_constant, np.zeros(room, bool))
        # These only guide which operand is carried, and either is exact. So a unit box stands in for an open domain.
        self.lower_bound = np.zeros(program.size + room)
        self.lower_bound[: program.size] = intervals(program, box.within(1.0)).lo

    def add_sums(self, step: Step) -> None:
        """Keep a step of the program's sums as it is."""
        self.steps += 1
        self.step[step.values] = self.steps
        if len(step.links):
            self.level[step.linked] = step.largest(self.level[self.stands_for[step.links.source]])

    def compare(self, a: Array, b: Array) -> Array:
        """Add a step with the comparisons max(a[i], b[i]), and return those new values."""
        new = slice(self.count, self.count + len(a))
        self.count = new.stop
        self.steps += 1
        self.step[new] = self.steps
        self.level[new] = 1 + np.maximum(self.level[a], self.level[b])
        self.lower_bound[new] = np.maximum(self.lower_bound[a], self.lower_bound[b])
        u_then_v = np.where(self._carries_first(a, b), (b, a), (a, b)).T.ravel()
        self.members.append(u_then_v)
        return np.arange(new.start, new.stop)

    def _carries_first(self, a: Array, b: Array) -> Array:
        """Whether to carry a rather than b.

        In v + relu(u - v), a hugely negative v would round u away. So the higher lower bound is carried. The exception
        is a constant that is not much lower: it crosses a layer in the bias, at no cost.
        """
        lower_a = self.lower_bound[a]
        lower_b = self.lower_bound[b]
        # Written with ~ so that a constant is also free when the other bound has overflowed to NaN.
        a_is_free = self.is_constant[a] & ~(lower_a < -MODEST * abs(lower_b))
        b_is_free = self.is_constant[b] & ~(lower_b < -MODEST * abs(lower_a))
        return np.where(a_is_free == b_is_free, lower_a > lower_b, a_is_free)

    def as_trees(self) -> Trees:
        """The sums and the comparisons, sorted by step and numbered afresh. The program's own maxima go."""
        program = self.program
        comparisons = np.arange(program.size, self.count)
        kept = np.append(np.flatnonzero(~program.is_max), comparisons)
        kept = kept[self.step[kept].argsort(kind="stable")]
        new = np.zeros(self.count, np.int64)
        new[kept] = np.arange(len(kept))

        terms = program.links[~program.is_member]
        terms = replace(terms, source=self.stands_for[terms.source])
        members = Links.members(comparisons.repeat(2), np.concatenate([np.zeros(0, np.int64), *self.members]))
        # The sums keep their order, so the leaves' entries stay where they are. Only empty rows come and go.
        leaf_entries = np.append(program.leaf_entries, np.zeros(self.count - program.size, np.int32))
        row_offsets = offsets_of(leaf_entries[kept]).astype(np.int32)
        paired = Program(
            leaf=sparse.csr_array(
                (program.leaf.data, program.leaf.indices, row_offsets), (len(kept), 1 + program.inputs)
            ),
            is_max=kept >= program.size,
            tau=np.zeros(len(kept)),
            step=self.step[kept],
            links=Links.joined([terms, members]).renumbered(new).by_target(),
            outputs=new[self.stands_for[program.outputs]],
            input_names=program.input_names,
        )
        return Trees(paired, self.level[kept], self.saved_by_chains)


def _repeated_to_power_of_two(step: Step) -> Links:
    """The members (a, b, c, d, e) as (a, b, c, d, e, a, b, c), for each max of a step."""
    sizes = 2 ** ceil_log2(step.fan_in)
    return step.links[step.starts.repeat(sizes) + ranks(sizes) % step.fan_in.repeat(sizes)]


def _pair_pieces(values: _Values, members: Links, spare: int | None) -> None:
    """Pair maxima whose members are all pieces, so that they take few units."""
    program = values.program
    owner = members.target
    pieces = members.source
    offsets = runs(owner)
    if len(pieces) * program.inputs <= MOST_ORDERED:
        pieces = pieces[near_slopes_together(program.leaf[pieces].toarray()[:, 1:], offsets)]

    sizes = np.diff(offsets)
    chains = None if spare is None else chain_offsets(sizes, spare, program.inputs)
    if chains is None or np.diff(chains).max() <= 2:  # A chain of two is just the first layer of a tree.
        _pair_shallowest_first(values, owner, pieces)
        return
    ends = _run_chains(values, pieces, chains)
    _pair_shallowest_first(values, owner[chains[:-1]], ends)
    # The tree above takes about one carrying unit for each chain. Without chains, it is one for each pair of pieces.
    values.saved_by_chains += int(((sizes + 1) // 2).sum()) - len(ends)


def _halve_pieces(values: _Values, members: Links) -> None:
    """Pair maxima whose members are all pieces. In each round the later operands of a max meet the first ones:

        a b c d e f   ->   ae bf c d   ->   aec bfd   ->   aecbfd

    The lower bounds fall from a to f. So the first operands are the ones to carry, and they keep their places.
    """
    operands = members.source[np.lexsort((-values.lower_bound[members.source], members.target))]
    offsets = runs(members.target)
    sizes = np.diff(offsets)
    while len(operands) > len(sizes):
        staying = 2 ** (ceil_log2(sizes) - 1).clip(0)  # After the first round, every round halves evenly.
        distance = staying.repeat(sizes)
        later = np.flatnonzero(ranks(sizes) >= distance)
        first = later - distance[later]
        operands[first] = values.compare(operands[later], operands[first])
        operands = np.delete(operands, later)
        sizes = staying
    values.stands_for[members.target[offsets[:-1]]] = operands


def _run_chains(values: _Values, pieces: Array, offsets: Array) -> Array:
    """Compare along all the chains at once, a position at a time. Returns the last value of each."""
    # With the lower bounds rising, the fresh piece is the operand to carry, unless the other is a free constant.
    pieces = pieces[np.lexsort((values.lower_bound[pieces], owners(offsets)))]
    starts = offsets[:-1]
    lengths = np.diff(offsets)
    ends = pieces[starts]
    for position in range(1, lengths.max()):
        going = lengths > position
        ends[going] = values.compare(ends[going], pieces[starts[going] + position])
    return ends


def _pair_shallowest_first(values: _Values, owner: Array, operands: Array) -> None:
    """Reduce each max's operands to one value, which the max then stands for.

    Each round finds the first level by which two operands are known, and pairs off all that are known by then. So
    operands at levels (0, 0, 0, 2) become (1, 0, 2), then (2, 2), then (3). At most one is left over in each layer.
    """
    while len(owner):
        sizes = np.diff(runs(owner))
        if (sizes == 2).all():  # The usual case in a deep network, and much quicker.
            values.stands_for[owner[::2]] = values.compare(operands[::2], operands[1::2])
            return
        is_result = (sizes == 1).repeat(sizes)
        if is_result.any():
            values.stands_for[owner[is_result]] = operands[is_result]
            finished = is_result.nonzero()[0]
        else:
            level = values.level[operands]
            ready = np.flatnonzero(level <= _second_lowest(level, sizes).repeat(sizes))
            seconds = np.flatnonzero(ranks(np.diff(runs(owner[ready]))) % 2 == 1)
            left = ready[seconds - 1]
            finished = ready[seconds]
            operands = operands.copy()
            operands[left] = values.compare(operands[left], operands[finished])
        owner = np.delete(owner, finished)
        operands = np.delete(operands, finished)


def _second_lowest(level: Array, sizes: Array) -> Array:
    """The second entry that each group would have, if it were sorted."""
    starts = offsets_of(sizes)[:-1]
    lowest = np.minimum.reduceat(level, starts)
    is_lowest = level == lowest.repeat(sizes)
    next_higher = np.minimum.reduceat(np.where(is_lowest, level.max(), level), starts)
    return np.where(np.add.reduceat(is_lowest, starts) > 1, lowest, next_higher)
