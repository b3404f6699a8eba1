"""Pruning a program to an error, or to a number of pieces."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, SupportsIndex

import numpy as np

from reluc_models.budget import Budget
from reluc_models.ir.analysis import count_pieces
from reluc_models.ir.flatten import flatten, unflatten
from reluc_models.ir.piece_groups import PieceGroups
from reluc_models.ir.program import Program
from reluc_models.ir.prune import prune
from reluc_models.thinning.ranges import checked_error, output_ranges
from reluc_models.thinning.sharing import FALL, RISE, allowances, falls_and_rises
from reluc_models.thinning.subsets import MOST_ONE_BY_ONE, Subset
from reluc_runtime.base.arguments import whole
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.types import Array

HAIR_UNDER = 1 - 1e-9  # So that rounding cannot take the bound past the error that was asked for.
SWAPS = 4  # Each takes about as long as the first choice, and they save up to a tenth of the pieces.
FEW_PIECES = 4000  # With so few, it is quick to try more: the worst piece first, and another polish after one fails.

# For a number of pieces.
SEARCH_STEPS = 8
MOST_WIDENINGS = 12  # How often the error is multiplied or divided, until two trials lie on both sides of the number.
NEARLY_ALL = 0.98  # Of the pieces. The search ends when it uses so many.
MOST_FILLS = 8
POLISHES = 6
POLISHED_SHARE = 0.97  # Of the error, that each polish aims for.


class Thinned(NamedTuple):
    program: Program
    box: Box  # Where it holds.
    budget: Budget | None  # How far it is from the whole program; None if it equals that.


def thin(
    program: Program, box: Box, evaluate: Callable[[Array], Array], error: object, pieces: SupportsIndex | None
) -> Thinned:
    """Prune as a user asks, with `error`, `pieces` or neither. `evaluate` gives the program's values at some points."""
    if error is not None and pieces is not None:
        raise Error("give either the error that pruning may add, or the pieces that it may keep")
    if pieces is not None:
        most = whole(pieces, "pieces", 1)
        return Thinner(program, box).to_pieces(most)
    if error is None:
        return Thinned(*prune(program, box), budget=None)
    errors, is_share = checked_error(error, len(program.outputs))
    if is_share and not box.bounded:
        raise Error(
            'a share of the range needs a domain with no open side, such as "simplex" for a policy; '
            "give one, or give the error as a number"
        )
    thinner = Thinner(program, box)
    if is_share:
        errors = errors * output_ranges(evaluate, len(errors), thinner.groups)
    return thinner.to_error(errors)


