"""A table of pieces: a column for each slope, one for the intercept, and optionally one for a group."""

import numpy as np

from reluc_models.builders import extreme_affine
from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.io.tables.opening import open_table
from reluc_models.io.tables.roles import named_intercept, piece_columns
from reluc_models.names import find
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array, PathLike


def read(path: PathLike, options: Options) -> Envelope:
    """The max of the pieces; with groups, the max over groups of each group's min."""
    table = open_table(path)
    names = table.names or []
    slopes, intercept, group = piece_columns(table)
    if named_intercept(names) is None:
        _refuse_cuts(names, options)

    values, labels = table.read([*slopes, intercept], group)
    groups = None if labels is None else _groups(labels.astype(str))
    options.refuse_min_of_one_group(groups)
    f = options.bounded(extreme_affine(options.sign, values[:, :-1], values[:, -1], groups))
    return f.named([names[column] for column in slopes] if names else None)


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
