"""A policy's actions, which are looked up by the winners of one point or of many."""

from collections.abc import Sequence
from typing import SupportsIndex, overload

import numpy as np

from reluc_runtime.base.arguments import real
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array, HasArray, MaybeNone, TorchTensor

NO_WINNER = -1  # Of a value that is NaN.


class _ByWinner:
    """For a tuple or a list. An array or tensor of winners gives an array of actions, and the winner -1 gives None."""

    __slots__ = ()

    @overload
    def __getitem__(self, winners: HasArray | TorchTensor | Sequence[int]) -> Array: ...
    @overload
    def __getitem__(self, winners: SupportsIndex) -> str | MaybeNone: ...
    @overload
    def __getitem__(self, winners: slice) -> Sequence[str]: ...
    def __getitem__(self, winners: object) -> object:
        plain = super().__getitem__  # type: ignore[misc]
        if isinstance(winners, slice):
            return plain(winners)
        if isinstance(winners, int | np.integer):
            return None if winners == NO_WINNER else plain(winners)
        numbers = real(winners, "winners")
        if numbers.size and numbers.dtype.kind not in "iu":
            raise Error(f"actions are looked up by whole numbers, as `winner` gives them; got {numbers.dtype}")
        with_none_last = np.array([*plain(slice(None)), None], object)
        if numbers.size and not NO_WINNER <= numbers.min() <= numbers.max() < len(with_none_last) - 1:
            raise Error(f"winners must be from -1 to {len(with_none_last) - 2}; are they another policy's?")
        return with_none_last[numbers.astype(np.intp)]


class Actions(_ByWinner, tuple[str, ...]):  # type: ignore[misc]
    """An envelope's actions.

    >>> Actions(["wait", "go"])[np.array([1, -1, 0])]
    array(['go', None, 'wait'], dtype=object)
    """

    __slots__ = ()


class ActionList(_ByWinner, list[str]):  # type: ignore[misc]
    """A loaded model's actions."""

    __slots__ = ()
