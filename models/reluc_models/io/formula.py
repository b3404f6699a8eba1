"""Formulas such as `max(x + 2*y - 1, min(3*x, 4))`. They are parsed, and never executed.

The parser is Dijkstra's shunting yard. It has stacks in place of recursion, so a formula may nest very deeply.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from reluc_models import builders
from reluc_models.envelope import Envelope
from reluc_models.io.files import read_text
from reluc_models.names import natural_order
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import PathLike

Value: TypeAlias = Envelope | float  # A part without inputs stays a number, so that it can be a factor.

MOST_NESTING = 50_000
MOST_INPUTS = 10_000
TOKEN = re.compile(
    r"""
      (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][-+]?[0-9]+)? )
    | (?P<call>   [^\W\d]\w* ) \s*\(            # A function, with its opening parenthesis.
    | (?P<name>   [^\W\d]\w* (?:\[[0-9]+\])? )  # An input, such as x or v[2].
    | (?P<sign>   \*\* | \S )                   # Anything else.
    """,
    re.VERBOSE,
)
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "negate": 3}  # Of two operators, the higher is applied first.
LOOSEST = min(BINDING.values())


class Function(NamedTuple):
    arguments: int | None  # None for any number of them.
    on_envelopes: Callable[..., Envelope]
    on_numbers: Callable[..., float]


FUNCTIONS = {
    "max": Function(None, builders.maximum, lambda *values: max(values)),
    "min": Function(None, builders.minimum, lambda *values: min(values)),
    "abs": Function(1, abs, abs),
    "relu": Function(1, builders.relu, lambda value: max(value, 0.0)),
    "clip": Function(3, builders.clip, lambda value, lo, hi: min(max(value, lo), hi)),
    "(": Function(1, operator.pos, operator.pos),  # Plain parentheses are a call that changes nothing.
}
RESERVED = ("nan", "inf", "infinity", *FUNCTIONS)


def read(path: PathLike) -> Envelope:
    return parse(read_text(path))


def parse(text: str) -> Envelope:
    """The envelope of a formula. It has one output, and its inputs are the formula's names, with x2 before x10.

    Args:
        text: Numbers, names such as `x` or `v[2]`, `+ - * /`, parentheses, `#` comments, and the functions `max`,
            `min`, `abs`, `relu` and `clip`. A formula without names has the one input `x`.

    >>> f = reluc.parse("max(x + 2*y - 1, min(3*x, 4))")
    >>> f.input_names
    ['x', 'y']
    >>> f([[2, 1], [0, 3]])
    array([4., 5.])
    """
    text = re.sub(r"#.*", lambda comment: " " * len(comment[0]), text)  # Blanks keep the characters' positions.
    text = text.replace("\N{MINUS SIGN}", "-")
    names = _input_names(text)
    x = builders.inputs(len(names)).named(names)
    parser = _Parser(dict(zip(names, x)))
    for match in TOKEN.finditer(text):
        kind = match.lastgroup
        assert kind  # Every branch of TOKEN has a name.
        try:
            if parser.wants_value:
                parser.read_value(kind, match[kind])
            else:
                parser.read_operator(match[kind])
        except Error as cause:
            raise Error(f"formula, at character {match.start() + 1}: {cause}") from None
    result = parser.finish()
    return result if isinstance(result, Envelope) else 0.0 * x[0] + result


def _input_names(text: str) -> list[str]:
    """The names in natural order. A formula past the limits is refused here, before anything is built."""
    names = set()
    depth = 0
    for match in TOKEN.finditer(text):
        token = match[0]
        if match.lastgroup == "name":
            names.add(token)
        elif token.endswith("("):
            depth += 1
        elif token == ")":
            depth -= 1
        if depth > MOST_NESTING or len(names) > MOST_INPUTS:
            raise Error(
                f"the formula is past the limits of {MOST_NESTING:,} levels of nesting and {MOST_INPUTS:,} inputs"
            )
    ordered = natural_order(names)
    for name in ordered:
        if name.lower() in RESERVED:
            raise Error(f"{show(name)} cannot stand alone: weights must be finite, and a function needs arguments")
    return ordered or ["x"]


class _Parser:
    """Part way through `1 + max(x, 2 * y`, the values are [1, x, 2, y], and ["+", "max", "*"] are pending."""

    def __init__(self, inputs: dict[str, Envelope]) -> None:
        self.inputs = inputs
        self.values: list[Value] = []
        self.pending: list[str] = []  # Operators that may not have their whole right side yet, and open calls.
        self.first_arguments: list[int] = []  # For each open call, where its arguments start among the values.
        self.wants_value = True

    def read_value(self, kind: str, token: str) -> None:
        """A token where a value must start."""
        if kind == "number":
            self.push(float(token))
            self.wants_value = False
        elif kind == "name":
            self.push(self.inputs[token])
            self.wants_value = False
        elif kind == "call" or token == "(":
            self.open_call(token)
        elif token == "-":
            self.pending.append("negate")
        elif token != "+":
            raise Error(f"expected a number, an input or a function, not {show(token)}")

    def read_operator(self, token: str) -> None:
        """A token that follows a whole value."""
        if token in BINARY:
            self.apply_operators(BINDING[token])
            self.pending.append(token)
            self.wants_value = True
        elif token == ",":
            self.end_argument(token)
            self.wants_value = True
        elif token == ")":
            self.end_argument(token)
            self.close_call()
        elif token in ("^", "**"):
            raise Error("a power is not piecewise linear")
        else:
            raise Error(f"expected + - * / or a closing parenthesis, not {show(token)}")

    def finish(self) -> Value:
        if self.wants_value:
            raise Error("the formula is empty, or ends too early")
        self.apply_operators(LOOSEST)
        if self.pending:
            raise Error("the formula has a parenthesis that is never closed")
        return self.values[0]

    def push(self, value: Value) -> None:
        if isinstance(value, float) and not math.isfinite(value):
            raise Error("a number is too large: weights must be finite")
        self.values.append(value)

    def apply_operators(self, binding: int) -> None:
        """Apply the pending operators that bind at least so tightly, back to the last open call."""
        while self.pending and self.pending[-1] in BINDING and BINDING[self.pending[-1]] >= binding:
            name = self.pending.pop()
            right = self.values.pop()
            if name == "negate":
                self.push(-right)
            elif name == "/" and right == 0:
                raise Error("division by zero")
            else:
                left = self.values.pop()
                self.push(BINARY[name](left, right))

    def open_call(self, token: str) -> None:
        name = token.lower()
        if name not in FUNCTIONS:
            raise Error(f"unknown function {show(token)}; the functions are max, min, abs, relu and clip")
        self.pending.append(name)
        self.first_arguments.append(len(self.values))

    def end_argument(self, token: str) -> None:
        self.apply_operators(LOOSEST)
        if not self.pending:
            raise Error(f"{show(token)} stands outside any parentheses")

    def close_call(self) -> None:
        name = self.pending.pop()
        first = self.first_arguments.pop()
        args = self.values[first:]
        del self.values[first:]

        function = FUNCTIONS[name]
        if function.arguments not in (None, len(args)):
            subject = "a pair of parentheses" if name == "(" else name
            raise Error(f"{subject} takes {function.arguments} argument(s), not {len(args)}")
        if any(isinstance(arg, Envelope) for arg in args):
            self.push(function.on_envelopes(*args))
        else:
            self.push(function.on_numbers(*args))
