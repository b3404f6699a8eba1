"""Names of inputs, outputs and columns."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from reluc_runtime.base.errors import Error, show

Names = tuple[str, ...] | None


def default_names(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{i}" for i in range(count)]


def checked_names(names: Any, count: int, role: str) -> Names:
    if names is None:
        return None
    names = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if len(names) != count or not all(isinstance(name, str) for name in names) or len(set(names)) != count:
        raise Error(f"expected {count} different {role} names; got {show(names)}")
    return names


def natural_order(names: Iterable[str]) -> list[str]:
    """Names sorted so that x2 comes before x10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def find(names: Sequence[str], wanted: str) -> int | None:
    """The position of a name: as written if it is there, else in any letter case and spacing."""
    if wanted in names:
        return names.index(wanted)
    loose = [i for i, name in enumerate(names) if name.casefold().split() == wanted.casefold().split()]
    if len(loose) > 1:
        raise Error(f"the names {show([names[i] for i in loose])} all match {show(wanted)}; rename all but one")
    return loose[0] if loose else None


def positions(names: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    """Where some names are. Each entry of `wanted` is a name, or several with commas between them."""
    found = []
    for entry in wanted or []:
        for name in [entry] if find(names, entry) is not None else entry.split(","):
            if (position := find(names, name)) is None:
                raise Error(f"there is no {show(name)} among {show(list(names))}")
            found.append(position)
    return list(dict.fromkeys(found))
