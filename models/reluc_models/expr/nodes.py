"""The envelope graph: four kinds of vector-valued node. Nodes hold data and compare by identity."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from scipy import sparse

from reluc_runtime.base.types import Array

Matrix: TypeAlias = Array | sparse.csr_array


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Input:
    """The point x. Take it from `the_input`, so that all envelopes with as many inputs share one."""

    size: int
    args: tuple["Node", ...] = ()


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Affine:
    """`weights @ concatenate(args) + bias`."""

    args: tuple["Node", ...]
    weights: Matrix
    bias: Array

    @property
    def size(self) -> int:
        return len(self.bias)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Groups:
    """One value for each group g of the argument's entries: `members[offsets[g]:offsets[g + 1]]`."""

    args: tuple["Node"]
    members: Array
    offsets: Array

    @property
    def size(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Max(Groups):
    """The largest of each group.

    Its winner is the winning member's number plus that member's own winner. Without `numbers`, the pieces under a
    group count from 0 in the order written.
    """

    numbers: Array | None = None


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class LogSumExp(Groups):
    """`tau * log(sum(exp(member / tau)))` over each group."""

    tau: float = 1.0


Node: TypeAlias = Input | Affine | Max | LogSumExp


@functools.cache
def the_input(size: int) -> Input:
    return Input(size)


def walk(root: Node) -> list[Node]:
    """Every node once, each after its arguments. The input comes first and the root last."""
    order: list[Node] = []
    seen = {root}
    stack = [(root, iter(root.args))]
    while stack:
        for arg in stack[-1][1]:
            if arg not in seen:
                seen.add(arg)
                stack.append((arg, iter(arg.args)))
                break
        else:
            order.append(stack.pop()[0])
    return order


def with_args(node: Node, args: Iterable[Node]) -> Node:
    return replace(node, args=tuple(args))  # type: ignore[arg-type]


def rewrite(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply `rule` to each node, after its arguments. Shared nodes stay shared."""
    new: dict[Node, Node] = {}
    for node in walk(root):
        args = tuple(new[arg] for arg in node.args)
        new[node] = rule(node if args == node.args else with_args(node, args))
    return new[root]


class Unlinked(NamedTuple):
    """A node without its arguments, and their positions in a list."""

    node: Node
    args: list[int]


def unlink(root: Node) -> list[Unlinked]:
    """The graph as a flat list, so that storing it needs no recursion."""
    position = {node: i for i, node in enumerate(walk(root))}
    return [Unlinked(with_args(node, ()), [position[arg] for arg in node.args]) for node in position]


def relink(flat: Sequence[tuple[Node, list[int]]]) -> Node:
    """The inverse of `unlink`."""
    nodes: list[Node] = []
    for node, args in flat:
        nodes.append(the_input(node.size) if isinstance(node, Input) else with_args(node, (nodes[i] for i in args)))
    return nodes[-1]
