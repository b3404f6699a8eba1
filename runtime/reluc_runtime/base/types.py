"""The names of the types that pass between the parts, and between reluc and its users."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
PathLike: TypeAlias = str | os.PathLike[str]
Precision: TypeAlias = Literal["float32", "float64"]
Names: TypeAlias = tuple[str, ...] | None

# `int | MaybeNone` is a result that is None only where the user knows it to be, so that reading it needs no check.
MaybeNone: TypeAlias = Any


class HasArray(Protocol):
    """A numpy array, a data frame, or anything else that numpy can convert."""

    def __array__(self) -> Array: ...


class TorchTensor(Protocol):
    """A torch tensor, told by its methods, so that checking a user's types needs no torch."""

    def is_floating_point(self) -> bool: ...

    def element_size(self) -> int: ...


class TorchType(Protocol):
    """`torch.float32` or `torch.float64`."""

    @property
    def is_floating_point(self) -> bool: ...


SameTensor = TypeVar("SameTensor", bound=TorchTensor)

# Numbers as users give them. Unlike numpy's ArrayLike, this leaves out text.
_Vector: TypeAlias = float | HasArray | Sequence[float | HasArray]
Numbers: TypeAlias = _Vector | Sequence[_Vector | Sequence[_Vector]]
# Points may also have named columns: a frame, an Arrow table, or a dict of numbers or of columns.
Points: TypeAlias = Numbers | Mapping[str, _Vector]
# Which output to give at each point: a position or a name for each, or one for all.
Choices: TypeAlias = int | np.integer | str | HasArray | TorchTensor | Sequence[int | np.integer | str]
PrecisionLike: TypeAlias = Precision | type[float] | type[np.floating] | np.dtype | TorchType
