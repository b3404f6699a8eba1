"""The envelope: a function of the inputs, and the operators that combine such functions."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from reluc_models import smoothing
from reluc_models.budget import Budget, carried, stacked
from reluc_models.expr import algebra
from reluc_models.expr.nodes import Affine, Node, relink, rewrite, the_input, unlink
from reluc_models.expr.reference import reference
from reluc_models.ir.analysis import intervals
from reluc_models.ir.epigraph import Epigraph, epigraph
from reluc_models.ir.flatten import flatten, unflatten
from reluc_models.ir.program import Program
from reluc_models.ir.prune import prune
from reluc_models.ir.simplify import simplify
from reluc_models.ir.to_plan import make_plan
from reluc_models.metadata import as_constant, precision_name, precision_of, promoted
from reluc_models.names import Names, checked_names, default_names
from reluc_runtime.base.arguments import as_points, as_result, finite, is_tensor, real
from reluc_runtime.base.box import Box, common_domain
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.optional import require
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.evaluator import load_kernels
from reluc_runtime.evaluate import Runner


@dataclass(frozen=True, eq=False, repr=False)
class Envelope:
    """A function from `inputs` numbers to `size` numbers, built from affine maps, maxima and minima.

    - `precision` is the type of its weights, or None while only Python numbers have gone into it.
    - `error` is how far it may be from the function that it stands for, or None if it is that function.
    - `record` tells how `fit` or `approximate` made it.
    - `actions`, in a policy, has the action of each piece, by the piece's number.
    - `domain` is set if a part was pruned on one, or read from a file that has one. It then compiles only there.
    """

    node: Node
    inputs: int
    precision: str | None = None
    named_inputs: Names = None
    named_outputs: Names = None
    error: Budget | None = None
    record: Any = None
    actions: Names = None
    domain: Box | None = None

    __array_ufunc__ = None  # So that `A @ x` reaches __rmatmul__.

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """One opaque object, which is how scipy's `A @ x` knows to defer to __rmatmul__."""
        box = np.empty((), object)
        box[()] = self
        return box

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (unlink(self.node), {field.name: getattr(self, field.name) for field in fields(self)[1:]})

    def __repr__(self) -> str:
        return f"<Envelope: {self.inputs} inputs -> {self.size} outputs>"

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.precision or "float64")

    @property
    def input_names(self) -> list[str]:
        return list(self.named_inputs or default_names("x", self.inputs))

    @property
    def output_names(self) -> list[str]:
        return list(self.named_outputs or default_names("y", self.size))

    @functools.cached_property
    def program(self) -> Program:
        return flatten(self.node)

    @functools.cached_property
    def runner(self) -> Runner:
        return Runner(make_plan(simplify(self.program)), self.dtype)

    @property
    def pieces(self) -> int:
        """How many affine functions its maxima and minima choose among; 1 for each output that is affine."""
        return self.program.pieces

    def named(self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> "Envelope":
        """The same function with names for its inputs, its outputs or both."""
        return replace(
            self,
            named_inputs=checked_names(inputs, self.inputs, "input") or self.named_inputs,
            named_outputs=checked_names(outputs, self.size, "output") or self.named_outputs,
        )

    def astype(self, dtype: Any) -> "Envelope":
        """The same envelope with its weights rounded to "float32" or "float64"."""
        precision = precision_name(dtype)

        def rounded(node: Node) -> Node:
            if not isinstance(node, Affine):
                return node
            if max(abs(node.weights).max(), abs(node.bias).max()) > float(np.finfo(precision).max):
                raise Error(f"a weight is too large for {precision}; keep float64, or scale the function down")
            return Affine(node.args, *(part.astype(precision).astype(float) for part in (node.weights, node.bias)))

        return replace(self, node=rewrite(self.node, rounded), precision=precision)

    # Evaluation.

    def __call__(self, X: Any) -> Any:
        """The values at numpy or torch points of shape (n, inputs) or (inputs,). A scalar function gives (n,)."""
        return self.runner.value(X)

    def winner(self, X: Any) -> Any:
        """The number of the piece that gives each value: the lowest at a tie, and -1 for NaN."""
        return self.runner.run("winner", X)

    def gradient(self, X: Any) -> Any:
        """The gradient of each value, with the inputs as a last axis. At a kink it is the winner's."""
        return self.runner.run("gradient", X)

    def hessian(self, X: Any) -> Any:
        """The second derivatives of each value, as two last axes. They are 0 unless the envelope is smoothed."""
        points, single = as_points(X, self.inputs)
        result = smoothing.hessian(self.node, points).astype(self.runner.evaluator(points.dtype).dtype, copy=False)
        return as_result(require("torch", "").as_tensor(result, device=X.device) if is_tensor(X) else result, single)

    def warm_up(self, domain: Any = None) -> "Envelope":
        """Load the kernels now, and with a bounded domain build the cell index on it. Returns the envelope."""
        box, evaluator = Box.of(domain, self.inputs), self.runner.evaluator(self.dtype)
        load_kernels(self.dtype)
        evaluator.value(np.zeros((evaluator.most_plain + 1, self.inputs), self.dtype))
        if evaluator.kernel and evaluator.index and box.bounded:
            evaluator.index.build(box.lo, box.hi)
        return self

    def reference(self, X: Any) -> Any:
        """The same values from the plain float64 evaluator."""
        points, single = as_points(X, self.inputs)
        with np.errstate(invalid="ignore", over="ignore"):
            values = reference(self.node, points)
        values[np.isnan(points).any(axis=1)] = np.nan
        return as_result(values, single)

    # Building.

    def _map(self, build: Callable[[Node], Node], precision: str | None = None, names: Names = None) -> "Envelope":
        error = self.error and carried(flatten(build(the_input(self.size))), self.error)
        precision = promoted([self.precision, precision])
        return Envelope(build(self.node), self.inputs, precision, self.named_inputs, names, error, domain=self.domain)

    def _spread(self, size: int) -> "Envelope":
        if size == self.size or size == 1:
            return self
        if self.size != 1:
            raise Error(f"cannot combine {self.size} values with {size}: sizes must be equal, or one of them 1")
        return self[np.zeros(size, np.int64)]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator["Envelope"]:
        return (self[i] for i in range(self.size))

    def __getitem__(self, key: Any) -> "Envelope":
        """Some of the outputs, by position, slice, name, or a list of positions or names."""
        if isinstance(key, str | list) and len(key) and all(isinstance(name, str) for name in key):
            position = {name: i for i, name in enumerate(self.output_names)}
            try:
                key = [position[name] for name in ([key] if isinstance(key, str) else key)]
            except KeyError as missing:
                raise Error(f"no output is named {missing}; the outputs are {show(self.output_names)}") from None
        try:
            rows = np.array([range(self.size)[key]]) if type(key) is int else np.arange(self.size)[key].ravel()
        except (IndexError, TypeError, ValueError):
            raise Error(f"cannot take {show(key)} from an envelope with {self.size} outputs") from None
        if not len(rows):
            raise Error(f"{show(key)} selects no outputs")
        names = self.named_outputs and tuple(self.named_outputs[i] for i in rows)
        unique = names if names and len(set(names)) == len(names) else None
        part = self._map(lambda node: algebra.take(node, rows), names=unique)
        return replace(part, actions=self.actions) if self.actions else part

    def __add__(self, other: Any) -> "Envelope":
        if isinstance(other, Envelope):
            return combined(
                lambda nodes: algebra.add(*nodes), align([self._spread(other.size), other._spread(self.size)])
            )
        amount, precision = as_constant(other)
        this = self._spread(np.size(amount))
        return this._map(lambda node: algebra.shift(node, amount), precision, this.named_outputs)

    def __mul__(self, other: Any) -> "Envelope":
        if isinstance(other, Envelope):
            raise Error(
                "cannot multiply two functions of the input: the product is not piecewise linear. "
                "Make one factor a constant, or fit a model to the product"
            )
        factor, precision = as_constant(other)
        this = self._spread(np.size(factor))
        return this._map(lambda node: algebra.scale(node, factor), precision, this.named_outputs)

    def __rmatmul__(self, other: Any) -> "Envelope":
        if sparse.issparse(other):
            weights = sparse.csr_array(other, dtype=np.float64, copy=True)
            finite(weights.data, "the matrix's stored entry")
        else:
            weights = np.atleast_2d(finite(other, "matrix"))
        if weights.ndim != 2 or weights.shape[1] != self.size or not weights.shape[0]:
            raise Error(f"cannot multiply {self.size} values by a matrix of shape {weights.shape}")
        return self._map(lambda node: algebra.linear(weights, node), precision_of(other))

    def __matmul__(self, other: Any) -> "Envelope":
        if isinstance(other, Envelope):
            return self * other
        return self.__rmatmul__(other.T if sparse.issparse(other) else real(other, "matrix").T)

    def __truediv__(self, other: Any) -> "Envelope":
        if isinstance(other, Envelope):
            self.__rtruediv__(other)
        divisor, precision = as_constant(other)
        if not np.all(divisor):
            raise Error("cannot divide an envelope by zero")
        return replace(self * (1 / divisor), precision=promoted([self.precision, precision]))

    def __rtruediv__(self, other: Any) -> NoReturn:
        raise Error("cannot divide by a function of the input: the quotient is not piecewise linear")

    def __pow__(self, other: Any) -> NoReturn:
        raise Error("a power of a function of the input is not piecewise linear; approximate or fit it instead")

    def __lt__(self, other: Any) -> NoReturn:
        raise Error("envelopes have no order: write reluc.maximum or reluc.minimum, not Python's max or min")

    def __neg__(self) -> "Envelope":
        return self * -1.0

    def __pos__(self) -> "Envelope":
        return self

    def __sub__(self, other: Any) -> "Envelope":
        return self + (-other if isinstance(other, Envelope | int | float) else -1.0 * real(other, "a constant"))

    def __rsub__(self, other: Any) -> "Envelope":
        return -self + other

    def __abs__(self) -> "Envelope":
        return elementwise(1.0, [self, -self])

    __radd__, __rmul__ = __add__, __mul__
    __gt__ = __le__ = __ge__ = __lt__

    def max(self) -> "Envelope":
        """The largest of the outputs."""
        return self._map(lambda node: algebra.extreme(1.0, node))

    def min(self) -> "Envelope":
        """The smallest of the outputs."""
        return self._map(lambda node: algebra.extreme(-1.0, node))

    def sum(self) -> "Envelope":
        """The sum of the outputs."""
        return self._map(lambda node: algebra.linear(np.ones((1, self.size)), node))

    def of(self, inner: Any) -> "Envelope":
        """The composition x -> self(inner(x)). A list of envelopes is stacked first."""
        inner = inner if isinstance(inner, Envelope) else stack(inner)
        if inner.size != self.inputs:
            raise Error(f"cannot compose: the outer function takes {self.inputs} inputs, the inner gives {inner.size}")

        if self.domain:
            lo, hi = (side[inner.program.outputs] for side in intervals(inner.program, inner.box(None)))
            if not self.domain.contains(Box(lo, hi)):
                raise Error(
                    "cannot compose: the inner function may leave the domain that the outer was pruned or exported "
                    "for; clip it, or compose with the outer function's source"
                )
        result = inner._map(lambda node: algebra.compose(self.node, node), self.precision, self.named_outputs)
        if self.error is None:
            return result
        # The outer budget applies at the true inner value, which must stay where that budget holds.
        given, own = inner.budget, result.budget
        lo, hi = (side[inner.program.outputs] for side in intervals(inner.program, given.box))
        if not self.error.covers(lo - given.above, hi + given.below):
            return replace(result, error=own.lost())
        sides: dict[str, Any] = {"below": own.below + self.error.below, "above": own.above + self.error.above}
        return replace(result, error=replace(own, **sides, certified=own.certified and self.error.certified))

    # Error budgets.

    def with_error(self, eps: Any = 0.0, domain: Any = None, *, below: Any = None, above: Any = None) -> "Envelope":
        """Declare that this is within `eps` of the function it stands for, on `domain` or else everywhere.

        `below` and `above` give the two sides apart. Each is a number, or one for each output.
        """
        sides = [finite(eps if side is None else side, "the error") for side in (below, above)]
        if any(side.shape not in ((), (self.size,)) or (side < 0).any() for side in sides):
            raise Error(f"the error must be at least 0: a number, or one for each of the {self.size} outputs")
        return replace(self, error=Budget.on(Box.of(domain, self.inputs), sides[0], sides[1], self.size))

    @property
    def budget(self) -> Budget:
        """`error`, or for an exact function a budget of 0 everywhere."""
        return self.error or Budget.on(Box.of(None, self.inputs), 0.0, 0.0, self.size)

    @property
    def error_bound(self) -> float:
        """The most that any output is off, where `error` holds: 0 if it is exact, and inf if the bound is lost."""
        return self.error.bound if self.error else 0.0

    # Other forms.

    def prune(self, domain: Any = None) -> "Envelope":
        """The envelope less the pieces that provably never win on `domain`, or anywhere. Others keep their numbers."""
        program, box = prune(simplify(self.program), self.box(domain))
        return replace(self, node=unflatten(program), domain=None if box.everywhere else box)

    def box(self, domain: Any) -> Box:
        """A user's `domain`, which defaults to the envelope's own and may not leave it."""
        box = Box.of(self.domain if domain is None else domain, self.inputs)
        if self.domain and not self.domain.contains(box):
            raise Error("the domain is wider than the one that this was pruned or exported for; go back to its source")
        return replace(box, strict=True) if self.domain and self.domain.strict else box

    def smooth(self, tau: float | None = None, error: float | None = None) -> "Envelope":
        """Every max as a log-sum-exp at temperature `tau`, or at the highest one that adds at most `error`."""
        return smoothing.smooth(self, tau, error)

    def epigraph(self) -> Epigraph:
        """`t >= f(x)` as sparse `A_ub @ (x, t, ...) <= b_ub`, for `scipy.optimize.linprog`. `f` must be convex."""
        return epigraph(self.program, self.output_names)

    def to_torch(self) -> Any:
        """A torch module with the pieces as parameters. After training, `to_envelope()` gives the envelope back."""
        require("torch", "to_torch()")
        from reluc_models.trainable import Trainable

        return Trainable(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the envelope as JSON, which `reluc.read` opens."""
        from reluc_models.io import native

        native.write(self, path)

    def to_networkx(self) -> Any:
        """The graph's nodes, each with its `kind` and `size`, and an edge from each argument."""
        import networkx

        graph = networkx.DiGraph()
        for i, (node, args) in enumerate(unlink(self.node)):
            graph.add_node(i, kind=type(node).__name__, size=node.size)
            graph.add_edges_from((arg, i) for arg in args)
        return graph


def _unpickle(flat: Any, rest: dict[str, Any]) -> Envelope:
    return Envelope(relink(flat), **rest)


def align(operands: Sequence[Any]) -> list[Envelope]:
    """Envelopes and constants as envelopes of the same inputs. Named inputs are matched by name."""
    envelopes = [operand for operand in operands if isinstance(operand, Envelope)]
    if not envelopes:
        raise Error(f"expected at least one function of the input; got {show(operands) if operands else 'nothing'}")
    first = next((f for f in envelopes if f.named_inputs), envelopes[0])
    x, aligned = the_input(first.inputs), []
    for f in operands:
        if not isinstance(f, Envelope):
            values, precision = as_constant(f)
            f = Envelope(algebra.constant(np.atleast_1d(values), x), first.inputs, precision)
        elif f.inputs != first.inputs:
            raise Error(f"cannot combine a function of {first.inputs} inputs with one of {f.inputs}")
        elif f.named_inputs and f.named_inputs != first.named_inputs:
            if set(f.named_inputs) != set(first.input_names):
                raise Error(
                    f"cannot combine functions of {show(first.input_names)} and of {show(f.input_names)}; "
                    "give them the same inputs with .named(inputs=...)"
                )
            position = {name: i for i, name in enumerate(first.input_names)}
            order = np.array([position[name] for name in f.input_names])
            node, error = algebra.compose(f.node, algebra.take(x, order)), f.error and f.error.permuted(order.argsort())
            f = replace(f, node=node, named_inputs=first.named_inputs, error=error)
            f = replace(f, domain=f.domain and f.domain.permuted(order.argsort()))
        aligned.append(f)
    return aligned


def combined(build: Callable[[list[Node]], Node], operands: Sequence[Envelope]) -> Envelope:
    """The envelope that `build` makes of aligned operands. Run on stand-ins, the same function carries their errors."""
    names, error = next((f.named_inputs for f in operands if f.named_inputs), None), None
    if any(f.error for f in operands):
        offsets = offsets_of([f.size for f in operands])
        stand_ins = [algebra.take(the_input(int(offsets[-1])), np.arange(*ends)) for ends in zip(offsets, offsets[1:])]
        error = carried(flatten(build([*stand_ins])), stacked([f.budget for f in operands]))
    precision = promoted([f.precision for f in operands])
    domain = common_domain([f.domain for f in operands if f.domain])
    return Envelope(build([f.node for f in operands]), operands[0].inputs, precision, names, error=error, domain=domain)


def stack(*operands: Any) -> Envelope:
    """One envelope with the outputs of all, in order. Takes several arguments, a list, or a dict of named outputs."""
    if len(operands) == 1 and isinstance(operands[0], dict):
        return stack(list(operands[0].values())).named(outputs=list(operands[0]))
    parts = align(listed(operands))
    names = tuple(name for f in parts for name in f.named_outputs or ())
    result = combined(algebra.concatenate, parts)
    return replace(result, named_outputs=names) if len(set(names)) == result.size else result


def elementwise(sign: float, operands: Sequence[Any]) -> Envelope:
    """The entrywise max (sign 1) or min (sign -1)."""
    parts = align(operands)
    sizes = {f.size for f in parts}
    if len(sizes - {1}) > 1:
        raise Error(f"cannot compare operands of sizes {sorted(sizes)}: sizes must be equal, or 1")
    result = combined(functools.partial(algebra.elementwise, sign), parts)
    names = {f.named_outputs for f in parts if f.named_outputs and f.size == result.size}
    return replace(result, named_outputs=names.pop()) if len(names) == 1 else result


def listed(operands: Sequence[Any]) -> Sequence[Any]:
    """The operands of a function that takes either several arguments or one list."""
    if len(operands) == 1 and not isinstance(operands[0], Envelope) and hasattr(operands[0], "__iter__"):
        return list(operands[0])
    return operands
