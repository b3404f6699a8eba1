"""The guard of a file that would be wrong outside its domain: the nodes that give NaN there instead.

Inside the domain a guard changes no value. Its nodes have names of their own, by which `read` and `inspect` leave
them out; see `remove_guard`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from reluc.backends.builder import Tensor
from reluc.backends.ops import OnnxOps
from reluc_models.io.onnx.own import GUARD_PREFIX, GUARDED_PREFIX
from reluc_runtime.base.box import Box


def guarded_by_overflow(y: Tensor, domain: Box, evaluate: Callable[[sparse.csr_array], Tensor]) -> Tensor:
    """`y`, or NaN outside the domain, in linear operators and Relu. Tensors have a column for each point.

    `evaluate` writes some rows over (1, x). With B the type's largest power of 2, this adds t - relu(t) to y, where

        t = B * relu(B * the sum of relu(how far the point is past a side))

    Inside, t is exactly 0. Outside, two factors of B take even the least normal number to infinity, and inf - inf is
    NaN. The Relu between them stops a runtime from folding them into one infinite constant, which would make NaN of 0.
    The last Relu stops it from folding t - t to 0.
    """
    graph = y.graph
    sides = _side_rows(accepted(domain, graph.dtype), graph.dtype)
    huge = 2.0 ** (np.finfo(graph.dtype).maxexp - 1)
    with graph.naming(GUARD_PREFIX):
        excess = evaluate(sides).relu()
        total = graph.constant(np.full((1, sides.shape[0]), huge)) @ excess
        zero_or_inf = total.relu() * graph.constant(huge)
        zero_or_nan = zero_or_inf - zero_or_inf.relu()
    with graph.naming(GUARDED_PREFIX):
        return zero_or_nan + y


def guarded_by_comparing(y: Tensor, domain: Box, ops: OnnxOps, X: Tensor) -> Tensor:
    """`y`, or NaN outside the domain, in any operators. Tensors have a row for each point.

    No product touches x, since a GPU may round a product's factors, and so move a corner out of the box.
    """
    graph = ops.graph
    box = accepted(domain, graph.dtype)
    with graph.naming(GUARD_PREFIX):
        excesses = graph.op("Max", graph.constant(box.lo) - X, X - graph.constant(box.hi))
        excess = ops.max(excesses, axis=1, keepdims=True)
        if box.strict:
            off_simplex = graph.op("Abs", ops.sum(X, axis=1, keepdims=True) - graph.constant(1.0))
            excess = graph.op("Max", excess, off_simplex - graph.constant(sum_slack(box, graph.dtype)))
        is_inside = graph.op("LessOrEqual", excess, graph.constant(0.0))
        nan = graph.constant(np.nan)
    with graph.naming(GUARDED_PREFIX):
        return ops.where(is_inside, y, nan)


def accepted(domain: Box, dtype: np.dtype) -> Box:
    """The sides within which a file of this type gives numbers. A float64 file also takes float32 points."""
    own = domain.with_slack(dtype)
    of_float32 = domain.accepted(np.float32)
    return replace(own, lo=np.minimum(own.lo, of_float32.lo), hi=np.maximum(own.hi, of_float32.hi))


def _side_rows(box: Box, dtype: np.dtype) -> sparse.csr_array:
    """A row over (1, x) for each closed side, which is positive just where a point is past that side.

    For a side of the box the row is a difference of two numbers of the type, so rounding never changes its sign.
    """
    inputs = len(box.lo)
    identity = sparse.eye_array(inputs)
    slopes = [-identity, identity]
    biases = [box.lo, -box.hi]
    if box.strict:
        slack = sum_slack(box, dtype)
        slopes.append(sparse.csr_array(np.outer([-1.0, 1.0], np.ones(inputs))))
        biases.append(np.array([1 - slack, -1 - slack]))
    bias = np.concatenate(biases)
    closed = np.isfinite(bias).nonzero()[0]
    return sparse.hstack([sparse.csr_array(bias[:, None]), sparse.vstack(slopes)], format="csr")[closed]


def sum_slack(box: Box, dtype: np.dtype) -> float:
    """How far from 1 the inputs' sum may be: what `Box.require` allows, and what adding them in the type can add."""
    return box.sum_slack + float(np.finfo(dtype).eps) * (len(box.lo) + 2)
