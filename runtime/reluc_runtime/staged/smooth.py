"""The smoothed max, which both the head and the tail may hold."""

from reluc_runtime.staged.ops import Ops, T


def log_sum_exp(ops: Ops[T], members: T, top: T, tau: T, axis: int) -> tuple[T, T]:
    """`tau * log(sum(exp(members / tau)))` along an axis, which it keeps; and each member's share in its gradient.

    `top` is the members' max. Taking it out first keeps `exp` from overflowing.
    """
    weights = ops.exp((members - top) / tau)
    total = ops.sum(weights, axis=axis, keepdims=True)
    value = top + tau * ops.log(total)
    return value, weights / total
