"""What every compiled network is held to, before the user gets it."""

from reluc.checks.accuracy import assess
from reluc.network import Network
from reluc_runtime.base.errors import CheckFailed

SHALLOW_TOLERANCE = 1e-6


def require_within_bounds(net: Network) -> None:
    if net.units > net.unit_bound or net.depth > net.depth_bound:
        raise CheckFailed(
            f"{net!r} is past its bounds of {net.unit_bound} and {net.depth_bound}; this is a bug in reluc"
        )


def require_accurate(net: Network) -> None:
    """Try a network made from a shallow program. Its faces come from a hull in floating point, and its terms cancel."""
    accuracy = assess(net.source, "float64", SHALLOW_TOLERANCE)
    if worst := accuracy.worst_seen(net.run_unchecked(accuracy.points)):
        raise CheckFailed(
            f"at depth {net.depth_bound}, rounding puts the network off by {worst}; prune it on a domain, or go deeper"
        )
