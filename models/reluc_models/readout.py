"""An envelope's pieces, as users get them back."""

from typing import NamedTuple

import numpy as np

from reluc_models.expr.algebra import MAX
from reluc_models.io.words import Combine
from reluc_models.ir.plain import NotPlain, Pieces, plain_pieces
from reluc_models.ir.program import Program
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array


class Readout(NamedTuple):
    """The properties of `Envelope` that have these names."""

    slopes: Array
    intercepts: Array
    numbers: Array
    groups: Array | None
    combine: Combine


def read_out(program: Program, dtype: np.dtype) -> Readout:
    count = len(program.outputs)
    if count > 1:
        raise Error(f'each of the {count:,} outputs has its own pieces; ask one, as in f[0].slopes or f["name"].slopes')
    pieces = table_of(program)
    return Readout(
        slopes=_read_only(pieces.slopes.astype(dtype, copy=False)),
        intercepts=_read_only(pieces.intercepts.astype(dtype, copy=False)),
        numbers=_read_only(pieces.numbers),
        groups=_read_only(pieces.groups) if pieces.is_grouped[0] else None,
        combine="max" if pieces.signs[0] == MAX else "min",
    )


def table_of(program: Program) -> Pieces:
    try:
        return plain_pieces(program)
    except NotPlain as reason:
        raise Error(f"the envelope has no table of pieces: {reason}. Ask its parts, or print f.program") from None


def _read_only(values: Array) -> Array:
    """A view, since the array that owns the memory could be made writeable again."""
    owner = np.require(values, requirements="O")
    owner.flags.writeable = False
    return owner.view()
