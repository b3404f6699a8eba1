"""The back ends that run a kernel. Each loads it on its first call, so importing this file does not import numba.

A kernel is right only at finite points. The numpy stages mend its results at the others.
"""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.cpu.in_numpy import NO_WINNER, Staged
from reluc_runtime.cpu.index import FindMaxima
from reluc_runtime.plan import Plan
from reluc_runtime.staged.ops import VALUE, WINNER, Result, Want

if TYPE_CHECKING:
    from reluc_runtime.cpu.few_points import FewPointsKernel
    from reluc_runtime.cpu.kernel import Kernel
    from reluc_runtime.cpu.pointwise import PointwiseKernel


class Fused:
    """The whole plan in one kernel."""

    def __init__(self, staged: Staged) -> None:
        self._staged = staged
        self._is_min = staged.plan.sign < 0

    @functools.cached_property
    def kernel(self) -> "Kernel":
        from reluc_runtime.cpu.kernel import Kernel

        return Kernel(self._staged.plan, self._staged.dtype)

    @functools.cached_property
    def _few_points_kernel(self) -> "FewPointsKernel":
        from reluc_runtime.cpu.few_points import FewPointsKernel

        return FewPointsKernel(self._staged.plan.head, self._staged.dtype)

    @functools.cached_property
    def pointwise_kernel(self) -> "PointwiseKernel":
        from reluc_runtime.cpu.pointwise import PointwiseKernel

        return PointwiseKernel(self._staged.plan, self._staged.dtype)

    def value(self, X: Array) -> Array:
        values, all_finite = self.kernel.values(X)
        if not all_finite:
            self._mend(X, VALUE, values)
        return values

    def value_at_few_points(self, X: Array) -> Array:
        """Only for a plain max or min."""
        maxima = self._few_points_kernel.maxima(X)
        if maxima is None:
            return self.value(X)
        return np.negative(maxima, out=maxima) if self._is_min else maxima

    def winner(self, X: Array) -> Array:
        floats, all_finite = self.kernel.winners(X)
        winners = floats.astype(np.int64)
        if not all_finite:
            self._mend(X, WINNER, winners)
        return winners

    def _mend(self, X: Array, want: Want, results: Array) -> None:
        not_finite = ~np.isfinite(X).all(axis=1)
        results[not_finite] = self._staged.run(X[not_finite], want)


class HeadScan:
    """The head alone in the fused kernel, which tries every piece."""

    def __init__(self, staged: Staged) -> None:
        self._staged = staged
        self._head = staged.plan.head

    @functools.cached_property
    def _kernel(self) -> "Kernel":
        from reluc_runtime.cpu.kernel import Kernel

        numbered_by_row = replace(self._head, numbers=np.arange(len(self._head.b)))
        return Kernel(Plan.of_head(numbered_by_row), self._staged.dtype)

    def maxima(self, X: Array) -> tuple[Array, Array]:
        """For a head of maxima: each group's values and winning rows, both as [groups, n]."""
        groups = self._head.groups
        columns, all_finite = self._kernel.values_and_winners(X)
        values = columns.T[:groups]
        rows = columns.T[groups:].astype(np.int64)
        if not all_finite:
            self._staged.mend_head(X, values, rows)
        return values, rows

    def log_sum_exps(self, X: Array) -> Result:
        """For a head of log-sum-exps: each group's values and gradients."""
        groups = self._head.groups
        columns, _ = self._kernel.values_and_soft_gradients(X)
        gradients = columns[:, groups:].reshape(len(X), groups, -1)
        return Result(value=columns[:, :groups].T, gradient=gradients.transpose(1, 0, 2))


class HeadFirst:
    """A head of maxima by the scan or the cell index, and then the tail in numpy."""

    def __init__(self, staged: Staged) -> None:
        self._staged = staged
        self._head = staged.plan.head
        self._sign = staged.plan.sign

    def run(self, X: Array, want: Want, find_maxima: FindMaxima) -> Array:
        if not self._sign:
            return self._staged.run(X, want, head=lambda points: Result(*find_maxima(points)))

        # A plain max or min needs no stages.
        values, rows = find_maxima(X)
        if want.gradient:
            slopes = self._signed_slopes.take(rows.T, axis=0)
            slopes[np.isnan(values[0])] = np.nan
            return slopes
        if want.winner:
            return np.where(np.isnan(values), NO_WINNER, self._head.numbers.take(rows)).T
        if self._sign < 0:
            np.negative(values, out=values)
        return values.T

    @functools.cached_property
    def _signed_slopes(self) -> Array:
        return (self._sign * self._head.A).astype(self._staged.dtype)
