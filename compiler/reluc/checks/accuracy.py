"""An envelope's values and estimated rounding at the probes, and what follows from them."""

from dataclasses import dataclass

import numpy as np

from reluc.checks.allowance import EXCUSED, Allowance, small_size, term_sizes, worst_excess
from reluc.checks.probes import far_probes, natural_box, probes
from reluc.checks.rounding import Errors, direct_error, error_from_losers, estimate
from reluc.lower.trees import Trees
from reluc.source import Source
from reluc_models.expr.reference import reference
from reluc_runtime.base.box import Box
from reluc_runtime.base.types import Array, Precision
from reluc_runtime.reach import Reach


@dataclass(frozen=True, eq=False)
class Accuracy:
    natural: Box
    allowance: Allowance
    points: Array  # The probes. The first `in_natural` of them fill the natural box.
    in_natural: int
    values: Array  # The envelope's own, in float64.
    errors: Errors  # Estimated.
    by_terms: Array  # The tolerance's share of the terms that decide each value.
    far_points: Array  # No model is tried at these. They only tell how fast the added rounding grows.
    far_added: Array

    @property
    def allowed(self) -> Array:
        direct = self.errors.direct
        return np.minimum(self.allowance.at(self.values, direct), self.by_terms + EXCUSED * direct)

    def worst_rounding(self, only_natural: bool = False) -> str | None:
        """Where the ReLUs may add more than is allowed. A model could be right at these very points by luck."""
        tried = slice(self.in_natural if only_natural else None)
        return worst_excess(self.points[tried], self.errors.added[tried], self.allowed[tried])

    def worst_seen(self, found: Array, unavoidable: Array | float = 0.0) -> str | None:
        """Where a model's values at the points are off by more than is allowed, with some more rounding excused."""
        return worst_excess(self.points, abs(found - self.values), self.allowed + EXCUSED * unavoidable)

    @np.errstate(over="ignore", invalid="ignore")
    def reach(self, trusted: Box) -> Reach:
        """The rule for points beyond a box that is trusted."""
        natural = slice(self.in_natural)
        growth = self.far_added - self.errors.added[natural].max(axis=0)
        distance = Reach.distances(trusted, self.far_points)[:, None]
        rate = np.divide(growth, distance, out=np.zeros_like(growth), where=(growth > 0) & (distance > 0))
        usual_direct = np.quantile(self.errors.direct[natural], 0.9, axis=0, method="lower")
        return Reach(
            box=trusted,
            rate=rate.max(axis=0),
            allowed=self.allowance.tolerance * self.allowance.spread + EXCUSED * usual_direct,
            level=self.allowance.level,
            tolerance=self.allowance.tolerance,
        )


@np.errstate(over="ignore", invalid="ignore")
def assess(
    source: Source, precision: Precision, tolerance: float, trees: Trees | None = None, is_shallow: bool = False
) -> Accuracy:
    """For the ReLU forms of some trees; or without trees, for evaluating the envelope directly."""
    f = source.envelope  # As it was before any pruning, so that the pruning is checked too.
    natural = natural_box(f.program, source.domain)
    point_sets = probes(f.program, source.domain, precision)
    points = np.concatenate(point_sets)
    values = reference(f.node, points)
    far_points = far_probes(f.program, natural, source.domain)

    if trees is None:
        errors = Errors(direct_error(source.program, points, precision), added=np.zeros_like(values))
        far_added = np.zeros((len(far_points), f.size))
    elif is_shallow:  # Its great sum is no part of the envelope, so all of its rounding is added.
        added, far_added = (estimate(trees, at, precision).total for at in (points, far_points))
        errors = Errors(direct_error(source.program, points, precision), added)
    else:
        errors = estimate(trees, points, precision)
        far_added = error_from_losers(trees, far_points, precision)

    in_natural = len(point_sets[0])
    allowance = Allowance.of(values[:in_natural], tolerance)
    terms = term_sizes(errors.direct, precision)
    by_terms = tolerance * (terms + small_size(terms[:in_natural], values[:in_natural]))
    return Accuracy(natural, allowance, points, in_natural, values, errors, by_terms, far_points, far_added)
