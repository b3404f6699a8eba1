"""The head of a plan by plain matrix products, for when no kernel runs it."""

import numpy as np

from reluc_runtime.base.ragged import batches, ceil_log2, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head
from reluc_runtime.staged.ops import Ops, Result, T, Want
from reluc_runtime.staged.smooth import log_sum_exp

VECTOR = 8  # A row of whole vectors is quicker than a slightly shorter one.
LEAST_LONG = 32  # A shorter row is too short to be reduced quickly.
FREE_PADDING = 64  # So many more values for each point cost less than one more slab.


class Slab:
    """Some of the head's groups, padded to one length, so that one product and one reduction give them all.

    The product is a *table* of the pieces' values. Runtimes are quick only if its last axis is long, so it is

        [n, length]            for one group
        [groups, n, length]    for long groups
        [n, length, groups]    for short ones
    """

    def __init__(self, head: Head, groups: Array) -> None:
        length = int((head.offsets[groups + 1] - head.offsets[groups]).max())
        if len(groups) == 1:
            length += -length % VECTOR
        rows, is_real = padded(head.offsets, groups, length)
        self.length, self.groups = rows.shape
        self.is_long = self.groups == 1 or self.length >= max(self.groups, LEAST_LONG)
        self.axis = 2 if self.is_long and self.groups > 1 else 1  # The one that the pieces of a group lie along.
        self.first_rows = head.offsets[groups][:, None].astype(np.int32)  # Where each group starts in the head's A.

        bias = head.b[rows]
        self.tau = None
        if head.tau is not None:
            self.tau = head.tau[groups][:, None, None] if self.axis == 2 else head.tau[groups]
            self.slopes = head.A[rows.T]  # [groups, length, inputs]
            bias = np.where(is_real, bias, -np.inf)  # Padding repeats a piece, which would count twice in a sum.
        pieces = np.concatenate([bias[..., None], head.A[rows]], axis=2)  # [length, groups, 1 + inputs]
        weights = pieces.transpose(1, 2, 0) if self.axis == 2 else pieces.reshape(rows.size, -1).T
        self.weights = np.ascontiguousarray(weights)

    def run(self, ops: Ops[T], X: T, want: Want) -> Result[T]:
        if self.tau is not None:
            return self._log_sum_exps(ops, self._table(ops, X), self.tau, want)
        if not want.only_values:
            top, position = ops.max_and_position(self._table(ops, X), self.axis, self.length)
            return Result(
                self._by_group(ops, top), winner=self._by_group(ops, position) + ops.constant(self.first_rows)
            )
        if self.is_long:
            return Result(self._by_group(ops, ops.largest_piece(X, self.weights)))
        return Result(ops.transpose(ops.max(self._table(ops, X), axis=1), (1, 0)))

    def _table(self, ops: Ops[T], X: T) -> T:
        table = ops.table(X, self.weights)
        return table if self.is_long else table.reshape((-1, self.length, self.groups))

    def _log_sum_exps(self, ops: Ops[T], table: T, tau: Array, want: Want) -> Result[T]:
        top = ops.max(table, axis=self.axis, keepdims=True)
        value, shares = log_sum_exp(ops, table, top, ops.constant(tau), axis=self.axis)
        if not want.gradient:
            return Result(self._by_group(ops, value))
        shares = shares.reshape((self.groups, -1, self.length)) if self.is_long else ops.transpose(shares, (2, 0, 1))
        return Result(self._by_group(ops, value), gradient=shares @ ops.constant(self.slopes))

    def _by_group(self, ops: Ops[T], reduced: T) -> T:
        """From a table that has one entry left for each point and group, to [groups, n]."""
        if self.is_long:
            return reduced.reshape((self.groups, -1))
        return ops.transpose(reduced.reshape((-1, self.groups)), (1, 0))


def split_into_slabs(head: Head, most_pieces: int) -> list[Slab]:
    """The head's groups, in order. A slab has at most `most_pieces`, unless it is one larger group."""
    sizes = np.diff(head.offsets)
    bounds = _runs_of_like_sizes(sizes)
    slabs = []
    for start, stop in zip(bounds[:-1], bounds[1:]):
        groups = np.arange(start, stop)
        groups_in_slab = most_pieces // sizes[groups].max()
        slabs += [Slab(head, groups[part]) for part in batches(len(groups), groups_in_slab)]
    return slabs


def _runs_of_like_sizes(sizes: Array) -> list[int]:
    """The offsets of runs within a factor of 2, in which padding at most doubles the work. Small runs are joined."""
    bounds = runs(ceil_log2(sizes)).tolist()
    kept = bounds[:1]
    for start, stop in zip(bounds[1:-1], bounds[2:]):
        joined = sizes[kept[-1] : stop]
        if len(joined) * joined.max() - joined.sum() > FREE_PADDING:
            kept.append(start)
    return kept + bounds[-1:] if len(sizes) else []
