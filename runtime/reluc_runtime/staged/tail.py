"""The tail of a plan, as stages of sums, of floors and of maxima.

A stage collects its sources from earlier arrays, and makes the values of its own slots, as [slots, n]. If they are
wanted it also makes their winners, and the derivative that gradient.py needs.
"""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import ceil_log2, offsets_of, owners, padded
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Plan
from reluc_runtime.staged.gradient import Coefficients, Derivative, Shares, Switches
from reluc_runtime.staged.ops import Ops, T, Want
from reluc_runtime.staged.routing import Locations
from reluc_runtime.staged.smooth import log_sum_exp

ABOVE_ALL_NUMBERS = 2**62
ONE = np.array(1.0)
ZERO = np.array(0.0)


class StageResult(NamedTuple, Generic[T]):
    value: T
    winner: T | None = None
    derivative: Derivative[T] | None = None


class Sums:
    """A step of sums, as `weights @ sources + bias`."""

    def __init__(self, plan: Plan, slots: Array, locations: Locations) -> None:
        links, fan_in = plan.links_of(slots)
        self.sources, columns = locations.columns_for(plan.source[links])
        shape = (len(slots), self.sources.size)
        self.weights = sparse.csr_array((plan.coefficient[links], columns, offsets_of(fan_in)), shape)
        self.bias = plan.bias[slots, None] if plan.bias[slots].any() else None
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


class Floors:
    """Maxima of one slot and a constant, its *floor*, as in a network's ReLUs. The floor needs no slot of its own."""

    def __init__(self, plan: Plan, slots: Array, floor_links: Array, locations: Locations, numbers: Array) -> None:
        other_links = 2 * plan.offsets[slots] + 1 - floor_links
        self.sources = locations.route(plan.source[other_links])
        self.floor = plan.bias[plan.source[floor_links], None]
        self.array = locations.add(slots)

        self.numbers = numbers[other_links, None]
        self.floor_numbers = numbers[floor_links, None]
        self.above_all_numbers = np.array(ABOVE_ALL_NUMBERS, numbers.dtype)
        # The source's share of the gradient at a tie, where winners are not followed: the lower number has it all.
        self.share_at_tie = (self.numbers <= self.floor_numbers).astype(float)

    def reads(self, array: int) -> bool:
        return self.sources.reads(array)

    def run(self, ops: Ops[T], values: Mapping[int, T], winners: Mapping[int, T], want: Want) -> StageResult[T]:
        source = self.sources.collect(ops, values)
        top = ops.at_least(source, self.floor)
        if want.only_values:
            return StageResult(top)

        source_is_top = ops.equal(source, top)
        floor_is_top = ops.equal(ops.constant(self.floor), top)
        if not want.winner:
            share_if_top = ops.where(floor_is_top, ops.constant(self.share_at_tie), ops.constant(ONE))
            return StageResult(top, None, self._derivative(ops.where(source_is_top, share_if_top, ops.constant(ZERO))))

        never = ops.constant(self.above_all_numbers)
        of_source = ops.where(source_is_top, ops.constant(self.numbers) + self.sources.collect(ops, winners), never)
        winner = ops.minimum(of_source, ops.where(floor_is_top, ops.constant(self.floor_numbers), never))
        if not want.gradient:
            return StageResult(top, winner)
        shares = ops.where(ops.equal(winner, of_source), ops.constant(ONE), ops.constant(ZERO))
        return StageResult(top, winner, self._derivative(shares))

    def _derivative(self, shares: T) -> Switches[T]:
        return Switches(self.sources, shares.reshape((len(self.floor), -1, 1)))


