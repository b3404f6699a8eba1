"""A plan as operations on whole arrays: value, winner and gradient, written once for numpy, torch and ONNX.

Values and winners have shape [slots, n], and gradients [slots, n, d].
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


@dataclass(frozen=True, eq=False)
class Route:
    """How to collect some slots from the arrays that hold them: rows of each array, then an order. None means all."""

    parts: list[tuple[int, Array | None]]
    order: Array | None

    def collect(self, ops: Ops, arrays: list[Any]) -> Any:
        def taken(array: Any, rows: Array | None) -> Any:
            return array if rows is None else ops.apply("take", array, ops.constant(rows), axis=0)

        return taken(_joined(ops, [taken(arrays[home], rows) for home, rows in self.parts]), self.order)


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
        return Route(parts, unless_all(order.argsort(), len(order)))


class Sums:
    def __init__(self, plan: Plan, slots: Array, homes: Homes) -> None:
        offsets = plan.offsets[slots[0] : slots[-1] + 2]
        links = slice(offsets[0], offsets[-1])
        sources, columns = np.unique(plan.source[links], return_inverse=True)
        sources = sources if len(sources) else np.zeros(1, np.int64)
        self.weights = sparse.csr_array((plan.weight[links], columns, offsets - offsets[0]), (len(slots), len(sources)))
        self.bias = plan.bias[slots, None] if plan.bias[slots].any() else None
        self.sources, self.follows, self.d = homes.route(sources), homes.route(plan.follows[slots]), plan.inputs

    def run(self, ops: Ops, known: Result, want: Want) -> Result:
        value, gradient = ops.product(self.weights, self.sources.collect(ops, known.value)), None
        if want.gradient:
            rows, columns = self.weights.shape
            gradient = self.sources.collect(ops, known.gradient).reshape((columns, -1))
            gradient = ops.product(self.weights, gradient).reshape((rows, -1, self.d))
        winner = self.follows.collect(ops, known.winner) if want.winner else None
        return Result(value if self.bias is None else value + ops.constant(self.bias), winner, gradient)


class Maxima:
    """Maxima of about equal size, or log-sum-exps."""

    def __init__(self, plan: Plan, slots: Array, homes: Homes) -> None:
        links, real = padded(plan.offsets, slots)
        self.shape, self.d, self.members = links.shape, plan.inputs, homes.route(plan.source[links].ravel())
        self.numbers = plan.weight[links].clip(0, NEVER).astype(np.int64)[..., None]
        self.tau = plan.tau[slots, None] if plan.tau[slots[0]] else None
        self.absent = np.where(real, 0.0, -np.inf)[..., None]
        self.position, self.never = np.arange(len(links))[:, None, None], np.array(NEVER)
        self.one, self.zero = np.array(1.0), np.array(0.0)

    def run(self, ops: Ops, known: Result, want: Want) -> Result:
        members = self.members.collect(ops, known.value).reshape((*self.shape, -1))
        value, winner, gradient = ops.apply("max", members, axis=0), None, None
        if self.tau is not None:
            value, shares = _softened(ops, members + ops.constant(self.absent), value, ops.constant(self.tau), 0)
            value = value.reshape((self.shape[1], -1))
        elif any(want):
            numbers = ops.constant(self.numbers)
            if want.winner:
                numbers = numbers + self.members.collect(ops, known.winner).reshape((*self.shape, -1))
            numbers = ops.apply("where", members == value, numbers, ops.constant(self.never))
            winner = ops.apply("min", numbers, axis=0)
            if want.gradient:
                chosen = ops.apply("argmin", numbers, axis=0) == ops.constant(self.position)
                shares = ops.apply("where", chosen, ops.constant(self.one), ops.constant(self.zero))
        if want.gradient:
            slopes = self.members.collect(ops, known.gradient).reshape((*self.shape, -1, self.d))
            gradient = ops.apply("sum", slopes * shares.reshape((*self.shape, -1, 1)), axis=0)
        return Result(value, winner, gradient)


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
        self.size = plan.slots + 2 * int(np.diff(plan.offsets)[plan.is_max].sum())  # Values held for each point.

    @functools.cached_property
    def identity(self) -> Array:
        return np.eye(self.plan.inputs)[:, None]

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
            [ops.broadcast(self.identity, X) if want.gradient and self.reads_x else None, head.gradient],
        )
        for stage in self.tail:
            for arrays, array in zip(known, stage.run(ops, known, want)):
                arrays.append(array)
        return Result(*(self.outputs.collect(ops, arrays) if on else None for arrays, on in zip(known, (True, *want))))
