"""VNN-LIB properties, folded into a network so that one output decides them. That output is the margin of unsafe.py."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reluc_models import builders
from reluc_models.envelope import Envelope, stack
from reluc_models.io.files import read_text, reading, refuse_overwrite, replacing
from reluc_models.io.suffixes import require_property_name, without_gzip
from reluc_models.ports import Ports
from reluc_models.unsafe import UnsafeSet, margin_envelope, read_unsafe_set
from reluc_runtime.base.errors import CheckFailed, Error
from reluc_runtime.base.types import Array, PathLike

CLAUSE = "(<= Y_0 0.0)"


@dataclass(frozen=True, eq=False)
class Property:
    """A property of a network with d inputs, as `read_property` gives it.

    Attributes:
        envelope: Has the network's inputs and one output. Within the domain, it is at most 0 exactly on the unsafe set.
        domain: The box that bounds the inputs: (lo, hi), each of shape (d,).
        adds_ties: Whether the property has `<`, `>` or `!=`. Their ties then count as unsafe, so a proof still holds.

    >>> from pathlib import Path
    >>> _ = Path("p.vnnlib").write_text("(assert (<= -1 X_0 2)) (assert (>= Y_0 3))")
    >>> unsafe = reluc.read_property("p.vnnlib", reluc.parse("abs(x)"))
    >>> reluc.compile(unsafe.envelope, unsafe.domain)([[-1], [2]])
    array([2., 1.])
    """

    envelope: Envelope
    domain: tuple[Array, Array]
    adds_ties: bool = False

    def text(self) -> str:
        """The VNN-LIB property that goes with `envelope`: the box, and `Y_0 <= 0`.

        >>> print(Property(reluc.parse("1 - x"), (np.zeros(1), np.ones(1))).text(), end="")
        (declare-const X_0 Real)
        (declare-const Y_0 Real)
        (assert (>= X_0 0.0))
        (assert (<= X_0 1.0))
        (assert (<= Y_0 0.0))
        """
        return _one_clause_text(*self.domain)

    def save(self, path: PathLike) -> None:
        """Write `text()` to `path`, for a verifier to read beside the exported `envelope`.

        >>> Property(reluc.parse("1 - x"), (np.zeros(1), np.ones(1))).save("p.vnnlib")
        """
        require_property_name(path)
        with replacing(path) as draft:
            draft.write_text(self.text())


def property_beside(model: PathLike, given: PathLike | None = None) -> PathLike:
    """The one-clause property that goes with a model: the one given, or else the model's name as .vnnlib."""
    return given or os.path.splitext(without_gzip(model))[0] + ".vnnlib"


def property_to_write(model: PathLike, given: PathLike | None, *sources: PathLike | None) -> PathLike:
    """`property_beside`, once it is known that neither of the two files would overwrite another."""
    path = property_beside(model, given)
    refuse_overwrite(model, *sources)
    refuse_overwrite(path, *sources, model)
    return path


@contextlib.contextmanager
def writing_one_clause(path: PathLike, unsafe: UnsafeSet) -> Iterator[None]:
    """Write the one-clause property if the block, which writes its model, ends well. If not, the old one stays."""
    with replacing(path) as draft:
        draft.write_text(_one_clause_text(unsafe.box.lo, unsafe.box.hi))
        yield


def require_one_clause(path: PathLike, unsafe: UnsafeSet) -> None:
    """Check that a file is the one-clause property that goes with this unsafe set's margin."""
    try:
        with reading(path):
            if read_text(path) == _one_clause_text(unsafe.box.lo, unsafe.box.hi):
                return
        found = read_unsafe_set(path, Ports.flat(unsafe.inputs, 1))
    except Error as cause:
        raise CheckFailed(str(cause)) from None
    if not (np.array_equal(found.box.lo, unsafe.box.lo) and np.array_equal(found.box.hi, unsafe.box.hi)):
        raise CheckFailed(f"{path} has another input box than the property")
    terms = [comparison.excess for comparison in found.comparisons]
    if terms != [{unsafe.inputs: 1.0}] or found.adds_ties:
        raise CheckFailed(f"{path} does not assert just the box and {CLAUSE}")


def _one_clause_text(lo: Array, hi: Array) -> str:
    """In VNN-LIB 1, which more verifiers read."""
    lines = [f"(declare-const X_{i} Real)" for i in range(len(lo))]
    lines.append("(declare-const Y_0 Real)")
    for i, (least, most) in enumerate(zip(lo, hi)):
        lines.append(f"(assert (>= X_{i} {_decimal(least)}))")
        lines.append(f"(assert (<= X_{i} {_decimal(most)}))")
    lines.append(f"(assert {CLAUSE})")
    return "\n".join(lines) + "\n"


def _decimal(number: float) -> str:
    """A number in full, as SMT-LIB has no exponents."""
    return np.format_float_positional(number, trim="0")


def read_property(path: PathLike, network: Envelope) -> Property:
    """A network's VNN-LIB property, as an envelope with one output. The box that bounds the inputs becomes the domain.

    Args:
        path: A VNN-LIB 1 or 2 file. It may nest `and` and `or` over linear comparisons. Every input needs both bounds.
        network: The envelope whose inputs are X_0, X_1, ... and whose outputs are Y_0, Y_1, ... The tensors of
            VNN-LIB 2 are matched to those of the ONNX file that it was read from, or else joined in order.

    >>> from pathlib import Path
    >>> _ = Path("p.vnnlib").write_text("(assert (<= -1 X_0 2)) (assert (>= Y_0 3))")
    >>> reluc.read_property("p.vnnlib", reluc.parse("abs(x)")).domain
    (array([-1.]), array([2.]))
    """
    return folded(unsafe_set_of(path, network), network)


def unsafe_set_of(path: PathLike, network: Envelope) -> UnsafeSet:
    with reading(path):
        unsafe = read_unsafe_set(path, network.metadata.ports or Ports.flat(network.inputs, network.size))
        unsafe.require_within(network.domain)
    return unsafe


def folded(unsafe: UnsafeSet, network: Envelope) -> Property:
    margin, used = margin_envelope(unsafe.conditions)
    variables = stack(builders.inputs(network.inputs), network)
    return Property(margin.of(variables[used]), (unsafe.box.lo, unsafe.box.hi), unsafe.adds_ties)
