"""The errors that users see, and the words in them."""

import reprlib
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple, SupportsFloat, SupportsIndex, TypeVar

Option = TypeVar("Option", bound=str)


class Refusal(NamedTuple):
    """Which of a call's points was refused, for a caller that knows the point by another name."""

    point: int
    words: str  # All of the message that follows the point's name.


class Error(ValueError):
    """Anything that a user can cause. The message is one line and names the cause.

    >>> reluc.max_affine([[1, 2]], [1, 2])
    Traceback (most recent call last):
    reluc.Error: A has 1 pieces, so b must have shape (1,); got shape (2,)
    """

    __module__ = "reluc"

    refusal: Refusal | None = None


class CheckFailed(Error):
    """A network or a file does not match its envelope closely enough.

    >>> report = reluc.export(reluc.parse("max(x, 0)"), "f.onnx")
    >>> reluc.check(reluc.parse("max(x, 1)"), "f.onnx")
    Traceback (most recent call last):
    reluc.CheckFailed: the model is off by ...
    """

    __module__ = "reluc"


def point_error(point: SupportsIndex, words: str) -> Error:
    """An error about one point.

    >>> print(point_error(3, " is too far out"))
    point 3 is too far out
    """
    error = Error(f"point {point}{words}")
    error.refusal = Refusal(int(point), words)
    return error


def ensure(holds: object, invariant: str) -> None:
    """Check one of reluc's own invariants. No input can break one, so a failure is not an `Error`."""
    if not holds:
        raise AssertionError(f"broken invariant: {invariant}")


_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlist = _short.maxtuple = 8


def show(value: object) -> str:
    """A user's value, quoted and cut to fit in a message."""
    return _short.repr(value)


def show_point(point: Iterable[SupportsFloat]) -> str:
    """A point's first coordinates."""
    words = [f"{float(value):.6g}" for value in islice(point, 9)]
    if len(words) > 8:
        words[8] = "..."
    return f"[{', '.join(words)}]"


def one_line(cause: object) -> str:
    """Another library's message, cut to fit in one of ours."""
    return " ".join(str(cause).split())[:300]


def choose(name: str, value: object, options: Collection[Option]) -> Option:
    """The option that a user's value is."""
    for option in options:
        if isinstance(value, str) and value == option:
            return option
    raise Error(f"{name} must be one of {', '.join(options)}; got {show(value)}")
