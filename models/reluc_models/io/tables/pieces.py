"""A table of pieces: a column for each slope, one for the intercept, and optionally one for a group."""

import numpy as np

from reluc_models.builders import extreme_affine
from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.io.tables.table import Table
from reluc_models.names import find
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import PathLike

INTERCEPT_NAMES = ("intercept", "bias", "constant", "const", "offset")


def _intercept(names: list[str]) -> int | None:
    found = [i for name in INTERCEPT_NAMES if (i := find(names, name)) is not None]
    if len(found) > 1:
        raise Error(f"the columns {show([names[i] for i in found])} could each be the intercept; rename all but one")
    if found:
        return found[0]
    if all(find(names, letter) is not None for letter in "abc"):
        raise Error("with columns a, b and c, the intercept could be b or the last one; name it 'intercept'")
    return find(names, "b")


def read(path: PathLike, options: Options) -> Envelope:
    """The max of the pieces; with groups, the max over groups of each group's min."""
    table = Table(path)
    group = find(table.names or [], "group")
    columns = [i for i in range(table.width) if i != group and not table.is_note(i)]
    if len(columns) < 2:
        raise Error("a table of pieces needs a column for each slope and one for the intercept; found only one")
    named = _intercept(table.names or [])
    if named is None and options.combine and find(table.names or [], "rhs") is not None:
        raise Error(
            "a column rhs suggests msppy's cuts, whose slopes are negated, but their row index is missing; "
            'pass format="msppy", or name that column intercept'
        )
    intercept = columns[-1] if named is None else named
    slopes = [i for i in columns if i != intercept]
    values, labels = table.read([*slopes, intercept], group)
    groups = None if labels is None else _groups(labels.astype(str))
    return options.bounded(extreme_affine(options.sign, values[:, :-1], values[:, -1], groups)).named(
        table.names and [table.names[i] for i in slopes]
    )


def _groups(labels: np.ndarray) -> np.ndarray:
    spellings, groups = np.unique(labels, return_inverse=True)
    seen: dict[str, str] = {}
    for label in spellings.tolist():
        other = seen.setdefault(label.casefold().removesuffix(".0"), label)
        if other != label:
            raise Error(f"the groups {show(other)} and {show(label)} may be one or two; spell them alike, or apart")
    return groups
