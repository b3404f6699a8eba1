"""VNN-LIB properties, folded into a network so that one output decides them.

The asserts describe the unsafe set. With each comparison as `g <= 0`, `and` is a max and `or` is a min.
"""

from dataclasses import dataclass

import numpy as np

from reluc_models import builders
from reluc_models.envelope import Envelope, stack
from reluc_models.expr.algebra import matrix
from reluc_models.io.files import read_text, reading, replacing
from reluc_models.io.suffixes import require_property_name
from reluc_models.io.vnnlib import CONSTANT, LOWER, UPPER, Comparison, Condition, Limits, Linear, parse_conditions
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array, PathLike


@dataclass(frozen=True, eq=False)
class Property:
    """A property of a network with d inputs, as `read_property` gives it.

    Attributes:
        envelope: Has the network's inputs and one output. Within the domain, it is at most 0 exactly on the unsafe set.
        domain: The box that bounds the inputs: (lo, hi), each of shape (d,).

    >>> from pathlib import Path
    >>> _ = Path("p.vnnlib").write_text("(assert (<= -1 X_0 2)) (assert (>= Y_0 3))")
    >>> unsafe = reluc.read_property("p.vnnlib", reluc.parse("abs(x)"))
    >>> reluc.compile(unsafe.envelope, unsafe.domain)([[-1], [2]])
    array([2., 1.])
    """

    envelope: Envelope
    domain: tuple[Array, Array]

    def text(self) -> str:
        """The VNN-LIB property that goes with `envelope`: the box, and `Y_0 <= 0`.

        >>> print(Property(reluc.parse("1 - x"), (np.zeros(1), np.ones(1))).text(), end="")
        (declare-const X_0 Real)
        (declare-const Y_0 Real)
        (assert (>= X_0 0.0))
        (assert (<= X_0 1.0))
        (assert (<= Y_0 0.0))
        """
        lines = [f"(declare-const X_{i} Real)" for i in range(self.envelope.inputs)]
        lines.append("(declare-const Y_0 Real)")
        for i, (lo, hi) in enumerate(zip(*self.domain)):
            lines.append(f"(assert (>= X_{i} {_decimal(lo)}))")
            lines.append(f"(assert (<= X_{i} {_decimal(hi)}))")
        lines.append("(assert (<= Y_0 0.0))")
        return "\n".join(lines) + "\n"

    def save(self, path: PathLike) -> None:
        """Write `text()` to `path`, for a verifier to read beside the exported `envelope`.

        >>> Property(reluc.parse("1 - x"), (np.zeros(1), np.ones(1))).save("p.vnnlib")
        """
        require_property_name(path)
        with replacing(path) as draft:
            draft.write_text(self.text())


def _decimal(number: float) -> str:
    """A number in full, as SMT-LIB has no exponents."""
    return np.format_float_positional(number, trim="0")


def read_property(path: PathLike, network: Envelope) -> Property:
    """A network's VNN-LIB property, as an envelope with one output. The box that bounds the inputs becomes the domain.

    Args:
        path: A VNN-LIB 1 file. It may nest `and` and `or` over linear `<=`, `>=` and `=`. Every input needs both
            bounds.
        network: The envelope whose inputs are X_0, X_1, ... and whose outputs are Y_0, Y_1, ...

    >>> from pathlib import Path
    >>> _ = Path("p.vnnlib").write_text("(assert (<= -1 X_0 2)) (assert (>= Y_0 3))")
    >>> reluc.read_property("p.vnnlib", reluc.parse("abs(x)")).domain
    (array([-1.]), array([2.]))
    """
    with reading(path):
        conditions = parse_conditions(read_text(path), network.inputs, network.size)
        domain = _input_box(conditions[-1].limits, network.inputs)
        if network.domain and not network.domain.contains(Box(*domain)):
            raise Error(
                "the property's input box leaves the domain that the network was pruned or exported for, so a "
                "verifier would judge another function there; go back to the network's source"
            )
    decision = _decision(conditions, builders.inputs(network.inputs + network.size))
    inputs_and_outputs = stack(builders.inputs(network.inputs), network)
    return Property(decision.of(inputs_and_outputs), domain)


def _input_box(limits: Limits, inputs: int) -> tuple[Array, Array]:
    # Adding 0.0 turns -0.0 into 0.0.
    lo = np.array([-limits.get((i, LOWER), np.inf) for i in range(inputs)]) + 0.0
    hi = np.array([limits.get((i, UPPER), np.inf) for i in range(inputs)]) + 0.0
    if not Box.of((lo, hi), inputs).bounded:
        raise Error(f"X_{np.isinf(hi - lo).argmax()} is not bounded on both sides; a verifier needs an input box")
    return lo, hi


def _decision(conditions: list[Condition], variables: Envelope) -> Envelope:
    """A function of the inputs and outputs. Within the box, it is at most 0 exactly where the asserts hold."""
    whole = conditions[-1]
    built: dict[Condition, Envelope | None] = {}  # None for what is true throughout the box.
    for condition in conditions:
        if isinstance(condition, Comparison):
            is_implied = any(bound >= whole.limits[side] for side, bound in condition.limits.items())
            built[condition] = None if is_implied else _affine(condition.excess, variables)
        elif condition.word == "and":
            built[condition] = _all_of([built[part] for part in condition.parts])
        else:
            built[condition] = _any_of([built[part] for part in condition.parts])
    decision = built[whole]
    return _affine({CONSTANT: -1.0}, variables) if decision is None else decision


def _all_of(parts: list[Envelope | None]) -> Envelope | None:
    """An `and`. A part that is always true adds nothing to it."""
    kept = [part for part in parts if part is not None]
    if not kept:
        return None
    return kept[0] if len(kept) == 1 else builders.maximum(kept)


def _any_of(parts: list[Envelope | None]) -> Envelope | None:
    """An `or`. A part that is always true makes it always true."""
    kept = [part for part in parts if part is not None]
    if len(kept) < len(parts):
        return None
    return kept[0] if len(kept) == 1 else builders.minimum(kept)


def _affine(term: Linear, variables: Envelope) -> Envelope:
    columns = np.array([variable for variable in term if variable != CONSTANT], np.int64)
    coefficients = [term[variable] for variable in columns]
    row = matrix(coefficients, np.zeros_like(columns), columns, (1, variables.size))
    return row @ variables + term.get(CONSTANT, 0.0)
