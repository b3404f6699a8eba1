"""A plan as operations on whole arrays: value, winner and gradient, written once for numpy, torch and ONNX.

Values and winners have shape [slots, n]. Gradients go forward as [slots, n, inputs] or, where there are fewer outputs
than inputs, backward as [slots, n, outputs].
"""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import batches, ceil_log2, padded, runs
from reluc_runtime.base.types import Array
from reluc_runtime.plan import Head, Plan
from reluc_runtime.staged.ops import Ops, Result, Want
from reluc_runtime.staged.routing import Homes, _joined, _mapped

NEVER = 2**62  # The number of a member that only fills a row.


def _softened(ops: Ops, members: Any, top: Any, tau: Any, axis: int) -> tuple[Any, Any]:
    """The log-sum-exp and the members' shares, from their max. All keep the reduced axis."""
    shares = ops.apply("exp", (members - top) / tau)
    total = ops.apply("sum", shares, axis=axis, keepdims=True)
    return top + tau * ops.apply("log", total), shares / total


class Slab:
    """Some of the head's groups, of about equal size, as one matrix product and a reduction."""

    def __init__(self, head: Head, groups: Array) -> None:
        rows, real = (array.T for array in padded(head.offsets, groups))
        (self.groups, self.length), bias = rows.shape, head.b[rows]
        self.tau = None if head.tau is None else head.tau[groups][:, None]
        self.slopes, self.first = head.A[rows], head.offsets[groups][:, None]
        bias = bias if self.tau is None else np.where(real, bias, -np.inf)
        self.weights = np.vstack([self.slopes.reshape(rows.size, -1).T, bias.ravel()])

    def run(self, ops: Ops, X: Any, want: Want) -> Result:
        def by_group(reduced: Any) -> Any:
            if self.groups == 1:
                return reduced.reshape((1, -1))
            return ops.apply("permute_dims", reduced.reshape((-1, self.groups)), (1, 0))

        table, axis = ops.table(X, self.weights), 1
        if self.groups > 1 or self.tau is not None:
            table, axis = table.reshape((-1, self.groups, self.length)), 2
        top = ops.apply("max", table, axis=axis, keepdims=True)
        if self.tau is None:
            row = by_group(ops.apply("argmax", table, axis=axis)) + ops.constant(self.first) if any(want) else None
            return Result(by_group(top), row)
        value, shares = _softened(ops, table, top, ops.constant(self.tau), axis)
        if not want.gradient:
            return Result(by_group(value))
        slopes = ops.apply("matmul", ops.apply("permute_dims", shares, (1, 0, 2)), ops.constant(self.slopes))
        return Result(by_group(value), None, slopes)


class Sums:
    def __init__(self, plan: Plan, slots: Array, homes: Homes) -> None:
        offsets = plan.offsets[slots[0] : slots[-1] + 2]
        links = slice(offsets[0], offsets[-1])
        sources, columns = np.unique(plan.source[links], return_inverse=True)
        sources = sources if len(sources) else np.zeros(1, np.int64)
        self.weights = sparse.csr_array(
            (plan.coefficient[links], columns, offsets - offsets[0]), (len(slots), len(sources))
        )
        self.bias = plan.bias[slots, None] if plan.bias[slots].any() else None
        self.sources, self.follows = homes.route(sources), homes.route(plan.follows[slots])

    @functools.cached_property
    def transposed(self) -> Any:
        return self.weights.T.tocsr()

    def run(self, ops: Ops, known: Result, want: Want) -> tuple[Any, Any, None]:
        value = ops.product(self.weights, self.sources.collect(ops, known.value))
        winner = self.follows.collect(ops, known.winner) if want.winner else None
        return value if self.bias is None else value + ops.constant(self.bias), winner, None

    def forward(self, ops: Ops, slopes: Any, shares: None, width: int) -> Any:
        return _mapped(ops, self.weights, slopes, width)

    def backward(self, ops: Ops, pulls: Any, shares: None, width: int) -> Any:
        return _mapped(ops, self.transposed, pulls, width)


class Maxima:
    """Maxima of about equal size, or log-sum-exps."""

    def __init__(self, plan: Plan, slots: Array, homes: Homes) -> None:
        links, real = padded(plan.offsets, slots)
        self.shape, self.sources = links.shape, homes.route(plan.source[links].ravel())
        self.numbers = plan.number[links].clip(0, NEVER).astype(np.int64)[..., None]
        self.tau = plan.tau[slots, None] if plan.tau[slots[0]] else None
        self.absent = np.where(real, 0.0, -np.inf)[..., None]
        self.position, self.never = np.arange(len(links))[:, None, None], np.array(NEVER)
        self.one, self.zero = np.array(1.0), np.array(0.0)

    def run(self, ops: Ops, known: Result, want: Want) -> tuple[Any, Any, Any]:
        """The values, the winners, and each member's share in the gradient."""
        members = self.sources.collect(ops, known.value).reshape((*self.shape, -1))
        value, winner, shares = ops.apply("max", members, axis=0), None, None
        if self.tau is not None:
            value, shares = _softened(ops, members + ops.constant(self.absent), value, ops.constant(self.tau), 0)
            value = value.reshape((self.shape[1], -1))
        elif any(want):
            numbers = ops.constant(self.numbers)
            if want.winner:
                numbers = numbers + self.sources.collect(ops, known.winner).reshape((*self.shape, -1))
            numbers = ops.apply("where", members == value, numbers, ops.constant(self.never))
            winner = ops.apply("min", numbers, axis=0)
            if want.gradient:
                chosen = ops.apply("argmin", numbers, axis=0) == ops.constant(self.position)
                shares = ops.apply("where", chosen, ops.constant(self.one), ops.constant(self.zero))
        return value, winner, shares.reshape((*self.shape, -1, 1)) if want.gradient and shares is not None else None

    def forward(self, ops: Ops, slopes: Any, shares: Any, width: int) -> Any:
        return ops.apply("sum", slopes.reshape((*self.shape, -1, width)) * shares, axis=0)

    def backward(self, ops: Ops, pulls: Any, shares: Any, width: int) -> Any:
        return (shares * pulls).reshape((self.shape[0] * self.shape[1], -1, width))


