"""Choosing some outputs, as `f[key]` does."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array

OutputKey: TypeAlias = int | np.integer | str | slice | Sequence[int] | Sequence[str] | Array


def chosen_rows(key: Any, size: int, names: Sequence[str] | None) -> Array:
    """The positions that an `OutputKey` stands for, among `size` outputs that may have `names`."""
    if isinstance(key, str | list) and len(key) and all(isinstance(name, str) for name in key):
        position = {name: i for i, name in enumerate(names or default_names("y", size))}
        try:
            return np.array([position[name] for name in ([key] if isinstance(key, str) else key)])
        except KeyError as missing:
            raise Error(f"no output is named {missing}; the outputs are {show(list(position))}") from None
    try:
        # A range is indexed in constant time, which keeps a loop over the outputs linear.
        rows = np.array([range(size)[key]]) if type(key) is int else np.arange(size)[key].ravel()
    except (IndexError, TypeError, ValueError):
        raise Error(f"cannot take {show(key)} from an envelope with {size} outputs") from None
    if not len(rows):
        raise Error(f"{show(key)} selects no outputs")
    return rows
