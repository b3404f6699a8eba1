"""Evaluating a plan on numpy arrays, by whichever way is quickest for the job."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import THREADS
from reluc_runtime.plan import Head, Plan
from reluc_runtime.staged.numpy import NumpyOps, SparseOps
from reluc_runtime.staged.ops import Result, Want
from reluc_runtime.staged.stages import Stages

LOADING_WORK = 1 << 26  # A smaller job is done in numpy before the kernel could be loaded.
CACHE_BYTES = 8 << 20
BATCH_VALUES = 1 << 18
VALUE, WINNER = Want(), Want(winner=True)

_loaded: set[np.dtype[Any]] = set()


def load_kernels(dtype: Any = np.float64) -> None:
    """Use the kernels for this type from now on, even for small jobs."""
    _loaded.add(np.dtype(dtype))


def best_pieces(A: Array, b: Array, X: Array) -> tuple[Array, Array]:
    """The max of the pieces at each of some finite float64 points, and the row that gives it."""
    if len(X) * len(b) * (A.shape[1] + 8) >= LOADING_WORK:
        load_kernels()
    if X.dtype in _loaded:
        from reluc_runtime.cpu.kernel import Kernel

        head = Head(A, b, np.array([0, len(b)]), np.arange(len(b)), None)
        values, rows = Kernel(Plan.of_head(head), X.dtype).winners(np.ascontiguousarray(X), with_values=True)[0].T
        return values, rows.astype(np.int64)
    table = X @ A.T
    table += b
    rows = table.argmax(axis=1)
    return table[np.arange(len(X)), rows], rows


class Evaluator:
    """A plan in one type. Its methods take C-ordered (n, inputs) points of that type, and return (n, outputs, ...)."""

    def __init__(self, plan: Plan, dtype: np.dtype[Any]) -> None:
        self.plan, self.dtype, self.ops = plan, dtype, NumpyOps(dtype)
        head, d = plan.head, plan.inputs
        self.work = (d + 8) * len(head.b) + 8 * (len(plan.source) + plan.slots)
        self.sign, self.has_zeros = plan.sign, not head.A.all()
        # The kernel counts in floats.
        self.countable = max(plan.highest_number, len(head.b)) < 2 ** np.finfo(dtype).nmant
        # The most points for which a plain max or min is quickest in numpy, and with its pieces across the lanes.
        self.most_plain = self.most_across = 0
        if self.sign:
            self.slopes, self.bias = np.ascontiguousarray(head.A.T, dtype), head.b.astype(dtype)
            self.row_starts = np.arange(BATCH_VALUES // len(head.b) + 1) * len(head.b)
            self.most_plain = 128 if 2 * len(head.b) <= d else 0
            if len(head.b) >= 256 and d >= 32:
                self.most_across = 32 * THREADS if self.slopes.nbytes < CACHE_BYTES else 1 << 62

    @functools.cached_property
    def stages(self) -> Stages:
        return Stages(self.plan)

    @functools.cached_property
    def kernel(self) -> Any:
        from reluc_runtime.cpu.kernel import Kernel

        return Kernel(self.plan, self.dtype)

    @functools.cached_property
    def head_kernel(self) -> Any:
        """The head alone, with its pieces numbered by row."""
        from reluc_runtime.cpu.kernel import Kernel

        return Kernel(Plan.of_head(replace(self.plan.head, numbers=np.arange(len(self.plan.head.b)))), self.dtype)

    @functools.cached_property
    def across(self) -> Any:
        from reluc_runtime.cpu.few_points import Across

        return Across(self.plan.head, self.dtype)

    @functools.cached_property
    def index(self) -> Any:
        from reluc_runtime.cpu.index import Index
        from reluc_runtime.cpu.limits import can_index

        return Index(self.plan.head, self.dtype, self._scan) if can_index(self.plan.head) and self.countable else None

    def _fuses(self, count: int) -> bool:
        if count * self.work >= LOADING_WORK:
            load_kernels(self.dtype)
        return self.dtype in _loaded

    def one(self, x: Array) -> Array:
        """A plain max or min at one point, as an array of one value. Each call into numpy counts here."""
        if self.has_zeros and not math.isfinite(np.vdot(x, x)):
            return self._staged(x[None], VALUE)[0]
        table = x.dot(self.slopes)
        table += self.bias
        at = table.argmax()
        return table[at : at + 1].copy() if self.sign > 0 else -table[at : at + 1]

    def value(self, X: Array) -> Array:
        count = len(X)
        if count <= self.most_plain or not self._fuses(count):
            if not self.sign or count > len(self.row_starts) or (self.has_zeros and not math.isfinite(np.vdot(X, X))):
                return self._staged(X, VALUE)
            table = X.dot(self.slopes)
            table += self.bias
            values = table.take(table.argmax(axis=1) + self.row_starts[:count])[:, None]
        elif self.index and self.index.prepare(X):
            if not self.sign:
                return self._staged(X, VALUE, self._looked_up)
            values = self.index(X)[0].T
        elif count > self.most_across or (values := self.across(X)) is None:
            values, doubtful = self.kernel.values(X)
            return self._mended(X, values, VALUE) if doubtful else values
        return values if self.sign > 0 else np.negative(values, out=values)

    def winner(self, X: Array) -> Array:
        if not (self._fuses(len(X)) and self.countable):
            return self._staged(X, WINNER)
        if self.index and self.index.prepare(X):
            if not self.sign:
                return self._staged(X, WINNER, self._looked_up)
            values, rows = self.index(X)
            return np.where(np.isnan(values), -1, self.plan.head.numbers.take(rows)).T
        winners, doubtful = self.kernel.winners(X)
        return self._mended(X, winners.astype(np.int64), WINNER) if doubtful else winners.astype(np.int64)

    def gradient(self, X: Array) -> Array:
        want = Want(self.plan.no_winner is None and not self.sign, True)  # At a tie it is the winner's.
        if not (self._fuses(len(X)) and self.countable and self.plan.head.groups):
            return self._staged(X, want)
        indexed = self.index and self.index.prepare(X)
        if not self.sign:
            return self._staged(X, want, self._looked_up if indexed else self._scanned)
        values, rows = self.index(X) if indexed else self._scan(X)
        slopes = self.signed_slopes.take(rows.T, axis=0)
        slopes[np.isnan(values[0])] = np.nan
        return slopes

    @functools.cached_property
    def signed_slopes(self) -> Array:
        return (self.sign * self.plan.head.A).astype(self.dtype)

    def _scan(self, X: Array) -> tuple[Array, Array]:
        """The head's values and winning rows, as [groups, n]."""
        both, doubtful = self.head_kernel.winners(X, with_values=True)
        values, rows = both.T[: self.plan.head.groups], both.T[self.plan.head.groups :].astype(np.int64)
        if doubtful:
            at = np.flatnonzero(~np.isfinite(X).all(axis=1))
            for part in batches(len(at), BATCH_VALUES // len(self.plan.head.b)):
                with np.errstate(all="ignore"):
                    values[:, at[part]], rows[:, at[part]], _ = self.stages.head(
                        SparseOps(self.dtype), X[at[part]], WINNER
                    )
        return values, rows

    def _scanned(self, X: Array) -> Result:
        groups = self.plan.head.groups
        if self.plan.head.tau is None:
            return Result(*self._scan(X))
        columns = self.head_kernel.soft_gradients(X)[0]
        return Result(columns[:, :groups].T, None, columns[:, groups:].reshape(len(X), groups, -1).transpose(1, 0, 2))

    def _looked_up(self, X: Array) -> Result:
        return Result(*self.index(X))

    def _mended(self, X: Array, results: Array, want: Want) -> Array:
        """The kernel's results, with numpy's for the points that are not finite."""
        doubtful = ~np.isfinite(X).all(axis=1)
        results[doubtful] = self._staged(X[doubtful], want)
        return results

    @np.errstate(all="ignore")
    def _staged(self, X: Array, want: Want, head: Any = None) -> Array:
        """The last thing wanted, stage by stage in batches. `head` computes the head, if numpy should not."""
        plan, stages = self.plan, self.stages
        shape = (len(X), len(plan.outputs), plan.inputs)[: 2 + want.gradient]
        results = np.empty(shape, np.int64 if want == WINNER else self.dtype)
        size = stages.size(want) + (0 if head else len(plan.head.b))
        for rows in batches(len(X), max(BATCH_VALUES // size, min(len(stages.tail) + 16, 64 * BATCH_VALUES // size))):
            x = X[rows]
            ops = SparseOps(self.dtype) if np.isinf(x).any() else self.ops
            first = head(x) if head else stages.head(ops, x, want)
            result = stages.run(ops, x, want, first)
            wanted = result.gradient if want.gradient else result.winner if want.winner else result.value
            results[rows] = wanted.swapaxes(0, 1)
            if np.isnan(x).any() or np.isnan(result.value).any():
                missing = np.isnan(x).any(axis=1, keepdims=True) | np.isnan(result.value.T)
                results[rows][missing] = -1 if want == WINNER else np.nan
        return results
