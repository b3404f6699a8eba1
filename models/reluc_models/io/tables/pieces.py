"""A table of pieces: a column for each slope, one for the intercept, and optionally one for a group."""

import numpy as np

from reluc_models.builders import extreme_affine
from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.io.tables.table import Table
from reluc_models.names import find
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array, PathLike

INTERCEPT_NAMES = ("intercept", "bias", "constant", "const", "offset")


def read(path: PathLike, options: Options) -> Envelope:
    """The max of the pieces; with groups, the max over groups of each group's min."""
    table = Table(path)
    names = table.names or []
    group = find(names, "group")
    columns = [column for column in range(table.width) if column != group and not table.layout.is_note(column)]
    if len(columns) < 2:
        raise Error("a table of pieces needs a column for each slope and one for the intercept; found only one")
    intercept = _named_intercept(names)
    if intercept is None:
        _refuse_cuts(names, options)
        intercept = columns[-1]
    slopes = [column for column in columns if column != intercept]

    values, labels = table.read([*slopes, intercept], group)
    groups = None if labels is None else _groups(labels.astype(str))
    f = options.bounded(extreme_affine(options.sign, values[:, :-1], values[:, -1], groups))
    return f.named([names[column] for column in slopes] if names else None)


def _named_intercept(names: list[str]) -> int | None:
    """The column whose name says that it is the intercept. `b` says so only if no other name does."""
    matches = [find(names, name) for name in INTERCEPT_NAMES]
    found = [column for column in matches if column is not None]
    if len(found) > 1:
        raise Error(f"the columns {show([names[i] for i in found])} could each be the intercept; rename all but one")
    if found:
        return found[0]
    if all(find(names, letter) is not None for letter in "abc"):
        raise Error("with columns a, b and c, the intercept could be b or the last one; name it 'intercept'")
    return find(names, "b")


def _refuse_cuts(names: list[str], options: Options) -> None:
    """msppy's cuts, saved again without their index, would be read here with the wrong sign."""
    if options.combine and find(names, "rhs") is not None:
        raise Error(
            "a column rhs suggests msppy's cuts, whose slopes are negated, but their row index is missing; "
            'pass format="msppy", or name that column intercept'
        )


def _groups(labels: Array) -> Array:
    """A number for each label. Labels such as "Up" and "up", or "1" and "1.0", are refused."""
    spellings, groups = np.unique(labels, return_inverse=True)
    first_spelling: dict[str, str] = {}
    for label in spellings.tolist():
        other = first_spelling.setdefault(label.casefold().removesuffix(".0"), label)
        if other != label:
            raise Error(f"the groups {show(other)} and {show(label)} may be one or two; spell them alike, or apart")
    return groups
