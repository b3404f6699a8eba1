"""The envelope: a function of the inputs, and the operators that combine such functions.

This is the face that users see. Each operator says how to build its node, and `derive` does the rest.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias, Union, overload

import numpy as np
from scipy import sparse

from reluc_models import policy, smoothing
from reluc_models.budget import Budget, through_operation, with_outer_error
from reluc_models.expr import algebra, reference
from reluc_models.expr.algebra import MAX, MIN
from reluc_models.expr.nodes import Node, Unlinked, relink, the_input, unlink
from reluc_models.io.formula_writing import write_formula
from reluc_models.io.words import Combine
from reluc_models.ir.analysis import count_pieces, output_range
from reluc_models.ir.epigraph import Epigraph, epigraph, within
from reluc_models.ir.flatten import flatten, unflatten
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_models.ir.to_plan import to_plan
from reluc_models.metadata import (
    Metadata,
    Operation,
    Outputs,
    as_constant,
    checked_names,
    inherited,
    precision_name,
    precision_of,
)
from reluc_models.output_keys import OutputKey, chosen_rows
from reluc_models.pickles import accept_old_module_names
from reluc_models.readout import Readout, read_out, table_of
from reluc_models.records import Record
from reluc_models.thinning.ranges import ErrorLike
from reluc_models.thinning.thinner import Thinned, thin
from reluc_runtime.base.actions import Actions
from reluc_runtime.base.arguments import as_points, as_result, finite, is_tensor, positive, real
from reluc_runtime.base.box import Box, Domain
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.labels import by_name, in_order_of, places, refuse_partial_match
from reluc_runtime.base.optional import require
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import (
    Array,
    Choices,
    MaybeNone,
    Names,
    Numbers,
    PathLike,
    Points,
    Precision,
    PrecisionLike,
    SameTensor,
)
from reluc_runtime.evaluate import Runner, untraced
from reluc_runtime.plan import Plan

if TYPE_CHECKING:
    import networkx

    from reluc_models.trainable import Trainable

Operand: TypeAlias = Union["Envelope", Numbers]

NOT_A_PRODUCT = (
    "cannot multiply two functions of the input: the product is not piecewise linear. "
    "Make one factor a constant, or fit a model to the product"
)
NOT_A_QUOTIENT = "cannot divide by a function of the input: the quotient is not piecewise linear"

accept_old_module_names()


@dataclass(frozen=True, eq=False, repr=False)
class Envelope:
    """A function from `inputs` numbers to `size` numbers, built from affine maps, maxima and minima.

    Make one with `max_affine`, `inputs`, `parse` or `read`. Combine envelopes with `+`, `-`, `abs`, `A @ f`, a
    constant factor, `maximum`, `minimum` and `stack`. An operand with one output combines with one of any size.
    Operands whose outputs have the same names in another order are matched by name, unless you set that order
    yourself, by indexing or by stacking a list. Envelopes are immutable, and they pickle.

    Attributes:
        inputs: The length d of a point.
        error: How far it may be from the function that it stands for, or None if it is that function.
        record: How `fit` or `approximate` made it, or None.

    >>> x = reluc.inputs(2)
    >>> f = reluc.maximum(x[0], x[1], 1 - x[0])
    >>> f([[3, 1], [0, 0]])
    array([3., 1.])
    """

    node: Node
    inputs: int
    metadata: Metadata = Metadata()  # noqa: RUF009 (It is immutable.)
    error: Budget | MaybeNone = None
    record: Record | MaybeNone = None

    __array_ufunc__ = None  # So that `A @ x` reaches __rmatmul__.
    __pandas_priority__ = 5000  # Above a DataFrame's, so that `series + f` reaches __radd__.

    if not TYPE_CHECKING:  # Or a type checker would take `A @ x` for a product of two arrays.

        def __array__(self, dtype: object = None, copy: object = None) -> Array:
            """One opaque object, which is how scipy's `A @ x` knows to defer to __rmatmul__."""
            box = np.empty((), object)
            box[()] = self
            return box

    def __reduce__(self) -> tuple[Callable[..., "Envelope"], tuple[object, ...]]:
        fields = {"inputs": self.inputs, "error": self.error, "record": self.record, **self.metadata._asdict()}
        return _unpickle, (unlink(self.node), fields)

    def __repr__(self) -> str:
        return f"<Envelope: {self.inputs} inputs -> {self.size} outputs>"

    # What it is.

    @property
    def size(self) -> int:
        """The number of outputs."""
        return self.node.size

    @functools.cached_property
    def pieces(self) -> int:
        """How many affine functions its maxima and minima choose among; 1 for each output that is affine."""
        return count_pieces(self.program)

    @property
    def precision(self) -> Precision | None:
        """The type of its weights, or None while only Python numbers have gone into it."""
        return self.metadata.precision

    @property
    def dtype(self) -> np.dtype:
        """The numpy type of its weights."""
        return np.dtype(self.precision or "float64")

    @property
    def named_inputs(self) -> Names:
        """The names that its inputs were given, or None."""
        return self.metadata.named_inputs

    @property
    def named_outputs(self) -> Names:
        """The names that its outputs were given, or None."""
        return self.metadata.named_outputs

    @property
    def input_names(self) -> list[str]:
        """The inputs' names: as given, or else x0, x1 and so on."""
        return list(self.named_inputs or default_names("x", self.inputs))

    @property
    def output_names(self) -> list[str]:
        """The outputs' names: as given, or else y0, y1 and so on."""
        return list(self.named_outputs or default_names("y", self.size))

    @functools.cached_property
    def actions(self) -> Actions | MaybeNone:
        """In a policy, a tuple of each piece's action. Otherwise None.

        `f.actions[f.winner(X)]` gives the action at one point or at each of many, and None at a point with a NaN.
        """
        return None if self.metadata.actions is None else Actions(self.metadata.actions)

    @property
    def domain(self) -> Box | MaybeNone:
        """The box on which a part was pruned or exported, or None. The envelope refuses points outside it."""
        return self.metadata.domain

    @functools.cached_property
    def program(self) -> Program:
        """The envelope as numbered scalar values. Print it to read them."""
        return flatten(self.node, self.named_inputs)

    @functools.cached_property
    def plan(self) -> Plan:
        """What `f(X)` runs. Print it to read it."""
        return to_plan(simplify(self.program))

    @functools.cached_property
    @untraced
    def runner(self) -> Runner:
        """The plan's evaluators, which are made as they are needed."""
        return Runner(self.plan, self.dtype, self.named_inputs, self.domain, self.named_outputs)

    def named(self, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None) -> "Envelope":
        """The same function with names for its `inputs`, its `outputs` or both. Each is a list of distinct names.

        >>> reluc.inputs(2).max().named(["left", "right"], ["best"]).input_names
        ['left', 'right']
        """
        metadata = self.metadata._replace(
            named_inputs=checked_names(inputs, self.inputs, "input") or self.named_inputs,
            named_outputs=checked_names(outputs, self.size, "output") or self.named_outputs,
            is_arranged=self.metadata.is_arranged and outputs is None,
        )
        return replace(self, metadata=metadata)

    def astype(self, dtype: PrecisionLike) -> "Envelope":
        """The same envelope with its weights rounded to `dtype`: "float32" or "float64".

        >>> reluc.parse("max(x, 0.1)").astype("float32")(np.float32([0]))
        np.float32(0.1)
        """
        precision = precision_name(dtype)
        metadata = self.metadata._replace(precision=precision)
        return replace(self, node=algebra.rounded(self.node, precision), metadata=metadata)

    # Its pieces.

    @property
    def slopes(self) -> Array:
        """The slopes of a max or a min, of shape (pieces, inputs), in the order of the pieces' `numbers`. Read-only.

        With several outputs, ask each: `f[i].slopes`. A max of mins, or a min of maxima, also has `groups`.

        >>> (1 - 2 * reluc.parse("max(x, y)")).slopes
        array([[-2.,  0.],
               [ 0., -2.]])
        """
        return self._readout.slopes

    @property
    def intercepts(self) -> Array:
        """The intercept of each row of `slopes`."""
        return self._readout.intercepts

    @property
    def numbers(self) -> Array:
        """The number that `winner` gives each row of `slopes`. Pruning keeps them.

        >>> reluc.parse("max(x - 9, -x, 2*x)").prune((-1, 1)).numbers
        array([1, 2])
        """
        return self._readout.numbers

    @property
    def combine(self) -> Combine:
        """Whether it is the "max" or the "min" of the rows of `slopes`, or of their `groups`."""
        return self._readout.combine

    @property
    def groups(self) -> Array | MaybeNone:
        """In a max of mins or a min of maxima, the group of each row of `slopes`, counting from 0. Otherwise None."""
        return self._readout.groups

    @functools.cached_property
    def _readout(self) -> Readout:
        return read_out(self.program, self.dtype)

    @property
    def action_names(self) -> list[str] | MaybeNone:
        """In a policy, its distinct actions, sorted: the columns of `action_values`. Otherwise None."""
        return None if self.metadata.actions is None else policy.action_names(self.metadata.actions)

    @overload
    def action_values(self, X: SameTensor, output: Choices | None = None) -> SameTensor: ...
    @overload
    def action_values(self, X: Points, output: Choices | None = None) -> Array: ...
    def action_values(self, X: object, output: Choices | None = None) -> object:
        """The best value among each action's pieces: the shape of `f(X)`, with a last axis for `action_names`.

        An action with no piece gets -inf in a max, and inf in a min. Pruning can make the value of an action worse
        where that action is not the best. `output` chooses one output for each point, as in `f(X, output=output)`.

        >>> policy = reluc.max_affine([[1], [-1], [2]], actions=["go", "wait", "go"])
        >>> policy.action_names, policy.action_values([3])
        (['go', 'wait'], array([ 6., -3.]))
        """
        best, columns = self._by_action
        if output is None:
            return columns.arranged(best.runner.value(X))
        return columns.of_chosen(best.runner, X, self.runner.positions(X, output))

    @functools.cached_property
    @untraced
    def _by_action(self) -> tuple["Envelope", policy.Columns]:
        if self.metadata.actions is None:
            raise Error("this envelope has no actions; give max_affine actions=, or if it joins policies, ask each")
        node, columns = policy.by_action(table_of(self.program), self.metadata.actions)
        metadata = Metadata(self.precision, self.named_inputs, domain=self.domain)
        return Envelope(node, self.inputs, metadata), columns

    # Evaluation.

    @overload
    def __call__(self, X: SameTensor, output: Choices | None = None) -> SameTensor: ...
    @overload
    def __call__(self, X: Points, output: Choices | None = None) -> Array: ...
    def __call__(self, X: object, output: Choices | None = None) -> object:
        """The values at the points `X`, of shape (n, inputs): (n,) for one output, and else (n, outputs).

        A single point, of shape (inputs,), gives the same without the n. A torch tensor gives a tensor on its own
        device, and autograd reaches it. The columns of a data frame, an Arrow table or a dict are matched to the
        inputs by name. A point outside the domain is refused.

        `output` chooses one output for each point, or one for all: text is a name, and a number is a position from 0.
        The result then has no axis for the outputs. A plain max or min costs only the pieces chosen.

        >>> reluc.parse("max(x, y)")([[1, 2], [5, 3]])
        array([2., 5.])
        >>> reluc.inputs(2).named(outputs=["left", "right"])([[1, 2], [5, 3]], output=["right", "left"])
        array([2., 5.])
        """
        return self.runner.value(X) if output is None else self.runner.chosen_value(X, output)

    @overload
    def winner(self, X: SameTensor, output: Choices | None = None) -> SameTensor: ...
    @overload
    def winner(self, X: Points, output: Choices | None = None) -> Array: ...
    def winner(self, X: object, output: Choices | None = None) -> object:
        """The number of the piece that gives each value of `f(X, output=output)`, in the same shape.

        Pieces count from 0 as they were written. A tie gives the lowest, and a point with a NaN gives -1.

        >>> reluc.parse("max(x, y)").winner([[1, 2], [5, 3]])
        array([1, 0])
        """
        return self.runner.winner(X, output)

    @overload
    def gradient(self, X: SameTensor, output: Choices | None = None) -> SameTensor: ...
    @overload
    def gradient(self, X: Points, output: Choices | None = None) -> Array: ...
    def gradient(self, X: object, output: Choices | None = None) -> object:
        """The gradient of each value of `f(X)`, along a last axis of length `inputs`. At a kink it is the winner's.

        `output` chooses one output for each point, as in `f(X, output=output)`.

        >>> reluc.parse("max(x, 3*y)").gradient([1, 2])
        array([0., 3.])
        """
        return self.runner.gradient(X, output)

    @overload
    def hessian(self, X: SameTensor) -> SameTensor: ...
    @overload
    def hessian(self, X: Points) -> Array: ...
    def hessian(self, X: object) -> object:
        """The second derivatives of each value of `f(X)`, along two last axes. They are 0 unless it is smoothed.

        >>> reluc.parse("abs(x)").smooth(tau=0.5).hessian([0])
        array([[2.]])
        """
        X = by_name(X, self.named_inputs, self.inputs)
        points, single = self._points_inside(X)
        dtype = self.runner.evaluator(points.dtype).dtype
        result = reference.hessian(self.node, points).astype(dtype, copy=False)
        if is_tensor(X):
            return as_result(require("torch", "a tensor").as_tensor(result, device=X.device), single)
        return as_result(result, single)

    def reference(self, X: Points) -> Array:
        """`f(X)` from the plain float64 interpreter, which everything else is tested against.

        >>> reluc.parse("max(x, y)").reference([[1, 2], [5, 3]])
        array([2., 5.])
        """
        points, single = self._points_inside(by_name(X, self.named_inputs, self.inputs))
        with np.errstate(invalid="ignore", over="ignore"):
            values = reference.reference(self.node, points)
        values[np.isnan(points).any(axis=1)] = np.nan
        return as_result(values, single)

    def _points_inside(self, X: object) -> tuple[Array, bool]:
        points, single = as_points(X, self.inputs)
        if self.domain:
            self.domain.require(points)
        return points, single

    def warm_up(self, domain: Domain = None) -> "Envelope":
        """Load the kernels now; with a bounded `domain` (lo, hi), build the cell index on it too. Returns itself.

        >>> f = reluc.parse("max(x, y, 0)").warm_up((-1, 1))
        """
        self.runner.warm_up(Box.of(domain, self.inputs, self.named_inputs))
        return self

    # Building.

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator["Envelope"]:
        return (self[i] for i in range(self.size))

    def __getitem__(self, key: OutputKey) -> "Envelope":
        """Some of the outputs, by position, slice, name, or a list of positions or names."""
        rows = chosen_rows(key, self.size, self.named_outputs)
        return derive(
            lambda node: algebra.select(node, rows), [self], Operation(Outputs.SELECTED, keeps_winners=True, rows=rows)
        )

    def _spread(self, size: int) -> "Envelope":
        """Itself, ready to combine with `size` values: a single output is repeated."""
        if size == self.size or size == 1:
            return self
        if self.size != 1:
            raise Error(f"cannot combine {self.size} values with {size}: sizes must be equal, or one of them 1")
        return self[np.zeros(size, np.int64)]

    def _ordered_as(self, names: Names) -> "Envelope":
        """Itself, with its outputs in the order of `names` if they have just those names."""
        rows = places(names, self.named_outputs)
        return self if rows is None else self[rows].named(outputs=names)

    def _as_inputs(self, names: Names) -> "Envelope":
        """Itself, with its outputs matched to the inputs of a function that it goes into."""
        by_position = "to compose by position, write g.of(list(h))"
        refuse_partial_match(names, self.named_outputs, f"{by_position}; or rename with .named")
        if self.metadata.is_arranged and places(names, self.named_outputs) is not None:
            raise Error(
                f"cannot compose: the outputs were put in the order {show(self.named_outputs)}, and matching them to "
                f"the inputs {show(names)} would undo that; {by_position}, or by name, g.of(h[g.input_names])"
            )
        return self._ordered_as(names)

    def _per_output(self, value: object) -> object:
        """A user's number for each output, matched by name if it has labels."""
        return in_order_of(self.metadata.named_outputs, value)

    def _scaled(self, factor: Array | float, precision: Precision | None) -> "Envelope":
        operands = [self._spread(_length(factor))]
        is_nonzero = factor != 0 if isinstance(factor, float) else bool(factor.all())
        operation = Operation(Outputs.SAME, precision, keeps_winners=is_nonzero)
        return derive(lambda node: algebra.scale(node, factor), operands, operation)

    def __add__(self, other: Operand) -> "Envelope":
        if isinstance(other, Envelope):
            if not (self.metadata.is_arranged or other.metadata.is_arranged):
                other = other._ordered_as(self.named_outputs)
            operands = align([self._spread(other.size), other._spread(self.size)])
            return derive(algebra.add, operands, Operation(Outputs.ADDED))
        amount, precision = as_constant(self._per_output(other))
        operands = [self._spread(_length(amount))]
        operation = Operation(Outputs.SAME, precision, keeps_winners=True)
        return derive(lambda node: algebra.shift(node, amount), operands, operation)

    def __radd__(self, other: Numbers) -> "Envelope":
        return self + other

    def __sub__(self, other: Operand) -> "Envelope":
        if isinstance(other, Envelope | int | float):
            return self + -other
        return self + -1.0 * real(self._per_output(other), "a constant")

    def __rsub__(self, other: Numbers) -> "Envelope":
        return -self + other

    def __mul__(self, other: Numbers) -> "Envelope":
        if isinstance(other, Envelope):
            raise Error(NOT_A_PRODUCT)
        return self._scaled(*as_constant(self._per_output(other)))

    def __rmul__(self, other: Numbers) -> "Envelope":
        return self * other

    def __truediv__(self, other: Numbers) -> "Envelope":
        if isinstance(other, Envelope):
            raise Error(NOT_A_QUOTIENT)
        divisor, precision = as_constant(self._per_output(other))
        if not np.all(divisor):
            raise Error("cannot divide an envelope by zero")
        factor, _ = as_constant(1 / divisor)
        return self._scaled(factor, precision)

    def __rmatmul__(self, other: Numbers | sparse.sparray) -> "Envelope":
        matrix = other if sparse.issparse(other) else self._per_output(other)
        if sparse.issparse(matrix):
            weights = sparse.csr_array(matrix, dtype=np.float64, copy=True)
            finite(weights.data, "the matrix's stored entry")
        else:
            weights = finite(matrix, "matrix")
            if weights.ndim < 2:
                weights = weights.reshape(1, -1)
        if weights.ndim != 2 or weights.shape[1] != self.size or not weights.shape[0]:
            raise Error(f"cannot multiply {self.size} values by a matrix of shape {weights.shape}")
        return derive(lambda node: algebra.linear(weights, node), [self], Operation(Outputs.NEW, precision_of(matrix)))

    def __matmul__(self, other: Numbers | sparse.sparray) -> "Envelope":
        if isinstance(other, Envelope):
            raise Error(NOT_A_PRODUCT)
        transposed = getattr(other, "T", None)  # A pandas object's own keeps the labels of its rows.
        return self.__rmatmul__(real(other, "matrix").T if transposed is None else transposed)

    def __neg__(self) -> "Envelope":
        return self * -1.0

    def __pos__(self) -> "Envelope":
        return self

    def __abs__(self) -> "Envelope":
        return elementwise(MAX, [self, -self])

    def __rtruediv__(self, other: object) -> NoReturn:
        raise Error(NOT_A_QUOTIENT)

    def __pow__(self, other: object) -> NoReturn:
        raise Error("a power of a function of the input is not piecewise linear; approximate or fit it instead")

    def __lt__(self, other: object) -> NoReturn:
        raise Error("envelopes have no order: write reluc.maximum or reluc.minimum, not Python's max or min")

    __gt__ = __le__ = __ge__ = __lt__

    def max(self) -> "Envelope":
        """The largest of the outputs, as one output.

        >>> reluc.inputs(3).max()([1, 5, 2])
        np.float64(5.0)
        """
        return derive(lambda node: algebra.extreme(MAX, node), [self], Operation(Outputs.NEW))

    def min(self) -> "Envelope":
        """The smallest of the outputs, as one output.

        >>> reluc.inputs(3).min()([1, 5, 2])
        np.float64(1.0)
        """
        return derive(lambda node: algebra.extreme(MIN, node), [self], Operation(Outputs.NEW))

    def sum(self) -> "Envelope":
        """The sum of the outputs, as one output.

        >>> abs(reluc.inputs(3)).sum()([1, -5, 2])
        np.float64(8.0)
        """
        return derive(lambda node: algebra.linear(np.ones((1, self.size)), node), [self], Operation(Outputs.NEW))

    @overload
    def of(self, inner: Mapping[str, Operand]) -> "Envelope": ...
    @overload
    def of(self, inner: "Envelope | Iterable[Operand]") -> "Envelope": ...
    def of(self, inner: "Envelope | Iterable[Operand] | Mapping[str, Operand]") -> "Envelope":
        """The composition x -> self(inner(x)). `inner` has an output for each input.

        Its outputs, or a dict's keys, are matched to the inputs by name. If they share no name they go by position, and
        so does a list. It is an error if they share only some names, or if you put the outputs in another order
        yourself, as in `g.of(x[::-1])`.

        >>> t = reluc.inputs(1)
        >>> reluc.parse("max(x, y)").of([t, 1 - t])([0.25])
        np.float64(0.75)
        """
        has_names = isinstance(inner, Envelope | Mapping)
        if not isinstance(inner, Envelope):
            inner = stack(inner)
        if inner.size != self.inputs:
            raise Error(f"cannot compose: the outer function takes {self.inputs} inputs, the inner gives {inner.size}")
        if has_names:
            inner = inner._as_inputs(self.named_inputs)
        if self.domain and not self.domain.contains(Box(*output_range(inner.program, inner.box(None)))):
            raise Error(
                "cannot compose: the inner function may leave the domain that the outer was pruned or exported "
                "for; clip it, or compose with the outer function's source"
            )
        operation = Operation(Outputs.NEW, self.precision)
        result = derive(lambda node: algebra.compose(self.node, node), [inner], operation)
        if self.error:
            result = replace(result, error=with_outer_error(result.budget, self.error, inner.program, inner.budget))
        return result.named(outputs=self.named_outputs)

    # Error budgets.

    def with_error(
        self, eps: Numbers = 0.0, domain: Domain = None, *, below: Numbers | None = None, above: Numbers | None = None
    ) -> "Envelope":
        """Declare that this is within `eps` of the function it stands for, on `domain` or else everywhere.

        `below` and `above` give the two sides apart. Each is a number, or one for each output.

        >>> (3 * reluc.parse("abs(x)").with_error(0.5)).error_bound
        1.5
        """
        under = finite(self._per_output(eps if below is None else below), "the error")
        over = finite(self._per_output(eps if above is None else above), "the error")
        if any(side.shape not in ((), (self.size,)) or (side < 0).any() for side in (under, over)):
            raise Error(f"the error must be at least 0: a number, or one for each of the {self.size} outputs")
        box = Box.of(domain, self.inputs, self.named_inputs)
        return replace(self, error=Budget.on(box, under, over, self.size))

    @property
    def budget(self) -> Budget:
        """`error`, or for an exact function a budget of 0 everywhere."""
        return self.error or Budget.exact(self.inputs, self.size)

    @property
    def error_bound(self) -> float:
        """The most that any output is off, where `error` holds: 0 if it is exact, and inf if the bound is lost."""
        return self.error.bound if self.error else 0.0

    # Other forms.

    def box(self, domain: Domain) -> Box:
        """A user's `domain` as a box. It defaults to the envelope's own, and may not leave it.

        >>> reluc.inputs(2).box((0, 1)).hi
        array([1., 1.])
        """
        box = Box.of(self.domain if domain is None else domain, self.inputs, self.named_inputs)
        if self.domain and not self.domain.contains(box):
            raise Error("the domain is wider than the one that this was pruned or exported for; go back to its source")
        return replace(box, strict=True) if self.domain and self.domain.strict else box

    def prune(
        self, domain: Domain = None, *, error: ErrorLike | None = None, pieces: SupportsIndex | None = None
    ) -> "Envelope":
        """The envelope less the pieces that provably never win on `domain`: (lo, hi), "simplex", or else anywhere.

        The other pieces keep their numbers, and the result refuses points outside the domain.

        Args:
            domain: Where it must hold.
            error: Drop more pieces, as long as no output moves by more than this anywhere on the domain. It is a
                number, one for each output, or a share of each output's range such as "0.1%".
            pieces: Or keep at most so many, with as small an error as can be found.

        A max then only falls, and a min only rises. The certified error is added to `error_bound`.

        >>> f = reluc.parse("max(x, -x, 0.1, 3*x - 9)")
        >>> f.prune((-1, 1)).pieces
        3
        >>> small = f.prune((-1, 1), error=0.25)
        >>> small.pieces, round(small.error_bound, 9)
        (2, 0.1)
        """
        box = self.box(domain)
        return thinned(self, thin(simplify(self.program), box, self, self._per_output(error), pieces))

    def smooth(self, tau: float | None = None, error: float | None = None) -> "Envelope":
        """Every max as a log-sum-exp: at the temperature `tau`, or at the highest one that adds at most `error`.

        >>> reluc.parse("abs(x)").smooth(tau=1)([0]).round(3)
        np.float64(0.693)
        """
        if (tau is None) == (error is None):
            raise Error("give either tau, or the error that smoothing may add")
        added = smoothing.error_per_tau(self.program)
        hair_under = 1 - 1e-15  # So that rounding cannot take the bound past `error`.
        tau = positive(tau, "tau") if error is None else positive(error, "error") / (added.bound or 1.0) * hair_under
        own = self.budget
        budget = replace(own, below=own.below + tau * added.below, above=own.above + tau * added.above)
        return replace(self, node=smoothing.soften(self.node, tau), error=budget, record=None)

    def epigraph(self) -> Epigraph:
        """`t >= f(x)` as sparse `A_ub @ (x, t, s) <= b_ub`, for `scipy.optimize.linprog`. `f` must be convex.

        There is a t for each output, and a helper s for each inner max. The last rows keep x in the domain, if any.
        The result unpacks as `A_ub, b_ub`. Its `numbers` give each row's piece, or -1, and its `outputs` the output.

        >>> reluc.parse("abs(x)").epigraph().A_ub.toarray()
        array([[ 1., -1.],
               [-1., -1.]])
        """
        unlimited = epigraph(self.program, self.output_names)
        return within(unlimited, self.domain) if self.domain else unlimited

    def formula(self) -> str:
        """The function as text that `parse` reads back, with the same weights and inputs. A large one is refused.

        Text holds no error, actions, pieces' numbers or lone output's name, and a domain only as a comment.

        >>> reluc.min_affine([[1, 0], [-2, 0.5]], [0, 3]).formula()
        'min(x0, -2*x0 + 0.5*x1 + 3)'
        """
        return write_formula(self.program, self.named_outputs, self.domain)

    def to_torch(self) -> "Trainable[Envelope]":
        """A torch module with the pieces as parameters. After training, `to_envelope()` gives the envelope back.

        The module takes points as `f(X)` does, and refuses those outside the domain.

        >>> reluc.parse("max(x, y)").to_torch().to_envelope().input_names
        ['x', 'y']
        """
        require("torch", "to_torch()")
        from reluc_models.trainable import Trainable

        return Trainable(self.node, self.metadata, functools.partial(_trained, self.inputs, self.metadata))

    def save(self, path: PathLike) -> None:
        """Write the envelope to `path`, for `reluc.read` to open: as JSON, or in the format that the suffix names.

        A .csv, .tsv, .parquet or .npz file has a row for each piece, so each output must have `slopes`. It keeps the
        pieces' numbers and actions, the domain and the error. A .npy file holds only one output's pieces.

        >>> reluc.parse("max(x, y)").save("f.json")
        >>> reluc.read("f.json").pieces
        2
        """
        from reluc_models.io import native, saving

        saving.save(native.Stored(self.node, self.inputs, self.metadata, self.error), path)

    def to_networkx(self) -> "networkx.DiGraph":
        """The graph's nodes, each with its `kind` and `size`, and an edge from each argument.

        >>> dict(reluc.inputs(2).max().to_networkx().nodes(data="kind"))
        {0: 'Input', 1: 'Max'}
        """
        import networkx

        graph = networkx.DiGraph()
        for i, (node, args) in enumerate(unlink(self.node)):
            graph.add_node(i, kind=type(node).__name__, size=node.size)
            graph.add_edges_from((arg, i) for arg in args)
        return graph


