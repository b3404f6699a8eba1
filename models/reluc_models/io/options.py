"""What the user adds to a file that does not say it."""

from dataclasses import dataclass

import numpy as np

from reluc_models.envelope import Envelope, elementwise
from reluc_models.expr.algebra import MAX, MIN
from reluc_models.io.words import Combine
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array


@dataclass(frozen=True)
class Options:
    """The options of `reluc.read`, once they have been checked."""

    combine: Combine | None = None
    bound: float | None = None
    feasibility: bool = False
    tolerance: float | None = None
    drop_softmax: bool = False

    @property
    def sign(self) -> float:
        """Whether to take the MAX of the pieces, as is the default, or their MIN."""
        return MIN if self.combine == "min" else MAX

    def require_combine(self) -> None:
        """For files of cuts, where the default would be a guess."""
        if self.combine is None:
            raise Error(
                'a file of cuts does not say how they combine: pass combine="max" (--combine max) for a minimising '
                'model, or "min" for a maximising one. Its bound on the cost-to-go is not stored either: pass bound='
            )

    def refuse_those_of_a_law(self) -> None:
        """For everything but a law."""
        if self.feasibility:
            raise Error("only a piecewise-affine law has a feasibility output")
        if self.tolerance is not None:
            raise Error("only a piecewise-affine law is read to a tolerance; leave it out")

    def refuse_min_of_one_group(self, groups: Array | None) -> None:
        """One group already stands for a min. "min" takes the max within each group, so it would make that a max."""
        if self.combine == "min" and groups is not None and groups.size > 1 and len(np.unique(groups)) == 1:
            remedy = 'leave combine="min" out' if self.bound is None else "delete the groups to bound it from above"
            raise Error(f"all its pieces are in one group, so it is already their min; {remedy}")

    def bounded(self, f: Envelope) -> Envelope:
        """`f` with the bound as one more piece, numbered after all the others."""
        return f if self.bound is None else elementwise(self.sign, [f, self.bound])
