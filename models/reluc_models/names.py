"""Sorting names, finding them as users type them, and printing them safely."""

import re
from collections.abc import Iterable, Sequence

from reluc_runtime.base.errors import Error, show

PADDED_DIGITS = 20  # Numbers of one length sort as text does. Every 64-bit index fits in this one.


def natural_order(names: Iterable[str]) -> list[str]:
    """Names sorted so that x2 comes before x10."""

    def key(name: str) -> tuple[str, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(PADDED_DIGITS), name)
        return padded, name  # The name itself decides between x1 and x01.

    return sorted(names, key=key)


def find(names: Sequence[str], wanted: str) -> int | None:
    """The position of a name: as written if it is there, else in any letter case and spacing.

    >>> find(["x", "Water  level"], "water level")
    1
    """
    if wanted in names:
        return names.index(wanted)
    words = wanted.casefold().split()
    alike = [i for i, name in enumerate(names) if name.casefold().split() == words]
    if len(alike) > 1:
        raise Error(f"the names {show([names[i] for i in alike])} all match {show(wanted)}; rename all but one")
    return alike[0] if alike else None


def positions(names: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    """Where some names are, each once. An entry of `wanted` is a name, or several with commas between them.

    >>> positions(["a", "b", "(2, 1)"], ["(2, 1)", "b,a", "a"])
    [2, 1, 0]
    """
    found = []
    for entry in wanted or []:
        is_one_name = find(names, entry) is not None
        for name in [entry] if is_one_name else entry.split(","):
            position = find(names, name)
            if position is None:
                raise Error(f"there is no {show(name)} among {show(list(names))}")
            found.append(position)
    return list(dict.fromkeys(found))


def printable(text: str) -> str:
    """Text in which a name from a user's file cannot act on the terminal: control characters are spelled out."""
    return "".join(character if _is_harmless(character) else repr(character).strip("'") for character in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character == "\n"
