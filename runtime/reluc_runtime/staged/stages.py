"""A plan as operations on whole arrays: value, winner and gradient, written once for numpy, torch and ONNX.

A *stage* computes many slots at once, for n points, as one array with a row for each slot. Array 0 is the inputs,
array 1 is the head's groups, and each stage of the tail adds one more.

The caller computes the head and passes it in, since it often has a quicker way than `Stages.head`: a kernel, or a
lookup. With `ops` that make ONNX nodes in place of numbers, running the stages writes the `fast` form.

>>> from reluc_runtime.staged.numpy import NumpyOps
>>> stages = Stages(reluc.parse("min(max(x, y, 1 - x), 2*y)").plan)
>>> ops = NumpyOps(np.dtype("float64"))
>>> X = np.array([[3.0, 2.0], [3.0, 1.0]])
>>> want = Want(winner=True, gradient=True)
>>> result = stages.run(ops, X, want, stages.head(ops, X, want))
>>> result.value.tolist(), result.winner.tolist(), result.gradient.tolist()
([[3.0, 2.0]], [[0, 3]], [[[1.0, 0.0], [0.0, 2.0]]])
"""

import functools
from collections.abc import Mapping

import numpy as np

from reluc_runtime.base.types import Array
from reluc_runtime.plan import Plan
from reluc_runtime.staged.gradient import Derivative, sensitivities_before_tail, slopes_of_outputs
from reluc_runtime.staged.head import Slab, split_into_slabs
from reluc_runtime.staged.ops import Ops, Result, T, Want
from reluc_runtime.staged.routing import Locations, joined
from reluc_runtime.staged.tail import split_into_stages

# The numbers of the two arrays that come before the tail.
INPUTS = 0
HEAD = 1


