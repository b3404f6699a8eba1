"""Splitting the regions into cells, on each of which a min of laws equals f without exceeding it anywhere.

A term is a set of laws, and stands for their min. It is valid if that is nowhere above f, and it covers a cell if that
equals f there. The laws that lie above f throughout a cell always cover it, but need not be valid. Then the cell is
split, and its parts are tried again. The first cells are the regions themselves.

Terms are held as the rows of a boolean table, with a column for each law. "Above" and "below" allow equality.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc_models.laws.output import Output
from reluc_models.laws.regions import BATCH_VALUES, THIN, Regions, interior
from reluc_models.lp.problems import FAR, RowRange, maximise, ranges_of
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import batches, offsets_of
from reluc_runtime.base.types import Array

ABOVE = 1.0
BELOW = -1.0
NO_LAW = -1


class CellTerms(NamedTuple):
    """A valid term for each cell of a fine enough partition."""

    in_force: Array  # The law that f follows on each cell.
    above: Array  # (cells, laws): the term, which is all the laws that are above f on the cell.
    needed: Array  # (cells, laws): those that hold the term down, on regions where no one law of it is below f.


@dataclass(frozen=True, eq=False)
class _Cell:
    """A part of a region."""

    region: int
    cuts: Array  # Further rows over (u, 1) that are <= 0 on it.


class _Excesses(NamedTuple):
    """For pairs of a term and a region: how the term's min stands to f there."""

    is_valid: Array  # Whether it stays at or below f.
    points: Array  # Where it is highest, against f.
    holders: Array  # The laws that hold it down at that point, filled out with NO_LAW.


def laws_below(output: Output) -> Array:
    """A table of shape (laws, regions): whether the law is below f throughout the region."""
    regions = output.regions
    return np.ascontiguousarray(_one_sided(output, _whole(regions), regions.inside, BELOW).T)


def cell_terms(output: Output, below: Array) -> CellTerms:
    """Split cells until each one's term is valid. `below` is from `laws_below`."""
    cells = _whole(output.regions)
    inside = output.regions.inside
    finished = []
    while cells:
        above = _one_sided(output, cells, inside, ABOVE)
        cell, region = _in_doubt(above, below)
        excesses = _excesses(output, above, cell, region)
        needed = np.zeros_like(above)
        pair, column = (excesses.holders != NO_LAW).nonzero()
        needed[cell[pair], excesses.holders[pair, column]] = True

        # A cell whose term is not valid is split once, for the first region on which it fails.
        failures = np.flatnonzero(~excesses.is_valid)
        failed, first = np.unique(cell[failures], return_index=True)
        parts = []
        for i, failure in zip(failed, failures[first]):
            parts += _split(output, cells[i], inside[i], above[i], region[failure], excesses.points[failure])

        valid = np.delete(np.arange(len(cells)), failed)
        in_force = output.in_force[_regions_of(cells)]
        finished.append(CellTerms(in_force[valid], above[valid], needed[valid]))
        cells, inside = _with_interior(output.regions, parts)
    return CellTerms(
        in_force=np.concatenate([terms.in_force for terms in finished]),
        above=np.concatenate([terms.above for terms in finished]),
        needed=np.concatenate([terms.needed for terms in finished]),
    )


def _whole(regions: Regions) -> list[_Cell]:
    no_cuts = np.zeros((0, regions.inputs + 1))
    return [_Cell(region, no_cuts) for region in range(len(regions))]


def _regions_of(cells: list[_Cell]) -> Array:
    return np.array([cell.region for cell in cells])


def _polytopes(regions: Regions, cells: list[_Cell]) -> tuple[Array, Array, list[RowRange]]:
    """One table of rows `H @ u <= h`, and each cell's two ranges in it: its region's rows, and its cuts."""
    cuts = np.vstack([cell.cuts for cell in cells])
    H = np.vstack([regions.H, cuts[:, :-1]])
    h = np.append(regions.h, -cuts[:, -1])
    cut_offsets = len(regions.h) + offsets_of([len(cell.cuts) for cell in cells])
    return H, h, [regions.rows_of(_regions_of(cells)), (cut_offsets[:-1], cut_offsets[1:])]


def _with_interior(regions: Regions, cells: list[_Cell]) -> tuple[list[_Cell], Array]:
    """The cells that have an interior, and a point deep in each."""
    if not cells:
        return [], np.zeros((0, regions.inputs))
    inside, radii = interior(*_polytopes(regions, cells))
    kept = np.flatnonzero(radii > THIN)
    return [cells[i] for i in kept], inside[kept]


