"""What the stages ask of an array library, and what they are asked for."""

from typing import Any, NamedTuple, Protocol

from reluc_runtime.base.types import Array


class Ops(Protocol):
    """What differs between array libraries. Their arrays all have `+ - * / ==` and `reshape`."""

    def constant(self, array: Array) -> Any:
        """One of the plan's arrays: floats in the working type, integers as int64."""

    def apply(self, name: str, *args: Any, **options: Any) -> Any:
        """The function of this name in the array API standard."""

    def product(self, weights: Any, values: Any) -> Any:
        """One of the plan's sparse matrices, times a two-dimensional array."""

    def table(self, X: Any, weights: Array) -> Any:
        """`(X, 1) @ weights`."""

    def broadcast(self, constant: Array, X: Any) -> Any:
        """A constant of shape [rows, 1, ...], repeated along its second axis for each point."""


class Want(NamedTuple):
    winner: bool = False
    gradient: bool = False


class Result(NamedTuple):
    """For the head, `winner` is the winning row of its A."""

    value: Any
    winner: Any = None
    gradient: Any = None
