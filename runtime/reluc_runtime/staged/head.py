"""The head of a plan by plain matrix products, for when no kernel runs it."""

import numpy as np

from reluc_runtime.base.ragged import batches, ceil_log2, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head
from reluc_runtime.staged.ops import Ops, Result, T, Want
from reluc_runtime.staged.smooth import log_sum_exp


class Slab:
    """Some of the head's groups, padded to one length, so that one product and one reduction give them all."""

    def __init__(self, head: Head, groups: Array) -> None:
        rows, is_real = padded(head.offsets, groups)
        self.length, self.groups = rows.shape
        self.first_rows = head.offsets[groups][:, None]  # Where each group starts in the head's A.
        self.tau = None if head.tau is None else head.tau[groups][:, None]
        self.slopes = head.A[rows.T]  # [groups, length, inputs]
        bias = head.b[rows.T]
        if self.tau is not None:
            bias = np.where(is_real.T, bias, -np.inf)  # Padding repeats a piece, which would count twice in a sum.
        self.weights = np.vstack([self.slopes.reshape(rows.size, -1).T, bias.ravel()])  # [inputs + 1, pieces]

    def run(self, ops: Ops[T], X: T, want: Want) -> Result[T]:
        table = ops.table(X, self.weights)
        if self.tau is None:
            return self._maxima(ops, table, want)
        return self._log_sum_exps(ops, table, self.tau, want)

    def _maxima(self, ops: Ops[T], table: T, want: Want) -> Result[T]:
        axis = 1
        if self.groups > 1:
            table = table.reshape((-1, self.groups, self.length))
            axis = 2
        top = ops.max(table, axis=axis, keepdims=True)
        if want.only_values:
            return Result(self._by_group(ops, top))
        rows = self._by_group(ops, ops.argmax(table, axis=axis)) + ops.constant(self.first_rows)
        return Result(self._by_group(ops, top), winner=rows)

    def _log_sum_exps(self, ops: Ops[T], table: T, tau: Array, want: Want) -> Result[T]:
        table = table.reshape((-1, self.groups, self.length))
        top = ops.max(table, axis=2, keepdims=True)
        value, shares = log_sum_exp(ops, table, top, ops.constant(tau), axis=2)
        if not want.gradient:
            return Result(self._by_group(ops, value))
        # For each group: [n, length] @ [length, inputs].
        gradient = ops.transpose(shares, (1, 0, 2)) @ ops.constant(self.slopes)
        return Result(self._by_group(ops, value), gradient=gradient)

    def _by_group(self, ops: Ops[T], by_point: T) -> T:
        """One number for each point and group, as [groups, n]."""
        if self.groups == 1:
            return by_point.reshape((1, -1))
        return ops.transpose(by_point.reshape((-1, self.groups)), (1, 0))


def split_into_slabs(head: Head, most_pieces: int) -> list[Slab]:
    """The head's groups, in order. A slab has at most `most_pieces`, unless it is one larger group.

    The groups of a slab differ in size by less than a factor of 2, so that padding at most doubles the work.
    """
    sizes = np.diff(head.offsets)
    bounds = runs(ceil_log2(sizes))
    slabs = []
    for start, stop in zip(bounds[:-1], bounds[1:]):
        groups = np.arange(start, stop)
        groups_in_slab = most_pieces // sizes[groups].max()
        slabs += [Slab(head, groups[part]) for part in batches(len(groups), groups_in_slab)]
    return slabs
