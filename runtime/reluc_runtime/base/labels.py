"""Matching by name: the columns of frames, tables and dicts, and one list of names against another.

pandas, polars, Arrow, numpy's records and dicts all give a column as `X[name]`. They differ only in where they list
their names. So none of those libraries is imported.
"""

import numbers
import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import numpy as np

from reluc_runtime.base.arguments import is_tensor, real
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array

if TYPE_CHECKING:
    import torch

Given = TypeVar("Given")

PLAIN_TYPES = frozenset({float, int, np.float64, list, tuple})


class _Columns(Protocol):
    def __getitem__(self, label: Hashable, /) -> object: ...


def labels_of(value: object) -> list[Hashable] | None:
    """The labels of a table's columns, or of one row's entries; None if it has none, or only pandas' row of integers.

    >>> labels_of({"level": 1, "inflow": 2}), labels_of([1, 2])
    (['level', 'inflow'], None)
    """
    if type(value) in PLAIN_TYPES or is_tensor(value):
        return None
    if isinstance(value, np.ndarray | np.void):
        return list(value.dtype.names) if value.dtype.names else None
    if isinstance(value, Mapping):
        return list(value)
    # Arrow, pandas, polars and named tuples. The type is asked, as a pandas object also has its labels as attributes.
    for attribute in ("column_names", "keys", "columns", "_fields"):
        if hasattr(type(value), attribute):
            found = getattr(value, attribute)
            labels = list(found() if callable(found) else found)
            return None if all(isinstance(label, numbers.Integral) for label in labels) else labels
    return None


def column_names(table: object) -> list[str]:
    """The labels of a table's columns if all of them are text, and otherwise none."""
    labels = labels_of(table) or []
    names = [label for label in labels if isinstance(label, str)]
    return names if len(names) == len(labels) else []


def column(value: object, label: Hashable) -> object:
    """The column or the entry with one of `labels_of(value)`."""
    if isinstance(value, tuple):
        return getattr(value, str(label))
    try:
        return cast(_Columns, value)[label]
    except TypeError:
        raise Error(f"cannot take the column {show(label)} from a {type(value).__name__}; collect it first") from None


def by_name(X: object, names: Sequence[str] | None, inputs: int) -> object:
    """Labelled points as an array, with a column for each input in turn. Other points come back as they are.

    Extra columns are ignored. A function without `names` takes x0, x1, ... if all are there, and else all in order.

    >>> by_name({"inflow": 2, "day": "Monday", "level": 1}, ["level", "inflow"], 2)
    array([1, 2])
    """
    if isinstance(X, list) or type(X) is tuple:
        are_rows_labelled = len(X) and type(X[0]) not in PLAIN_TYPES and labels_of(X[0])
        return [by_name(row, names, inputs) for row in X] if are_rows_labelled else X
    X = _unnested(X)
    labels = labels_of(X)
    if labels is None:
        return X
    wanted = names or default_names("x", inputs)
    present = set(labels)
    if isinstance(X, tuple) and present.isdisjoint(wanted):  # A named tuple is a tuple first.
        return X
    if names or present.issuperset(wanted):
        require_each_once(wanted, labels)
        return joined(X, wanted)
    if isinstance(X, Mapping) and not all(isinstance(label, str) for label in labels):
        raise Error(f"a dict's keys must be the names of inputs, {show(wanted)}; got {show(labels)}")
    return joined(X, labels) if labels and len(present) == len(labels) else X


def _unnested(X: object) -> object:
    """A polars column of structs as a frame. numpy would make it a matrix, and drop the names of its fields."""
    polars = sys.modules.get("polars")
    if polars and isinstance(X, polars.Series) and X.dtype == polars.Struct:
        return X.struct.unnest()
    return X


def require_each_once(wanted: Sequence[str], labels: Sequence[Hashable]) -> None:
    counts = Counter(labels)
    for name in wanted:
        if counts[name] > 1:
            raise Error(f"{counts[name]} columns are named {show(name)}; keep one")
        if not counts[name]:
            raise Error(
                f"no column is named {show(name)}: the inputs are {show(list(wanted))}, and the columns are "
                f"{show(labels)}. Rename them, or pass a plain array to go by position"
            )


def joined(X: object, labels: Sequence[Hashable]) -> "Array | torch.Tensor":
    """Some columns side by side. A single number among them stands for a whole column; all numbers make one point."""
    given = [column(X, label) for label in labels]
    if isinstance(X, Mapping):
        require_same_rows(given)
    columns = [
        values if is_tensor(values) else real(values, f"column {show(label)}") for label, values in zip(labels, given)
    ]
    shapes = {tuple(values.shape) for values in columns} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise Error(f"the columns must be numbers, or vectors of one length; got the shapes {show(sorted(shapes))}")
    tensor = next((values for values in given if is_tensor(values)), None)
    if tensor is None:
        return np.stack(np.broadcast_arrays(*columns), axis=-1)
    torch = sys.modules["torch"]
    tensors = [values if is_tensor(values) else torch.tensor(values, device=tensor.device) for values in columns]
    return torch.stack(torch.broadcast_tensors(*tensors), dim=-1)


def require_same_rows(columns: Sequence[object]) -> None:
    """pandas would pair its series by their index, and numpy by position. Those must agree."""
    pandas = sys.modules.get("pandas")
    indexes = [values.index for values in columns if pandas and isinstance(values, pandas.Series | pandas.DataFrame)]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise Error("the columns are series with different indexes; align them in a DataFrame, or pass plain arrays")


def library_of(value: object) -> str:
    """The package that a value's type comes from."""
    return type(value).__module__.partition(".")[0]


def places(wanted: Sequence[str] | None, given: Sequence[Hashable] | None) -> Array | None:
    """Where each wanted name is among the given ones, if those are the same names in another order; else None.

    >>> places(["a", "b", "c"], ["c", "a", "b"])
    array([1, 2, 0])
    """
    if not wanted or not given or len(wanted) != len(given) or tuple(wanted) == tuple(given):
        return None
    position = {name: i for i, name in enumerate(given)}
    return np.array([position[name] for name in wanted]) if position.keys() == set(wanted) else None


def refuse_partial_match(wanted: Sequence[str] | None, given: Sequence[Hashable] | None, advice: str) -> None:
    """Lists with some names in common, but not all, can be matched neither by name nor by position."""
    if wanted and given and set(wanted) != set(given) and not set(wanted).isdisjoint(given):
        raise Error(f"the names {show(list(given))} match only some of {show(list(wanted))}; {advice}")


def in_order_of(names: Sequence[str] | None, value: Given) -> Given | Array:
    """A user's number for each output, or matrix with a column for each, put in the order of the outputs' `names`.

    One with no label among them goes by position.
    """
    if not names:
        return value
    labels = labels_of(value)
    if labels is None or set(names).isdisjoint(labels):
        return value
    if len(names) == 1 and len(labels) > 1:  # One output is repeated for each of the values.
        return value
    refuse_partial_match(names, labels, "give a value for each output, or a plain array to go by position")
    require_each_once(names, labels)
    return real(joined(value, names), "the values")