def _one_sided(output: Output, cells: list[_Cell], inside: Array, side: float) -> Array:
    """A table of shape (cells, laws): whether the law lies on that side of f, ABOVE or BELOW, throughout the cell.

    The bounding box proves many of the pairs, and the point inside refutes many. Only the rest take an LP.
    """
    regions = output.regions
    H, h, ranges = _polytopes(regions, cells)
    region = _regions_of(cells)
    is_on_side = np.zeros((len(cells), len(output.laws)), bool)
    for part in batches(len(cells), BATCH_VALUES // output.laws.size):
        # For each cell and law, the affine function that is positive where the law is on the wrong side.
        wrong = side * (output.law_on(region[part])[:, None] - output.laws)
        slopes = wrong[..., :-1]
        intercepts = wrong[..., -1]
        lo = regions.lo[region[part]]
        hi = regions.hi[region[part]]

        most_on_box = np.maximum(slopes * lo[:, None], slopes * hi[:, None]).sum(axis=2) + intercepts
        is_proved = most_on_box <= output.tolerance
        at_inside = (slopes * inside[part, None]).sum(axis=2) + intercepts
        is_possible = at_inside <= output.slack(inside[part])[:, None]
        is_on_side[part] = is_proved

        cell, law = (is_possible & ~is_proved).nonzero()
        worst = maximise(slopes[cell, law], H, h, ranges_of(part.start + cell, ranges), lo[cell], hi[cell])
        is_on_side[part.start + cell, law] = worst.values + intercepts[cell, law] <= output.slack(worst.points)
    return is_on_side


def _in_doubt(terms: Array, below: Array) -> tuple[Array, Array]:
    """The pairs of a term and a region on which no single law of the term is below f."""
    below = below.astype(np.float32)  # A product of floats is far quicker than one of booleans.
    term_parts = []
    region_parts = []
    for part in batches(len(terms), BATCH_VALUES // below.shape[1]):
        laws_below_f = terms[part].astype(np.float32) @ below
        term, region = (laws_below_f == 0).nonzero()
        term_parts.append(part.start + term)
        region_parts.append(region)
    return np.concatenate(term_parts), np.concatenate(region_parts)


def _excesses(output: Output, terms: Array, term: Array, region: Array) -> _Excesses:
    """How far the min of `terms[term[i]]` rises above f on `region[i]`.

    For each pair this is an LP over a point u of the region and a height t:

        maximise  t - f(u)   subject to   t <= law(u)  for each law of the term
    """
    regions = output.regions
    # All the LPs share one table G @ (u, t) <= h. It has the regions' rows, and then the laws of each term in turn.
    _, members = terms.nonzero()
    slopes = output.laws[members, :-1]
    lengths = 1 + np.linalg.norm(slopes, axis=1)
    region_rows = np.column_stack([regions.H, np.zeros(len(regions.h))])
    law_rows = np.column_stack([-slopes, np.ones(len(members))]) / lengths[:, None]
    G = np.vstack([region_rows, law_rows])
    h = np.append(regions.h, output.laws[members, -1] / lengths)
    term_offsets = len(region_rows) + offsets_of(terms.sum(axis=1))
    ranges = [regions.rows_of(region), (term_offsets[term], term_offsets[term + 1])]

    # The solver needs bounds on t too. These lie beyond any law's reach.
    lo = regions.lo[region]
    hi = regions.hi[region]
    reach = np.maximum(-lo, hi).max(axis=1).clip(1, FAR)
    top = 2 * abs(output.laws).sum(axis=1).max() * reach

    f = output.law_on(region)
    objectives = np.column_stack([-f[:, :-1], np.ones(len(f))])
    solutions = maximise(objectives, G, h, ranges, np.column_stack([lo, -top]), np.column_stack([hi, top]))

    points = solutions.points[:, :-1]
    is_law = solutions.rows >= len(region_rows)
    holders = np.full(is_law.shape, NO_LAW)
    holders[is_law] = members[solutions.rows[is_law] - len(region_rows)]
    return _Excesses(solutions.values - f[:, -1] <= 4 * output.slack(points), points, holders)


def _split(output: Output, cell: _Cell, inside: Array, term: Array, region: int, witness: Array) -> list[_Cell]:
    """Cut a cell in two, because its term is above f at the `witness`, a point of `region`.

    On a convex domain, some law is above f at the cell's point `inside`, and below f at the witness. The cut is where
    that law crosses f. On one side it then joins the term, and holds the term down at the witness.
    """
    over_cell = output.laws - output.law_on(cell.region)
    at_inside = over_cell @ np.append(inside, 1)
    at_witness = (output.laws - output.law_on(region)) @ np.append(witness, 1)
    is_no_help = term | (at_witness > 4 * output.slack(witness[None]))
    heights = np.where(is_no_help, -np.inf, at_inside)
    if not heights.max() >= -output.tolerance:
        numbers = output.regions.numbers
        raise Error(
            f"no max of mins of the laws fits both regions {numbers[cell.region]} and {numbers[region]} "
            f"(see x = {output.regions.show(witness)}): "
            "the regions' union is not convex, or the law is not continuous within the tolerance"
        )
    crossing = over_cell[heights.argmax()]
    cut = crossing / np.linalg.norm(crossing[:-1])
    return [_Cell(cell.region, np.vstack([cell.cuts, row])) for row in (cut, -cut)]
