"""Finding the table of pieces that an envelope is, if it is one: a max, a min, or a max of mins.

The walk goes down from the output, a level at a time. A sum of one term is pushed into the pieces under it, so
`1 - 2*max(x, y)` becomes `min(1 - 2*x, 1 - 2*y)`.
"""

from typing import NamedTuple

import numpy as np

from reluc_models.ir.program import Program
from reluc_runtime.base.ragged import spans
from reluc_runtime.base.types import Array


class Pieces(NamedTuple):
    """The max over the groups of each group's min, in the order of the pieces' numbers."""

    slopes: Array  # (m, d)
    intercepts: Array
    groups: Array | None  # None for a plain max.
    numbers: Array  # What `winner` calls each piece.


class _Paths(NamedTuple):
    """Ways down from the output. Each stands for `added @ (1, x) + factor * value`."""

    value: Array
    factor: Array
    added: Array
    number: Array
    group: Array  # The last link that it took out of a max.
    is_in_min: Array

    def chosen(self, rows: Array) -> "_Paths":
        return _Paths(*(field[rows] for field in self))


@np.errstate(over="ignore", invalid="ignore")
def plain_pieces(program: Program) -> Pieces | None:
    """The program as a table, or None if no table holds it."""
    adds_two_terms = ~program.is_max & (program.fan_in > 1)
    is_shared = ~program.is_piece & (program.uses > 1)  # Written out, it could double the pieces at every level.
    if len(program.outputs) > 1 or program.tau.any() or adds_two_terms.any() or is_shared.any():
        return None
    paths = _Paths(
        value=program.outputs,
        factor=np.ones(1),
        added=np.zeros((1, 1 + program.inputs)),
        number=np.zeros(1),
        group=np.full(1, -1),
        is_in_min=np.zeros(1, bool),
    )
    ended = []
    while len(paths.value):
        if (_is_at_max(program, paths) & paths.is_in_min).any():
            return None
        own = paths.factor[:, None] * program.leaf[paths.value].toarray()
        paths = paths._replace(added=paths.added + own)
        ended.append(paths.chosen(program.is_piece[paths.value]))
        paths = _one_level_down(program, paths)
    return _table(_Paths(*map(np.concatenate, zip(*ended))))


def _is_at_max(program: Program, paths: _Paths) -> Array:
    """Which paths are at a choice of the largest. With a negative factor, a program's max is a min."""
    return (program.fan_in[paths.value] > 1) & ~np.signbit(paths.factor)


def _one_level_down(program: Program, paths: _Paths) -> _Paths:
    """A path for each link of each path's value."""
    counts = program.fan_in[paths.value]
    taken = spans(program.offsets[paths.value], counts)
    links = program.links[taken]
    above = paths.chosen(np.arange(len(counts)).repeat(counts))
    leaves_max = _is_at_max(program, above)
    leaves_min = (program.fan_in[above.value] > 1) & ~leaves_max
    return _Paths(
        value=links.source,
        factor=above.factor * links.coefficient,
        added=above.added,
        number=above.number + links.number,
        group=np.where(leaves_max, taken, above.group),
        is_in_min=above.is_in_min | leaves_min,
    )


def _table(paths: _Paths) -> Pieces:
    paths = paths.chosen(paths.number.argsort(kind="stable"))
    _, groups = np.unique(paths.group, return_inverse=True)
    return Pieces(
        slopes=paths.added[:, 1:],
        intercepts=paths.added[:, 0],
        groups=groups if paths.is_in_min.any() else None,
        numbers=paths.number,
    )
