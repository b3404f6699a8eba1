"""Comparing a model with its envelope."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.expr.reference import reference
from reluc_runtime.base.errors import show_point
from reluc_runtime.base.types import Array

VANISHING = 1e-12


@dataclass(frozen=True, eq=False)
class Comparison:
    """A model's error at some points, and the scale that it is judged against. Both are (points, outputs)."""

    points: Array
    error: Array
    scale: Array

    def worst(self, error: Array, tolerance: float) -> str | None:
        """Where `error` is furthest past the tolerance, in words; None if it is within it everywhere."""
        share = np.nan_to_num(error / self.scale, nan=np.inf)
        i, output = np.unravel_index(share.argmax(), share.shape)
        if share[i, output] <= tolerance:
            return None
        at = show_point(self.points[i])
        return (
            f"{error[i, output]:.3g} at x = {at}, past {tolerance:g} times the scale {self.scale[i, output]:.3g} of f"
        )


@np.errstate(over="ignore", invalid="ignore")
def compare(model: Callable[[Array], Array], f: Envelope, point_sets: list[Array]) -> Comparison:
    """Judge each output on each set by its own largest magnitude there, so that large values hide no small ones.

    That scale is at least 1, or the largest |f| seen anywhere if that is less.
    """
    points, sizes = np.concatenate(point_sets), [len(points) for points in point_sets]
    expected = reference(f.node, points)
    largest = np.array([abs(part).max(axis=0) for part in np.split(expected, np.cumsum(sizes)[:-1])])
    error = abs(model(points).reshape(expected.shape) - expected)
    floor = min(1.0, largest.max()) if largest.max() > VANISHING else 1.0
    return Comparison(points, error, np.maximum(largest, floor).repeat(sizes, axis=0))