def _length(constant: Array | float) -> int:
    return 1 if isinstance(constant, float) else len(constant)


def _unpickle(flat: list[Unlinked], fields: dict[str, Any]) -> Envelope:
    metadata = Metadata(**{name: fields[name] for name in Metadata._fields if name in fields})
    return Envelope(relink(flat), fields["inputs"], metadata, fields["error"], fields["record"])


def _trained(inputs: int, metadata: Metadata, node: Node, precision: Precision) -> Envelope:
    """Training moves the pieces, so neither the old error budget nor the old record holds."""
    return Envelope(node, inputs, metadata._replace(precision=precision))


def thinned(f: Envelope, result: Thinned) -> Envelope:
    """The envelope with a pruned program in place of its own."""
    metadata = f.metadata._replace(domain=None if result.box.everywhere else result.box)
    pruned = replace(f, node=unflatten(result.program), metadata=metadata)
    return pruned if result.budget is None else replace(pruned, error=f.budget.plus(result.budget), record=None)


def derive(build: Callable[..., Node], operands: Sequence[Envelope], operation: Operation) -> Envelope:
    """The envelope whose node is `build(*the operands' nodes)`. Every operator ends here. The operands are aligned."""
    nodes = []
    metadata = []
    has_error = False
    for f in operands:  # One loop, as a long formula comes through here for each of its operators.
        nodes.append(f.node)
        metadata.append(f.metadata)
        has_error = has_error or f.error is not None
    node = build(*nodes)
    error = through_operation(build, [f.budget for f in operands]) if has_error else None
    return Envelope(node, operands[0].inputs, inherited(operation, metadata, node.size), error)


