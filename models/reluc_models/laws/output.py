"""One output of a piecewise-affine law: its distinct affine laws, and which is in force on each region."""

from dataclasses import dataclass

import numpy as np

from reluc_models.laws.regions import Regions, magnitudes
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Output:
    """The function f that is `laws[in_force[r]]` on region r. A law goes by its position in `laws`."""

    regions: Regions
    laws: Array  # Rows over (u, 1), scaled to about 1.
    in_force: Array
    origins: Array  # For each law, the region that it was taken from.
    tolerance: float

    @staticmethod
    def of(regions: Regions, laws: Array, tolerance: float) -> "Output":
        """From a law for each region. Those that agree to the tolerance become one."""
        origins, in_force = np.unique(_representatives(laws, tolerance), return_inverse=True)
        return Output(regions, laws[origins], in_force, origins, tolerance)

    def law_on(self, region: Array | int) -> Array:
        """The row of the law in force on a region, or on each of several."""
        return self.laws[self.in_force[region]]

    def slack(self, points: Array) -> Array:
        """By how much two laws may differ at each point, and still count as equal there."""
        return 4 * self.tolerance * magnitudes(points)


def _representatives(laws: Array, tolerance: float) -> Array:
    """For each law, the position of the one that stands for it, from which it differs by at most the tolerance."""
    # Near laws have near keys, so sorting brings them together without comparing every pair.
    keys = laws @ np.random.default_rng(0).uniform(0.5, 1, laws.shape[1])
    representatives = np.arange(len(laws))
    unsettled = keys.argsort(kind="stable")
    while len(unsettled):  # Each pass settles the first law of every run of near keys, with those that equal it.
        starts_run = np.diff(keys[unsettled], prepend=-np.inf) > tolerance
        run = starts_run.cumsum() - 1
        leaders = unsettled[starts_run][run]
        is_equal = abs(laws[unsettled] - laws[leaders]).sum(axis=1) <= tolerance
        representatives[unsettled[is_equal]] = leaders[is_equal]
        unsettled = unsettled[~is_equal]
    return representatives
