"""What every exported file is held to, before it takes its name."""

from typing import NamedTuple

from reluc.checks.compare import Comparison, compare
from reluc.checks.probes import probes
from reluc.checks.rounding import rounding_bound
from reluc.network import Network
from reluc.source import Source
from reluc_runtime.base.errors import CheckFailed
from reluc_runtime.base.types import Array, Precision
from reluc_runtime.sessions import Model


class Rounding(NamedTuple):
    """How far a file is from its envelope, at the points that were tried."""

    seen: float
    bound: float | None  # Only a network has one.


def require_within_tolerance(
    model: Model, source: Source, precision: Precision, tolerance: float, net: Network | None, is_layered: bool
) -> Rounding:
    """Run a file against its float64 envelope. Refuse it if it is off by too much, or if rounding could make it so.

    Args:
        net: The network that the file holds, or None for the `fast` form.
        is_layered: Whether it holds that network's layers, which carry x relative to the sides of the domain.
    """
    f = source.envelope  # As it was before any pruning, so that the pruning is checked too.
    comparison = compare(model, f, probes(f.program, source.domain, precision))
    _require_small(comparison, comparison.error, "is off by", precision, tolerance)
    seen = float(comparison.error.max())
    if net is None:
        return Rounding(seen, bound=None)

    shifted = source.domain.near_sides() if is_layered else None
    bound = rounding_bound(net.trees, comparison.points, precision, shifted)
    _require_small(comparison, bound, "may round by", precision, tolerance)
    return Rounding(seen, _up_to_two_digits(bound.max()))


def _require_small(comparison: Comparison, error: Array, finding: str, precision: Precision, tolerance: float) -> None:
    worst = comparison.worst(error, tolerance)
    if worst is None:
        return
    remedy = 'export with dtype="float64"' if precision == "float32" else "rescale the inputs"
    raise CheckFailed(
        f"export refused: the {precision} file {finding} {worst}; {remedy}, give a narrower domain, "
        "drop huge losing pieces with prune=True, or raise the tolerance"
    )


def _up_to_two_digits(bound: float) -> float:
    """The bound goes into the file, and the last bits of one machine's arithmetic should not.

    Rounding to two digits takes off less than the 5% that is added first, so the result is still a bound.
    """
    return float(f"{1.05 * bound:.2g}")
