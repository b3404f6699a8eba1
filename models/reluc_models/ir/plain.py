"""Finding the table of pieces that an envelope is, if each output is a max, a min, a max of mins or a min of maxima.

The walk goes down from the outputs, a level at a time. A sum is pushed into the pieces under it, so
`1 - 2*max(x, y)` becomes `min(1 - 2*x, 1 - 2*y)`.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.expr.algebra import MAX
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import drop_copies, inline_sums, merge_maxima
from reluc_models.ir.sums import written_out, written_size
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import spans
from reluc_runtime.base.types import Array

MOST_NUMBERS = 1 << 28
MOST_REPEATS = 1 << 22  # Rows that sharing adds. It could double them at every level.


class NotPlain(Error):
    """No table of pieces holds the envelope. The message is only the reason."""


class Pieces(NamedTuple):
    """A row for each piece, sorted by output and then by number.

    An output is the MAX or the MIN, as its sign says, over its groups. Each group is the opposite extreme of its rows.
    """

    slopes: Array  # (m, d)
    intercepts: Array
    numbers: Array  # What `winner` calls each piece.
    outputs: Array
    groups: Array  # They count from 0 through all the outputs. In a plain max or min, each row has its own.
    # For each output.
    signs: Array
    is_grouped: Array  # Whether any of its groups has several rows.


class _Paths(NamedTuple):
    """Ways down from the outputs. Each stands for `added @ (1, x) + factor * value`."""

    value: Array
    factor: Array
    added: Array
    number: Array
    output: Array
    sign: Array  # Of its outermost choice. Until it has made one, that of the last max of one member.
    levels: Array  # How many kinds of choice it has gone through: 2 for a min within a max.
    group: Array  # Shared by the paths that parted only within an inner choice.

    def chosen(self, rows: Array) -> "_Paths":
        return _Paths(*(field[rows] for field in self))


@np.errstate(over="ignore", invalid="ignore")
def plain_pieces(program: Program) -> Pieces:
    """The program as a table. If no table holds it, `NotPlain` says why. Pieces that repeat or never win stay."""
    if program.tau.any():
        raise NotPlain("it holds a log-sum-exp, in which every piece counts")
    program = merge_maxima(drop_copies(inline_sums(program)))
    rows = written_out(program, program.is_max)
    leaves = rows[:, : 1 + program.inputs]
    maxima = rows[:, 1 + program.inputs :]
    _require_table(program, maxima)

    paths = _from_outputs(program)
    ended = []
    groups_so_far = 1
    while len(paths.value):
        own = paths.factor[:, None] * leaves[paths.value].toarray()
        paths = paths._replace(added=paths.added + own)
        has_max = np.diff(maxima.indptr)[paths.value] > 0
        ended.append(paths.chosen(~has_max))
        paths = _into_members(program, _into_max(maxima, paths.chosen(has_max)), groups_so_far)
        groups_so_far += len(paths.value)
    return _table(_Paths(*map(np.concatenate, zip(*ended))), len(program.outputs))


def _require_table(program: Program, maxima: sparse.csr_array) -> None:
    reached = np.append(program.outputs, program.links.source[program.is_member])
    if (np.diff(maxima.indptr)[reached] > 1).any():
        raise NotPlain("it adds up several maxima or minima, each with pieces of its own")
    pieces = written_size(program, program.is_piece)
    if pieces > len(reached) + MOST_REPEATS or pieces * program.inputs > MOST_NUMBERS:
        raise NotPlain(f"written out, it has {pieces:.3g} pieces of {program.inputs:,} inputs, which is too many")


def _from_outputs(program: Program) -> _Paths:
    count = len(program.outputs)
    return _Paths(
        value=program.outputs,
        factor=np.ones(count),
        added=np.zeros((count, 1 + program.inputs)),
        number=np.zeros(count),
        output=np.arange(count),
        sign=np.full(count, MAX),
        levels=np.zeros(count, int),
        group=np.zeros(count, int),
    )


def _into_max(maxima: sparse.csr_array, paths: _Paths) -> _Paths:
    """On from each value to the one max that it holds."""
    entry = maxima.indptr[paths.value]
    return paths._replace(value=maxima.indices[entry], factor=paths.factor * maxima.data[entry])


def _into_members(program: Program, paths: _Paths, first_group: int) -> _Paths:
    """A path for each member of each path's max. With a negative factor, that max is a min."""
    counts = program.fan_in[paths.value]
    is_choice = counts > 1
    own_sign = np.copysign(1.0, paths.factor)
    sign = np.where(paths.levels == 0, own_sign, paths.sign)
    own_level = np.where(own_sign == sign, 1, 2)
    if (is_choice & (own_level < paths.levels)).any():
        raise NotPlain("its maxima and minima alternate more than two deep")
    paths = paths._replace(sign=sign, levels=np.where(is_choice, own_level, paths.levels))

    taken = spans(program.offsets[paths.value], counts)
    above = paths.chosen(np.arange(len(counts)).repeat(counts))
    starts_group = (is_choice & (own_level == 1)).repeat(counts)
    return above._replace(
        value=program.links.source[taken],
        number=above.number + program.links.number[taken],
        group=np.where(starts_group, first_group + np.arange(len(taken)), above.group),
    )


def _table(paths: _Paths, outputs: int) -> Pieces:
    if not np.isfinite(paths.added).all():
        raise NotPlain("its weights overflow once they are multiplied out")
    paths = paths.chosen(np.lexsort((paths.number, paths.output)))
    _, groups = np.unique(paths.output * (paths.group.max() + 1) + paths.group, return_inverse=True)
    signs = np.empty(outputs)
    signs[paths.output] = paths.sign
    return Pieces(
        slopes=np.ascontiguousarray(paths.added[:, 1:]),
        intercepts=paths.added[:, 0].copy(),
        numbers=paths.number.astype(np.int64),
        outputs=paths.output,
        groups=groups,
        signs=signs,
        is_grouped=np.bincount(paths.output, paths.levels == 2) > 0,
    )
