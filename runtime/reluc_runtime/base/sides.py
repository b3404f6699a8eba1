"""The ways in which users write the sides of a box.

| written                              | read as                                                          |
|--------------------------------------|------------------------------------------------------------------|
| `(0, 1)`, `([0, 2], [1, 3])`         | (lo, hi), each one number or one for each input                  |
| `(frame.min(), frame.max())`         | (lo, hi), matched by name                                        |
| `[(0, 1), (2, 3), (4, None)]`        | a range for each input, as in scipy                              |
| `{"level": (0, 1)}`                  | a range for each input that is named; the others are open        |
| `[(0, 1), (2, 3)]` for two inputs    | refused, as it could be the first or the third                   |
| `((0, 1), (0, 1))` for two inputs    | refused too, as the first would be a single point                |
| `(H, h)`, a polytope                 | refused: a table is never read as a side                         |
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np

from reluc_runtime.base.arguments import real
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.labels import by_name, column, labels_of
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array

OPEN = (-np.inf, np.inf)


def read_sides(domain: object, inputs: int, names: Sequence[str] | None) -> tuple[Array, Array]:
    """The lo and the hi of each input."""
    ranges = _named_ranges(domain, names or default_names("x", inputs))
    if ranges is not None:
        return _sides_of(ranges, domain)
    parts = _parts(domain)
    if len(parts) == 2 and _is_table(parts[0]):
        raise _polytope()
    if len(parts) == inputs != 2:
        return _sides_of(parts, domain)
    if len(parts) != 2:
        raise _unreadable(domain, inputs)
    if inputs == 2 and _may_be_two_ranges(domain, parts):
        raise _ambiguous(domain)

    sides = [far if part is None else by_name(part, names, inputs) for part, far in zip(parts, OPEN)]
    try:
        lo, hi = (np.broadcast_to(real(side, "domain"), inputs).astype(np.float64) for side in sides)
    except ValueError:
        raise _unreadable(domain, inputs) from None
    return lo, hi


def _is_table(value: object) -> bool:
    """Whether it has rows, as the H of a polytope does and a side of a box does not."""
    if isinstance(value, list | tuple):
        return any(isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 for row in value)
    return getattr(value, "ndim", 0) == 2


def _may_be_two_ranges(domain: object, parts: list[object]) -> bool:
    """Whether two parts look like scipy's bounds. A tuple of lists or of arrays always means (lo, hi)."""
    pairs = [part for part in parts if (type(part) is tuple or type(part) is list) and len(part) == 2]
    if len(pairs) != 2 or (isinstance(domain, tuple) and list in map(type, pairs)):
        return False
    if isinstance(domain, list) and all(type(pair) is tuple for pair in pairs):
        return True
    # As corners, ((0, 1), (0, 1)) would be a single point, and ((0, None), (2, 3)) would be unreadable.
    lo, hi = _sides_of(parts, domain)
    is_repeated = lo[0] == lo[1] < hi[0] == hi[1]
    return bool(is_repeated) or any(end is None for pair in pairs for end in pair)


def _named_ranges(domain: object, names: Sequence[str]) -> list[object] | None:
    """The range of each input, if the domain is a dict, or a frame with the inputs as columns."""
    labels = labels_of(domain)
    if labels is None or (not isinstance(domain, Mapping) and set(labels).isdisjoint(names)):
        return None
    present = set(labels)
    if not present.issuperset(names) and not present.issubset(names):  # A misspelt name would leave its input open.
        unknown = next(label for label in labels if label not in names)
        raise Error(f"the domain names {show(unknown)}, which is not among the inputs {show(list(names))}")
    return [column(domain, name) if name in present else OPEN for name in names]


def _parts(value: object) -> list[object]:
    """The items of a sequence; none for anything else."""
    try:
        return [] if isinstance(value, str) else list(cast(Iterable[object], value))
    except TypeError:
        return []


def _sides_of(ranges: list[object], domain: object) -> tuple[Array, Array]:
    pairs = [_parts(pair) for pair in ranges]
    if any(len(pair) != 2 for pair in pairs):
        raise _unreadable(domain, len(ranges))
    ends = real([[far if end is None else end for end, far in zip(pair, OPEN)] for pair in pairs], "domain")
    if ends.ndim != 2:
        raise _unreadable(domain, len(ranges))
    return ends[:, 0].astype(np.float64), ends[:, 1].astype(np.float64)


def _unreadable(domain: object, inputs: int) -> Error:
    return Error(
        f'domain must be "simplex" or (lo, hi), each a number or {inputs} numbers, or a range for each input; '
        f"got {show(domain)}"
    )


def _polytope() -> Error:
    return Error(
        'domain must be "simplex" or a box, but its first part is a table, like the H of a polytope (H, h), which only '
        "approximate takes. Give a box around it as (lo, hi), each a number or a flat list; what holds on the box "
        "holds on the polytope"
    )


def _ambiguous(domain: object) -> Error:
    lo, hi = _sides_of(_parts(domain), domain)
    first, second = np.column_stack([lo, hi]).tolist()
    return Error(
        f"the domain {show(domain)} can be read in two ways: write {(lo.tolist(), hi.tolist())} if each pair is one "
        f"input's range, or {(first, second)} if the pairs are the corners lo and hi"
    )