def align(operands: Sequence[Operand]) -> list[Envelope]:
    """Envelopes and constants as envelopes of the same inputs. Named inputs are matched by name."""
    envelopes = [operand for operand in operands if isinstance(operand, Envelope)]
    if not envelopes:
        raise Error(f"expected at least one function of the input; got {show(operands) if operands else 'nothing'}")
    first = next((f for f in envelopes if f.named_inputs), envelopes[0])
    return [_aligned(operand, first) for operand in operands]


def _aligned(f: Operand, first: Envelope) -> Envelope:
    if not isinstance(f, Envelope):
        values, precision = as_constant(f)
        node = algebra.constant(np.atleast_1d(values), the_input(first.inputs))
        return Envelope(node, first.inputs, Metadata(precision))
    if f.inputs != first.inputs:
        raise Error(f"cannot combine a function of {first.inputs} inputs with one of {f.inputs}")
    if not f.named_inputs or f.named_inputs == first.named_inputs:
        return f
    if set(f.named_inputs) != set(first.input_names):
        raise Error(
            f"cannot combine functions of {show(first.input_names)} and of {show(f.input_names)}; "
            "give them the same inputs with .named(inputs=...)"
        )
    position = {name: i for i, name in enumerate(first.input_names)}
    new_place = np.array([position[name] for name in f.input_names])
    old_place = new_place.argsort()
    return replace(
        f,
        node=algebra.compose(f.node, algebra.select(the_input(f.inputs), new_place)),
        metadata=f.metadata._replace(
            named_inputs=first.named_inputs, domain=f.domain and f.domain.permuted(old_place), ports=None
        ),
        error=f.error and f.error.permuted(old_place),
    )


