"""The back ends that need only numpy: the stages, which run any plan, and a shortcut for a plain max or min."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from reluc_runtime.base.actions import NO_WINNER
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Plan
from reluc_runtime.staged.numpy import NumpyOps, SparseOps
from reluc_runtime.staged.ops import VALUE, WINNER, Result, Want
from reluc_runtime.staged.stages import Stages

BATCH_VALUES = 1 << 18  # So many stay in the cache.
MOST_BATCH_VALUES = 64 * BATCH_VALUES

HeadFunction: TypeAlias = Callable[[Array], Result]


class Staged:
    """A plan's stages, run in numpy on batches of points."""

    def __init__(self, plan: Plan, dtype: np.dtype) -> None:
        self.plan = plan
        self.dtype = dtype
        self._ops = NumpyOps(dtype)
        # At a tie the gradient is the winner's. In a plain max or min it is so without asking.
        self._for_gradient = Want(winner=plan.no_winner is None and not plan.sign, gradient=True)

    @functools.cached_property
    def stages(self) -> Stages:
        return Stages(self.plan)

    @np.errstate(all="ignore")
    def run(self, X: Array, want: Want, head: HeadFunction | None = None) -> Array:
        """The values, winners or gradients. `head` computes the head, if numpy should not."""
        shape = (len(X), len(self.plan.outputs))
        if want.gradient:
            results = np.empty((*shape, self.plan.inputs), self.dtype)
            want = self._for_gradient
        else:
            results = np.empty(shape, np.int64 if want.winner else self.dtype)
        for rows in batches(len(X), self._batch_size(want, holds_pieces=head is None)):
            self._run_batch(X[rows], want, head, results[rows])
        return results

    def _batch_size(self, want: Want, holds_pieces: bool) -> int:
        """The points whose values fit in the cache; or more, if calling the stages would outlast their work."""
        values_per_point = self.stages.size(want)
        if holds_pieces:
            values_per_point += len(self.plan.head.b)
        least = min(len(self.stages.tail) + 16, MOST_BATCH_VALUES // values_per_point)
        return max(BATCH_VALUES // values_per_point, least)

    def _run_batch(self, X: Array, want: Want, head: HeadFunction | None, out: Array) -> None:
        ops = SparseOps(self.dtype) if np.isinf(X).any() else self._ops
        head_result = self.stages.head(ops, X, want) if head is None else head(X)
        result = self.stages.run(ops, X, want, head_result)

        if want.gradient:
            wanted = result.gradient
            undefined = np.nan
        elif want.winner:
            wanted = result.winner
            undefined = NO_WINNER
        else:
            wanted = result.value
            undefined = np.nan
        out[...] = wanted.swapaxes(0, 1)
        if np.isnan(X).any() or np.isnan(result.value).any():
            out[np.isnan(X).any(axis=1, keepdims=True) | np.isnan(result.value.T)] = undefined

    @np.errstate(all="ignore")
    def mend_head(self, X: Array, values: Array, rows: Array) -> None:
        """Overwrite the head's values and winning rows, both [groups, n], at the points that are not finite."""
        not_finite = np.flatnonzero(~np.isfinite(X).all(axis=1))
        for part in batches(len(not_finite), BATCH_VALUES // len(self.plan.head.b)):
            points = not_finite[part]
            result = self.stages.head(SparseOps(self.dtype), X[points], WINNER)
            values[:, points] = result.value
            rows[:, points] = result.winner


class Shortcut:
    """The values of a plain max or min, at up to `most_points` points. At a few points, each call into numpy counts."""

    def __init__(self, staged: Staged) -> None:
        head = staged.plan.head
        self.slopes = np.ascontiguousarray(head.A.T, staged.dtype)
        self.most_points = BATCH_VALUES // len(head.b) + 1
        self._intercepts = head.b.astype(staged.dtype)
        self._starts = table_starts(self.most_points, len(head.b))
        self._is_max = staged.plan.sign > 0
        self._has_zero_slope = not head.A.all()
        self._staged = staged

    def value(self, X: Array) -> Array:
        """From (n, inputs) to (n, 1), or from a single point (inputs,) to (1,)."""
        # A slope of 0 must ignore an infinite input, and the product would give NaN. `vdot` is the quickest test.
        if self._has_zero_slope and not math.isfinite(np.vdot(X, X)):
            values = self._staged.run(np.atleast_2d(X), VALUE)
            return values[0] if X.ndim == 1 else values
        values, _ = plain_max(X, self.slopes, self._intercepts, self._starts)
        return values if self._is_max else -values


def plain_max(X: Array, slopes: Array, intercepts: Array, starts: Array) -> tuple[Array, Array]:
    """The max of `X @ slopes + intercepts` along its last axis, and the piece that gives it. Both keep that axis.

    X is one point or several. `starts` is from `table_starts`, for at least as many.
    """
    table = X.dot(slopes)
    table += intercepts
    best = table.argmax(axis=-1, keepdims=True)  # With the indexing below, it is quicker than `max`.
    if X.ndim == 1:
        return table[best], best
    return table.ravel()[starts[: len(X)] + best], best


def table_starts(points: int, pieces: int) -> Array:
    """Where each point's row starts in a flattened (points, pieces) table, as a column."""
    return pieces * np.arange(points)[:, None]
