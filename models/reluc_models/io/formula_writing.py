"""Writing an envelope as a formula that `parse` reads back with the same weights.

Sums are multiplied out, down to the maxima. A negated max is written as a min, and a shared part once for each use.
"""

import json
from typing import NamedTuple, TypeAlias

import numpy as np

from reluc_models.io.formula_words import MOST_INPUTS, MOST_NESTING, spelled
from reluc_models.ir.program import Program
from reluc_models.ir.sums import written_out, written_size
from reluc_models.names import natural_order
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Names

MOST_TERMS = 2 * MOST_NESTING  # A max counts as two, so this also keeps to the parser's limit on nesting.


class _Signed(NamedTuple):
    """`sign * value`, still to be written."""

    value: int
    sign: float


Part: TypeAlias = str | _Signed


def write_formula(program: Program, named_outputs: Names, domain: Box | None) -> str:
    _require_writable(program)
    names = list(program.input_names or default_names("x", program.inputs))
    writer = _Writer(program, names)
    outputs = [writer.text(value) for value in program.outputs.tolist()]
    is_several = len(outputs) > 1
    text = f"stack({', '.join(outputs)})" if is_several else outputs[0]

    found_by_parse = natural_order(names[i] for i in writer.used_inputs) or ["x"]
    if is_several and named_outputs:
        text = f"{_listed(names)} -> {_listed(list(named_outputs))} = {text}"
    elif found_by_parse != names:
        text = f"{_listed(names)} -> {text}"
    if not domain:
        return text
    # The line is ended, or the comment would swallow whatever a user joins to the text.
    return f"{text}  # Holds only on the domain {json.dumps(domain.to_json())}\n"


def _require_writable(program: Program) -> None:
    if program.tau.any():
        raise Error("a formula has no log-sum-exp; use the envelope from before smoothing, or save it as .json")
    if program.inputs > MOST_INPUTS:
        raise Error(f"a formula has at most {MOST_INPUTS:,} inputs; save the envelope as .json")
    own_terms = np.where(program.is_max, 2, np.maximum(program.leaf_entries, program.is_piece))
    if written_size(program, own_terms) > MOST_TERMS:
        raise Error(
            f"the envelope is too large for a formula: written out, it has more than {MOST_TERMS:,} terms; "
            "prune it, save it, or print f.program"
        )


def _listed(names: list[str]) -> str:
    return ", ".join(map(spelled, names))


class _Writer:
    def __init__(self, program: Program, names: list[str]) -> None:
        self.program = program
        self.names = [spelled(name) for name in names]
        self.used_inputs: set[int] = set()
        self.rows = written_out(program, program.is_max).sorted_indices()
        if not np.isfinite(self.rows.data).all():
            raise Error("a weight of the envelope has overflowed float64; scale the function down")

    def text(self, value: int) -> str:
        """With a stack in place of recursion, as an envelope may nest very deeply."""
        written = []
        waiting: list[Part] = [_Signed(value, 1.0)]
        while waiting:
            part = waiting.pop()
            if isinstance(part, str):
                written.append(part)
            else:
                waiting.extend(reversed(self.sum(part)))
        return "".join(written)

    def sum(self, signed: _Signed) -> list[Part]:
        """The multiples of inputs, then those of maxima, and last the constant."""
        entries = slice(*self.rows.indptr[signed.value : signed.value + 2])
        weights = dict(zip(self.rows.indices[entries].tolist(), (signed.sign * self.rows.data[entries]).tolist()))
        constant = weights.pop(0, 0.0)
        first_max = 1 + len(self.names)
        parts: list[Part] = []
        for column, weight in weights.items():
            factor = "" if abs(weight) == 1 else f"{_number(abs(weight))}*"
            if column < first_max:
                self.used_inputs.add(column - 1)
                parts.append(_sign(weight, is_first=not parts) + factor + self.names[column - 1])
            else:
                parts.append(_sign(1.0, is_first=not parts) + factor)
                parts.extend(self.call(column - first_max, 1.0 if weight > 0 else -1.0))
        if constant or not parts:
            parts.append(_sign(constant, is_first=not parts) + _number(abs(constant)))
        return parts

    def call(self, value: int, sign: float) -> list[Part]:
        """A max; or for the sign -1, the min of its negated members."""
        parts: list[Part] = ["max(" if sign > 0 else "min("]
        for member in self.program.links_of(value).source.tolist():
            parts += [_Signed(member, sign), ", "]
        return [*parts[:-1], ")"]


def _sign(weight: float, is_first: bool) -> str:
    if is_first:
        return "-" if weight < 0 else ""
    return " - " if weight < 0 else " + "


def _number(value: float) -> str:
    """The shortest text that reads back as the same float."""
    return repr(value).removesuffix(".0")
