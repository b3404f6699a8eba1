"""The errors that users see."""

import reprlib
from collections.abc import Collection
from typing import Any


class Error(ValueError):
    """Anything that a user can cause. The message is one line and names the cause."""

    __module__ = "reluc"


class CheckFailed(Error):
    """A network or a file does not match its envelope closely enough."""

    __module__ = "reluc"


_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlist = _short.maxtuple = 8


def show(value: Any) -> str:
    """A user's value, quoted and cut to fit in a message."""
    return _short.repr(value)


def show_point(point: Any) -> str:
    return "[" + ", ".join([f"{value:.6g}" for value in point[:8]] + ["..."] * (len(point) > 8)) + "]"


def one_line(cause: object) -> str:
    """Another library's message, cut to fit in one of ours."""
    return " ".join(str(cause).split())[:300]


def choose(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value` if it is one of the options."""
    if not isinstance(value, str) or value not in options:
        raise Error(f"{name} must be one of {', '.join(options)}; got {show(value)}")
    return value
