"""What `fit` and `approximate` tell of their work, in the `record` of their result."""

from dataclasses import dataclass

from reluc_runtime.base.types import MaybeNone


@dataclass(frozen=True)
class Approximation:
    """How an approximation was made."""

    method: str
    pieces: int
    gap: float  # The most that the planes lie inside the function, before they are lifted.
    certified: bool
    a_priori: float | MaybeNone = None  # A grid's bound on the gap, from `smoothness` or `lipschitz`.


@dataclass(frozen=True)
class Fit:
    """How a fit went. Errors are root mean squares."""

    shape: str
    pieces: int
    rows: int
    train_error: float
    validation_error: float | MaybeNone  # On rows held out of a like fit; None if there were too few.
    tried: dict[int, float]  # The validation error of each number of pieces.
    tau: float | MaybeNone  # The temperature of a smooth fit.
    seconds: float

    def __str__(self) -> str:
        temperature = f", tau = {self.tau:.4g}" if self.tau else ""
        lines = {
            "shape": f"{self.shape}, {self.pieces} pieces{temperature}",
            "training": f"RMSE {self.train_error:.4g} on {self.rows:,} rows",
            "validation": "too few rows" if self.validation_error is None else f"RMSE {self.validation_error:.4g}",
        }
        return "\n".join(f"{label:<16}{text}" for label, text in lines.items())


class Record(Approximation, Fit):
    """Either record, to a type checker: the caller knows which, and can read its fields without a cast."""
