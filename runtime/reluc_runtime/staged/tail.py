"""The tail of a plan, as stages of sums and stages of maxima.

A stage collects its sources from earlier arrays, and makes the values of its own slots, as [slots, n]. If they are
wanted it also makes their winners, and the derivative that gradient.py needs.
"""

from collections.abc import Mapping
from typing import Generic, NamedTuple

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import ceil_log2, padded
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Plan
from reluc_runtime.staged.gradient import Coefficients, Shares
from reluc_runtime.staged.ops import Ops, T, Want
from reluc_runtime.staged.routing import Locations
from reluc_runtime.staged.smooth import log_sum_exp

ABOVE_ALL_NUMBERS = 2**62


class StageResult(NamedTuple, Generic[T]):
    value: T
    winner: T | None
    derivative: Coefficients | Shares[T] | None


class Sums:
    """A step of sums, as `weights @ sources + bias`."""

    def __init__(self, plan: Plan, slots: Array, locations: Locations) -> None:
        offsets = plan.offsets[slots[0] : slots[-1] + 2]  # The slots are consecutive, so their links are too.
        links = slice(offsets[0], offsets[-1])
        sources, columns = np.unique(plan.source[links], return_inverse=True)
        if not len(sources):
            sources = np.zeros(1, np.int64)  # Constants read 0 times the first input, to get a column for each point.
        shape = (len(slots), len(sources))
        self.weights = sparse.csr_array((plan.coefficient[links], columns, offsets - offsets[0]), shape)
        self.bias = plan.bias[slots, None] if plan.bias[slots].any() else None
        self.sources = locations.route(sources)
        self.followed = locations.route(plan.follows[slots])  # The slots whose winners the sums pass on.
        self.derivative = Coefficients(self.sources, self.weights)
        self.array = locations.add(slots)

    def reads(self, array: int) -> bool:
        return self.sources.reads(array) or self.followed.reads(array)

    def run(self, ops: Ops[T], values: Mapping[int, T], winners: Mapping[int, T], want: Want) -> StageResult[T]:
        value = ops.product(self.weights, self.sources.collect(ops, values))
        winner = self.followed.collect(ops, winners) if want.winner else None
        if self.bias is not None:
            value = value + ops.constant(self.bias)
        return StageResult(value, winner, self.derivative)


class Maxima:
    """Maxima, or log-sum-exps, padded to one length. Their members form an array of shape [length, slots, n]."""

    def __init__(self, plan: Plan, slots: Array, locations: Locations) -> None:
        links, is_real = padded(plan.offsets, slots)
        self.length, self.slots = links.shape
        self.sources = locations.route(plan.source[links].ravel())
        self.tau = plan.tau[slots, None] if plan.tau[slots[0]] else None
        self.array = locations.add(slots)

        # The constants of `run`. They are kept here, since `ops` takes no temporary array.
        self.numbers = plan.number[links].clip(0, ABOVE_ALL_NUMBERS).astype(np.int64)[..., None]
        self.padding = np.where(is_real, 0.0, -np.inf)[..., None]
        self.positions = np.arange(self.length)[:, None, None]
        self.above_all_numbers = np.array(ABOVE_ALL_NUMBERS)
        self.one = np.array(1.0)
        self.zero = np.array(0.0)

    def reads(self, array: int) -> bool:
        return self.sources.reads(array)

    def run(self, ops: Ops[T], values: Mapping[int, T], winners: Mapping[int, T], want: Want) -> StageResult[T]:
        members = self._of_members(ops, values)
        top = ops.max(members, axis=0)
        if self.tau is not None:
            return self._smoothed(ops, members, top, self.tau, want)
        if want.only_values:
            return StageResult(top, winner=None, derivative=None)

        # A member's number is its link's number plus its own winner. Of those that reach the top, the lowest wins.
        numbers = ops.constant(self.numbers)
        if want.winner:
            numbers = numbers + self._of_members(ops, winners)
        candidates = ops.where(ops.equal(members, top), numbers, ops.constant(self.above_all_numbers))
        winner = ops.min(candidates, axis=0)
        if not want.gradient:
            return StageResult(top, winner, derivative=None)

        has_won = ops.equal(ops.argmin(candidates, axis=0), ops.constant(self.positions))
        shares = ops.where(has_won, ops.constant(self.one), ops.constant(self.zero))
        return StageResult(top, winner, self._derivative(shares))

    def _smoothed(self, ops: Ops[T], members: T, top: T, tau: Array, want: Want) -> StageResult[T]:
        members = members + ops.constant(self.padding)  # Padding repeats a member, which would count twice in a sum.
        value, shares = log_sum_exp(ops, members, top, ops.constant(tau), axis=0)
        value = value.reshape((self.slots, -1))
        return StageResult(value, winner=None, derivative=self._derivative(shares) if want.gradient else None)

    def _of_members(self, ops: Ops[T], arrays: Mapping[int, T]) -> T:
        """The members' values, or their winners, as [length, slots, n]."""
        return self.sources.collect(ops, arrays).reshape((self.length, self.slots, -1))

    def _derivative(self, shares: T) -> Shares[T]:
        return Shares(self.sources, shares.reshape((self.length, self.slots, -1, 1)), self.length, self.slots)


def split_into_stages(plan: Plan, locations: Locations) -> list[Sums | Maxima]:
    """The tail's stages, in order. Each adds its array to `locations`.

    A step of sums is one stage. A step of maxima is split by size, so that padding at most doubles the work.
    """
    stages: list[Sums | Maxima] = []
    for start, stop in zip(plan.steps[:-1], plan.steps[1:]):
        slots = np.arange(start, stop)
        if plan.is_max[start]:
            size_class = ceil_log2(np.diff(plan.offsets[start : stop + 1]))
            for chosen in np.unique(size_class):
                stages.append(Maxima(plan, slots[size_class == chosen], locations))
        else:
            stages.append(Sums(plan, slots, locations))
    return stages
