"""Formulas such as `max(x + 2*y - 1, min(3*x, 4))`. They are parsed, and never executed.

The parser is Dijkstra's shunting yard. It has stacks in place of recursion, so a formula may nest very deeply.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from reluc_models import builders
from reluc_models.envelope import Envelope, stack
from reluc_models.io.files import read_text
from reluc_models.io.formula_words import MOST_INPUTS, MOST_NESTING, QUOTED, RESERVED, WORD, meant
from reluc_models.names import natural_order
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import PathLike

Value: TypeAlias = Envelope | float  # A part without inputs stays a number, so that it can be a factor.

NAME = f"(?:{WORD}|{QUOTED})"
NAMES = rf"\s*{NAME}\s*(?:,\s*{NAME}\s*)*"
HEADING = re.compile(f"(?P<inputs>{NAMES})->(?:(?P<outputs>{NAMES})=)?")
TOKEN = re.compile(
    rf"""
      (?P<number> (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:[eE][-+]?[0-9]+)? )
    | (?P<call>   [^\W\d]\w* ) \s*\(            # A function, with its opening parenthesis.
    | (?P<name>   {NAME} )                      # An input, such as x, v[2] or "flow, m3".
    | (?P<sign>   \*\* | \S )                   # Anything else.
    """,
    re.VERBOSE,
)
MINUS = "\N{MINUS SIGN}"
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "negate": 3}  # Of two operators, the higher is applied first.
LOOSEST = min(BINDING.values())


class Function(NamedTuple):
    arguments: int | None  # None for any number of them.
    on_envelopes: Callable[..., Envelope]
    on_numbers: Callable[..., float] | None  # None if its result is never one number.


FUNCTIONS = {
    "max": Function(None, builders.maximum, lambda *values: max(values)),
    "min": Function(None, builders.minimum, lambda *values: min(values)),
    "abs": Function(1, abs, abs),
    "relu": Function(1, builders.relu, lambda value: max(value, 0.0)),
    "clip": Function(3, builders.clip, lambda value, lo, hi: min(max(value, lo), hi)),
    "stack": Function(None, stack, None),
    "(": Function(1, operator.pos, operator.pos),  # Plain parentheses are a call that changes nothing.
}


def read(path: PathLike) -> Envelope:
    return parse(read_text(path))


def parse(text: str) -> Envelope:
    """The envelope of a formula. Its inputs are the formula's names, with x2 before x10.

    Args:
        text: Numbers, names such as `x` or `v[2]`, `+ - * /`, parentheses, `#` comments, and the functions `max`,
            `min`, `abs`, `relu` and `clip`. A formula without names has the one input `x`. Other names go in double
            quotes, and `stack` makes several outputs. A heading such as `y, x ->` lists the inputs in order, and
            `y, x -> low, high =` also names the outputs.

    >>> f = reluc.parse("max(x + 2*y - 1, min(3*x, 4))")
    >>> f.input_names
    ['x', 'y']
    >>> f([[2, 1], [0, 3]])
    array([4., 5.])
    """
    text = re.sub(QUOTED + "|#.*|" + MINUS, _plain, text)
    heading = HEADING.match(text)
    start = heading.end() if heading else 0
    names = _input_names(text, start)
    if heading:
        names = _declared_inputs(heading["inputs"], used=names)
    x = builders.inputs(len(names) or 1).named(names or ["x"])
    parser = _Parser(dict(zip(x.input_names, x)))
    for match in TOKEN.finditer(text, start):
        kind = match.lastgroup
        assert kind  # Every branch of TOKEN has a name.
        try:
            if parser.wants_value:
                parser.read_value(kind, match[kind])
            else:
                parser.read_operator(match[kind])
        except Error as cause:
            raise Error(f"formula, at character {match.start() + 1}: {cause}") from None
    result = parser.as_envelope(parser.finish())
    return result.named(outputs=_listed(heading["outputs"])) if heading and heading["outputs"] else result


def _plain(match: re.Match[str]) -> str:
    """A comment as blanks, which keep the characters' positions, and a minus sign as a hyphen. A quoted name stays."""
    if match[0].startswith("#"):
        return " " * len(match[0])
    return "-" if match[0] == MINUS else match[0]


def _listed(names: str) -> list[str]:
    return [meant(token) for token in re.findall(NAME, names)]


def _declared_inputs(heading: str, used: list[str]) -> list[str]:
    names = _listed(heading)
    if len(names) > MOST_INPUTS:
        raise Error(f"the formula is past the limit of {MOST_INPUTS:,} inputs")
    if unknown := set(used) - set(names):
        raise Error(f"the formula uses {show(min(unknown))}, which is not among the inputs before its ->; add it there")
    return names


def _input_names(text: str, start: int) -> list[str]:
    """The names in natural order. A formula past the limits is refused here, before anything is built."""
    names = set()
    depth = 0
    for match in TOKEN.finditer(text, start):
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
    for name in natural_order(names):
        if name.lower() in RESERVED:
            raise Error(f"{show(name)} cannot stand alone: weights must be finite, and a function needs arguments")
    return natural_order(set(map(meant, names)))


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
            self.push(self.inputs[meant(token)])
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

    def as_envelope(self, value: Value) -> Envelope:
        return value if isinstance(value, Envelope) else 0.0 * next(iter(self.inputs.values())) + value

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
            raise Error(f"unknown function {show(token)}; the functions are max, min, abs, relu, clip and stack")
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
        elif function.on_numbers:
            self.push(function.on_numbers(*args))
        else:
            self.push(function.on_envelopes(*map(self.as_envelope, args)))
