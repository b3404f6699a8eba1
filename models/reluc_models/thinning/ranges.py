"""An error that a user gives: a number, or a share of each output's range on the domain."""

import contextlib
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from reluc_models.ir.piece_groups import BATCH_VALUES, PieceGroups
from reluc_models.thinning.subsets import largest_in_groups
from reluc_runtime.base.arguments import real
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array, Numbers

ErrorLike: TypeAlias = Numbers | str

RANDOM_POINTS = 1024
MOST_GROUPS = 2048  # Of those whose extremes are tried.


def checked_error(error: object, outputs: int) -> tuple[Array, bool]:
    """The error for each output, and whether it is a share of the range.

    >>> checked_error("0.5%", 2)
    (array([0.005, 0.005]), True)
    """
    is_share = isinstance(error, str) and error.strip().endswith("%")
    amount = error
    if isinstance(error, str):
        with contextlib.suppress(ValueError):
            amount = float(error.strip().removesuffix("%")) / (100 if is_share else 1)
    with contextlib.suppress(Error):  # The message below says more.
        errors = real(amount, "the error")
        if errors.dtype != bool and errors.shape in ((), (outputs,)) and ((errors >= 0) & (errors < np.inf)).all():
            return np.zeros(outputs) + errors, is_share
    each = "" if outputs == 1 else f", a number for each of the {outputs} outputs"
    raise Error(
        f'the error must be finite and at least 0: a number{each}, or one share of the range such as "0.1%"; '
        f"got {show(error)}"
    )


@np.errstate(over="ignore", invalid="ignore")
def output_ranges(evaluate: Callable[[Array], Array], outputs: int, groups: PieceGroups) -> Array:
    """How much each output varies on a bounded domain: at random points, and where each max is lowest and highest.

    For a plain max or min that is its range. For any other output it may be less, which only makes a share stricter.
    """
    box = groups.box
    rng = np.random.default_rng(0)
    shape = (RANDOM_POINTS, len(box.lo))
    if box.simplex:
        points = [rng.dirichlet(np.full(shape[1], 0.3), shape[0])]
    else:
        shares = rng.random(shape)
        inside = (1 - shares) * box.lo + shares * box.hi  # The width itself could overflow.
        corners = np.where(shares < 0.5, box.lo, box.hi)
        points = [inside.clip(box.lo, box.hi), corners]
    if len(groups):
        largest_first = np.argsort(-np.diff(groups.offsets), kind="stable")[:MOST_GROUPS]
        points += [_lowest_points(groups, largest_first), _highest_points(groups)[largest_first]]
    X = np.concatenate(points)
    lowest = np.inf
    highest = -np.inf
    for rows in batches(len(X), BATCH_VALUES // outputs):
        values = evaluate(X[rows]).reshape(-1, outputs)
        lowest = np.minimum(lowest, values.min(axis=0))
        highest = np.maximum(highest, values.max(axis=0))
    ranges = np.asarray(highest - lowest)
    if not np.isfinite(ranges).all():
        raise Error("the range overflows on this domain, so it has no share; give a smaller domain")
    return ranges


def _lowest_points(groups: PieceGroups, chosen: Array) -> Array:
    """A group is lowest where a constant piece would lead it the most."""
    starts = groups.offsets[:-1]
    constants = np.zeros((len(starts), groups.rows.shape[1]))
    constants[:, 0] = groups.rows[starts, 0]
    rows = np.insert(groups.rows, starts, constants, axis=0)
    offsets = groups.offsets + np.arange(len(groups.offsets))
    with_constants = PieceGroups(rows, offsets, np.arange(len(rows)), groups.box)
    points = with_constants.leads(offsets[chosen], rivals=np.delete(np.arange(len(rows)), offsets[:-1])).points
    is_inside = np.isfinite(points).all(axis=1)  # An undecided LP may end anywhere.
    if groups.box.simplex:
        is_inside &= abs(points.sum(axis=1) - 1) < 1e-9
    return points[is_inside]


def _highest_points(groups: PieceGroups) -> Array:
    """A group is highest at the best corner of one of its pieces."""
    box = groups.box
    slopes = groups.rows[:, 1:]
    if box.simplex:
        corners = (slopes.argmax(axis=1)[:, None] == np.arange(len(box.lo))).astype(float)
    else:
        corners = np.where(slopes > 0, box.hi, box.lo)
    tops = groups.rows[:, 0] + (slopes * corners).sum(axis=1)
    return corners[largest_in_groups(groups, tops)]
