"""Log-sum-exp in place of max, and the curvature that it brings."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from reluc_models.budget import Budget, carried
from reluc_models.expr.nodes import Affine, Input, LogSumExp, Max, Node, rewrite, walk
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import batches, ceil_log2, padded
from reluc_runtime.base.types import Array

if TYPE_CHECKING:
    from reluc_models.envelope import Envelope

BATCH_VALUES = 1 << 21


def soften(root: Node, tau: float) -> Node:
    return rewrite(
        root, lambda node: LogSumExp(node.args, node.members, node.offsets, tau) if isinstance(node, Max) else node
    )


def smooth(f: "Envelope", tau: float | None, error: float | None) -> "Envelope":
    """A log-sum-exp of N members is above their max by at most tau log N; those gaps are carried to the outputs."""
    if (tau is None) == (error is None):
        raise Error("give either tau, or the error that smoothing may add")
    program, exact = f.program, Budget.on(Box.of(None, f.inputs), 0.0, 0.0, f.inputs)
    unit = carried(program, exact, np.log(program.fan_in.clip(1)) * (program.tau == 0))
    tau = positive(tau, "tau") if error is None else positive(error, "error") / (unit.bound or 1.0) * (1 - 1e-15)
    own = f.budget
    budget = replace(own, below=own.below + tau * unit.below, above=own.above + tau * unit.above)
    return replace(f, node=soften(f.node, tau), error=budget, record=None)


def _reduced(node: Max | LogSumExp, value: Array, slope: Array, curve: Array | None) -> tuple[Array, Array, Array]:
    """Over each group's shares w: the gradient is the mean slope, and the Hessian gains their covariance over tau."""
    n, d = slope.shape[1:]
    results = np.empty((node.size, n)), np.empty((node.size, n, d)), np.zeros((node.size, n, d, d))
    kinds = ceil_log2(np.diff(node.offsets))
    for groups in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        entries, real = padded(node.offsets, groups)
        members = node.members[entries]
        values, slopes = np.where(real[..., None], value[members], -np.inf), slope[members]
        top = values.max(axis=0)
        if isinstance(node, LogSumExp):
            shares = np.exp((values - top) / node.tau)
            top, shares = top + node.tau * np.log(shares.sum(axis=0)), shares / shares.sum(axis=0)
        else:
            shares = 1.0 * (np.arange(len(values))[:, None, None] == values.argmax(axis=0))
        results[0][groups], results[1][groups] = top, np.einsum("kgn,kgnd->gnd", shares, slopes)
        if isinstance(node, LogSumExp):
            spread = np.moveaxis((slopes - results[1][groups]) * np.sqrt(shares / node.tau)[..., None], 0, 2)
            results[2][groups] = spread.mT @ spread
        if curve is not None:
            results[2][groups] += np.einsum("kgn,kgnde->gnde", shares, curve[members])
    return results


@np.errstate(invalid="ignore", over="ignore")
def hessian(root: Node, points: Array) -> Array:
    """The second derivatives at (n, d) points, as (n, outputs, d, d). Those of a hard max count as 0."""
    nodes, (n, d) = walk(root), points.shape
    curved: set[Node] = {node for node in nodes if isinstance(node, Max | LogSumExp)}
    for node in nodes:
        curved.update([node] if curved.intersection(node.args) else [])
    size = sum(len(getattr(node, "members", ())) * d + node.size * (d * d if node in curved else d) for node in nodes)
    result = np.zeros((n, root.size, d, d))
    for rows in batches(n if root in curved else 0, BATCH_VALUES // size):
        x, known = points[rows].astype(np.float64), dict[Node, Any]()
        for node in nodes:
            if isinstance(node, Input):
                parts: Any = x.T, np.broadcast_to(np.eye(d)[:, None], (d, len(x), d)), None
            elif isinstance(node, Affine):
                parts = [_mapped(node, [known[arg][order] for arg in node.args]) for order in range(3)]
                parts[0] += node.bias[:, None]
            else:
                parts = _reduced(node, *known[node.args[0]])
            known[node] = parts
        result[rows] = known[root][2].swapaxes(0, 1)
    result[np.isnan(points).any(axis=1)] = np.nan
    return result


def _mapped(node: Affine, parts: list[Any]) -> Array | None:
    """The node's weights times its arguments' arrays, of which None stands for zeros."""
    shape = next((part.shape[1:] for part in parts if part is not None), None)
    if shape is None:
        return None
    joined = np.concatenate(
        [np.zeros((arg.size, *shape)) if part is None else part for arg, part in zip(node.args, parts)]
    )
    return (node.weights @ joined.reshape(len(joined), -1)).reshape(node.size, *shape)
