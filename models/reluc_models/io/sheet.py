"""An envelope as the columns of a table, whatever format is to hold them. sheet_reading.py is the inverse.

What is no piece's own goes into a *note* for each output: the domain, the error, and actions that have no piece left.
A note lives in a cell, since pandas would take a comment for the header, and a spreadsheet drops a file's metadata.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reluc_models.expr.algebra import MAX, MIN
from reluc_models.io.native import Stored
from reluc_models.ir.flatten import flatten
from reluc_models.ir.plain import NotPlain, Pieces, plain_pieces
from reluc_models.policy import UNKNOWN, actions_of
from reluc_runtime.base.ragged import ranks
from reluc_runtime.base.types import Array, Names


class Sheet(NamedTuple):
    """The arrays have an entry for each piece. One that would say nothing is None."""

    slopes: Array
    intercepts: Array
    groups: Array | None = None  # Each output is the max over its groups of their mins.
    max_groups: Array | None = None  # Or the min over these of their maxima.
    numbers: Array | None = None  # By default each output's rows count from 0.
    actions: Array | None = None
    outputs: Array | None = None  # Positions among the outputs.
    notes: Sequence[str] = ()  # One for each output, or none.
    input_names: Names = None
    output_names: Names = None


def sheet_of(f: Stored) -> Sheet:
    pieces = plain_pieces(flatten(f.node))
    sign = _outer_sign(pieces)
    counts = np.bincount(pieces.outputs)
    actions = None if f.metadata.actions is None else actions_of(pieces, f.metadata.actions)
    notes = [_note(f, output, count) for output, count in enumerate(counts.tolist())]
    if actions is not None and (idle := _idle_actions(f.metadata.actions or (), actions)):
        notes[0]["idle_actions"] = idle
    # Any other table has its numbers: they survive sorting, and tell a reader that a lone group stands for a min.
    is_bare = actions is None and not any(notes) and len(counts) == 1 and pieces.signs[0] == sign
    return Sheet(
        slopes=pieces.slopes,
        intercepts=pieces.intercepts,
        groups=_groups(pieces, sign) if sign == MAX else None,
        max_groups=_groups(pieces, sign) if sign == MIN else None,
        numbers=None if is_bare and np.array_equal(pieces.numbers, ranks(counts)) else pieces.numbers,
        actions=actions,
        outputs=pieces.outputs if len(counts) > 1 else None,
        notes=[_note_text(note) for note in notes] if any(notes) else (),
        input_names=f.metadata.named_inputs,
        output_names=f.metadata.named_outputs,
    )


def _outer_sign(pieces: Pieces) -> float:
    """MAX, as a reader assumes, unless there is a min of maxima."""
    signs = set(pieces.signs[pieces.is_grouped].tolist())
    if len(signs) > 1:
        raise NotPlain("one output is a max of mins, and another a min of maxima")
    return signs.pop() if signs else MAX


def _groups(pieces: Pieces, sign: float) -> Array | None:
    """An output that is the opposite extreme of its pieces is written as one group."""
    is_one_group = pieces.signs != sign
    if not (is_one_group.any() or pieces.is_grouped.any()):
        return None
    first_rows = pieces.outputs.searchsorted(pieces.outputs)
    _, groups = np.unique(
        np.where(is_one_group[pieces.outputs], pieces.groups[first_rows], pieces.groups), return_inverse=True
    )
    return groups


def _note(f: Stored, output: int, pieces: int) -> dict[str, object]:
    note: dict[str, object] = {}
    if f.metadata.domain:
        note["domain"] = f.metadata.domain.to_json()
    if f.error:
        own = replace(f.error, below=f.error.below[[output]], above=f.error.above[[output]])
        note["error"] = own.to_json()
        note["pieces"] = pieces  # The error no longer holds if someone deletes a row.
    return note


def _idle_actions(actions: Sequence[str], in_rows: Array) -> dict[str, int]:
    """Each action that has no piece left, with the number of one that it had. So `action_values` keeps its columns."""
    number_of = dict(zip(actions, range(len(actions))))
    return {action: number_of[action] for action in sorted(set(actions) - set(in_rows) - {UNKNOWN})}


def _note_text(note: dict[str, object]) -> str:
    """JSON with semicolons for commas, at which numpy's `genfromtxt` would split even a quoted cell."""
    return json.dumps(note, separators=(",", ":")).replace(";", r"\u003b").replace(",", ";")


def note_json(text: str) -> str:
    """The inverse of the last step of `_note_text`."""
    return text.replace(";", ",")
