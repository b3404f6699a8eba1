"""What an envelope knows besides its function, and the one rule by which that passes through an operation.

| field        | after an operation                                                                          |
|--------------|---------------------------------------------------------------------------------------------|
| precision    | the widest among the operands and the operation's own constants                             |
| input names  | the operands' own, which `align` has made equal                                             |
| output names | as the operation's `Outputs` says                                                           |
| actions      | kept if all the operands have the same, and each output keeps its winner                    |
| domain       | where all the operands hold                                                                 |
| ports        | dropped                                                                                     |
"""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.ports import Ports
from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.box import Box, common_domain
from reluc_runtime.base.errors import Error, choose, show
from reluc_runtime.base.types import Array, Names, Precision

PRECISIONS: tuple[Precision, ...] = ("float32", "float64")


class Metadata(NamedTuple):
    precision: Precision | None = None  # The type of the weights; None while only Python numbers have gone in.
    named_inputs: Names = None
    named_outputs: Names = None
    actions: Names = None  # In a policy, the action of each piece, by the piece's number.
    domain: Box | None = None  # Set if a part was pruned on one, or read from a file that has one.
    # Whether the user put the named outputs in their order by hand, as in `x[::-1]` or `stack(x["v"], -x["p"])`.
    # Then the order is what they mean, and entrywise operations keep it.
    is_arranged: bool = False
    ports: Ports | None = None  # The tensors of the ONNX model that it was read from.


class Outputs(Enum):
    """What an operation's outputs are to those of its operands, which decides their names."""

    SAME = auto()  # Each is shifted, scaled or limited. They keep the names that the named operands agree on.
    ADDED = auto()  # They keep the names that all the operands have.
    SELECTED = auto()  # Some rows of one operand, with their names.
    STACKED = auto()  # All of them in turn, with their names.
    NEW = auto()  # Other quantities, with no names.


class Operation(NamedTuple):
    """What the rule needs to know of an operation."""

    outputs: Outputs
    precision: Precision | None = None  # That of its constants.
    keeps_winners: bool = False  # A new max renumbers them, and terms that cancel leave none.
    rows: Array | None = None  # For SELECTED.


def inherited(operation: Operation, operands: Sequence[Metadata], size: int) -> Metadata:
    """The metadata of an operation's result, which has `size` outputs."""
    precision = operation.precision
    named_inputs = None
    actions = operands[0].actions if operation.keeps_winners else None
    output_names = []
    domains = []
    for operand in operands:
        if precision != "float64":
            precision = operand.precision or precision
        named_inputs = named_inputs or operand.named_inputs
        output_names.append(operand.named_outputs)
        if operand.actions != actions:
            actions = None
        if operand.domain:
            domains.append(operand.domain)
    named_outputs = _output_names(operation, output_names, size) if any(output_names) else None
    domain = common_domain(domains) if domains else None
    is_arranged = named_outputs is not None and size > 1 and _is_arranged(operation, operands)
    return Metadata(precision, named_inputs, named_outputs, actions, domain, is_arranged)


def _is_arranged(operation: Operation, operands: Sequence[Metadata]) -> bool:
    reorders = operation.rows is not None and bool((np.diff(operation.rows) < 0).any())
    return reorders or operation.outputs is Outputs.STACKED or any(operand.is_arranged for operand in operands)


def _output_names(operation: Operation, given: list[Names], size: int) -> Names:
    match operation.outputs:
        case Outputs.SAME:
            return _only({names for names in given if names and len(names) == size})
        case Outputs.ADDED:
            return _only(set(given))
        case Outputs.SELECTED:
            assert given[0] and operation.rows is not None
            return _if_all_differ([given[0][row] for row in operation.rows], size)
        case Outputs.STACKED:
            return _if_all_differ([name for names in given for name in names or ()], size)
        case Outputs.NEW:
            return None


def _only(candidates: set[Names]) -> Names:
    return candidates.pop() if len(candidates) == 1 else None


def _if_all_differ(names: list[str], size: int) -> Names:
    return tuple(names) if len(set(names)) == size else None


def checked_names(names: object, count: int, role: str) -> Names:
    """A user's names for so many inputs or outputs. A single name need not be in a list."""
    if names is None:
        return None
    listed: tuple[Any, ...] = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if len(listed) != count or not all(isinstance(name, str) for name in listed) or len(set(listed)) != count:
        raise Error(f"expected {count} different {role} names; got {show(listed)}")
    return listed


def precision_name(dtype: object) -> Precision:
    """A user's `dtype`, given as a name or as a type of Python, numpy or torch."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return choose("dtype", "float64" if name == "float" else name, PRECISIONS)


def precision_of(value: object) -> Precision | None:
    """The type that a user's weights ask for. As in numpy, a Python number asks for none."""
    if type(value) in (int, float, bool):
        return None
    has_dtype = isinstance(value, np.ndarray) or sparse.issparse(value)
    weights: Array | sparse.sparray = value if has_dtype else real(value, "weights")
    return "float32" if weights.dtype.kind == "f" and weights.dtype.itemsize <= 4 else "float64"


def as_constant(value: object) -> tuple[Array | float, Precision | None]:
    """A user's number or vector, and the type that it asks for."""
    if isinstance(value, float) and math.isfinite(value):  # Formulas are full of these, and arrays are slow to make.
        return float(value), None if type(value) is float else "float64"
    array = finite(value, "a constant")
    if array.ndim > 1 or not array.size:
        raise Error(f"a constant must be a number or a vector; got shape {array.shape}")
    return (array.item() if array.size == 1 else array), precision_of(value)
