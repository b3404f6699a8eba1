"""The functions that users build envelopes with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from reluc_models.envelope import Envelope, elementwise, listed, stack
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, the_input
from reluc_models.metadata import precision_of
from reluc_runtime.base.arguments import finite, real, whole
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import offsets_of


def inputs(count: int | Sequence[str]) -> Envelope:
    """The input vector x, from its length or its names."""
    if isinstance(count, list | tuple):
        return inputs(len(count)).named(count, count)
    size = whole(count, "the number of inputs")
    return Envelope(the_input(size), size)


def affine(A: Any, b: Any = None) -> Envelope:
    """The vector of pieces `A @ x + b`, with A of shape (m, d) and b of shape (m,)."""
    A = A.toarray() if sparse.issparse(A) else real(A, "A")
    if A.ndim != 2 or not A.size:
        raise Error(f"A must have shape (pieces, inputs) and not be empty; got shape {A.shape}")
    b = np.zeros(len(A), A.dtype) if b is None else real(b, "b")
    if b.shape != (len(A),):
        raise Error(f"A has {len(A)} pieces, so b must have shape ({len(A)},); got shape {b.shape}")
    precision = "float32" if precision_of(A) == precision_of(b) == "float32" else "float64"
    return Envelope(Affine((the_input(A.shape[1]),), finite(A, "A"), finite(b, "b")), A.shape[1], precision)


def max_affine(A: Any, b: Any = None, groups: Any = None) -> Envelope:
    """`max_i A[i] @ x + b[i]`. With a group label for each piece, the max over groups of each group's min."""
    return extreme_affine(1.0, A, b, groups)


def min_affine(A: Any, b: Any = None, groups: Any = None) -> Envelope:
    """`min_i A[i] @ x + b[i]`. With a group label for each piece, the min over groups of each group's max."""
    return extreme_affine(-1.0, A, b, groups)


def extreme_affine(sign: float, A: Any, b: Any, groups: Any = None) -> Envelope:
    """`max_affine` for sign 1, and `min_affine` for sign -1."""
    pieces = affine(A, b)
    if groups is None:
        return pieces.max() if sign > 0 else pieces.min()
    if np.shape(groups) != (pieces.size,):
        raise Error(f"groups must hold one label for each of the {pieces.size} pieces; got shape {np.shape(groups)}")
    groups = np.asarray(groups)
    _, labels, sizes = np.unique(
        groups.astype(str) if groups.dtype == object else groups, return_inverse=True, return_counts=True
    )
    members = np.argsort(labels, kind="stable")
    inner = algebra.extreme(-sign, pieces.node, offsets_of(sizes), members, numbers=members)
    return Envelope(algebra.extreme(sign, inner, numbers=np.zeros(len(sizes), int)), pieces.inputs, pieces.precision)


def maximum(*operands: Any) -> Envelope:
    """The entrywise largest of envelopes and constants, given as arguments or as one list."""
    return elementwise(1.0, listed(operands))


def minimum(*operands: Any) -> Envelope:
    """The entrywise smallest of envelopes and constants, given as arguments or as one list."""
    return elementwise(-1.0, listed(operands))


def relu(f: Envelope) -> Envelope:
    """`maximum(f, 0)`."""
    return maximum(f, 0.0)


def _limited(sign: float, f: Envelope, limit: Any) -> Envelope:
    if limit is None or isinstance(limit, Envelope) or not (open_ := sign * real(limit, "a limit") == -np.inf).any():
        return f if limit is None else elementwise(sign, [f, limit])
    if open_.all():
        return f
    if open_.shape != (f.size,):
        raise Error(f"a limit must be a number, or one for each of the {f.size} outputs; got shape {open_.shape}")
    parts = stack(f[open_], elementwise(sign, [f[~open_], np.asarray(limit)[~open_]]))
    return parts[np.argsort(~open_, kind="stable").argsort()]


def clip(f: Envelope, lo: Any = None, hi: Any = None) -> Envelope:
    """`minimum(maximum(f, lo), hi)`. A limit is left out where it is None, or infinite on its open side."""
    clipped = _limited(-1.0, _limited(1.0, f, lo), hi)
    if not any(limit is None or isinstance(limit, Envelope) for limit in (lo, hi)) and np.any(np.greater(lo, hi)):
        raise Error(f"clip needs lo <= hi; got lo = {show(lo)} and hi = {show(hi)}")
    return clipped
