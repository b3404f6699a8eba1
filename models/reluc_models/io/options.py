"""What the user adds to a file that does not say it."""

from dataclasses import dataclass

from reluc_models.envelope import Envelope, elementwise
from reluc_models.expr.algebra import MAX, MIN
from reluc_models.io.words import Combine
from reluc_runtime.base.errors import Error


@dataclass(frozen=True)
class Options:
    """The options of `reluc.read`, once they have been checked."""

    combine: Combine | None = None
    bound: float | None = None
    feasibility: bool = False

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

    def refuse_feasibility(self) -> None:
        """For everything but a law."""
        if self.feasibility:
            raise Error("only a piecewise-affine law has a feasibility output")

    def bounded(self, f: Envelope) -> Envelope:
        """`f` with the bound as one more piece, numbered after all the others."""
        return f if self.bound is None else elementwise(self.sign, [f, self.bound])
