"""Log-sum-exp in place of max, and the error that this adds."""

import numpy as np

from reluc_models.budget import Budget, propagated
from reluc_models.expr.nodes import LogSumExp, Max, Node, rewrite
from reluc_models.ir.program import Program


def soften(root: Node, tau: float) -> Node:
    """The graph with every max as a log-sum-exp at temperature tau."""

    def rule(node: Node) -> Node:
        return LogSumExp(node.args, node.members, node.offsets, tau) if isinstance(node, Max) else node

    return rewrite(root, rule)


def error_per_tau(program: Program) -> Budget:
    """What `soften` adds to each output's error at tau = 1. It grows in proportion to tau.

    A log-sum-exp of N members is above their max by at most tau log N.
    """
    gaps = np.where(program.is_hard_max, np.log(program.fan_in.clip(1)), 0.0)
    return propagated(program, Budget.exact(program.inputs, program.inputs), gaps)
