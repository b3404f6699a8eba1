"""VNN-LIB properties, folded into a network so that one output decides them.

The asserts describe the unsafe set. With each comparison as `g <= 0`, `and` is a max and `or` is a min.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reluc_models import builders
from reluc_models.envelope import Envelope, stack
from reluc_models.expr.algebra import matrix
from reluc_models.io.files import read_text, reading, replacing
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array, PathLike

MOST_NESTING = 10_000
CONSTANT = -1
Linear = dict[int, float]  # A coefficient for each of the inputs and then the outputs, and for CONSTANT.


@dataclass(frozen=True, eq=False)
class Property:
    """Within `domain`, `envelope` is at most 0 exactly on the unsafe set."""

    envelope: Envelope
    domain: tuple[Array, Array]

    def text(self) -> str:
        """The matching VNN-LIB property: the box, and `Y_0 <= 0`."""
        lines = [f"(declare-const X_{i} Real)" for i in range(self.envelope.inputs)] + ["(declare-const Y_0 Real)"]
        for i, ends in enumerate(zip(*self.domain)):
            lines += [
                f"(assert ({op} X_{i} {np.format_float_positional(end, trim='0')}))"
                for op, end in zip((">=", "<="), ends)
            ]
        return "\n".join([*lines, "(assert (<= Y_0 0.0))", ""])

    def save(self, path: PathLike) -> None:
        with replacing(path) as draft:
            draft.write_text(self.text())


@dataclass(eq=False)
class _Condition:
    """`atom <= 0`, or the "and" or "or" of parts. `limits` maps (input, side) to a bound on `side * input`."""

    kind: str
    parts: list["_Condition"] = field(default_factory=list)
    atom: Linear = field(default_factory=dict)
    limits: dict[tuple[int, int], float] = field(default_factory=dict)


def _combination(terms: list[Linear], factors: list[float]) -> Linear:
    total: Linear = {}
    for term, factor in zip(terms, factors):
        for key, value in term.items():
            total[key] = total.get(key, 0.0) + factor * value
    if not all(map(math.isfinite, total.values())):
        raise Error("a number is too large")
    return {key: value for key, value in total.items() if value}


class _Parser:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.sizes = {"X": inputs, "Y": outputs}
        self.conditions: list[_Condition] = []  # Each after its parts.
        self.asserted: list[_Condition] = []

    def term(self, item: Any) -> Linear:
        if isinstance(item, dict):
            return item
        if isinstance(item, str) and (match := re.fullmatch(r"([XY])_([0-9]{1,9})", item)):
            if int(match[2]) >= self.sizes[match[1]]:
                raise Error(
                    f"{item} is past the network's {self.sizes[match[1]]} {'inputs' if match[1] == 'X' else 'outputs'}"
                )
            return {int(match[2]) + self.sizes["X"] * (match[1] == "Y"): 1.0}
        if isinstance(item, str) and re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", item):
            return _combination([{CONSTANT: float(item)}], [1.0])
        raise Error(f"expected X_i, Y_i or a number; got {show(item) if isinstance(item, str) else 'a condition'}")

    def at_most(self, a: Linear, b: Linear) -> _Condition:
        condition = _Condition("atom", atom=_combination([a, b], [1, -1]))
        variables = [key for key in condition.atom if key != CONSTANT]
        if len(variables) == 1 and variables[0] < self.sizes["X"]:
            factor = condition.atom[variables[0]]
            condition.limits[variables[0], 1 if factor > 0 else -1] = -condition.atom.get(CONSTANT, 0.0) / abs(factor)
        self.conditions.append(condition)
        return condition

    def join(self, kind: str, parts: list[Any]) -> _Condition:
        if not parts or not all(isinstance(part, _Condition) for part in parts):
            raise Error(f"{kind} needs one or more conditions")
        bounds: dict[tuple[int, int], list[float]] = {}
        for part in parts:
            for key, bound in part.limits.items():
                bounds.setdefault(key, []).append(bound)
        # A bound holds for an "or" only if every branch has one.
        limits = {
            key: (min if kind == "and" else max)(found)
            for key, found in bounds.items()
            if kind == "and" or len(found) == len(parts)
        }
        self.conditions.append(_Condition(kind, parts, limits=limits))
        return self.conditions[-1]

    def apply(self, op: Any, args: list[Any]) -> Any:
        if op in ("and", "or"):
            return self.join(op, args)
        if op == "assert":
            return self.asserted.append(self.join("and", args))
        if op == "declare-const" and args[1:] == ["Real"]:
            return self.term(args[0]) and None
        if op in ("check-sat", "set-logic", "set-info", "exit", "get-model"):
            return None
        if op in ("<", ">", "not"):
            raise Error(f"{op} makes an open set, which `output <= 0` cannot equal; use <= or >=")
        if op not in ("<=", ">=", "=", "+", "-", "*", "/") or not args:
            raise Error(
                f"{show(op)} is not supported here; reluc reads VNN-LIB 1, with linear comparisons under and/or"
            )
        terms = [self.term(arg) for arg in args]
        if op in ("+", "-"):
            return _combination(
                terms, [1.0] * len(terms) if op == "+" else [1.0] * (len(terms) > 1) + [-1.0] * len(terms)
            )
        if op in ("*", "/"):
            first, *factors = sorted(terms, key=lambda term: set(term) <= {CONSTANT}) if op == "*" else terms
            factor = math.prod(term.get(CONSTANT, 0.0) for term in factors)
            if any(set(term) - {CONSTANT} for term in factors) or (op == "/" and not factor):
                raise Error("a product or quotient is not linear, or divides by zero")
            return _combination([first], [factor if op == "*" else 1 / factor])
        pairs = list(zip(terms, terms[1:]))
        pairs = pairs * (op != ">=") + [(b, a) for a, b in pairs] * (op != "<=")
        return self.join("and", [self.at_most(a, b) for a, b in pairs])

    def parse(self, text: str) -> _Condition:
        open_lists: list[list[Any]] = [[]]
        for line, content in enumerate(text.splitlines(), 1):
            for token in re.findall(r"[()]|[^\s()]+", content.partition(";")[0]):
                try:
                    if token == "(":
                        open_lists.append([])
                        if len(open_lists) > MOST_NESTING:
                            raise Error(f"it is nested past the limit of {MOST_NESTING:,} levels")
                    elif len(open_lists) == 1:
                        raise Error(f"{show(token)} stands outside any parentheses")
                    elif token == ")":
                        op, *args = open_lists.pop() or ["()"]
                        result = self.apply(op if isinstance(op, str) else "(", args)
                        if (result is None) != (len(open_lists) == 1):
                            raise Error(f"{show(op)} is in the wrong place")
                        open_lists[-1].append(result)
                    else:
                        open_lists[-1].append(token)
                except Error as cause:
                    raise Error(f"line {line}: {cause}") from None
        if len(open_lists) > 1 or not self.asserted:
            raise Error("a parenthesis is never closed" if len(open_lists) > 1 else "it asserts nothing")
        return self.join("and", self.asserted)


def read_property(path: PathLike, network: Envelope) -> Property:
    """The property of a network, as one output. The box that bounds its inputs becomes the domain."""
    d, parser = network.inputs, _Parser(network.inputs, network.size)
    with reading(path):
        root = parser.parse(read_text(path))
        lo, hi = (np.array([side * root.limits.get((i, side), np.inf) for i in range(d)]) + 0.0 for side in (-1, 1))
        if not Box.of((lo, hi), d).bounded:
            raise Error(f"X_{np.isinf(hi - lo).argmax()} is not bounded on both sides; a verifier needs an input box")
    z = builders.inputs(d + network.size)
    built: dict[_Condition, Envelope | None] = {}  # None for what is true throughout the box.
    for condition in parser.conditions:
        parts = [built[part] for part in condition.parts]
        kept = [part for part in parts if part is not None]
        if condition.kind == "atom":
            implied = any(bound >= root.limits[key] for key, bound in condition.limits.items())
            built[condition] = None if implied else _affine(condition.atom, z)
        elif not kept or (condition.kind == "or" and len(kept) < len(parts)):
            built[condition] = None
        else:
            built[condition] = (
                kept[0] if len(kept) == 1 else (builders.maximum if condition.kind == "and" else builders.minimum)(kept)
            )
    decision = built[root] or _affine({CONSTANT: -1.0}, z)
    return Property(decision.of(stack(builders.inputs(d), network)), (lo, hi))


def _affine(atom: Linear, z: Envelope) -> Envelope:
    columns = np.array([key for key in atom if key != CONSTANT], np.int64)
    return matrix([atom[key] for key in columns], 0 * columns, columns, (1, z.size)) @ z + atom.get(CONSTANT, 0.0)