class Stages:
    """A plan's stages. `slab` limits the pieces in one product of the head, short of splitting a group.

    Winners are worked out in `number_type`. A float type serves libraries that cannot compute with int64.
    """

    def __init__(self, plan: Plan, slab: int = 1 << 14, number_type: type[np.number] = np.int64) -> None:
        self.plan = plan
        self.slab = slab

        locations = Locations(plan.slots)
        locations.add(np.arange(plan.inputs))
        locations.add(plan.inputs + np.arange(plan.head.groups))
        self.tail = split_into_stages(plan, locations, number_type)
        self.outputs = locations.route(plan.outputs)
        self.reads_inputs = self.outputs.reads(INPUTS) or any(stage.reads(INPUTS) for stage in self.tail)
        self.input_winners = np.zeros((plan.inputs, 1), number_type)
        self.head_numbers = plan.head.numbers.astype(number_type, copy=False)

        # Going backward ends in a product with the head's gradient. One stage on top of the head does not repay it.
        is_short = len(self.tail) <= 1 and not self.reads_inputs
        self.goes_backward = len(plan.outputs) < plan.inputs and not is_short

        self._held_before_tail = plan.head.groups + len(plan.outputs) + plan.inputs * self.reads_inputs
        self._held_by_stage = np.array([stage.sources.size + locations.sizes[stage.array] for stage in self.tail])

    @property
    def width(self) -> int:
        """The derivatives that each slot holds for each point; see gradient.py."""
        return len(self.plan.outputs) if self.goes_backward else self.plan.inputs

    def size(self, want: Want, first_stage: int = 0) -> int:
        """About how many numbers `run` holds for each point, if the stages before `first_stage` are known."""
        held = self._held_before_tail + int(self._held_by_stage[first_stage:].sum())
        if not want.gradient:
            return held
        return held * (1 + self.width) + self.plan.head.groups * self.plan.inputs

    @functools.cached_property
    def slabs(self) -> list[Slab]:
        return split_into_slabs(self.plan.head, self.slab)

    def head(self, ops: Ops[T], X: T, want: Want) -> Result[T]:
        """The head at the points X, of shape [n, inputs], by plain matrix products."""
        if not self.slabs:
            return Result(value=None)
        results = [slab.run(ops, X, want) for slab in self.slabs]
        first = results[0]
        return Result(
            value=joined(ops, [result.value for result in results]),
            winner=None if first.winner is None else joined(ops, [result.winner for result in results]),
            gradient=None if first.gradient is None else joined(ops, [result.gradient for result in results]),
        )

    def run(self, ops: Ops[T], X: T, want: Want, head: Result[T], known: Mapping[int, T] | None = None) -> Result[T]:
        """The outputs at the points X, given the head's result there.

        If only values are wanted, `known` may give those of some stages, by their arrays. These are then not run.
        """
        head = self._with_winning_pieces(ops, head, want)

        # Each of these maps the number of an array to what is known of its slots.
        values: dict[int, T] = {HEAD: head.value, **(known or {})}
        winners: dict[int, T] = {HEAD: head.winner}
        derivatives: dict[int, Derivative[T]] = {}
        if self.reads_inputs:
            values[INPUTS] = ops.transpose(X, (1, 0))
            if want.winner:
                winners[INPUTS] = ops.for_each_point(self.input_winners, X)

        for stage in self.tail:
            if stage.array in values:
                continue
            result = stage.run(ops, values, winners, want)
            values[stage.array] = result.value
            if result.winner is not None:
                winners[stage.array] = result.winner
            if result.derivative is not None:
                derivatives[stage.array] = result.derivative

        differentiate = self._backward if self.goes_backward else self._forward
        return Result(
            value=self.outputs.collect(ops, values),
            winner=self.outputs.collect(ops, winners) if want.winner else None,
            gradient=differentiate(ops, X, head.gradient, derivatives) if want.gradient else None,
        )

    def _with_winning_pieces(self, ops: Ops[T], result: Result[T], want: Want) -> Result[T]:
        """A head of maxima gives its winning rows. Look up those pieces' numbers and slopes."""
        head = self.plan.head
        if not head.groups or head.tau is not None:
            return result
        rows = result.winner
        return Result(
            value=result.value,
            winner=ops.take(ops.constant(self.head_numbers), rows) if want.winner else None,
            gradient=ops.take(ops.constant(head.A), rows) if want.gradient else None,
        )

    @functools.cached_property
    def _identity(self) -> Array:
        """The derivative of the inputs, or of the outputs, in themselves, as [width, 1, width]."""
        return np.eye(self.width)[:, None]

    def _forward(self, ops: Ops[T], X: T, head_slopes: T, derivatives: Mapping[int, Derivative[T]]) -> T:
        """The gradient as [outputs, n, inputs], from the inputs on."""
        slopes = {HEAD: head_slopes}
        if self.reads_inputs:
            slopes[INPUTS] = ops.for_each_point(self._identity, X)
        return slopes_of_outputs(ops, derivatives, self.outputs, slopes, self.width)

    def _backward(self, ops: Ops[T], X: T, head_slopes: T, derivatives: Mapping[int, Derivative[T]]) -> T:
        """The same gradient, from the outputs back. An input acts on them directly, and through the head."""
        start = ops.for_each_point(self._identity, X)
        sensitivities = sensitivities_before_tail(ops, derivatives, self.outputs, start, self.width)
        if HEAD not in sensitivities:
            return _directly(ops, sensitivities[INPUTS])
        if INPUTS not in sensitivities:
            return _through_head(ops, sensitivities[HEAD], head_slopes)
        direct = _directly(ops, sensitivities[INPUTS])
        return _through_head(ops, sensitivities[HEAD], head_slopes) + direct


def _directly(ops: Ops[T], sensitivities: T) -> T:
    """From [inputs, n, outputs] to [outputs, n, inputs]."""
    return ops.transpose(sensitivities, (2, 1, 0))


def _through_head(ops: Ops[T], sensitivities: T, slopes: T) -> T:
    """The sum over the head's groups of (d output / d group) * (d group / d input), as [outputs, n, inputs]."""
    left = ops.transpose(sensitivities, (1, 2, 0))  # [n, outputs, groups]
    right = ops.transpose(slopes, (1, 0, 2))  # [n, groups, inputs]
    return ops.transpose(left @ right, (1, 0, 2))
