"""What every exported file is held to, before it takes its name."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reluc.checks.accuracy import assess
from reluc.checks.contents import Contents
from reluc.checks.rounding import direct_error
from reluc.checks.worst_case import worst_case
from reluc.source import Source
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import CheckFailed
from reluc_runtime.base.types import Array, Precision
from reluc_runtime.reach import Reach


class Rounding(NamedTuple):
    """How far a file is from its envelope."""

    seen: float  # At the points that were tried.
    bound: float  # The worst case, throughout `box`.
    box: Box
    reach: Reach | None  # The rule for points beyond that box; None if the domain has none.


def require_within_tolerance(
    run: Callable[[Array], Array], source: Source, precision: Precision, tolerance: float, contents: Contents
) -> Rounding:
    """Run a file against its float64 envelope. Refuse it if it is off by too much, or if its ReLUs could make it so.

    `run` gives the file's values at some points.
    """
    accuracy = assess(source, precision, tolerance, contents.trees, contents.is_shallow)
    found = run(accuracy.points)
    unavoidable = 0.0 if contents.layers is None else _of_shifts(source, precision)
    if worst := accuracy.worst_seen(found, unavoidable):
        if np.isinf(accuracy.points).any():
            raise CheckFailed(f"export refused: {precision} cannot hold the domain's sides; narrow or open them")
        raise _refusal(f"is off by {worst}", precision, contents)
    if worst := accuracy.worst_rounding():
        raise _refusal(f"may round by {worst}", precision, contents)

    goal = tolerance * accuracy.allowance.spread
    bound, box = worst_case(source, contents, precision, accuracy.natural, goal)
    return Rounding(
        seen=float(abs(found - accuracy.values).max()),
        bound=_up_to_two_digits(bound),
        box=box,
        reach=None if source.domain.bounded else accuracy.reach(box),
    )


def _of_shifts(source: Source, precision: Precision) -> Array | float:
    """Layers carry x as its distance from a side of the domain. So they round everywhere as f does at that side."""
    near = source.domain.near_sides()
    if near.everywhere:
        return 0.0
    sides = np.array([near.lo, near.hi])
    corners = np.where(np.isfinite(sides), sides, source.domain.nearest)
    return direct_error(source.program, corners, precision).max(axis=0)


def _refusal(finding: str, precision: Precision, contents: Contents) -> CheckFailed:
    options = ['dtype="float64"'] if precision == "float32" else []
    if contents.trees is not None:
        options.append('form="fast"')
    other_export = f"export with {' or '.join(options)}, " if options else ""
    return CheckFailed(
        f"export refused: the {precision} file {finding}; {other_export}give a narrower "
        "domain, drop huge losing pieces with prune=True, or raise the tolerance"
    )


def _up_to_two_digits(bound: float) -> float:
    """The bound goes into the file, and the last bits of one machine's arithmetic should not.

    Rounding to two digits takes off less than the 6% that is added first. The rest covers the bound's own rounding.
    """
    return float(f"{1.06 * bound:.2g}")
