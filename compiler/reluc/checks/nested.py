"""Witnesses that reach through nesting: points at which a member of a max decides an output.

A member decides an output if it wins its max, the value made from that wins the next max, and so on up. Each rival on
that *path* is piecewise linear. So the search replaces each by the piece that it is at the current point, and moves by
an LP to where the member leads all those the most. Then it looks again:

    the member leads there          that is its witness;
    the LP promised that it would   some rival has a higher piece there, which joins the LP;
    the LP came nearer              it starts afresh with the rivals' pieces at the new point;
    the LP came no nearer           it starts from a random point, on a random path.

This is a local search, and may miss a member that can decide.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc.checks.coordinates import coordinates
from reluc.checks.witnesses import Witnesses, lp_work
from reluc_models.ir.program import Program
from reluc_models.lp.problems import RowRange, maximise
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import batches, offsets_of, owners, runs, spans
from reluc_runtime.base.types import Array

ROUNDS_PER_BOX = 3
SPARE_ROUNDS = 12
FEWEST_ROUNDS = 8  # No more members are taken on than can each have so many.
BATCH_VALUES = 1 << 21
STEP_WORK = 10_000  # What a step of the program costs in Python, in operations on arrays.
LP_SPEED = 16  # The solver does so many operations in the time of one here.
SAME = 1e-12  # Pieces that differ by this share of their size are one piece, met twice.
AT_OUTPUT = -1


class _Margins(NamedTuple):
    """Affine functions, over (1, x), each of which one of the searches wants to be positive. Sorted by search."""

    search: Array
    rows: Array

    def of(self, is_kept: Array) -> "_Margins":
        """Those of the marked searches."""
        kept = is_kept[self.search]
        return _Margins(self.search[kept], self.rows[kept])


def nested_members(program: Program) -> Array:
    """The links into hard maxima, less those whose only rivals on the way to an output are pieces of the same max."""
    links = program.links
    is_hidden = np.zeros(program.size, bool)  # Under some max.
    for step in reversed(program.linked_steps):
        is_hidden[step.links.source[step.is_max | is_hidden[step.links.target]]] = True
    has_inner = np.bincount(links.target, ~program.is_piece[links.source], program.size) > 0
    return (program.is_hard_max & (is_hidden | has_inner))[links.target].nonzero()[0]


def find_nested(program: Program, members: Array, starts: Array, boxes: Sequence[Box], work: float) -> Witnesses:
    """Search for some members, from their `starts`, in the order given and for about so many operations.

    The boxes are bounded and grow. Each has a few rounds, and any work that is left goes to the first.
    """
    to_evaluate = (program.size + len(program.links)) * (program.inputs + 1)
    per_round = to_evaluate + lp_work(program.fan_in.max(), program.inputs) / LP_SPEED
    overhead = STEP_WORK * len(program.steps)
    count = min(len(members), int(work / (FEWEST_ROUNDS * per_round)))
    rng = np.random.default_rng(0)
    searches = [
        _Search(program, members[batch], starts[batch], rng) for batch in batches(count, int(BATCH_VALUES / per_round))
    ]
    schedule = [box for box in [boxes[0], *boxes] for _ in range(ROUNDS_PER_BOX)] + [boxes[0]] * SPARE_ROUNDS
    for box, search in itertools.product(schedule, searches):
        if work > 0 and search.is_open.any():
            work -= overhead + per_round * search.is_open.sum()
            search.advance(box)
    return Witnesses.joined([Witnesses.none(program.inputs), *(search.witnesses() for search in searches)])


class _Search:
    """The searches for some members, which take their rounds together."""

    def __init__(self, program: Program, members: Array, starts: Array, rng: np.random.Generator) -> None:
        self.program = program
        self.members = members
        self.rng = rng
        self.points = starts.copy()
        self.is_open = np.ones(len(members), bool)
        self.promised = np.full(len(members), -np.inf)  # The lead that the last LP expected at the point.
        self.kept = _Margins(members[:0], np.zeros((0, program.inputs + 1)))
        self.best_points = starts.copy()
        self.best_leads = np.zeros(len(members))

    def witnesses(self) -> Witnesses:
        """For a member that was never seen to lead, this is the last point tried, with a lead of 0."""
        return Witnesses(np.where(self.best_leads[:, None] > 0, self.best_points, self.points), self.best_leads)

    def advance(self, box: Box) -> None:
        margins = self._margins()
        self._record(margins)
        margins = _sorted([self.kept.of(self.is_open), margins.of(self.is_open)])
        if not len(margins.search):
            return
        moved = np.unique(margins.search)
        points, leads = _widest_margin(margins, box)

        is_stuck = ~(leads > 0) & ~(leads > self.promised[moved] * (1 - 1e-6))
        points[is_stuck] = random_points(box, int(is_stuck.sum()), self.rng)
        self.points[moved] = points
        self.promised[moved] = np.where(is_stuck, -np.inf, leads)
        self.kept = margins.of(self.promised > 0)

    def _margins(self) -> _Margins:
        searches = self.is_open.nonzero()[0]
        pieces = _local_pieces(self.program, self.points[searches])
        margins = _along_paths(self.program, self.members[searches], pieces, self.rng)
        return _Margins(searches[margins.search], margins.rows)

    def _record(self, margins: _Margins) -> None:
        """Note the leads at the points. A search ends when it has half of what an LP promised, or has no rivals."""
        values = margins.rows[:, 0] + (margins.rows[:, 1:] * self.points[margins.search]).sum(axis=1)
        leads = np.full(len(self.members), np.inf)
        np.minimum.at(leads, margins.search, values)
        has_rivals = np.isfinite(leads)
        is_better = has_rivals & (leads > self.best_leads)
        self.best_points[is_better] = self.points[is_better]
        self.best_leads[is_better] = leads[is_better]
        self.is_open &= has_rivals & ~((self.promised > 0) & (leads >= self.promised / 2))


def random_points(box: Box, count: int, rng: np.random.Generator) -> Array:
    """Uniform points of a bounded box, or of the simplex."""
    if box.simplex:
        return rng.dirichlet(np.ones(len(box.lo)), count)
    return rng.uniform(box.lo, box.hi, (count, len(box.lo)))


def _local_pieces(program: Program, points: Array) -> Array:
    """The piece that each value is at each point, as (values, points, 1 + inputs). A log-sum-exp counts as a max."""
    x = np.column_stack([np.ones(len(points)), points])
    values = program.leaf @ x.T
    pieces = program.leaf.toarray()[:, None].repeat(len(points), axis=1)
    for step in program.linked_steps:
        if step.is_max:
            of_members = values[step.links.source]
            values[step.values] = step.largest(of_members)
            is_beaten = of_members < values[step.links.target]
            winners = step.smallest(np.where(is_beaten, program.size, step.links.source[:, None]))
            pieces[step.values] = pieces[winners, np.arange(len(points))]
        else:
            sources, weights = program.link_matrix(step.values)
            values[step.values] += weights @ values[sources]
            pieces[step.values] += (weights @ pieces[sources].reshape(len(sources), -1)).reshape(-1, *x.shape)
    return pieces


def _along_paths(program: Program, members: Array, pieces: Array, rng: np.random.Generator) -> _Margins:
    """Each member's lead over each rival on a path to an output, in the member's own units."""
    links = program.links
    next_link = _random_uses(program, rng)
    search = np.arange(len(members))
    link = members
    gain = np.ones(len(members))  # How far the link's source moves as the member rises by 1.
    own = pieces[links.source[link], search]  # What the link's source is, if the member decides it.
    found = []
    while len(search):
        target = links.target[link]
        counts = np.where(program.is_hard_max[target], program.fan_in[target], 0)
        asker = owners(offsets_of(counts))
        rival = spans(program.offsets[target], counts)
        rows = own[asker] - pieces[links.source[rival], search[asker]]
        is_other = (rival != link[asker]) & (abs(rows) > SAME * abs(own[asker])).any(axis=1)
        found.append(_Margins(search[asker][is_other], (rows / abs(gain[asker, None]))[is_other]))

        coefficient = links.coefficient[link]
        in_sum = pieces[target, search] + coefficient[:, None] * (own - pieces[links.source[link], search])
        goes_on = next_link[target] != AT_OUTPUT
        own = np.where(program.is_max[target, None], own, in_sum)[goes_on]
        gain = (gain * coefficient)[goes_on]
        link = next_link[target][goes_on]
        search = search[goes_on]
    return _sorted(found)


def _random_uses(program: Program, rng: np.random.Generator) -> Array:
    """For each value, one of the links that use it, or AT_OUTPUT."""
    order = rng.permutation(len(program.links))
    use = np.full(program.size, AT_OUTPUT)
    use[program.links.source[order]] = order
    use[program.outputs] = AT_OUTPUT
    return use


def _sorted(parts: list[_Margins]) -> _Margins:
    search = np.concatenate([part.search for part in parts])
    order = search.argsort(kind="stable")
    return _Margins(search[order], np.vstack([part.rows for part in parts])[order])


def _widest_margin(margins: _Margins, box: Box) -> tuple[Array, Array]:
    """For each search: the point of the box at which its least margin t is largest, and that t."""
    basis, lo, hi = coordinates(box, reach=1.0)
    offsets = runs(margins.search)
    rows = margins.rows @ basis
    lengths = abs(rows).sum(axis=1).clip(np.finfo(float).tiny)
    unit = np.minimum.reduceat(lengths, offsets[:-1])  # No margin can be more than its row's length.
    deepest = np.maximum.reduceat(lengths, offsets[:-1]) / unit

    # The rows are  t - slopes @ z <= bias, and on the simplex a last one for sum(z) <= 1.
    G = np.column_stack([-rows[:, 1:], unit[owners(offsets)]]) / lengths[:, None]
    G = np.vstack([G, np.append(np.ones(len(lo)), 0.0)])
    h = np.append(rows[:, 0] / lengths, 1.0)
    ranges: list[RowRange] = [(offsets[:-1], offsets[1:]), (len(rows), len(rows) + box.simplex)]
    objectives = np.tile(np.append(np.zeros(len(lo)), 1.0), (len(unit), 1))
    lower = np.column_stack([np.tile(lo, (len(unit), 1)), -2 * deepest])
    solutions = maximise(objectives, G, h, ranges, lower, np.append(hi, 2.0))

    points = basis[1:, 0] + solutions.points[:, :-1] @ basis[1:, 1:].T
    return points.clip(box.lo, box.hi), solutions.values * unit
