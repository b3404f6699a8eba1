"""The functions that users build envelopes with."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import SupportsIndex

import numpy as np
from scipy import sparse

from reluc_models.envelope import Envelope, Operand, elementwise, listed, stack
from reluc_models.expr import algebra
from reluc_models.expr.algebra import MAX, MIN
from reluc_models.expr.nodes import Affine, Node, the_input
from reluc_models.metadata import Metadata, precision_of
from reluc_models.policy import checked_actions
from reluc_runtime.base.arguments import finite, real, whole
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.labels import column_names, in_order_of
from reluc_runtime.base.ragged import runs
from reluc_runtime.base.types import Array, HasArray, Numbers

Labels = Sequence[Hashable] | HasArray


def inputs(count: SupportsIndex | Sequence[str]) -> Envelope:
    """The input vector x, as an envelope with an output for each input. `count` is its length, or a list of names.

    >>> x = reluc.inputs(["level", "inflow"])
    >>> (x["level"] + 100 * x["inflow"])([1, 2])
    np.float64(201.0)
    """
    if isinstance(count, list | tuple):
        return inputs(len(count)).named(count, count)
    size = whole(count, "the number of inputs")
    return Envelope(the_input(size), size)


def affine(A: Numbers | sparse.sparray, b: Numbers | None = None) -> Envelope:
    """The vector of pieces `A @ x + b`, with A of shape (m, d) and b of shape (m,)."""
    slopes = sparse.csr_array(A).toarray() if sparse.issparse(A) else real(A, "A")
    if slopes.ndim != 2 or not slopes.size:
        raise Error(f"A must have shape (pieces, inputs) and not be empty; got shape {slopes.shape}")
    m, d = slopes.shape
    intercepts = np.zeros(m, slopes.dtype) if b is None else real(b, "b")
    if intercepts.shape != (m,):
        raise Error(f"A has {m} pieces, so b must have shape ({m},); got shape {intercepts.shape}")
    is_narrow = precision_of(slopes) == precision_of(intercepts) == "float32"
    node = Affine((the_input(d),), finite(slopes, "A"), finite(intercepts, "b"))
    pieces = Envelope(node, d, Metadata(precision="float32" if is_narrow else "float64"))
    names = [] if sparse.issparse(A) else column_names(A)  # One sparse format is a dict.
    return pieces.named(inputs=names or None)


def max_affine(
    A: Numbers | sparse.sparray, b: Numbers | None = None, groups: Labels | None = None, actions: Labels | None = None
) -> Envelope:
    """The largest of the pieces `A[i] @ x + b[i]`.

    Args:
        A: The slopes, of shape (m, d). A frame's columns name the inputs.
        b: The intercepts, of shape (m,). By default 0.
        groups: A label for each piece. The result is then the max, over the groups, of each group's min.
        actions: An action for each piece, which makes the result a policy. They are kept as text.

    >>> reluc.max_affine([[1, 0], [0, 1], [-1, -1]], [0, 0, 1])([[3, 1], [0, 0]])
    array([3., 1.])
    """
    return _with_actions(extreme_affine(MAX, A, b, groups), actions)


def min_affine(
    A: Numbers | sparse.sparray, b: Numbers | None = None, groups: Labels | None = None, actions: Labels | None = None
) -> Envelope:
    """The smallest of the pieces `A[i] @ x + b[i]`.

    Args:
        A: The slopes, of shape (m, d). A frame's columns name the inputs.
        b: The intercepts, of shape (m,). By default 0.
        groups: A label for each piece. The result is then the min, over the groups, of each group's max.
        actions: An action for each piece, which makes the result a policy. They are kept as text.

    >>> reluc.min_affine([[1], [0]], [0, 2])([[1], [5]])
    array([1., 2.])
    """
    return _with_actions(extreme_affine(MIN, A, b, groups), actions)


def _with_actions(f: Envelope, actions: Labels | None) -> Envelope:
    if actions is None:
        return f
    return replace(f, metadata=f.metadata._replace(actions=checked_actions(actions, f.pieces)))


def extreme_affine(
    sign: float, A: Numbers | sparse.sparray, b: Numbers | None, groups: Labels | None = None
) -> Envelope:
    """`max_affine` for the sign MAX, and `min_affine` for MIN."""
    pieces = affine(A, b)
    if groups is None:
        return pieces.max() if sign == MAX else pieces.min()
    return grouped(sign, pieces, group_indices(groups, pieces.size), np.zeros(pieces.size, int), np.arange(pieces.size))


def group_indices(groups: Labels, pieces: int) -> Array:
    """A number for each piece's label. They count from 0, in the labels' sorted order."""
    labels = np.asarray(groups)
    if labels.shape != (pieces,):
        raise Error(f"groups must hold one label for each of the {pieces} pieces; got shape {labels.shape}")
    if labels.dtype == object:  # Labels of mixed types have no order.
        labels = labels.astype(str)
    _, indices = np.unique(labels, return_inverse=True)
    return indices


def grouped(sign: float, pieces: Envelope, groups: Array | None, outputs: Array, numbers: Array) -> Envelope:
    """For each output, the MAX or MIN of its pieces; with `groups`, over each of its groups' opposite extreme.

    Each array has an entry for each piece. Groups and outputs count from 0, and no output is without a piece.
    """

    def extreme_of_each(sign: float, keys: Array) -> Node:
        members = keys.argsort(kind="stable")
        return algebra.extreme(sign, pieces.node, runs(keys[members]), members, numbers[members])

    if groups is None:
        return replace(pieces, node=extreme_of_each(sign, outputs))
    group_count = groups.max() + 1
    keys = outputs * group_count + groups
    inner = extreme_of_each(-sign, keys)
    output_of_group = np.unique(keys) // group_count
    if len(output_of_group) == outputs.max() + 1:  # Each output is its one group.
        return replace(pieces, node=inner)
    # The outer extreme adds nothing to the pieces' numbers.
    outer = algebra.extreme(sign, inner, runs(output_of_group), numbers=np.zeros(len(output_of_group), int))
    return replace(pieces, node=outer)


def maximum(*operands: Operand | Iterable[Operand]) -> Envelope:
    """The entrywise largest of the `operands`: envelopes and constants, given as arguments or as one list.

    Their sizes must be equal, or 1.

    >>> reluc.maximum(reluc.inputs(2), 1)([0, 5])
    array([1., 5.])
    """
    return elementwise(MAX, listed(operands))


def minimum(*operands: Operand | Iterable[Operand]) -> Envelope:
    """The entrywise smallest of the `operands`: envelopes and constants, given as arguments or as one list.

    Their sizes must be equal, or 1.

    >>> reluc.minimum(reluc.inputs(2), 1)([0, 5])
    array([0., 1.])
    """
    return elementwise(MIN, listed(operands))


def relu(f: Envelope) -> Envelope:
    """`maximum(f, 0)`, with as many outputs as `f`.

    >>> reluc.relu(reluc.inputs(2))([-3, 5])
    array([0., 5.])
    """
    return maximum(f, 0.0)


def clip(f: Envelope, lo: Operand | None = None, hi: Operand | None = None) -> Envelope:
    """`minimum(maximum(f, lo), hi)`, with as many outputs as `f`.

    `lo` and `hi` are numbers, one for each output, or envelopes. One that is None, or infinite, is left out.

    >>> reluc.clip(reluc.inputs(2), lo=0, hi=[1, np.inf])([7, 7])
    array([1., 7.])
    """
    names = f.named_outputs if isinstance(f, Envelope) else None
    lo = in_order_of(names, lo)
    hi = in_order_of(names, hi)
    clipped = _limited(MIN, _limited(MAX, f, lo), hi)
    are_numbers = not any(limit is None or isinstance(limit, Envelope) for limit in (lo, hi))
    if are_numbers and (real(lo, "lo") > real(hi, "hi")).any():
        raise Error(f"clip needs lo <= hi; got lo = {show(lo)} and hi = {show(hi)}")
    return clipped


def _limited(sign: float, f: Envelope, limit: Operand | None) -> Envelope:
    """The MAX or MIN of f and a limit. Where the limit is infinite and would always lose, f stays as it is."""
    if limit is None:
        return f
    if isinstance(limit, Envelope):
        return elementwise(sign, [f, limit])
    limits = real(limit, "a limit")
    is_open = sign * limits == -np.inf
    if not is_open.any():
        return elementwise(sign, [f, limit])
    if is_open.all():
        return f
    if is_open.shape != (f.size,):
        raise Error(f"a limit must be a number, or one for each of the {f.size} outputs; got shape {is_open.shape}")
    open_first = stack(f[is_open], elementwise(sign, [f[~is_open], limits[~is_open]]))
    return open_first[np.argsort(~is_open, kind="stable").argsort()]
