"""The unsafe set of a VNN-LIB property: a box of inputs, and a condition on the inputs and outputs.

With each comparison as `g <= 0`, `and` is a max and `or` is a min. The result is the *margin*. Within the box, it is
at most 0 exactly on the unsafe set.

A strict comparison is read as if it were not, since verifiers decide only closed sets. That adds ties to the unsafe set
and takes nothing from it, so a proof still holds.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reluc_models import builders
from reluc_models.envelope import Envelope
from reluc_models.expr.algebra import matrix
from reluc_models.io.files import read_text, reading
from reluc_models.io.vnnlib import CONSTANT, LOWER, UPPER, Comparison, Condition, Junction, Linear, parse_conditions
from reluc_models.io.vnnlib_variables import Variables
from reluc_models.ports import Ports
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array, PathLike


@dataclass(frozen=True, eq=False)
class UnsafeSet:
    """Its variables are the inputs, and then the outputs."""

    ports: Ports
    box: Box
    conditions: list[Condition]  # Each after its parts, and the whole last. None of them merely repeats the box.
    adds_ties: bool  # Whether the property has a strict comparison.

    @property
    def inputs(self) -> int:
        return len(self.box.lo)

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        return [condition for condition in self.conditions if isinstance(condition, Comparison)]

    def margin(self, values: Array) -> Array:
        """The margin at each row of variables, straight from the conditions."""
        margins: dict[Condition, Array] = {}
        for condition in self.conditions:
            if isinstance(condition, Comparison):
                used, coefficients, constant = split_term(condition.excess)
                margins[condition] = values[:, used] @ coefficients + constant
            else:
                extreme = np.max if condition.word == "and" else np.min
                margins[condition] = extreme([margins.pop(part) for part in condition.parts], axis=0)
        return margins[self.conditions[-1]]

    def widened(self, dtype: np.dtype, keeps_constants: bool = False) -> "UnsafeSet":
        """The set with the threshold of each comparison that a type would round moved outward, past that rounding.

        `keeps_constants` is for a writer that rounds only the coefficients.
        """
        widened: dict[Condition, Condition] = {}
        for condition in self.conditions:
            if isinstance(condition, Junction):
                widened[condition] = replace(condition, parts=[widened[part] for part in condition.parts])
                continue
            _, coefficients, constant = split_term(condition.excess)
            numbers = coefficients if keeps_constants else np.append(coefficients, constant)
            with np.errstate(over="ignore"):
                is_exact = (numbers.astype(dtype) == numbers).all()
            slack = 0.0 if is_exact else 2 * float(np.finfo(dtype).eps) * abs(constant)
            widened[condition] = replace(condition, excess=condition.excess | {CONSTANT: constant - slack})
        return replace(self, conditions=list(widened.values()))

    def require_within(self, domain: Box | None) -> None:
        if domain and not domain.contains(self.box):
            raise Error(
                "the property's input box leaves the domain that the network was pruned or exported for, so a "
                "verifier would judge another function there; go back to the network's source"
            )


def read_unsafe_set(path: PathLike, ports: Ports) -> UnsafeSet:
    with reading(path):
        variables = Variables(ports)
        conditions = parse_conditions(read_text(path), variables)
        box = _input_box(conditions[-1], variables)
        strict = [each for each in conditions if isinstance(each, Comparison) and each.is_strict]
        _require_room(strict, conditions[-1])
        unsafe = UnsafeSet(ports, box, _beyond_the_box(conditions), adds_ties=bool(strict))
        _require_only_order(unsafe)
        return unsafe


def _require_only_order(unsafe: UnsafeSet) -> None:
    """All that is left of a dropped Softmax is the order among the outputs that it summed together."""
    start = unsafe.inputs
    for port in unsafe.ports.outputs:
        if softmax := port.dropped_softmax:
            for comparison in unsafe.comparisons:
                used, coefficients, constant = split_term(comparison.excess)
                groups = [softmax.group(entry) for entry in used - start if 0 <= entry < port.size]
                is_order = len(groups) == len(used) == 2 and groups[0] == groups[1] and not coefficients.sum()
                if groups and (constant or not is_order):
                    raise Error(
                        "it does more than compare two outputs of one Softmax, so dropping the Softmax would change "
                        "its meaning; leave --drop-softmax (drop_softmax) out"
                    )
        start += port.size


def _input_box(whole: Condition, variables: Variables) -> Box:
    # Adding 0.0 turns -0.0 into 0.0.
    lo = np.array([-whole.limits.get((i, LOWER), np.inf) for i in range(variables.inputs)]) + 0.0
    hi = np.array([whole.limits.get((i, UPPER), np.inf) for i in range(variables.inputs)]) + 0.0
    box = Box.of((lo, hi), variables.inputs)
    if not box.bounded:
        name = variables.name(int(np.isinf(hi - lo).argmax()))
        raise Error(f"{name} is not bounded on both sides; a verifier needs an input box")
    return box


def _beyond_the_box(conditions: list[Condition]) -> list[Condition]:
    """The conditions less all that is true throughout the box, and less any `and` or `or` of one part."""
    whole = conditions[-1]
    kept: dict[Condition, Condition | None] = {}  # None for what is always true.
    for condition in conditions:
        if isinstance(condition, Comparison):
            is_implied = any(bound >= whole.limits[side] for side, bound in condition.limits.items())
            kept[condition] = None if is_implied else condition
            continue
        parts = [part for part in map(kept.get, condition.parts) if part is not None]
        if not parts or (condition.word == "or" and len(parts) < len(condition.parts)):
            kept[condition] = None
        else:
            kept[condition] = parts[0] if len(parts) == 1 else Junction(condition.word, parts, {})
    return with_parts(kept[whole] or Comparison({CONSTANT: -1.0}, {}))


def _require_room(strict: list[Comparison], whole: Condition) -> None:
    """Refuse a box that would hold nothing but ties."""
    for comparison in strict:
        for (i, side), bound in comparison.limits.items():
            if bound == whole.limits[i, side] == -whole.limits[i, -side]:
                raise Error("a strict bound leaves an input no value")


def with_parts(whole: Condition) -> list[Condition]:
    """A condition and all within it, each after its parts."""
    found = [whole]
    for condition in found:  # The list grows on the way.
        if isinstance(condition, Junction):
            found += condition.parts
    return found[::-1]


def split_term(term: Linear) -> tuple[Array, Array, float]:
    """Its variables, their coefficients, and its constant."""
    used = [variable for variable in term if variable != CONSTANT]
    return np.array(used, np.int64), np.array([term[variable] for variable in used]), term.get(CONSTANT, 0.0)


def margin_envelope(conditions: Sequence[Condition]) -> tuple[Envelope, Array]:
    """The margin of the last condition, as an envelope of just the variables that it uses; and those, in order."""
    terms = [condition.excess for condition in conditions if isinstance(condition, Comparison)]
    used = sorted({variable for term in terms for variable in term} - {CONSTANT}) or [0]
    column_of = {variable: column for column, variable in enumerate(used)}
    x = builders.inputs(len(used))
    built: dict[Condition, Envelope] = {}
    for condition in conditions:
        if isinstance(condition, Comparison):
            built[condition] = _affine(condition.excess, column_of, x)
        else:
            extreme = builders.maximum if condition.word == "and" else builders.minimum
            built[condition] = extreme([built[part] for part in condition.parts])
    return built[conditions[-1]], np.array(used)


def _affine(term: Linear, column_of: Mapping[int, int], x: Envelope) -> Envelope:
    used, coefficients, constant = split_term(term)
    columns = np.array([column_of[variable] for variable in used], np.int64)
    return matrix(coefficients, np.zeros_like(columns), columns, (1, x.size)) @ x + constant
