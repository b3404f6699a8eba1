"""Formulas as text, for the stages that print. What is long is abridged, at a cost that follows what is shown."""

from collections.abc import Callable, Sequence

import numpy as np

from reluc_runtime.base.types import Array, Names

MOST_LINES = 40
MOST_TERMS = 8


def default_names(letter: str, count: int) -> list[str]:
    """The names of inputs or outputs that have none: x for one, and x0, x1, ... for several."""
    return [letter] if count == 1 else [f"{letter}{i}" for i in range(count)]


def input_labels(names: Names, count: int) -> list[str]:
    """The inputs' names as they stand in a formula: in quotes, unless they are plain words."""
    return [name if name.isidentifier() else repr(name) for name in names or default_names("x", count)]


def abridged(count: int, show: Callable[[int], str], most: int) -> list[str]:
    """`show(i)` for each i below `count`; past `most` of them, only the first and the last few."""
    if count <= most:
        return [show(i) for i in range(count)]
    first = [show(i) for i in range(most // 2)]
    last = [show(i) for i in range(count - most // 4, count)]
    return [*first, f"... {count - len(first) - len(last):,} more ...", *last]


def listing(count: int, line: Callable[[int], str]) -> str:
    """So many lines of text."""
    return "\n".join(abridged(count, line, MOST_LINES))


def call_text(function: str, count: int, argument: Callable[[int], str]) -> str:
    """Such as `max(v0, v1)`."""
    return f"{function}({', '.join(abridged(count, argument, MOST_TERMS))})"


def max_text(tau: float, count: int, member: Callable[[int], str]) -> str:
    """A max, or with tau > 0 a log-sum-exp."""
    return call_text(f"logsumexp[tau={tau:g}]" if tau else "max", count, member)


def sum_text(constant: float, coefficients: Array, names: Sequence[str]) -> str:
    """A constant plus multiples of names.

    >>> sum_text(1.0, np.array([-1, 0, 2.5]), ["x", "y", "z"])
    '1 - x + 2.5*z'
    """
    present = np.flatnonzero(coefficients)

    def term(i: int) -> str:
        coefficient = coefficients[present[i]]
        sign = "-" if coefficient < 0 else "+"
        factor = "" if abs(coefficient) == 1 else f"{abs(coefficient):g}*"
        return f"{sign} {factor}{names[present[i]]}"

    terms = " ".join(abridged(len(present), term, MOST_TERMS))
    if constant or not terms:
        return f"{constant + 0.0:g} {terms}".rstrip()  # Adding 0.0 turns -0.0 into 0.0.
    return terms[2:] if terms.startswith("+") else f"-{terms[2:]}"


def output_mark(outputs: Array, value: int) -> str:
    """Such as `  -> output 0`, if the value is among the outputs."""
    places = np.flatnonzero(outputs == value)
    if not len(places):
        return ""
    return "  -> output " + ", ".join(abridged(len(places), lambda i: str(places[i]), MOST_TERMS))
