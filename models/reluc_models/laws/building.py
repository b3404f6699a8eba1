"""One output's terms, at the narrowest margins that work, with a bound on their error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reluc_models.laws.certificate import Certifier
from reluc_models.laws.crossings import Crossings
from reluc_models.laws.lattice import lattice_of
from reluc_models.laws.margins import EXACT, SOLVED, Inexact, at
from reluc_models.laws.output import merged
from reluc_models.laws.regions import Regions, Shapes
from reluc_models.laws.splitting import Unfit, cell_terms
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

SEGMENTS = 64  # Between random regions, for a first look.
LOOKS = 8  # Between points in conflict, in each round of splitting.
WIDER = 16.0  # Each new attempt has so many times the margins.
CERTIFIED = 1e3  # In an open region, the bound holds this many times further out than any corner.
ACROSS_SEAM = 100.0  # Outside the cores, the result may be off by so many times the widest margin.
ADVICE = ". If the part that you need is free of this, choose its outputs or its domain"


class Built(NamedTuple):
    terms: list[Array]  # Each is a set of laws, by the regions' places in the user's list.
    below: float  # How far their max of mins may be below the law.
    above: float
    share: float  # How inexact the numbers were taken to be.


class Builder:
    """What all the outputs of a law have in common."""

    def __init__(self, regions: Regions, tolerance: float) -> None:
        self.regions = regions
        self.tolerance = tolerance
        self.shapes: Shapes = regions.shapes()
        self.limit = CERTIFIED * regions.reach

        whole = regions.cores(EXACT)
        self.whole = replace(whole, lo=whole.lo.clip(-self.limit), hi=whole.hi.clip(max=self.limit))
        self.inside = self.whole.balls().points

        rng = np.random.default_rng(0)
        ends = rng.integers(len(regions), size=(2, SEGMENTS))
        corners = self.shapes.corners[ends, rng.integers(4 * regions.inputs, size=ends.shape)]
        toward_corner = rng.uniform(size=(*ends.shape, 1)) ** 4
        points = self.inside[ends] + toward_corner * (corners.clip(-self.limit, self.limit) - self.inside[ends])
        self.seen = Crossings.along(regions, points[0], points[1], tolerance)

    def build(self, laws: Inexact, name: str) -> Built:
        self._refuse_clear_jump(self.seen, laws, name)
        share = self.seen.share(laws)
        while True:
            try:
                return self._build_at(share, laws, name)
            except Unfit as unfit:
                if share >= self.tolerance:
                    raise self._refusal(unfit, laws, name) from None
            share = min(max(WIDER * share, SOLVED), self.tolerance)

    def _build_at(self, share: float, laws: Inexact, name: str) -> Built:
        def look(starts: Array, ends: Array) -> None:
            chosen = np.random.default_rng(0).permutation(len(starts))[:LOOKS]
            crossings = Crossings.along(self.regions, starts[chosen], ends[chosen], self.tolerance)
            self._refuse_clear_jump(crossings, laws, name)

        output, in_force = merged(self.regions, self.shapes, laws, share)
        cells = cell_terms(output, in_force, self.regions.cores(share), look)
        lattice = lattice_of(cells)

        certifier = Certifier.of(replace(output, own_margins=laws.margins(EXACT)), lattice, cells.below)
        self._refuse_lost_region(certifier, output.own_margins, name)
        users_terms = [self.regions.numbers[output.origins[term]] for term in lattice.terms]
        below, above = certifier.bounds(self.whole)
        return Built(users_terms, below, above, share)

    def _refuse_clear_jump(self, crossings: Crossings, laws: Inexact, name: str) -> None:
        if crossings.has_clear_jump(laws):
            raise Error(f"{crossings.fault(laws, name)}{ADVICE}")

    def _refuse_lost_region(self, certifier: Certifier, margins: Array, name: str) -> None:
        """A region that is too thin to have a core had no say in the terms. Its law must still be near them."""
        errors = abs(certifier.errors(self.whole.region, self.inside))
        is_lost = errors > ACROSS_SEAM * at(margins.max(axis=0), abs(self.inside))
        if is_lost.any():
            region = is_lost.argmax()
            raise Error(
                f"the law is discontinuous, so no envelope equals it: {name} is {errors[region]:.6g} away from its "
                f"neighbours in the thin region {self.regions.numbers[region]}, "
                f"at x = {self.regions.frame.show(self.inside[region])}{ADVICE}"
            )

    def _refusal(self, unfit: Unfit, laws: Inexact, name: str) -> Error:
        crossings = Crossings.along(self.regions, unfit.start[None], unfit.end[None], self.tolerance)
        show = self.regions.frame.show
        fault = crossings.fault(laws, name) or (
            f"no max of mins of the laws gives {name} both at x = {show(unfit.start)} and at x = {show(unfit.end)}: "
            "it jumps between them, or regions overlap with different laws"
        )
        return Error(fault + ADVICE)
