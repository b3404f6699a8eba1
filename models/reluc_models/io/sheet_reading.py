"""The envelope that a table's columns, or an archive's arrays, stand for. It is the inverse of sheet.py."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reluc_models.budget import Budget
from reluc_models.builders import affine, group_indices, grouped
from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.io.raw_json import RawJson
from reluc_models.io.sheet import Sheet, note_json
from reluc_models.io.words import ACTION_COLUMN, MAX_GROUP_COLUMN, NOTE_COLUMN, NUMBER_COLUMN, OUTPUT_COLUMN, Combine
from reluc_models.policy import UNKNOWN, checked_actions
from reluc_runtime.base.arguments import real
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.ragged import ranks
from reluc_runtime.base.types import Array

EXACT_INTEGERS = 1 << 53
MOST_ACTIONS = 1 << 25  # A policy lists an action for every number up to its highest.
NOTE_FIELDS = {"domain", "error", "pieces", "idle_actions"}


class _Notes(NamedTuple):
    """What all the outputs' notes say."""

    domain: Box | None
    error: Budget | None
    idle_actions: dict[str, int]


def envelope_of(sheet: Sheet, options: Options) -> Envelope:
    pieces = affine(sheet.slopes, sheet.intercepts)
    outputs = _outputs(sheet.outputs, pieces.size)
    counts = np.bincount(outputs)
    numbers = _numbers(sheet.numbers, outputs, counts)
    notes = _notes(sheet, counts, pieces.inputs)
    groups, saved_as = _combination(sheet, outputs)
    if saved_as is None:
        options.refuse_min_of_one_group(groups)
    elif options.combine in (None, saved_as):
        options = replace(options, combine=saved_as)
    else:
        raise Error(f'it was saved as a {saved_as}; leave combine="{options.combine}" out')
    if saved_as and options.bound is not None:
        _refuse_bound_on_both_kinds(groups, outputs)

    f = grouped(options.sign, pieces, groups, outputs, numbers)
    actions = None if sheet.actions is None else _actions(sheet.actions, numbers, notes.idle_actions)
    f = replace(f, metadata=f.metadata._replace(actions=actions, domain=notes.domain), error=notes.error)
    return options.bounded(f.named(sheet.input_names, sheet.output_names))


def _combination(sheet: Sheet, outputs: Array) -> tuple[Array | None, Combine | None]:
    """Each piece's group; and how the groups or the pieces combine, if the columns show that `save` settled it."""
    if sheet.max_groups is not None:
        if sheet.groups is not None:
            raise Error(f"it has both groups and {MAX_GROUP_COLUMN}; keep one")
        return group_indices(sheet.max_groups, len(outputs)), "min"
    groups = None if sheet.groups is None else group_indices(sheet.groups, len(outputs))
    if not sheet.notes and sheet.numbers is None and sheet.outputs is None:
        return groups, None
    if groups is not None and (_group_counts(groups, outputs) == 1).all():
        return None, "min"  # Each output is one group.
    return groups, "max"


def _group_counts(groups: Array, outputs: Array) -> Array:
    """How many groups each output has."""
    output_of_group, _ = np.unique([outputs, groups], axis=1)
    return np.bincount(output_of_group)


def _refuse_bound_on_both_kinds(groups: Array | None, outputs: Array) -> None:
    """An output that is one group is the opposite extreme to the others, so a bound would cut it on the wrong side."""
    if groups is not None and ((_group_counts(groups, outputs) == 1) & (np.bincount(outputs) > 1)).any():
        raise Error(
            "some outputs are maxima and others minima, so bound= could be from below or above; "
            "leave it out, and use reluc.maximum or reluc.minimum"
        )