def listed(operands: Sequence[Any]) -> Sequence[Operand]:
    """The operands of a function that takes either several arguments or one list."""
    if len(operands) != 1 or isinstance(operands[0], Envelope):
        return operands
    is_list = hasattr(operands[0], "__iter__") and getattr(operands[0], "ndim", 1) > 0
    return list(operands[0]) if is_list else operands


@overload
def stack(named: Mapping[str, Operand], /) -> Envelope: ...
@overload
def stack(*operands: Operand | Iterable[Operand]) -> Envelope: ...
def stack(*operands: Operand | Iterable[Operand] | Mapping[str, Operand]) -> Envelope:
    """One envelope with the outputs of all the `operands`, in order.

    They are envelopes and constants, given as arguments or as one list. A dict of single outputs also names them.

    >>> x = reluc.inputs(2)
    >>> both = reluc.stack({"low": x.min(), "high": x.max()})
    >>> both([5, 3]), both.output_names
    (array([3., 5.]), ['low', 'high'])
    """
    if len(operands) == 1 and isinstance(operands[0], Mapping):
        return stack(list(operands[0].values())).named(outputs=list(operands[0]))
    operation = Operation(Outputs.STACKED, keeps_winners=True)
    return derive(lambda *nodes: algebra.concatenate(nodes), align(listed(operands)), operation)


def _matched(operands: Sequence[Operand]) -> Sequence[Operand]:
    """The operands with their outputs in one order: that of the first with several named outputs."""
    named = (f.named_outputs for f in operands if isinstance(f, Envelope) and f.size > 1)
    names = next(filter(None, named), None)
    if names is None:
        return operands
    is_arranged = any(f.metadata.is_arranged for f in operands if isinstance(f, Envelope))
    order = None if is_arranged else names
    return [f._ordered_as(order) if isinstance(f, Envelope) else in_order_of(names, f) for f in operands]


def elementwise(sign: float, operands: Sequence[Operand]) -> Envelope:
    """The entrywise MAX or MIN."""
    parts = align(_matched(operands))
    sizes = {f.size for f in parts}
    if len(sizes - {1}) > 1:
        raise Error(f"cannot compare operands of sizes {sorted(sizes)}: sizes must be equal, or 1")
    return derive(lambda *nodes: algebra.elementwise(sign, nodes), parts, Operation(Outputs.SAME))
