"""The points at which `check` runs a file. They come from the source's pieces, from the file's, and from neither.

Every search has a budget in operations, not seconds, so a check gives the same verdict on any machine. Pieces that
the other side seems to lack are sought first, so a large envelope's budget goes where a fault is likely.
"""

from typing import NamedTuple

import numpy as np

from reluc.checks.extremes import corners, vertices
from reluc.checks.nested import find_nested, nested_members, random_points
from reluc.checks.probes import natural_box, probes
from reluc.checks.unfolding import Unfolded, strangeness, unfold
from reluc.checks.witnesses import Witnesses, affordable, find_witnesses
from reluc_models.ir.piece_groups import PieceGroups
from reluc_models.ir.program import Program
from reluc_runtime.base.box import Box
from reluc_runtime.base.ragged import runs
from reluc_runtime.base.types import Array, Precision

LP_WORK = 7e9  # Enough for each of 20,000 pieces in 3 inputs.
NESTED_WORK = 8e7
FILE_SHARE = 0.1  # Of those, for the file's side.
TWIN = 1e-5  # Pieces are twins if they differ by this share of their variation.
MOST_TWINS = 4096  # The witnesses to seek if nearly every piece has one.
MOST_DENSE = 1 << 23  # A program's values times its inputs. Past this its pieces are not written out.

WIDENINGS = (2.0, 1e3, 1e6, 1e9)  # Of the natural box, for the searches.
RUNGS = 8.0 ** np.arange(-4, 10)  # And for uniform points.
RUNG_POINTS = 64
UNIFORM_POINTS = 1 << 15
MOST_CORNERS = 1 << 14


class Sample(NamedTuple):
    natural: Box  # At the scale at which the source's pieces cross.
    near: Array  # Points that fill it.
    others: Array
    witnesses: Witnesses  # Their leads are in the outputs' units.
    leaders: int  # How many of the source's pieces were found to lead in their max.
    unsought: int  # How many the budget did not reach.
    file_sizes: Array  # For each output, a row over (1, x): the largest entries among the file's pieces, or 0.


class _Side(NamedTuple):
    """What was found from one program."""

    witnesses: Witnesses
    leaders: int
    unsought: int