class Thinner:
    """A simplified program on a domain. The pieces that never win go first, once for all that is asked."""

    def __init__(self, program: Program, box: Box) -> None:
        self.program, self.box = prune(program, box)
        self.groups = PieceGroups.of(self.program, box)
        self.maxima = self.program.links.target[self.groups.places[self.groups.offsets[:-1]]]  # Of each group.

    @property
    def exact(self) -> Thinned:
        return Thinned(self.program, self.box, None)

    def to_error(self, error: Array) -> Thinned:
        """Few pieces, with which no output is off by more than its `error`."""
        if not (len(self.groups) and error.any()):
            return self.exact
        with working("pruning"):
            subset, allowed = self._first_choice(error)
            if len(self.groups) <= FEW_PIECES:
                subset.try_worst_first(allowed)
            for done in range(SWAPS):
                reached((1 + done) / (1 + SWAPS))
                subset.swap(allowed)
            return self._result(subset)

    def to_pieces(self, most: int) -> Thinned:
        """At most so many pieces, with a small error in the worst output."""
        every_piece = _pieces_as_envelope(self.program)
        if every_piece <= most:
            return self.exact
        least = self._pieces(Subset(self.groups)) if len(self.groups) else every_piece
        if most < least:
            raise Error(
                f"cannot keep only {most:,} of the pieces: each output, max and min keeps one of its own, "
                f"and a log-sum-exp all, which makes {least:,}"
            )
        with working("pruning"):
            subset = self._best_within(most)
            self._fill(subset, most, MOST_FILLS)
            for done in range(POLISHES):
                reached((1 + done / POLISHES) / 2)
                better = self._polished(subset, most)
                if better is not None:
                    subset = better
                elif len(self.groups) > FEW_PIECES:
                    break
            if len(self.groups) <= FEW_PIECES and most - least < MOST_ONE_BY_ONE:
                worst_first = Subset(self.groups)
                self._fill(worst_first, most, rounds=most - least)
                subset = min(subset, worst_first, key=self._error)
            return self._result(subset)

    def _first_choice(self, error: Array) -> tuple[Subset, Array]:
        """A subset that is within the error, and what each group is allowed."""
        subset = Subset(self.groups)
        allowed = self._allowed(error, np.ones(len(self.maxima), bool))
        subset.grow(allowed)
        subset.shrink(allowed)

        # A group that could drop nothing leaves its share of a sum to the others.
        has_dropped = subset.sizes < np.diff(self.groups.offsets)
        more_allowed = self._allowed(error, has_dropped)
        if not (more_allowed > allowed).any():
            return subset, allowed
        subset = Subset(self.groups)
        subset.grow(more_allowed)
        subset.shrink(more_allowed)
        return subset, more_allowed

    def _allowed(self, error: Array, may_drop: Array) -> Array:
        """The error that each group may have, if only the marked ones have any."""
        allowed = allowances(self.program, self._by_value(may_drop) > 0, HAIR_UNDER * error)[self.maxima]
        return np.where(may_drop, allowed.clip(max=np.finfo(float).max), 0.0)  # An infinite lead is never allowed.

    def _best_within(self, most: int) -> Subset:
        """Search for the least error that takes at most so many pieces. The count is about a power of the error."""
        outputs = len(self.program.outputs)

        def attempt(error: float) -> tuple[Subset, _Trial]:
            subset, _ = self._first_choice(np.full(outputs, error))
            return subset, _Trial(error, self._pieces(subset))

        best, enough = attempt(self._first_guess())
        for _ in range(MOST_WIDENINGS):
            if enough.pieces > most:
                best, enough = attempt(8 * enough.error)
        if enough.pieces > most:
            raise Error(
                f"cannot keep only {most:,} of the pieces: on so wide or open a domain, an error that is finite takes "
                f"about {enough.pieces:,}. Give a smaller domain, with no open side"
            )

        too_many = None
        for step in range(MOST_WIDENINGS + SEARCH_STEPS):
            reached(step / SEARCH_STEPS / 2)
            subset, trial = attempt(enough.error / 30 if too_many is None else _between(too_many, enough, most))
            if trial.pieces <= most:
                best, enough = subset, trial
            else:
                too_many = trial
            is_narrow = too_many is not None and enough.error < 1.1 * too_many.error
            if is_narrow or NEARLY_ALL * most <= enough.pieces < most:
                break
        return best

    def _first_guess(self) -> float:
        """The error with one piece in each group; or, if that is infinite, about how much the pieces vary."""
        error = self._error(Subset(self.groups))
        if 0 < error < math.inf:
            return error / HAIR_UNDER**2
        near = self.groups.box.within(1.0)
        return float((abs(self.groups.rows) @ np.append(1.0, near.largest_side)).max())

    def _fill(self, subset: Subset, most: int, rounds: int) -> None:
        """Use the room that is left, a part in each round, on the pieces whose loss does the most harm."""
        weight = 1 / self._allowed(np.ones(len(self.program.outputs)), np.ones(len(self.maxima), bool))
        for rounds_left in range(rounds, 0, -1):
            room = most - self._pieces(subset)
            if room <= 0:
                return
            subset.tighten()
            harm = np.where(subset.kept, -np.inf, subset.most_lead * weight[self.groups.group])
            subset.kept[np.argsort(-harm, kind="stable")[: math.ceil(room / rounds_left)]] = True

    def _polished(self, subset: Subset, most: int) -> Subset | None:
        """A subset near this one with a slightly smaller error, if one is found."""
        error = np.full(len(self.program.outputs), POLISHED_SHARE * self._error(subset))
        allowed = self._allowed(error, subset.errors > 0)
        other = subset.copy()
        other.grow(allowed)
        other.shrink(allowed)
        for _ in range(SWAPS):
            if self._pieces(other) > most:
                other.swap(allowed)
        if self._pieces(other) > most:
            return None
        self._fill(other, most, MOST_FILLS)
        return other

    def _by_value(self, by_group: Array) -> Array:
        values = np.zeros(self.program.size)
        values[self.maxima] = by_group
        return values

    def _without_dropped(self, subset: Subset) -> Program:
        dropped = np.zeros(len(self.program.links), bool)
        dropped[self.groups.places] = ~subset.kept
        return self.program.without(dropped)

    def _pieces(self, subset: Subset) -> int:
        return _pieces_as_envelope(self._without_dropped(subset))

    def _error(self, subset: Subset) -> float:
        """In the worst output."""
        subset.tighten()
        return self._budget(subset).bound

    def _budget(self, subset: Subset) -> Budget:
        errors = falls_and_rises(self.program, self._by_value(subset.errors))[:, self.program.outputs]
        # Off the simplex the error grows with the sum of the inputs, so the box no longer stands for it.
        box = replace(self.box, strict=self.box.strict or self.box.simplex)
        return Budget.on(box, errors[FALL], errors[RISE], len(self.program.outputs))

    def _result(self, subset: Subset) -> Thinned:
        if subset.kept.all():
            return self.exact
        subset.tighten()
        budget = self._budget(subset)
        return Thinned(self._without_dropped(subset), budget.box, budget)


def _pieces_as_envelope(program: Program) -> int:
    """The count that the user will see. The way through a graph can copy a piece that is shared."""
    return count_pieces(flatten(unflatten(program)))


class _Trial(NamedTuple):
    error: float
    pieces: int


def _between(too_many: _Trial, enough: _Trial, most: int) -> float:
    """The error to try next, by a line through both trials on log scales. It stays clear of both."""
    share = math.log(too_many.pieces / (most + 0.5)) / math.log(too_many.pieces / enough.pieces)
    return float(too_many.error * (enough.error / too_many.error) ** min(max(share, 0.1), 0.9))
