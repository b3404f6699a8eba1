"""Reading `output=`, which chooses one output for each point, and picking those outputs from a table of all.

Text is a name, and a number is a position, as in `f["3"]` and `f[3]`. The two differ where the outputs are named 1, 2,
3 and so on. There a table's column of numbers is refused, as it most likely holds names that were read as numbers.
"""

import itertools
import numbers
import sys
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from reluc_runtime.base.arguments import is_tensor, real
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.labels import library_of, require_same_rows
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array

UNKNOWN = -1
ONE_ENTRY = (str, int, np.integer)
TABLE_LIBRARIES = ("pandas", "polars", "pyarrow")


class Chooser:
    """Turns a user's choices into positions among `size` outputs, which may have `names`."""

    def __init__(self, names: Sequence[str] | None, size: int) -> None:
        self._names = list(names or default_names("y", size))
        self._position = {name: i for i, name in enumerate(self._names)}
        # For each position, whether its number is also the name of another output.
        self._is_doubtful = np.array([self._position.get(str(i), i) != i for i in range(size)])
        self._has_doubts = bool(self._is_doubtful.any())
        self._must_warn = self._has_doubts

    def positions(self, output: object, count: int, X: object = None) -> Array:
        """A position for each of `count` points. `X` is those points as the user gave them.

        >>> Chooser(["low", "high"], 2).positions(["high", 0, "low"], 3)
        array([1, 0, 0])
        """
        if isinstance(output, ONE_ENTRY):
            return np.array([self.position(output)]).repeat(count)
        entries = _as_entries(output)
        if entries.ndim == 0:
            return np.array([self.position(entries.item())]).repeat(count)
        if entries.shape != (count,):
            raise Error(
                f"output must be one name or position, or have one for each of the {count} points; "
                f"got shape {entries.shape}"
            )
        is_column = library_of(output) in TABLE_LIBRARIES
        if is_column:
            columns = X.values() if isinstance(X, Mapping) else [X]
            require_same_rows([*columns, output])
        positions, numbered = self._read(entries)
        if is_column and self._has_doubts and len(numbered):
            raise Error(
                f"output is a column of numbers, which could be names or positions: {self._doubt(numbered)}. "
                "For names, cast the column to text; for positions, pass column.to_numpy()"
            )
        if self._must_warn:
            self._warn_if_doubtful(numbered)
        return positions

    def position(self, entry: object) -> int:
        """The position of one output."""
        position = self._position_or_unknown(entry)
        if position == UNKNOWN:
            raise self._fault("output", entry)
        if self._must_warn and not isinstance(entry, str):
            self._warn_if_doubtful(np.array([position]))
        return position

    def _read(self, entries: Array) -> tuple[Array, Array]:
        """The positions of all the entries, and those of the entries that are numbers."""
        count = len(entries)
        if entries.dtype.kind in "iuf":
            self._require_positions(entries)
            positions = np.ascontiguousarray(entries, np.int64)
            return positions, positions
        items = entries.tolist()
        if all(issubclass(kind, str) for kind in set(map(type, items))):
            positions = np.fromiter(map(self._position.get, items, itertools.repeat(UNKNOWN)), np.int64, count)
            is_number = np.zeros(count, bool)
        else:
            positions = np.fromiter(map(self._position_or_unknown, items), np.int64, count)
            is_number = np.array([not isinstance(item, str) for item in items])
        self._refuse_first(entries, positions == UNKNOWN)
        return positions, positions[is_number]

    def _require_positions(self, entries: Array) -> None:
        size = len(self._names)
        if entries.dtype.kind == "f":
            self._refuse_first(entries, entries != np.floor(entries))
        if len(entries) and (entries.min().item() < 0 or entries.max().item() >= size):
            self._refuse_first(entries, (entries < 0) | (entries >= size))

    def _position_or_unknown(self, entry: object) -> int:
        if isinstance(entry, str):
            return self._position.get(entry, UNKNOWN)
        if type(entry) is int:
            return entry if 0 <= entry < len(self._names) else UNKNOWN
        if is_tensor(entry) and entry.dim() == 0:
            return self._position_or_unknown(entry.item())
        whole = _whole(entry)
        return UNKNOWN if whole is None else self._position_or_unknown(whole)

    def _refuse_first(self, entries: Array, is_wrong: Array) -> None:
        if is_wrong.any():
            i = int(is_wrong.argmax())
            raise self._fault(f"output[{i}]", entries.item(i))

    def _fault(self, label: str, entry: object) -> Error:
        if isinstance(entry, str):
            return Error(f"{label} is {show(str(entry))}, but no output has that name; they are {show(self._names)}")
        whole = _whole(entry)
        if whole is None:
            return Error(f"{label} is {show(entry)}, which is neither an output's name nor a whole number")
        hint = f"; for the output named {whole}, pass the text '{whole}'" if str(whole) in self._position else ""
        return Error(f"{label} is {whole}, but positions run from 0 to {len(self._names) - 1}{hint}")

    def _warn_if_doubtful(self, numbered: Array) -> None:
        """Only once. A 0 that is no output's name shows that positions are meant."""
        if not self._is_doubtful[numbered].any() or (not numbered.all() and "0" not in self._position):
            return
        warnings.warn(
            f"the numbers in output= are positions, counted from 0: {self._doubt(numbered)}. Pass text to go by name",
            stacklevel=_levels_to_user(),
        )
        self._must_warn = False

    def _doubt(self, numbered: Array) -> str:
        doubtful = numbered[self._is_doubtful[numbered]]
        example = doubtful[0] if len(doubtful) else self._is_doubtful.argmax()
        return f"position {example} is the output named {show(self._names[example])}, not '{example}'"


def _levels_to_user() -> int:
    """The `stacklevel` of the first caller outside reluc, for a warning from the function that asks."""
    level = 1
    while sys._getframe(level).f_globals.get("__name__", "").startswith(("reluc_runtime.", "reluc_models.")):
        level += 1
    return level


def _whole(entry: object) -> int | None:
    """The whole number that an entry is, if it is one. A boolean is not."""
    if isinstance(entry, bool) or not isinstance(entry, numbers.Real):
        return None
    if isinstance(entry, numbers.Integral):
        return int(entry)
    return int(float(entry)) if float(entry).is_integer() else None


def _as_entries(output: object) -> Array:
    """An array in which each entry keeps its kind. numpy would make 1 of `True` beside 2, and "2" of 2 beside "a"."""
    if is_tensor(output):
        return real(output, "output")
    if isinstance(output, np.ma.MaskedArray):
        output = output.tolist()  # What is masked becomes None.
    if isinstance(output, list | tuple) and set(map(type, output)) not in ({int}, {float}, {np.int64}):
        return np.fromiter(output, object, len(output))
    entries = np.asarray(output)
    return entries.astype(str) if entries.dtype.kind in "mM" else entries  # Or a time would pass for its count.


def picked(results: Array, positions: Array) -> Array:
    """From (n, outputs, ...) results, each point's own output, as (n, ...)."""
    return results[np.arange(len(results)), positions]