class Maxima:
    """Maxima, or log-sum-exps, padded to one length. Their members form an array of shape [slots, length, n]."""

    def __init__(self, plan: Plan, slots: Array, locations: Locations, numbers: Array) -> None:
        links, is_real = padded(plan.offsets, slots)
        self.length, self.slots = links.shape
        self.sources = locations.route(plan.source[links.T].ravel())
        self.tau = plan.tau[slots, None, None] if plan.tau[slots[0]] else None
        self.array = locations.add(slots)

        # The constants of `run`. They are kept here, since `ops` takes no temporary array.
        self.numbers = numbers[links.T, None]
        self.padding = np.where(is_real.T, 0.0, -np.inf)[..., None]
        self.positions = np.arange(self.length, dtype=np.int32)[:, None]
        self.above_all_numbers = np.array(ABOVE_ALL_NUMBERS, numbers.dtype)

    def reads(self, array: int) -> bool:
        return self.sources.reads(array)

    def run(self, ops: Ops[T], values: Mapping[int, T], winners: Mapping[int, T], want: Want) -> StageResult[T]:
        if self.tau is not None:
            return self._smoothed(ops, self._of_members(ops, values), self.tau, want)
        if want.only_values and self.length == 1:
            return StageResult(self.sources.collect(ops, values))
        if want.only_values and self.slots == 1:
            return StageResult(ops.max(self.sources.collect(ops, values), axis=0, keepdims=True))
        members = self._of_members(ops, values)
        top = ops.max(members, axis=1)
        if want.only_values:
            return StageResult(top)

        # A member's number is its link's number plus its own winner. Of those that reach the top, the lowest wins.
        numbers = ops.constant(self.numbers)
        if want.winner:
            numbers = numbers + self._of_members(ops, winners)
        is_top = ops.equal(members, top.reshape((self.slots, 1, -1)))
        candidates = ops.where(is_top, numbers, ops.constant(self.above_all_numbers))
        winner = ops.min(candidates, axis=1) if want.winner else None
        if not want.gradient:
            return StageResult(top, winner)

        has_won = ops.equal(ops.argmin(candidates, axis=1, length=self.length), ops.constant(self.positions))
        shares = ops.where(has_won, ops.constant(ONE), ops.constant(ZERO))
        return StageResult(top, winner, self._derivative(shares))

    def _smoothed(self, ops: Ops[T], members: T, tau: Array, want: Want) -> StageResult[T]:
        top = ops.max(members, axis=1, keepdims=True)
        members = members + ops.constant(self.padding)  # Padding repeats a member, which would count twice in a sum.
        value, shares = log_sum_exp(ops, members, top, ops.constant(tau), axis=1)
        return StageResult(value.reshape((self.slots, -1)), None, self._derivative(shares) if want.gradient else None)

    def _of_members(self, ops: Ops[T], arrays: Mapping[int, T]) -> T:
        """The members' values, or their winners, as [slots, length, n]."""
        return self.sources.collect(ops, arrays).reshape((self.slots, self.length, -1))

    def _derivative(self, shares: T) -> Shares[T]:
        return Shares(self.sources, shares.reshape((self.slots, self.length, -1, 1)), self.slots, self.length)


Stage: TypeAlias = Sums | Floors | Maxima
NO_FLOOR = -1


def split_into_stages(plan: Plan, locations: Locations, number_type: type[np.number]) -> list[Stage]:
    """The tail's stages, in order. Each adds its array to `locations`.

    A step of sums is one stage. A step of maxima is its floors, and then the others by size, so that padding at most
    doubles the work.
    """
    numbers = link_numbers(plan).astype(number_type)
    fan_in = np.diff(plan.offsets)
    floor_link = _floor_links(plan)
    is_read = np.zeros(plan.slots, bool)
    is_read[np.delete(plan.source, floor_link[floor_link != NO_FLOOR])] = True
    is_read[plan.outputs] = True

    stages: list[Stage] = []
    for start, stop in zip(plan.steps[:-1], plan.steps[1:]):
        slots = start + np.flatnonzero(is_read[start:stop])
        if not len(slots):
            continue
        if not plan.is_max[start]:
            stages.append(Sums(plan, slots, locations))
            continue
        has_floor = floor_link[slots] != NO_FLOOR
        if has_floor.any():
            stages.append(Floors(plan, slots[has_floor], floor_link[slots[has_floor]], locations, numbers))
        slots = slots[~has_floor]
        size_class = ceil_log2(fan_in[slots])
        stages += [Maxima(plan, slots[size_class == size], locations, numbers) for size in np.unique(size_class)]
    return stages


def link_numbers(plan: Plan) -> Array:
    """The links' numbers; or their ranks if there are no winners. They then only break ties, and may be of any size."""
    return plan.number if plan.no_winner is None else np.unique(plan.number, return_inverse=True)[1]


def _floor_links(plan: Plan) -> Array:
    """For each slot that is a max of two, one of them a constant, the link to that; and NO_FLOOR for any other."""
    fan_in = np.diff(plan.offsets)
    is_constant = fan_in == 0
    is_constant[: plan.steps[0]] = False
    is_pair = plan.is_max & (plan.tau == 0) & (fan_in == 2)
    target = owners(plan.offsets)
    links = np.flatnonzero(is_pair[target] & is_constant[plan.source])
    floor_link = np.full(plan.slots, NO_FLOOR)
    floor_link[target[links]] = links
    return floor_link
