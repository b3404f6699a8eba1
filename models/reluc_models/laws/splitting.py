"""Splitting the regions into cells, on each of which a min of laws equals f without exceeding it anywhere.

A term is a set of laws, and stands for their min. It is valid if that is nowhere above f, and it covers a cell if that
equals f there. The laws that lie above f throughout a cell always cover it, but need not be valid. Then the cell is
split, and its parts are tried again. The first cells are the regions' cores.

Terms are held as the rows of a boolean table, with a column for each law.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reluc_models.laws.bitsets import left_out, pack
from reluc_models.laws.cells import NO_CUT, Cells, split, split_points
from reluc_models.laws.margins import at
from reluc_models.laws.output import ABOVE, BATCH_LPS, BELOW, Output
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

ROOM = 2.0  # A term may exceed f by so many margins. A merged law can be one margin from its own region's.
MOST_ROUNDS = 64
MOST_FAILURES = 2000  # In one round, besides 4 for each region. Around a jump, they double again and again.


class Unfit(Exception):
    """No term covers the point `start` without exceeding f at the point `end`. Both are in regions."""

    def __init__(self, start: Array, end: Array) -> None:
        self.start = start
        self.end = end


class CellTerms(NamedTuple):
    """A valid term for each cell of a fine enough partition."""

    region: Array
    in_force: Array  # The law that f follows on each cell.
    above: Array  # (cells, laws): the term, which is all the laws that are above f on the cell.
    needed: Array  # (cells, laws): those that hold the term down, on regions where no one law of it is below f.
    below: Array  # (regions, laws): whether the law is below f on the region's core, if it has one.


class _Failures(NamedTuple):
    """The terms that are not valid, each with a point at which it exceeds f."""

    term: Array
    region: Array
    points: Array


def cell_terms(output: Output, in_force: Array, cores: Cells, look: Callable[[Array, Array], None]) -> CellTerms:
    """Split cells until each one's term is valid, or raise Unfit.

    A jump can take many rounds to show. So `look(starts, ends)` is told of the pairs of points that are in conflict.
    """
    cores, inside = _with_interior(cores)
    if not len(cores):
        raise Unfit(output.shapes.corners[0, 0], output.shapes.corners[-1, -1])
    samples = output.samples(cores, inside)
    below = np.zeros((len(in_force), len(output.origins)), bool)
    below[cores.region] = output.one_sided(cores, samples, BELOW)
    below_on_cores = pack(below[cores.region].T)

    cells = cores
    finished = []
    for _ in range(MOST_ROUNDS):
        above = output.one_sided(cells, samples, ABOVE)
        above[np.arange(len(cells)), in_force[cells.region]] = True
        needed, failures = _try_terms(output, above, cores, below_on_cores)
        valid = np.delete(np.arange(len(cells)), failures.term)
        finished.append((cells.region[valid], above[valid], needed[valid]))
        if not len(failures.term):
            break

        starts = inside[failures.term]
        look(starts, failures.points)
        if len(starts) > MOST_FAILURES + 4 * len(cores):
            raise Unfit(starts[0], failures.points[0])
        cells, inside = _with_interior(_halves(output, cells[failures.term], starts, above[failures.term], failures))
        if not len(cells):
            break
        samples = output.samples(cells, inside)
    else:
        raise Unfit(starts[0], failures.points[0])
    region, above, needed = (np.concatenate(parts) for parts in zip(*finished))
    return CellTerms(region, in_force[region], above, needed, below)


def _with_interior(cells: Cells) -> tuple[Cells, Array]:
    """The cells that have an interior, and a point deep in each."""
    balls = cells.balls()
    return cells[~balls.is_empty], balls.points[~balls.is_empty]


def _try_terms(output: Output, terms: Array, cores: Cells, below: Array) -> tuple[Array, _Failures]:
    """The laws that each term needs, as in CellTerms; and the terms that fail.

    Where no single law of a term is below f, an LP looks for a point at which all of them are above it.
    """
    term, core = left_out(list(terms), below, len(cores))
    needed = np.zeros_like(terms)
    failing_core = np.full(len(terms), -1)
    points = np.zeros((len(terms), output.regions.inputs))
    for part in batches(len(term), BATCH_LPS // terms.shape[1]):
        is_open = failing_core[term[part]] < 0  # One failure is enough.
        tried = term[part][is_open]
        where = core[part][is_open]
        pair, law = terms[tried].nonzero()
        if not len(pair):
            continue
        leads = output.leads(law, cores.region[where[pair]], BELOW, ROOM)
        balls = cores[where].cut(leads, terms[tried].sum(axis=1)).balls()

        holders = balls.cuts[balls.cuts != NO_CUT]
        needed[tried[pair[holders]], law[holders]] = True
        failed, first = np.unique(tried[~balls.is_empty], return_index=True)
        failing_core[failed] = where[~balls.is_empty][first]
        points[failed] = balls.points[~balls.is_empty][first]
    failed = np.flatnonzero(failing_core >= 0)
    return needed, _Failures(failed, cores.region[failing_core[failed]], points[failed])


def _halves(output: Output, cells: Cells, inside: Array, terms: Array, failures: _Failures) -> Cells:
    """Cut each cell in two, because its term is above f at a point of some region.

    On a convex domain, some law is above f at the cell's point `inside`, and below f at that other point. The cut is
    where that law crosses f. On one side it then joins the term, and holds the term down at the other point.
    """
    helper = np.zeros(len(cells), np.int64)
    for part in batches(len(cells), BATCH_LPS // terms.shape[1]):
        laws = np.arange(terms.shape[1])
        at_end = output.leads(laws, failures.region[part, None], BELOW, ROOM)
        at_start = output.leads(laws, cells.region[part, None], ABOVE, ROOM)
        holds_down = np.vecdot(at_end, split_points(failures.points[part, None])) >= 0
        heights = np.vecdot(at_start, split_points(inside[part, None]))
        heights[terms[part] | ~holds_down] = -np.inf
        helper[part] = heights.argmax(axis=1)
        is_stuck = heights.max(axis=1) < 0
        if is_stuck.any():
            stuck = part.start + is_stuck.argmax()
            raise Unfit(inside[stuck], failures.points[stuck])

    crossings = output.laws[helper] - output.own[cells.region]
    # A law that is above only within its margin may cross f outside the cell. The cut must not.
    crossings[:, -1] -= at(crossings, inside).clip(max=0)
    both_ways = np.vstack([crossings, -crossings])
    return cells[np.tile(np.arange(len(cells)), 2)].cut(split(both_ways, np.zeros_like(both_ways)))
