"""An envelope as the arrays that the evaluators run."""

from dataclasses import dataclass

import numpy as np

from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Head:
    """Groups of pieces `A @ x + b`, each reduced to one value without its pieces ever being stored.

    The reduction is the max, or with `tau` (one for each group) the log-sum-exp. `numbers` rise within a group.
    """

    A: Array
    b: Array
    offsets: Array
    numbers: Array
    tau: Array | None

    @property
    def groups(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, eq=False)
class Plan:
    """Values in slots: first x, then the head's groups, then the tail, whose steps run from `steps[i]` to `steps[i+1]`.

    A tail slot has the links `offsets[slot]:offsets[slot + 1]`. It is `bias` plus `weight * source` over them, or
    the max of their sources (a log-sum-exp if tau > 0), with the members' numbers as `weight`. A sum passes on the
    winner of the slot that it `follows`; an input's winner is 0.
    """

    head: Head
    steps: Array
    is_max: Array
    tau: Array
    bias: Array
    offsets: Array
    source: Array
    weight: Array
    follows: Array
    outputs: Array
    no_winner: str | None  # Why there is none.
    highest_number: float

    @property
    def inputs(self) -> int:
        return self.head.A.shape[1]

    @property
    def slots(self) -> int:
        return len(self.bias)

    @property
    def sign(self) -> int:
        """1 for a plain max of pieces, -1 for a plain min, and 0 for anything else."""
        if self.head.groups != 1 or self.head.tau is not None or self.outputs.tolist() != [self.slots - 1]:
            return 0
        if len(self.source) == 0:
            return int(self.slots == self.inputs + 1)
        negated = (self.source.tolist(), self.weight.tolist()) == ([self.inputs], [-1.0]) and not self.bias.any()
        return -int(negated and not self.is_max[-1])

    @staticmethod
    def of_head(head: Head) -> "Plan":
        """The plan whose outputs are the head's groups."""
        d, slots = head.A.shape[1], head.A.shape[1] + head.groups
        zeros, none = np.zeros(slots, np.int64), np.zeros(0, np.int64)
        tail = np.array([slots]), zeros > 0, 0.0 * zeros, 0.0 * zeros, np.append(zeros, 0), none, 0.0 * none, zeros
        return Plan(head, *tail, np.arange(d, slots), None, head.numbers.max(initial=0))