class Stages:
    """A plan's stages. `slab` limits the pieces in one product, short of splitting a group."""

    def __init__(self, plan: Plan, slab: int = 1 << 14) -> None:
        self.plan, self.slab, d = plan, slab, plan.inputs
        homes = Homes(plan.slots)
        homes.add(np.arange(d))
        homes.add(d + np.arange(plan.head.groups))
        self.tail: list[Sums | Maxima] = []
        for start, stop in zip(plan.steps[:-1], plan.steps[1:]):
            slots = np.arange(start, stop)
            kind = ceil_log2(np.diff(plan.offsets[start : stop + 1])) if plan.is_max[start] else 0 * slots
            for part in np.unique(kind):
                self.tail.append((Maxima if plan.is_max[start] else Sums)(plan, slots[kind == part], homes))
                homes.add(slots[kind == part])
        self.outputs = homes.route(plan.outputs)
        self.reads_x = homes.reads_first
        self.no_numbers = np.zeros((d, 1), np.int64)
        self._values = plan.slots + 2 * int(np.diff(plan.offsets)[plan.is_max].sum())
        self.goes_backward = len(plan.outputs) < d and (self.reads_x or len(self.tail) > 1)
        self.width = len(plan.outputs) if self.goes_backward else d

    def size(self, want: Want) -> int:
        """The values held for each point."""
        if not want.gradient:
            return self._values
        return self._values * (1 + self.width) + self.plan.head.groups * self.plan.inputs

    @functools.cached_property
    def identity(self) -> Array:
        return np.eye(self.width)[:, None]

    @functools.cached_property
    def slabs(self) -> list[Slab]:
        head = self.plan.head
        sizes = np.diff(head.offsets)
        bounds = runs(ceil_log2(sizes))
        runs_of_groups = [np.arange(start, stop) for start, stop in zip(bounds[:-1], bounds[1:])]
        return [
            Slab(head, groups[part])
            for groups in runs_of_groups
            for part in batches(len(groups), self.slab // sizes[groups].max())
        ]

    def head(self, ops: Ops, X: Any, want: Want) -> Result:
        """The head by plain matrix products."""
        if not self.slabs:
            return Result(None)
        return Result(*(_joined(ops, list(parts)) for parts in zip(*(slab.run(ops, X, want) for slab in self.slabs))))

    def run(self, ops: Ops, X: Any, want: Want, head: Result) -> Result:
        """The outputs, given the head's result."""
        pieces = self.plan.head
        if pieces.groups and pieces.tau is None:
            numbers = ops.apply("take", ops.constant(pieces.numbers), head.winner, axis=0) if want.winner else None
            slopes = ops.apply("take", ops.constant(pieces.A), head.winner, axis=0) if want.gradient else None
            head = Result(head.value, numbers, slopes)
        known = Result(
            [ops.apply("permute_dims", X, (1, 0)) if self.reads_x else None, head.value],
            [ops.broadcast(self.no_numbers, X) if want.winner and self.reads_x else None, head.winner],
            [],  # Each stage's shares.
        )
        for stage in self.tail:
            for arrays, array in zip(known, stage.run(ops, known, want)):
                arrays.append(array)
        differentiate = self._backward if self.goes_backward else self._forward
        return Result(
            self.outputs.collect(ops, known.value),
            self.outputs.collect(ops, known.winner) if want.winner else None,
            differentiate(ops, X, head.gradient, known.gradient) if want.gradient else None,
        )

    def _forward(self, ops: Ops, X: Any, head: Any, shares: list[Any]) -> Any:
        slopes = [ops.broadcast(self.identity, X) if self.reads_x else None, head]
        for stage, share in zip(self.tail, shares):
            slopes.append(stage.forward(ops, stage.sources.collect(ops, slopes), share, self.width))
        return self.outputs.collect(ops, slopes)

    def _backward(self, ops: Ops, X: Any, head: Any, shares: list[Any]) -> Any:
        pulls: list[Any] = [None] * (2 + len(self.tail))
        self.outputs.spread(ops, ops.broadcast(self.identity, X), pulls, self.width)
        for stage, share in zip(self.tail[::-1], shares[::-1]):
            stage.sources.spread(ops, stage.backward(ops, pulls.pop(), share, self.width), pulls, self.width)
        direct = None if pulls[0] is None else ops.apply("permute_dims", pulls[0], (2, 1, 0))
        if pulls[1] is None:
            return direct
        factors = ops.apply("permute_dims", pulls[1], (1, 2, 0)), ops.apply("permute_dims", head, (1, 0, 2))
        through_head = ops.apply("permute_dims", ops.apply("matmul", *factors), (1, 0, 2))
        return through_head if direct is None else through_head + direct
