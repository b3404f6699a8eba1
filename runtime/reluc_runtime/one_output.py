"""Evaluating a plan with one output for each point, as `f(X, output=...)` asks.

| way          | serves                                                  | costs                                 |
|--------------|---------------------------------------------------------|---------------------------------------|
| own pieces   | outputs that are a plain max or min, at finite points   | the pieces chosen; see cpu/chosen.py  |
| subplans     | other outputs, if they share little and have much to do | a call for each output that is chosen |
| all and pick | the rest, and a plan whose cell index is in use         | all the outputs, a batch at a time    |
"""

import functools
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from reluc_runtime.base.actions import NO_WINNER
from reluc_runtime.base.choices import picked
from reluc_runtime.base.ragged import batches, by_key
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.chosen import ChosenPieces
from reluc_runtime.plain_outputs import plain_outputs
from reluc_runtime.plan import Plan
from reluc_runtime.staged.ops import Want
from reluc_runtime.subplan import subplan

BATCH_RESULTS = 1 << 21  # The most that are held at once, to be picked from.
CALL_WORK = 1 << 20  # What a call for one more output costs, in multiply-adds.
MOST_OVERLAP = 4  # Subplans are kept until together they are so many times the size of the plan.


class AllOutputs(Protocol):
    """A plan's back ends for numpy arrays of one type."""

    plan: Plan
    dtype: np.dtype
    work_per_point: int

    def run(self, X: Array, want: Want) -> Array: ...

    def looks_up(self, X: Array) -> bool: ...


class OneOutput:
    """`whole` evaluates all of a plan's outputs, and `evaluator_of` makes the like for another plan."""

    def __init__(self, whole: AllOutputs, evaluator_of: Callable[[Plan, np.dtype], AllOutputs]) -> None:
        self._whole = whole
        self._evaluator_of = evaluator_of
        self._size = len(whole.plan.outputs)
        self._parts: dict[int, AllOutputs] = {}
        self._work_of_parts = 0

    @functools.cached_property
    def _pieces(self) -> ChosenPieces | None:
        plain = plain_outputs(self._whole.plan)
        return None if plain is None else ChosenPieces(plain, self._whole.dtype)

    def run(self, X: Array, want: Want, chosen: Array) -> Array:
        """At C-ordered (n, inputs) points, the outputs at the positions `chosen`: (n,), or (n, inputs) gradients."""
        if len(X) == 1:
            return self.run_one(X[0], want, chosen.item())[None]
        return self._run_batch(X, want, chosen)

    def _run_batch(self, X: Array, want: Want, chosen: Array) -> Array:
        if self._size == 1:
            return self._whole.run(X, want)[:, 0]
        pieces = self._pieces
        if pieces is None or not len(X):
            return self._by_plans(X, want, chosen)
        if self._whole.looks_up(X):
            return self._all_and_pick(X, want, chosen)
        if pieces.all_are_plain:
            return self._by_pieces(pieces, X, want, chosen)

        results = self._empty(len(X), want)
        plain = pieces.is_plain[chosen]
        if plain.any():
            results[plain] = self._by_pieces(pieces, X[plain], want, chosen[plain])
        results[~plain] = self._by_plans(X[~plain], want, chosen[~plain])
        return results

    def run_one(self, x: Array, want: Want, output: int) -> Array:
        """The same for a single point, without the n."""
        pieces = self._pieces
        if pieces is not None and pieces.is_plain[output]:
            result, value = pieces.run_one(x, want, output)
            if math.isfinite(value):
                return result
        return self._run_batch(x[None], want, np.array([output]))[0]

    def _by_pieces(self, pieces: ChosenPieces, X: Array, want: Want, chosen: Array) -> Array:
        """A value that is not finite is left to the plans, where a slope of 0 ignores an infinite input."""
        results, values = pieces.run(X, want, chosen)
        is_right = np.isfinite(values)
        if is_right.all():
            return results
        doubtful = np.flatnonzero(~is_right)
        results[doubtful] = NO_WINNER if want.winner else np.nan
        infinite = doubtful[~np.isnan(X[doubtful]).any(axis=1)]
        results[infinite] = self._by_plans(X[infinite], want, chosen[infinite])
        return results

    def _by_plans(self, X: Array, want: Want, chosen: Array) -> Array:
        calls = np.count_nonzero(np.bincount(chosen))  # One for each distinct output.
        if len(X) * self._whole.work_per_point <= CALL_WORK * calls:
            return self._all_and_pick(X, want, chosen)

        results = self._empty(len(X), want)
        is_left = np.ones(len(X), bool)
        for output, points in by_key(chosen):
            part = self._part(output)
            if part is not None:
                results[points] = part.run(X[points], want)[:, 0]
                is_left[points] = False
        results[is_left] = self._all_and_pick(X[is_left], want, chosen[is_left])
        return results

    def _part(self, output: int) -> AllOutputs | None:
        """The evaluator of one output; or None if the outputs share too much, as those of a network do."""
        if output not in self._parts and self._work_of_parts < MOST_OVERLAP * self._whole.work_per_point:
            part = self._evaluator_of(subplan(self._whole.plan, output), self._whole.dtype)
            self._work_of_parts += part.work_per_point
            self._parts[output] = part
        return self._parts.get(output)

    def _all_and_pick(self, X: Array, want: Want, chosen: Array) -> Array:
        results = self._empty(len(X), want)
        results_per_point = self._size * math.prod(results.shape[1:])
        for rows in batches(len(X), BATCH_RESULTS // results_per_point):
            results[rows] = picked(self._whole.run(X[rows], want), chosen[rows])
        return results

    def _empty(self, points: int, want: Want) -> Array:
        if want.gradient:
            return np.empty((points, self._whole.plan.inputs), self._whole.dtype)
        return np.empty(points, np.int64 if want.winner else self._whole.dtype)