def _whole_numbers(values: Array, name: str, count: int, below: int) -> Array:
    values = real(values, name)
    if values.shape != (count,):
        raise Error(f"{name} must have an entry for each of the {count} pieces; got shape {values.shape}")
    is_right = (values >= 0) & (values < below) & (values == np.floor(values, dtype=np.float64))
    if not is_right.all():
        raise Error(f"{name} must hold whole numbers from 0 to {below - 1:,}; got {values[~is_right][0]}")
    return values.astype(np.int64)


def _outputs(given: Array | None, count: int) -> Array:
    if given is None:
        return np.zeros(count, np.int64)
    outputs = _whole_numbers(given, OUTPUT_COLUMN, count, below=count)
    counts = np.bincount(outputs)
    if not counts.all():
        raise Error(f"output {counts.argmin()} has no piece; number the outputs in {OUTPUT_COLUMN} without gaps")
    return outputs


def _numbers(given: Array | None, outputs: Array, counts: Array) -> Array:
    if given is not None:
        return _whole_numbers(given, NUMBER_COLUMN, len(outputs), below=EXACT_INTEGERS)
    numbers = np.empty_like(outputs)
    numbers[outputs.argsort(kind="stable")] = ranks(counts)
    return numbers


def _actions(by_row: Array, numbers: Array, idle: dict[str, int]) -> tuple[str, ...]:
    """The action of each number."""
    labels = np.array([*idle, *checked_actions(by_row, len(numbers))], object)
    numbers = np.append(np.array(list(idle.values())), numbers)
    numbers = _whole_numbers(numbers, f"in a policy, {NUMBER_COLUMN}", len(labels), below=MOST_ACTIONS)
    actions = np.full(numbers.max() + 1, UNKNOWN, object)
    actions[numbers] = labels
    clashes = numbers[actions[numbers] != labels]
    if len(clashes):
        raise Error(f"piece {clashes[0]} has two entries in {ACTION_COLUMN}; give each row its own {NUMBER_COLUMN}")
    return tuple(actions)


def _notes(sheet: Sheet, counts: Array, inputs: int) -> _Notes:
    if not sheet.notes:
        return _Notes(domain=None, error=None, idle_actions={})
    if len(sheet.notes) != len(counts):
        raise Error(f"{NOTE_COLUMN} must have a note for each of the {len(counts)} outputs; got {len(sheet.notes)}")
    try:
        return _joined([json.loads(note_json(text)) for text in sheet.notes], counts, inputs)
    except Error:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as cause:
        raise Error(f"{NOTE_COLUMN} is damaged ({one_line(cause)}); save the envelope again") from None


def _joined(notes: list[RawJson], counts: Array, inputs: int) -> _Notes:
    first = notes[0]
    if unknown := set().union(*notes) - NOTE_FIELDS:
        raise Error(f"{NOTE_COLUMN} has the unknown field {show(min(unknown))}; upgrade reluc, or save it again")
    shared = _shared_part(first)
    if any(_shared_part(note) != shared for note in notes):
        raise Error(f"the outputs differ in {NOTE_COLUMN}; read each from a file of its own, and stack them")
    return _Notes(
        domain=Box.from_json(first["domain"], inputs) if "domain" in first else None,
        error=_budget(notes, counts, inputs) if "error" in first else None,
        idle_actions={action: int(number) for note in notes for action, number in note.get("idle_actions", {}).items()},
    )


def _shared_part(note: RawJson) -> list[object]:
    """What one envelope's notes have in common."""
    return [note.get("domain"), note.get("error", {}) | {"below": None, "above": None}]


def _budget(notes: list[RawJson], counts: Array, inputs: int) -> Budget:
    for note, count in zip(notes, counts.tolist()):
        if note["pieces"] != count:
            raise Error(
                f"its error bound is for {show(note['pieces'])} pieces, and {count} are there; restore the rows, or "
                f"delete {NOTE_COLUMN} to read the pieces with no error bound and no domain"
            )
    sides = {side: [note["error"][side][0] for note in notes] for side in ("below", "above")}
    return Budget.from_json(notes[0]["error"] | sides, inputs, len(notes))
