"""The plain float64 interpreter of a graph, which everything else is checked against. It also gives the Hessian."""

from typing import NamedTuple

import numpy as np

from reluc_models.expr.nodes import Affine, Groups, Input, LogSumExp, Max, Node, walk
from reluc_runtime.base.ragged import batches, ceil_log2, owners, padded
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 25
HESSIAN_BATCH_VALUES = 1 << 21


class Jet(NamedTuple):
    """A node's values at n points in d inputs, and their derivatives if those are wanted."""

    value: Array  # (size, n)
    slope: Array | None = None  # (size, n, d)
    curvature: Array | None = None  # (size, n, d, d). It stays None, for zeros, until there is a log-sum-exp.


def reference(root: Node, points: Array) -> Array:
    """The graph's values at (n, inputs) points, as (n, outputs)."""
    nodes = walk(root)
    held = sum(len(node.members) if isinstance(node, Groups) else node.size for node in nodes)
    result = np.empty((len(points), root.size))
    for rows in batches(len(points), BATCH_VALUES // held):
        x = np.ascontiguousarray(points[rows].T, dtype=np.float64)
        result[rows] = _interpret(nodes, Jet(x)).value.T
    return result


@np.errstate(invalid="ignore", over="ignore")
def hessian(root: Node, points: Array) -> Array:
    """The second derivatives at (n, d) points, as (n, outputs, d, d). Those of a hard max count as 0."""
    nodes = walk(root)
    n, d = points.shape
    result = np.zeros((n, root.size, d, d))
    curved: set[Node] = set()
    for node in nodes:
        if isinstance(node, LogSumExp) or curved.intersection(node.args):
            curved.add(node)
    if root in curved:
        held = sum(node.size * (d * d if node in curved else d) for node in nodes)
        held += sum(len(node.members) * d for node in nodes if isinstance(node, Groups))
        for rows in batches(n, HESSIAN_BATCH_VALUES // held):
            x = points[rows].T.astype(np.float64)
            identity = np.broadcast_to(np.eye(d)[:, None], (*x.shape, d))
            curvature = _interpret(nodes, Jet(x, identity)).curvature
            assert curvature is not None
            result[rows] = curvature.swapaxes(0, 1)
    result[np.isnan(points).any(axis=1)] = np.nan
    return result


def _interpret(nodes: list[Node], x: Jet) -> Jet:
    """Run the nodes in order, and return the last one's result."""
    known: dict[Node, Jet] = {}
    for node in nodes:
        if isinstance(node, Input):
            known[node] = x
        elif isinstance(node, Affine):
            known[node] = _affine(node, [known[arg] for arg in node.args])
        else:
            known[node] = _reduced(node, known[node.args[0]])
    return known[nodes[-1]]


def _affine(node: Affine, args: list[Jet]) -> Jet:
    value = node.weights @ np.concatenate([arg.value for arg in args])
    value += node.bias[:, None]
    if args[0].slope is None:
        return Jet(value)
    return Jet(value, _mapped(node, [arg.slope for arg in args]), _mapped(node, [arg.curvature for arg in args]))


def _mapped(node: Affine, derivatives: list[Array | None]) -> Array | None:
    """The node's weights times a derivative of its arguments, where None stands for zeros."""
    shape = next((part.shape[1:] for part in derivatives if part is not None), None)
    if shape is None:
        return None
    parts = [np.zeros((arg.size, *shape)) if part is None else part for arg, part in zip(node.args, derivatives)]
    joined = np.concatenate(parts)
    return (node.weights @ joined.reshape(len(joined), -1)).reshape(node.size, *shape)


def _reduced(node: Max | LogSumExp, arg: Jet) -> Jet:
    starts = node.offsets[:-1]
    members = arg.value[node.members]
    value = np.maximum.reduceat(members, starts)
    if isinstance(node, Max):
        if arg.slope is None:
            return Jet(value)
        # The derivatives are those of the first member that attains the max.
        place = np.arange(len(members))[:, None]
        first = np.minimum.reduceat(np.where(members < value[owners(node.offsets)], len(members), place), starts)
        winner = (node.members[first], np.arange(value.shape[1]))
        return Jet(value, arg.slope[winner], None if arg.curvature is None else arg.curvature[winner])

    group = owners(node.offsets)
    weights = np.exp((members - value[group]) / node.tau)
    total = np.add.reduceat(weights, starts)
    value = value + node.tau * np.log(total)
    if arg.slope is None:
        return Jet(value)
    return Jet(value, *_smooth_derivatives(node, weights / total[group], arg.slope, arg.curvature))


def _smooth_derivatives(node: LogSumExp, shares: Array, slope: Array, curvature: Array | None) -> tuple[Array, Array]:
    """The slope and curvature of a log-sum-exp, given each member's share.

    The slope is the members' mean slope. The curvature is their mean curvature plus their slopes' covariance over tau.
    """
    _, n, d = slope.shape
    mean = np.empty((node.size, n, d))
    result = np.empty((node.size, n, d, d))
    size_class = ceil_log2(np.diff(node.offsets))
    for log_size in np.unique(size_class):  # Groups of about one size, padded to (k members, g groups).
        groups = np.flatnonzero(size_class == log_size)
        entries, is_real = padded(node.offsets, groups)
        members = node.members[entries]
        share = shares[entries] * is_real[..., None]
        slopes = slope[members]
        mean[groups] = np.einsum("kgn,kgnd->gnd", share, slopes)
        spread = np.moveaxis((slopes - mean[groups]) * np.sqrt(share / node.tau)[..., None], 0, 2)
        result[groups] = spread.mT @ spread
        if curvature is not None:
            result[groups] += np.einsum("kgn,kgnde->gnde", share, curvature[members])
    return mean, result
