"""A Where whose condition compares values that depend on the input. It is read only if it has no jump."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Node
from reluc_models.io.onnx.symbolic import Value, over_one_node, require_no_infinity, require_size
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

ROUNDING = 16 * np.finfo(np.float64).eps  # That of reluc's own arithmetic on the weights.


class Comparison(NamedTuple):
    """True where `larger` exceeds `smaller`. A tie may go either way, as the branches must agree there."""

    larger: Value
    smaller: Value


def bend(condition: Comparison, if_true: Value, if_false: Value) -> Array:
    """The constants c for which `if_true - if_false = c * (larger - smaller)`, whatever the input.

    The Where is then `if_false + c * relu(larger - smaller)`.
    """
    tensors = over_one_node([*condition, if_true, if_false])
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    for tensor in tensors:
        require_no_infinity(tensor.index)
    table = _coefficients(tensors[0].node)
    require_size((*shape, np.diff(table.indptr).max()), "a linear map")
    larger, smaller, first, second = (table[np.broadcast_to(tensor.index, shape).ravel()] for tensor in tensors)

    margin = larger - smaller
    gap = first - second
    # The ratio of the two is taken at the margin's largest coefficient, and must then hold for all the others.
    lead = (np.arange(margin.shape[0]), abs(margin).argmax(axis=1))
    slopes = np.divide(gap[lead], margin[lead], out=np.zeros(margin.shape[0]), where=margin[lead] != 0)
    scaled = sparse.diags_array(slopes) @ margin
    if (abs(gap - scaled) - ROUNDING * (abs(first) + abs(second) + abs(scaled))).max() > 0:
        raise Error("its branches may differ where its condition turns, and a jump is not piecewise linear")
    return slopes.reshape(shape)


def _coefficients(node: Node) -> sparse.csr_array:
    """A row for each entry of the node, with its weights and then its bias.

    An argument that is itself affine in the others is written out, so that equal functions get equal rows.
    """
    outer = node if isinstance(node, Affine) else algebra.identity(node)
    is_derived = [isinstance(arg, Affine) and set(arg.args) <= set(outer.args) for arg in outer.args]
    parts = [arg if derived else algebra.identity(arg) for arg, derived in zip(outer.args, is_derived)]
    inner = algebra.concatenate(parts)
    assert isinstance(inner, Affine)
    weights = sparse.csr_array(outer.weights)
    bias = weights @ inner.bias + outer.bias
    return sparse.hstack([weights @ sparse.csr_array(inner.weights), sparse.csr_array(bias[:, None])], format="csr")