def choose_sample(source: Program, file: Program | None, domain: Box, precision: Precision, most: int) -> Sample:
    """Points for a file that it is affordable to run at the `most`. `file` is its program, if that could be read."""
    rng = np.random.default_rng(0)
    natural = natural_box(source, domain)
    boxes = _search_boxes(natural, domain)
    near = random_points(natural, min(UNIFORM_POINTS, most // 8), rng)
    spread = [*probes(source, natural, domain, precision), _rungs(natural, domain, most // 16, rng)]
    file_sizes = np.zeros((len(source.outputs), 1 + source.inputs))
    if not _is_small(source):
        unsought = int(source.is_member.sum())
        return Sample(natural, near, np.vstack(spread), Witnesses.none(source.inputs), 0, unsought, file_sizes)

    pieces = unfold(source, domain)
    file_pieces = unfold(file, domain) if file and _is_small(file) else pieces
    missing = _by_value(source, pieces, file_pieces, natural)
    has_twins = file_pieces is not pieces and _are_mostly_alike(pieces, missing, natural)
    own = _search(source, missing, boxes, 1.0, min(most // 2, MOST_TWINS) if has_twins else most // 2)
    witnesses = [own.witnesses]
    slopes = [pieces.rows[_strangest_first(missing[pieces.values]), 1:]]
    if file and file_pieces is not pieces:
        novelty = _by_value(file, file_pieces, pieces, natural)
        file_boxes = [*boxes, *_search_boxes(natural_box(file, domain), domain)[:1]]
        witnesses.append(_search(file, novelty, file_boxes, FILE_SHARE, most // 16).witnesses)
        witnesses.append(_search_unfolded(file_pieces, novelty, file_boxes, most // 16))
        slopes.append(_steepest(file, natural))
        np.maximum.at(file_sizes, file_pieces.outputs, abs(file_pieces.rows))

    outer = domain if domain.bounded else boxes[0]
    spread.append(corners(outer, slopes, min(MOST_CORNERS, most // 8)))
    for box in dict.fromkeys([boxes[0], outer]):
        spread.append(rng.permutation(vertices(PieceGroups.of(source, box)))[: most // 8])
    return Sample(natural, near, np.vstack(spread), Witnesses.joined(witnesses), own.leaders, own.unsought, file_sizes)


def _is_small(program: Program) -> bool:
    return program.size * (program.inputs + 1) <= MOST_DENSE


def _widened(box: Box, factor: float, domain: Box) -> Box:
    """The part of the domain within so many times a box, about its centre."""
    if domain.simplex:
        return domain
    centre = (box.lo + box.hi) / 2
    reach = factor * (box.hi - box.lo) / 2
    lo = np.maximum(centre - reach, domain.lo)
    hi = np.minimum(centre + reach, domain.hi)
    return domain if _has_sides(domain, lo, hi) else Box(lo, hi)


def _has_sides(box: Box, lo: Array, hi: Array) -> bool:
    return np.array_equal(box.lo, lo) and np.array_equal(box.hi, hi)


def _search_boxes(natural: Box, domain: Box) -> list[Box]:
    boxes = [_widened(natural, factor, domain) for factor in WIDENINGS]
    return list(dict.fromkeys([*boxes, domain] if domain.bounded else boxes))


def _rungs(natural: Box, domain: Box, most: int, rng: np.random.Generator) -> Array:
    """Points at every scale that the domain allows. A nested max may change at any of them."""
    boxes = dict.fromkeys(_widened(natural, factor, domain) for factor in RUNGS)
    return np.vstack([random_points(box, min(RUNG_POINTS, 1 + most // len(boxes)), rng) for box in boxes])


def _by_value(program: Program, pieces: Unfolded, others: Unfolded, box: Box) -> Array:
    """The strangeness of each of a program's values; 0 for one that is no piece."""
    novelty = np.zeros(program.size)
    if others is not pieces:
        np.maximum.at(novelty, pieces.values, strangeness(pieces, others, box))
    return novelty


def _are_mostly_alike(pieces: Unfolded, novelty: Array, box: Box) -> bool:
    """Whether the other side has a twin for nearly every piece. Then the few strangest pieces tell the most."""
    variation = abs(pieces.rows[:, 1:]) @ (box.hi - box.lo)
    return bool((novelty[pieces.values] <= TWIN * variation).sum() > 0.99 * len(variation))


def _strangest_first(novelty: Array) -> Array:
    """Ties are in random order, so that a short budget is spread evenly."""
    shuffled = np.random.default_rng(0).permutation(len(novelty))
    return shuffled[np.argsort(-novelty[shuffled], kind="stable")]


def _search(program: Program, novelty: Array, boxes: list[Box], share: float, most: int) -> _Side:
    """Find where each piece leads its own max; and from there, if it is nested, where it decides an output."""
    links = program.links
    gain = _gains(program)[links.target]
    groups = PieceGroups.of(program, boxes[0])
    order = _strangest_first(novelty[links.source[groups.places]])
    sought = affordable(groups, order[:most], share * LP_WORK)
    leaders, own = find_witnesses(groups, sought, boxes)
    led = groups.places[leaders]

    members = np.setdiff1d(nested_members(program), np.setdiff1d(groups.places[sought], led))
    members = members[_strangest_first(novelty[links.source[members]])][: most // 2]
    starts = random_points(boxes[0], len(members), np.random.default_rng(0))
    witness_of = np.full(len(links), -1)
    witness_of[led] = np.arange(len(led))
    has_witness = witness_of[members] >= 0
    starts[has_witness] = own.points[witness_of[members[has_witness]]]
    deep = find_nested(program, members, starts, boxes, share * NESTED_WORK)

    witnesses = Witnesses.joined([own.times(gain[led]), deep.times(gain[members[: len(deep)]])])
    return _Side(witnesses, len(leaders), len(groups) - len(sought))


@np.errstate(over="ignore")
def _gains(program: Program) -> Array:
    """The most that an output moves, by way of any one path, as each value rises by 1."""
    gain = np.zeros(program.size)
    gain[program.outputs] = 1.0
    for step in reversed(program.linked_steps):
        np.maximum.at(gain, step.links.source, gain[step.links.target] * abs(step.links.coefficient))
    return gain


def _search_unfolded(pieces: Unfolded, novelty: Array, boxes: list[Box], most: int) -> Witnesses:
    """Take the pieces of each output as one max, or one min, and find where each leads."""
    rival_set = 2 * pieces.outputs + (pieces.signs > 0)
    _, distinct = np.unique(np.column_stack([rival_set, pieces.rows]), axis=0, return_index=True)  # Sorted by set.
    has_rival = np.bincount(rival_set[distinct])[rival_set[distinct]] > 1
    kept = distinct[has_rival]
    groups = PieceGroups(pieces.signs[kept, None] * pieces.rows[kept], runs(rival_set[kept]), kept, boxes[0])
    order = _strangest_first(novelty[pieces.values[kept]])
    _, witnesses = find_witnesses(groups, affordable(groups, order[:most], FILE_SHARE * LP_WORK), boxes)
    return witnesses


def _steepest(program: Program, box: Box) -> Array:
    """The slopes of a program's leaves, the steepest across the box first."""
    slopes = program.leaf[program.has_slope.nonzero()[0]].toarray()[:, 1:]
    return slopes[np.argsort(-abs(slopes) @ (box.hi - box.lo), kind="stable")]
