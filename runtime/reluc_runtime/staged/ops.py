"""What the stages ask of an array library, and what they are asked for."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from scipy import sparse

from reluc_runtime.base.types import Array, MaybeNone


class Arithmetic(Protocol):
    """What the arrays of every library can do by themselves."""

    def __add__(self, other: Self, /) -> Self: ...

    def __sub__(self, other: Self, /) -> Self: ...

    def __mul__(self, other: Self, /) -> Self: ...

    def __truediv__(self, other: Self, /) -> Self: ...

    def __matmul__(self, other: Self, /) -> Self: ...

    def reshape(self, shape: tuple[int, ...], /) -> Self: ...


T = TypeVar("T", bound=Arithmetic)  # A numpy array, a torch tensor, or a tensor of an ONNX graph.


class Ops(Protocol[T]):
    """What differs between array libraries. A method with no docstring means what it does in numpy.

    An argument of type `Array` or `csr_array` is a constant of the plan. An Ops converts it once, and knows it again
    by its `id`. So it must be an array that the caller keeps, and never a temporary one.
    """

    def constant(self, array: Array) -> T:
        """The array in this library. Floats take the working type, and integers keep theirs."""

    def for_each_point(self, constant: Array, X: T) -> T:
        """A constant of shape [rows, 1, ...], repeated to [rows, n, ...] for the n points X."""

    def table(self, X: T, weights: Array) -> T:
        """`(1, X) @ weights`: the value of each piece at each point, as [n, pieces] or as [groups, n, pieces]."""

    def largest_piece(self, X: T, weights: Array) -> T:
        """The max of that table along its last axis, which it keeps."""

    def product(self, weights: sparse.csr_array, values: T) -> T:
        """`weights @ values`, for values with two axes."""

    def take(self, values: T, rows: T) -> T:
        """`values[rows]`."""

    def concat(self, parts: Sequence[T]) -> T:
        """The parts, joined along their first axis."""

    def transpose(self, values: T, axes: tuple[int, ...]) -> T: ...

    def max(self, values: T, axis: int, keepdims: bool = False) -> T: ...

    def min(self, values: T, axis: int) -> T: ...

    def sum(self, values: T, axis: int, keepdims: bool = False) -> T: ...

    def max_and_position(self, values: T, axis: int, length: int) -> tuple[T, T]:
        """The max along an axis of this length, and where it first is. Both keep the axis."""

    def argmin(self, values: T, axis: int, length: int) -> T:
        """It keeps the axis, which has this length."""

    def at_least(self, values: T, floor: Array) -> T:
        """`maximum(values, floor)`."""

    def minimum(self, left: T, right: T) -> T: ...

    def exp(self, values: T) -> T: ...

    def log(self, values: T) -> T: ...

    def equal(self, left: T, right: T) -> T: ...

    def where(self, condition: T, if_true: T, if_false: T) -> T: ...


class Want(NamedTuple):
    """What to compute besides the values. With both, the gradient at a tie is that of the winning piece."""

    winner: bool = False
    gradient: bool = False

    @property
    def only_values(self) -> bool:
        return not (self.winner or self.gradient)


# What a call can ask for.
VALUE = Want()
WINNER = Want(winner=True)
GRADIENT = Want(gradient=True)


class Result(NamedTuple, Generic[T]):
    """A plan's outputs at n points, or its head's groups. A field that was not computed is None.

    A head of maxima gives as `winner` the winning row of its A, and no gradient, since that row is the gradient.
    A head of log-sum-exps gives a gradient and no winner. A head with no groups gives nothing at all.
    """

    value: T | MaybeNone  # [outputs or groups, n]
    winner: T | MaybeNone = None  # [outputs or groups, n]
    gradient: T | MaybeNone = None  # [outputs or groups, n, inputs]
