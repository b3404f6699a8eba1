"""A policy's actions, and the best value of each.

Those values are an envelope of their own, with an output for each action of each of the policy's outputs.
"""

from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reluc_models.expr import algebra
from reluc_models.expr.algebra import MAX
from reluc_models.expr.nodes import Affine, Node, the_input
from reluc_models.ir.plain import Pieces
from reluc_models.names import natural_order
from reluc_runtime.base.arguments import is_tensor
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import runs
from reluc_runtime.base.types import Array
from reluc_runtime.evaluate import Runner

if TYPE_CHECKING:
    import torch

UNKNOWN = ""  # The action of a number whose piece a saved table left out.
MISSING = {UNKNOWN, "None", "nan", "<NA>", "NaT"}  # How a gap in a user's column prints.


def checked_actions(actions: object, pieces: int) -> tuple[str, ...]:
    """A user's action for each piece, as text."""
    labels = np.asarray(actions.tolist() if hasattr(actions, "tolist") else actions, object)
    if labels.shape != (pieces,):
        raise Error(f"actions must hold one label for each of the {pieces} pieces; got shape {labels.shape}")
    names = tuple(map(_as_text, labels))
    for name in MISSING.intersection(names):
        piece = names.index(name)
        if name == UNKNOWN or not isinstance(labels[piece], str):
            raise Error(f"piece {piece} has no action; got {show(labels[piece])}")
    return names


def _as_text(label: object) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def action_names(actions: Sequence[str]) -> list[str]:
    """The distinct actions: by value if all are numbers, and else in natural order."""
    names = natural_order(set(actions) - {UNKNOWN})
    try:
        return sorted(names, key=float)
    except ValueError:
        return names


def actions_of(pieces: Pieces, actions: Sequence[str]) -> Array:
    """The action of each row, as objects."""
    known = np.array([*actions, UNKNOWN], object)
    found = known[pieces.numbers.clip(max=len(actions))]
    if (found == UNKNOWN).any():
        raise Error(f"piece {pieces.numbers[found == UNKNOWN][0]} has no action; give the policy one for each piece")
    return found


class Columns(NamedTuple):
    """Where the values of the pairs (output, action) that have pieces go, among those of all the pairs."""

    pairs: int  # How many have pieces.
    source: Array  # For each of all the pairs, its place among those. Any place serves for one that has none.
    empty: dict[float, Array]  # The pairs without pieces, by the infinity that they get.
    shape: tuple[int, ...]  # Of the result for one point.

    def arranged(self, values: "Array | torch.Tensor") -> "Array | torch.Tensor":
        """The steps are those that arrays and tensors share."""
        if self.pairs == 1:
            values = values[..., None]
        if self.empty:
            values = values[..., self.source]
        for infinity, places in self.empty.items():
            _fill(values, (..., places), infinity)
        return values.reshape((*values.shape[:-1], *self.shape))

    def of_chosen(self, best: Runner, X: object, positions: Array) -> "Array | torch.Tensor":
        """The values of the actions of each point's own output. `best` runs the pairs that have pieces."""
        actions = self.shape[-1]
        pairs = positions[..., None] * actions + np.arange(actions)
        values = _side_by_side([best.chosen_value(X, places) for places in self.source[pairs].T])
        for infinity, places in self.empty.items():
            _fill(values, np.isin(pairs, places).nonzero(), infinity)
        return values


def _fill(values: "Array | torch.Tensor", where: tuple[Array | EllipsisType, ...], infinity: float) -> None:
    """Set `values[where]` to an infinity, except where a point's NaN made them NaN."""
    filled = values[where]
    filled[filled == filled] = infinity
    values[where] = filled


def _side_by_side(columns: Sequence["Array | torch.Tensor"]) -> "Array | torch.Tensor":
    tensors = [column for column in columns if is_tensor(column)]
    if not tensors:
        return np.stack(columns, axis=-1)
    import torch

    return torch.stack(tensors, dim=-1)


def by_action(pieces: Pieces, actions: Sequence[str]) -> tuple[Node, Columns]:
    """The best piece of each pair (output, action) that has any, and where those values go."""
    if pieces.is_grouped.any():
        raise Error("action values need a plain max or min: in a group, no piece has a value of its own; use winner")
    names = action_names(actions)
    column_of = {name: column for column, name in enumerate(names)}
    columns = np.fromiter(map(column_of.get, actions_of(pieces, actions)), np.int64)
    pair = pieces.outputs * len(names) + columns
    members = pair.argsort(kind="stable")
    present = np.unique(pair)
    signs = pieces.signs.repeat(len(names))

    x = the_input(pieces.slopes.shape[1])
    signed = algebra.scale(Affine((x,), pieces.slopes, pieces.intercepts), signs[pair])
    best = algebra.scale(algebra.extreme(MAX, signed, runs(pair[members]), members), signs[present])

    source = np.zeros(len(signs), np.int64)
    source[present] = np.arange(len(present))
    absent = np.setdiff1d(np.arange(len(signs)), present)
    empty = {-sign * np.inf: absent[signs[absent] == sign] for sign in np.unique(signs[absent]).tolist()}
    outputs = len(pieces.signs)
    shape = (len(names),) if outputs == 1 else (outputs, len(names))
    return best, Columns(len(present), source, empty, shape)
