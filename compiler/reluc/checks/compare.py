"""Comparing a model with its envelope, at points that probes.py has chosen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.expr.reference import reference
from reluc_runtime.base.errors import show_point
from reluc_runtime.base.types import Array

VANISHING = 1e-12  # An f that is never larger than this is taken to be 0, plus rounding.


@dataclass(frozen=True, eq=False)
class Comparison:
    """A model's error at some points, and the scale that it is judged against."""

    points: Array  # (points, inputs)
    error: Array  # (points, outputs): |model - f|.
    scale: Array  # (points, outputs): a tolerance is a share of this.

    def worst(self, error: Array, tolerance: float) -> str | None:
        """Where `error` is furthest past `tolerance * scale`, in words; None if it is within that everywhere.

        `error` is the error seen, or anything else of its shape, such as a bound on it. A NaN is past any tolerance.
        """
        share = np.nan_to_num(error / self.scale, nan=np.inf)
        point, output = np.unravel_index(share.argmax(), share.shape)
        if share[point, output] <= tolerance:
            return None
        return (
            f"{error[point, output]:.3g} at x = {show_point(self.points[point])}, "
            f"past {tolerance:g} times the scale {self.scale[point, output]:.3g} of f"
        )


@np.errstate(over="ignore", invalid="ignore")
def compare(model: Callable[[Array], Array], f: Envelope, point_sets: list[Array]) -> Comparison:
    """Run the model, and the plain float64 interpreter of `f`, on some sets of points."""
    points = np.concatenate(point_sets)
    set_sizes = [len(point_set) for point_set in point_sets]
    expected = reference(f.node, points)
    found = model(points).reshape(expected.shape)
    return Comparison(points=points, error=abs(found - expected), scale=_scales(expected, set_sizes))


def _scales(values: Array, set_sizes: list[int]) -> Array:
    """For each point and output: the largest magnitude of that output on the point's own set.

    With one scale for everything, a large output or a distant set would hide the errors of the small ones.
    """
    values_by_set = np.split(values, np.cumsum(set_sizes)[:-1])
    largest = np.array([abs(part).max(axis=0) for part in values_by_set])  # (sets, outputs)
    scales = np.maximum(largest, _least_scale(largest.max()))
    return scales.repeat(set_sizes, axis=0)


def _least_scale(largest_anywhere: float) -> float:
    """An output that is 0 throughout a set still rounds, so no scale is below 1; unless all of f is smaller than 1."""
    if VANISHING < largest_anywhere < 1:
        return largest_anywhere
    return 1.0
