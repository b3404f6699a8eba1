"""The chain rule through the stages of a plan's tail, in either direction.

At a given point each stage is a linear map from its sources to its slots: its *derivative*. The gradient is the
product of those maps, and it can be multiplied out from either end.

| direction | each slot holds                        | shape               | starts at   |
|-----------|----------------------------------------|---------------------|-------------|
| forward   | its *slopes*: d slot / d input         | [slots, n, inputs]  | the inputs  |
| backward  | its *sensitivities*: d output / d slot | [slots, n, outputs] | the outputs |

The last axis is called `width` in both. The work grows with it, so the direction with the smaller width is quicker.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeAlias

from scipy import sparse

from reluc_runtime.staged.ops import Ops, T
from reluc_runtime.staged.routing import Route


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The derivative of a stage of sums. It is the same at every point."""

    sources: Route
    weights: sparse.csr_array  # [slots, sources]

    @functools.cached_property
    def transposed(self) -> sparse.csr_array:
        return self.weights.T.tocsr()

    def forward(self, ops: Ops[T], source_slopes: T, width: int) -> T:
        """The slopes of the sums."""
        return _combine_rows(ops, self.weights, source_slopes, width)

    def backward(self, ops: Ops[T], sensitivities: T, width: int) -> T:
        """What the sums add to the sensitivities of their sources."""
        return _combine_rows(ops, self.transposed, sensitivities, width)


@dataclass(slots=True, eq=False)
class Shares(Generic[T]):
    """The derivative of a stage of maxima, each of `length` members.

    In a max the winning member has the share 1, and the others 0. In a log-sum-exp the shares are the softmax.
    """

    sources: Route
    shares: T  # [slots, length, n, 1]
    slots: int
    length: int

    def forward(self, ops: Ops[T], source_slopes: T, width: int) -> T:
        """The slopes of the maxima."""
        member_slopes = source_slopes.reshape((self.slots, self.length, -1, width))
        return ops.sum(member_slopes * self.shares, axis=1)

    def backward(self, ops: Ops[T], sensitivities: T, width: int) -> T:
        """What the maxima add to the sensitivities of their members."""
        by_member = self.shares * sensitivities.reshape((self.slots, 1, -1, width))
        return by_member.reshape((self.slots * self.length, -1, width))


@dataclass(slots=True, eq=False)
class Switches(Generic[T]):
    """The derivative of a stage of floors: 1 where the source wins, and 0 where the floor does."""

    sources: Route
    is_on: T  # [slots, n, 1]

    def forward(self, ops: Ops[T], source_slopes: T, width: int) -> T:
        return self.is_on * source_slopes

    def backward(self, ops: Ops[T], sensitivities: T, width: int) -> T:
        return self.is_on * sensitivities


Derivative: TypeAlias = Coefficients | Shares[T] | Switches[T]


def slopes_of_outputs(
    ops: Ops[T], derivatives: Mapping[int, Derivative[T]], outputs: Route, start: Mapping[int, T], width: int
) -> T:
    """Go forward, to the slopes of the outputs.

    Args:
        derivatives: Each stage's, by the number of its array, in order.
        start: The slopes of the arrays that come before the tail.
    """
    slopes = dict(start)
    for array, derivative in derivatives.items():
        slopes[array] = derivative.forward(ops, derivative.sources.collect(ops, slopes), width)
    return outputs.collect(ops, slopes)


def sensitivities_before_tail(
    ops: Ops[T], derivatives: Mapping[int, Derivative[T]], outputs: Route, start: T, width: int
) -> dict[int, T]:
    """Go backward, to the sensitivities of the arrays that come before the tail. One that nothing reads is left out.

    Args:
        derivatives: Each stage's, by the number of its array, in order.
        start: The sensitivities of the outputs themselves.
    """
    sensitivities: dict[int, T] = {}

    def send_back(route: Route, collected: T) -> None:
        """A slot's sensitivity is the sum over all its uses."""
        for array, matrix in route.returns.items():
            part = collected if route.is_whole(array) else _combine_rows(ops, matrix, collected, width)
            sensitivities[array] = sensitivities[array] + part if array in sensitivities else part

    send_back(outputs, start)
    for array, derivative in reversed(list(derivatives.items())):
        # Only later stages use this one, so its sum is complete.
        send_back(derivative.sources, derivative.backward(ops, sensitivities.pop(array), width))
    return sensitivities


def _combine_rows(ops: Ops[T], weights: sparse.csr_array, values: T, width: int) -> T:
    """`weights` of shape [rows, columns], times `values` of shape [columns, n, width]."""
    rows, columns = weights.shape
    return ops.product(weights, values.reshape((columns, -1))).reshape((rows, -1, width))
