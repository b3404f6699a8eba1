"""What the user adds to a file that does not say it."""

from dataclasses import dataclass

from reluc_models.envelope import Envelope, elementwise
from reluc_runtime.base.errors import Error

SIGNS = {"max": 1.0, "min": -1.0}


@dataclass(frozen=True)
class Options:
    combine: str | None = None
    bound: float | None = None
    feasibility: bool = False

    @property
    def sign(self) -> float:
        """1 to take the max of the pieces, as is the default, or -1 for their min."""
        return SIGNS[self.combine or "max"]

    def require_combine(self) -> None:
        if self.combine is None:
            raise Error(
                'a file of cuts does not say how they combine: pass combine="max" (--combine max) for a minimising '
                'model, or "min" for a maximising one. Its bound on the cost-to-go is not stored either: pass bound='
            )

    def bounded(self, f: Envelope) -> Envelope:
        """`f` with the bound as one more piece, numbered after all the others."""
        return f if self.bound is None else elementwise(self.sign, [f, self.bound])
