"""The bound on a file's rounding: the worst case, throughout a box of inputs.

It assumes IEEE arithmetic in the file's type, with sums in any order, and no underflow. It is measured from the
envelope in real arithmetic, with its weights as they are stored in float64.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from reluc.checks.contents import Contents
from reluc.checks.dense_rounding import InLayers, Layering
from reluc.checks.probes import tried_box
from reluc.checks.rounding import Direct, Roundoff, WithRelus, follow
from reluc.lower.schedule import schedule
from reluc.source import Source
from reluc_models.ir.analysis import count_pieces
from reluc_models.ir.certificates import most_loss
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array, Precision

FAR = 2.0**30  # So many times the natural box, the bound grows in proportion to the box.
WIDEST = 1e15

BoundOnBoxes: TypeAlias = Callable[[list[Box]], Array]  # Gives (boxes, outputs).


class WorstCase(NamedTuple):
    bound: float
    box: Box


def worst_case(source: Source, contents: Contents, precision: Precision, natural: Box, goal: Array) -> WorstCase:
    """The bound on the whole domain. Open sides close as far out as keeps each output's bound within its `goal`."""
    bound_on = _of_file(source, contents, precision)
    domain = source.domain
    if domain.bounded:
        box = domain if domain.strict else Box(domain.lo, domain.hi)
        bound = bound_on([box])[0]
    else:
        box, bound = _widest(bound_on, natural, domain, goal / 2)  # The other half is for the preparation.
    return WorstCase(float((bound + _of_preparation(source, box)).max()), box)


def _of_file(source: Source, contents: Contents, precision: Precision) -> BoundOnBoxes:
    roundoff = Roundoff.worst_case(precision)
    evaluation: Callable[..., Direct]
    net = contents.layers
    if contents.trees is None:
        evaluation = Direct
    elif net is not None:
        layering = Layering(schedule(net.trees, net.optimize), net.matrices, source.domain.near_sides())
        evaluation = functools.partial(InLayers, layering)
    else:
        evaluation = WithRelus

    def bound_on(boxes: list[Box]) -> Array:
        lo = np.array([box.lo for box in boxes])
        hi = np.array([box.hi for box in boxes])
        return follow(evaluation, contents.program, lo, hi, roundoff).total

    return bound_on


def _of_preparation(source: Source, box: Box) -> Array:
    """What happens before the file's own arithmetic: sums are folded together in float64, and pruning has its slack."""
    f = source.envelope
    float64 = Roundoff.worst_case("float64")
    is_pruned = source.program is not f.program and count_pieces(source.program) < f.pieces
    slack = most_loss(f.inputs) if is_pruned else 0.0
    roundoff = float64._replace(of_sum=lambda terms: float64.of_sum(terms) + slack)
    return follow(Direct, f.program, box.lo[None], box.hi[None], roundoff).direct[0]


@np.errstate(divide="ignore", invalid="ignore")
def _widest(bound_on: BoundOnBoxes, natural: Box, domain: Box, goal: Array) -> tuple[Box, Array]:
    """The widest multiple of the natural box that meets the goal, and its bound. It is at least the tried box."""

    def widened(factor: float) -> Box:
        two_digits = np.array([float(f"{side:.2g}") for side in factor * natural.radius])  # It is printed, and stored.
        return tried_box(domain.around(two_digits), domain)

    near, far = bound_on([widened(1), widened(FAR)])
    factor = np.nan_to_num((goal - near) / (far / FAR), nan=1.0).min().clip(1, WIDEST)
    if factor == 1:
        return widened(1), near
    # That took the growth for a straight line. Where it is not one, a narrower box is the answer.
    boxes = [widened(max(0.9 * factor**power, 1)) for power in (1.0, 0.9, 0.5)]
    for box, bound in zip(boxes, bound_on(boxes)):
        if (bound <= goal).all():
            return box, bound
    return widened(1), near
