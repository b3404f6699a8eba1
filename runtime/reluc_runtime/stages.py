"""A plan as operations on whole arrays: value, winner and gradient, written once for numpy, torch and ONNX.

Values and winners have shape [slots, n]. Gradients go forward as [slots, n, inputs] or, where there are fewer outputs
than inputs, backward as [slots, n, outputs].
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from reluc_runtime.arrays import Array, batches, ceil_log2, runs
from reluc_runtime.plan import Head, Plan

NEVER = 2**62  # The number of a member that only fills a row.


class Ops(Protocol):
    """What differs between array libraries. Their arrays all have `+ - * / ==` and `reshape`."""

    def constant(self, array: Array) -> Any:
        """One of the plan's arrays: floats in the working type, integers as int64."""

    def apply(self, name: str, *args: Any, **options: Any) -> Any:
        """The function of this name in the array API standard."""

    def product(self, weights: Any, values: Any) -> Any:
        """One of the plan's sparse matrices, times a two-dimensional array."""

    def table(self, X: Any, weights: Array) -> Any:
        """`(X, 1) @ weights`."""

    def broadcast(self, constant: Array, X: Any) -> Any:
        """A constant of shape [rows, 1, ...], repeated along its second axis for each point."""


class Want(NamedTuple):
    winner: bool = False
    gradient: bool = False


class Result(NamedTuple):
    """For the head, `winner` is the winning row of its A."""

    value: Any
    winner: Any = None
    gradient: Any = None


def padded(offsets: Array, groups: Array, length: int = 0) -> tuple[Array, Array]:
    """The entries of groups as a rectangle (longest, groups) in which each repeats its first; and which are real."""
    sizes = offsets[groups + 1] - offsets[groups]
    position = np.arange(length or sizes.max())[:, None]
    return offsets[groups] + np.where(position < sizes, position, 0), position < sizes


def _softened(ops: Ops, members: Any, top: Any, tau: Any, axis: int) -> tuple[Any, Any]:
    """The log-sum-exp and the members' shares, from their max. All keep the reduced axis."""
    shares = ops.apply("exp", (members - top) / tau)
    total = ops.apply("sum", shares, axis=axis, keepdims=True)
    return top + tau * ops.apply("log", total), shares / total


def _joined(ops: Ops, parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else ops.apply("concat", parts, axis=0)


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


def _mapped(ops: Ops, weights: Any, values: Any, width: int) -> Any:
    """A sparse matrix applied to the first axis of [slots, n, width]."""
    rows, columns = weights.shape
    return ops.product(weights, values.reshape((columns, -1))).reshape((rows, -1, width))


@dataclass(frozen=True, eq=False)
class Route:
    """How to collect some slots from the arrays that hold them: rows of each array, then an order. None means all."""

    parts: list[tuple[int, Array | None]]
    order: Array | None
    sizes: list[int]  # Of all the arrays.

    def collect(self, ops: Ops, arrays: list[Any]) -> Any:
        def taken(array: Any, rows: Array | None) -> Any:
            return array if rows is None else ops.apply("take", array, ops.constant(rows), axis=0)

        return taken(_joined(ops, [taken(arrays[home], rows) for home, rows in self.parts]), self.order)

    @functools.cached_property
    def _transposed(self) -> list[tuple[int, Any]]:
        rows = [np.arange(self.sizes[home]) if rows is None else rows for home, rows in self.parts]
        ends = np.cumsum([len(part) for part in rows])
        places = np.split(np.arange(ends[-1]) if self.order is None else self.order.argsort(), ends[:-1])
        return [
            (home, sparse.csr_array((np.ones(len(part)), (part, columns)), (self.sizes[home], ends[-1])))
            for (home, _), part, columns in zip(self.parts, rows, places)
        ]

    def spread(self, ops: Ops, values: Any, totals: list[Any], width: int) -> None:
        """The transpose of `collect`: add each slot's values to its place in `totals`, where None stands for 0."""
        for home, matrix in self._transposed:
            part = _mapped(ops, matrix, values, width)
            totals[home] = part if totals[home] is None else totals[home] + part


class Homes:
    """Which array holds each slot, and in which row."""

    def __init__(self, slots: int) -> None:
        self.home, self.row = np.full((2, slots), -1)
        self.sizes: list[int] = []
        self.reads_first = False

    def add(self, slots: Array) -> None:
        self.home[slots], self.row[slots] = len(self.sizes), np.arange(len(slots))
        self.sizes.append(len(slots))

    def route(self, slots: Array) -> Route:
        def unless_all(rows: Array, size: int) -> Array | None:
            return None if len(rows) == size and (rows == np.arange(size)).all() else rows

        order = self.home[slots].argsort(kind="stable")
        home, row = self.home[slots[order]], self.row[slots[order]]
        bounds = runs(home).tolist()
        self.reads_first |= bool(home[0] == 0)
        parts = [(int(home[a]), unless_all(row[a:b], self.sizes[home[a]])) for a, b in zip(bounds, bounds[1:])]
        return Route(parts, unless_all(order.argsort(), len(order)), self.sizes)


class Sums:
    def __init__(self, plan: Plan, slots: Array, homes: Homes) -> None:
        offsets = plan.offsets[slots[0] : slots[-1] + 2]
        links = slice(offsets[0], offsets[-1])
        sources, columns = np.unique(plan.source[links], return_inverse=True)
        sources = sources if len(sources) else np.zeros(1, np.int64)
        self.weights = sparse.csr_array((plan.weight[links], columns, offsets - offsets[0]), (len(slots), len(sources)))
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
        self.numbers = plan.weight[links].clip(0, NEVER).astype(np.int64)[..., None]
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
