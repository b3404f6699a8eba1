"""Sorting names, and finding them as users type them."""

import re
from collections.abc import Iterable, Sequence

from reluc_runtime.base.errors import Error, show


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
