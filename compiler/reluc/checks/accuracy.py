"""An envelope's values and estimated rounding at the probes, and what follows from them."""

import functools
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

USUAL_OVER_SMALL = 100  # Usual values that are further above the small ones are huge, and excuse nothing far out.


@dataclass(frozen=True, eq=False)
class Accuracy:
    source: Source
    precision: Precision
    trees: Trees | None  # None if the envelope is evaluated directly.
    is_shallow: bool
    natural: Box
    allowance: Allowance
    points: Array  # The probes.
    in_natural: slice  # Those that fill the natural box.
    values: Array  # The envelope's own, in float64.

    @functools.cached_property
    def errors(self) -> Errors:
        """Estimated, at the probes."""
        if self.trees is None:
            return Errors(self._direct_error(), added=np.zeros_like(self.values))
        estimated = estimate(self.trees, self.points, self.precision)
        # The shallow form's great sum is no part of the envelope, so all of its rounding is added.
        return Errors(self._direct_error(), added=estimated.total) if self.is_shallow else estimated

    def _direct_error(self) -> Array:
        return direct_error(self.source.program, self.points, self.precision)

    @functools.cached_property
    def _small_terms(self) -> Array:
        terms = term_sizes(self.errors.direct[self.in_natural], self.precision)
        return small_size(terms, self.values[self.in_natural])

    @property
    @np.errstate(over="ignore", invalid="ignore")
    def allowed(self) -> Array:
        direct = self.errors.direct
        terms = term_sizes(direct, self.precision) + self._small_terms
        by_terms = self.allowance.tolerance * terms + EXCUSED * direct
        return np.minimum(self.allowance.at(self.values, direct), by_terms)

    def worst_rounding(self, only_natural: bool = False) -> str | None:
        """Where the ReLUs may add more than is allowed. A model could be right at these very points by luck."""
        if self.trees is None:
            return None
        tried = self.in_natural if only_natural else slice(None)
        return worst_excess(self.points[tried], self.errors.added[tried], self.allowed[tried])

    @np.errstate(over="ignore", invalid="ignore")
    def worst_seen(self, found: Array, unavoidable: Array | float = 0.0) -> str | None:
        """Where a model's values at the points are off by more than is allowed, with some more rounding excused."""
        error = abs(found - self.values)
        # Terms are no smaller than their sum. So at least this is allowed, and most files need no estimate.
        least = np.minimum(self.allowance.at(self.values, np.zeros(1)), self.allowance.tolerance * abs(self.values))
        if np.isfinite(error).all() and (error <= least).all():
            return None
        return worst_excess(self.points, error, self.allowed + EXCUSED * unavoidable)

    @np.errstate(over="ignore", invalid="ignore")
    def reach(self, trusted: Box) -> Reach:
        """The rule for points beyond a box that is trusted."""
        allowance = self.allowance
        rate = np.zeros_like(allowance.level)
        allowed = allowance.tolerance * allowance.spread
        if self.trees is not None:
            rate = self._growth_rate(self.trees, trusted)
            allowed += EXCUSED * np.quantile(self.errors.direct[self.in_natural], 0.9, axis=0, method="lower")
            allowed = np.minimum(allowed, allowance.tolerance * USUAL_OVER_SMALL * self._small_terms)
        return Reach(trusted, rate, allowed, allowance.level, allowance.tolerance)

    def _growth_rate(self, trees: Trees, trusted: Box) -> Array:
        """For each output, the rounding that is added for each time that a point is as far out as the box."""
        points = far_probes(self.source.envelope.program, self.natural, self.source.domain)
        if self.is_shallow:
            added = estimate(trees, points, self.precision).total
        else:
            added = error_from_losers(trees, points, self.precision)
        growth = added - self.errors.added[self.in_natural].max(axis=0)
        distance = Reach.distances(trusted, points)[:, None]
        rates = np.divide(growth, distance, out=np.zeros_like(growth), where=(growth > 0) & (distance > 0))
        return np.asarray(rates.max(axis=0))


@np.errstate(over="ignore", invalid="ignore")
def assess(
    source: Source, precision: Precision, tolerance: float, trees: Trees | None = None, is_shallow: bool = False
) -> Accuracy:
    """For the ReLU forms of some trees; or without trees, for evaluating the envelope directly."""
    f = source.envelope  # As it was before any pruning, so that the pruning is checked too.
    natural = natural_box(f.program, source.domain)
    point_sets = probes(f.program, natural, source.domain, precision)
    points = np.concatenate(point_sets)
    in_natural = slice(len(point_sets[0]))
    values = reference(f.node, points)
    return Accuracy(
        source=source,
        precision=precision,
        trees=trees,
        is_shallow=is_shallow,
        natural=natural,
        allowance=Allowance.of(values[in_natural], tolerance),
        points=points,
        in_natural=in_natural,
        values=values,
    )
