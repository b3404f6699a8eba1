"""The plain float64 evaluator, which everything else is checked against."""

import numpy as np

from reluc_models.expr.nodes import Affine, Input, LogSumExp, Node, walk
from reluc_runtime.base.ragged import batches, owners
from reluc_runtime.base.types import Array

BATCH_VALUES = 1 << 25


def reference(root: Node, points: Array) -> Array:
    """The graph's values at (n, inputs) points, as (n, outputs)."""
    nodes = walk(root)
    size = sum(node.size if isinstance(node, Input | Affine) else len(node.members) for node in nodes)
    result = np.empty((len(points), root.size))
    for rows in batches(len(points), BATCH_VALUES // size):
        value: dict[Node, Array] = {}
        for node in nodes:
            if isinstance(node, Input):
                value[node] = np.ascontiguousarray(points[rows].T, dtype=np.float64)
            elif isinstance(node, Affine):
                value[node] = node.weights @ np.concatenate([value[arg] for arg in node.args])
                value[node] += node.bias[:, None]
            else:
                members = value[node.args[0]][node.members]
                value[node] = top = np.maximum.reduceat(members, node.offsets[:-1])
                if isinstance(node, LogSumExp):
                    shares = np.exp((members - top[owners(node.offsets)]) / node.tau)
                    value[node] = top + node.tau * np.log(np.add.reduceat(shares, node.offsets[:-1]))
        result[rows] = value[root].T
    return result
