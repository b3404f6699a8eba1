"""Formulas such as `max(x + 2*y - 1, min(3*x, 4))`. They are parsed with two stacks, and never executed."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from reluc_models import builders
from reluc_models.envelope import Envelope
from reluc_models.io.files import read_text
from reluc_models.names import natural_order
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import PathLike

MOST_NESTING = 50_000
MOST_INPUTS = 10_000
TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<call>[^\W\d]\w*)\s*\(|(?P<name>[^\W\d]\w*(?:\[[0-9]+\])?)|(?P<sign>\*\*|\S)"
)
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "negate": 3}
# Each function's number of arguments, and its meaning on envelopes and on numbers.
FUNCTIONS: dict[str, tuple[int | None, Callable[..., Any], Callable[..., float]]] = {
    "max": (None, builders.maximum, lambda *values: max(values)),
    "min": (None, builders.minimum, lambda *values: min(values)),
    "abs": (1, abs, abs),
    "relu": (1, builders.relu, lambda value: max(value, 0.0)),
    "clip": (3, builders.clip, lambda value, lo, hi: min(max(value, lo), hi)),
    "(": (1, operator.pos, operator.pos),
}


class _Parser:
    def __init__(self, variables: dict[str, Envelope]) -> None:
        self.variables = variables
        self.values: list[Any] = []
        self.pending: list[tuple[str, int]] = []  # Operators and open calls, with the count of values below them.
        self.wants_value = True

    def take(self, kind: str | None, token: str) -> None:
        if self.wants_value:
            self.take_value(kind, token)
        elif kind == "sign" and token in BINARY:
            self.apply(BINDING[token])
            self.pending.append((token, 0))
            self.wants_value = True
        elif kind == "sign" and token in ",)":
            self.apply(0)
            if not self.pending:
                raise Error(f"{show(token)} stands outside any parentheses")
            self.wants_value = token == ","
            if token == ")":
                self.call(*self.pending.pop())
        elif token in ("^", "**"):
            raise Error("a power is not piecewise linear")
        else:
            raise Error(f"expected + - * / or a closing parenthesis, not {show(token)}")

    def take_value(self, kind: str | None, token: str) -> None:
        if kind == "call" or token == "(":
            if token.lower() not in FUNCTIONS:
                raise Error(f"unknown function {show(token)}; the functions are max, min, abs, relu and clip")
            self.pending.append((token.lower(), len(self.values)))
        elif kind in ("number", "name"):
            self.push(float(token) if kind == "number" else self.variables[token])
            self.wants_value = False
        elif token == "-":
            self.pending.append(("negate", 0))
        elif token != "+":
            raise Error(f"expected a number, an input or a function, not {show(token)}")

    def push(self, value: Any) -> None:
        if isinstance(value, float) and not math.isfinite(value):
            raise Error("a number is too large: weights must be finite")
        self.values.append(value)

    def apply(self, binding: int) -> None:
        while self.pending and BINDING.get(self.pending[-1][0], -1) >= binding:
            name, right = self.pending.pop()[0], self.values.pop()
            if name == "/" and right == 0:
                raise Error("division by zero")
            self.push(-right if name == "negate" else BINARY[name](self.values.pop(), right))

    def call(self, name: str, below: int) -> None:
        count, on_envelopes, on_numbers = FUNCTIONS[name]
        args = self.values[below:]
        del self.values[below:]
        if count not in (None, len(args)):
            raise Error(f"{name.strip('(') or 'a pair of parentheses'} takes {count} argument(s), not {len(args)}")
        self.push((on_envelopes if any(isinstance(arg, Envelope) for arg in args) else on_numbers)(*args))


def parse(text: str) -> Envelope:
    """The envelope of a formula. Its inputs are the formula's names, in natural order."""
    text = re.sub(r"#.*", lambda comment: " " * len(comment[0]), text).replace("\u2212", "-")
    names, depth = set(), 0
    for match in TOKEN.finditer(text):
        names.add(match["name"])
        depth += match[0].endswith("(") - (match[0] == ")")
        if depth > MOST_NESTING or len(names) > MOST_INPUTS:
            raise Error(
                f"the formula is past the limits of {MOST_NESTING:,} levels of nesting and {MOST_INPUTS:,} inputs"
            )
    ordered = natural_order(name for name in names if name) or ["x"]
    if special := [name for name in ordered if name.lower() in ("nan", "inf", "infinity", *FUNCTIONS)]:
        raise Error(f"{show(special[0])} cannot stand alone: weights must be finite, and a function needs arguments")
    x = builders.inputs(len(ordered)).named(ordered)
    parser = _Parser(dict(zip(ordered, x)))
    for match in TOKEN.finditer(text):
        try:
            parser.take(match.lastgroup, match[match.lastgroup or 0])
        except Error as cause:
            raise Error(f"formula, at character {match.start() + 1}: {cause}") from None
    if parser.wants_value:
        raise Error("the formula is empty, or ends too early")
    parser.apply(0)
    if parser.pending:
        raise Error("the formula has a parenthesis that is never closed")
    result = parser.values[0]
    return result if isinstance(result, Envelope) else 0.0 * x[0] + result


def read(path: PathLike) -> Envelope:
    return parse(read_text(path))
