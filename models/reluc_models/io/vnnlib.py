"""Parsing VNN-LIB 1 and 2: linear comparisons of a network's inputs and outputs, under `and` and `or`."""

import math
import re
from dataclasses import dataclass
from typing import TypeAlias

from reluc_models.io.vnnlib_variables import Declaration, Variables
from reluc_runtime.base.errors import Error, show

MOST_NESTING = 10_000
COMMENT_OR_STRING = re.compile(r""";[^\n]*|("[^"\n]*")""")
VERSION = re.compile(r"<?([0-9]{1,9})\.[0-9]+>?")
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
BRACKETS = r"\[[^\[\]()]*\]"
# An image's property is nearly all plain bounds. Taking an assert of one or two as one token is much quicker.
BOUND = re.compile(rf"\(([<>]=) ([A-Za-z]\w*)({BRACKETS})? ({NUMBER.pattern})\)")
BOUNDS = rf"(?P<bounds>\(assert (?:{BOUND.pattern}|\(and {BOUND.pattern} {BOUND.pattern}\))\))"
# The other tokens are a string, indices, a word and a parenthesis.
TOKEN = re.compile(rf"""{BOUNDS}|"[^"\n]*"|{BRACKETS}|[^\s()\["]+|\S""")
IGNORED = ("check-sat", "set-logic", "set-info", "exit", "get-model")
COMPARISONS = ("<=", ">=", "=", "==")
STRICT_COMPARISONS = ("<", ">", "!=")
DECLARATIONS = ("declare-input", "declare-output", "declare-hidden")
ARITHMETIC = ("+", "-", "*", "/")

# The nonzero coefficients of a term, by variable. The inputs count from 0, and the outputs follow them.
Linear: TypeAlias = dict[int, float]
CONSTANT = -1

# What a condition implies for single inputs. The entry `(i, side): bound` says that `side * X_i <= bound`.
Limits: TypeAlias = dict[tuple[int, int], float]
LOWER = -1
UPPER = 1


@dataclass(eq=False, slots=True)
class Comparison:
    """`excess <= 0`, or `excess < 0` if it is strict."""

    excess: Linear
    limits: Limits
    is_strict: bool = False


@dataclass(eq=False, slots=True)
class Junction:
    """The "and" or the "or" of some conditions."""

    word: str
    parts: list["Condition"]
    limits: Limits


Condition: TypeAlias = Comparison | Junction
_Item: TypeAlias = (
    str | Linear | Condition | Declaration
)  # Within parentheses: a word, or the meaning of an inner pair.


def parse_conditions(text: str, variables: Variables) -> list[Condition]:
    """Every condition in a property, each after its parts. The last is the `and` of all the asserts."""
    parser = _Parser(variables)
    code = COMMENT_OR_STRING.sub(r"\1", text)  # A semicolon in a string starts no comment.
    for token in TOKEN.finditer(code):
        try:
            if token["bounds"]:
                for bound in BOUND.finditer(token[0]):
                    parser.read_bound(*bound.group(1, 2, 3, 4))
            else:
                parser.read_token(token[0])
        except Error as cause:
            line = 1 + code.count("\n", 0, token.start())
            raise Error(f"line {line}: {cause}") from None
    return parser.finish()


class _Parser:
    """Gives each list its meaning as soon as it closes, so that deep nesting needs no recursion."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.open_lists: list[list[_Item]] = []
        self.conditions: list[Condition] = []
        self.asserted: list[Condition] = []
        self.box: Limits = {}  # From the plain bounds on inputs, which are too many to keep as conditions.

    def read_token(self, token: str) -> None:
        if token == "(":
            self.open_lists.append([])
            if len(self.open_lists) >= MOST_NESTING:  # The file itself is a level too.
                raise Error(f"it is nested past the limit of {MOST_NESTING:,} levels")
        elif not self.open_lists:
            raise Error(f"{show(token)} stands outside any parentheses")
        elif token == ")":
            self.close_list()
        elif token[0] == "[":
            self.read_brackets(token)
        else:
            self.open_lists[-1].append(token)

    def read_bound(self, op: str, name: str, indices: str | None, digits: str) -> None:
        """An asserted `(<= X_0 0.5)`."""
        if self.open_lists:
            raise Error("'assert' is in the wrong place")
        variable = self.variables.find(name, indices or "[]")
        number = float(digits)
        if not math.isfinite(number):
            raise Error("a number is too large")
        side = UPPER if op == "<=" else LOWER
        if variable < self.variables.inputs:
            self.box[variable, side] = min(side * number, self.box.get((variable, side), math.inf))
            return
        excess = {variable: float(side), CONSTANT: -side * number} if number else {variable: float(side)}
        comparison = Comparison(excess, {})
        self.conditions.append(comparison)
        self.asserted.append(comparison)

    def read_brackets(self, brackets: str) -> None:
        """A declaration's shape, or else the indices of the tensor that was just named."""
        items = self.open_lists[-1]
        if len(items) > 1 and isinstance(items[-1], str) and items[0] not in DECLARATIONS:
            items[-1] = {self.variables.find(items[-1], brackets): 1.0}
        else:
            items.append(brackets)

    def finish(self) -> list[Condition]:
        if self.open_lists:
            raise Error("a parenthesis is never closed")
        if not self.asserted and not self.box:
            raise Error("it asserts nothing")
        for side, bound in _limits_of_junction("and", self.asserted).items():
            self.box[side] = min(bound, self.box.get(side, math.inf))
        return [*self.conditions, Junction("and", self.asserted, self.box)]

    def close_list(self) -> None:
        first, *args = self.open_lists.pop() or ["()"]
        op = first if isinstance(first, str) else "("
        meaning = self.apply(op, args)
        is_command = meaning is None
        is_outermost = not self.open_lists
        if is_command != is_outermost:
            raise Error(f"{show(op)} is in the wrong place")
        if meaning is not None:
            self.open_lists[-1].append(meaning)

    def apply(self, op: str, args: list[_Item]) -> Linear | Condition | Declaration | None:
        """The meaning of `(op args...)`: a term, a condition, a tensor, or None for a command."""
        if op in ("and", "or"):
            return self.join(op, args)
        if op == "assert":
            self.asserted.append(self.join("and", args))
            return None
        if op == "declare-const" and args[1:] == ["Real"]:
            self.term(args[0])  # This refuses a variable that the network lacks.
            return None
        if op in IGNORED:
            return None
        if op in COMPARISONS and args:
            return self.compare(op, [self.term(arg) for arg in args])
        if op in STRICT_COMPARISONS and len(args) == 2:
            return self.compare_strictly(op, self.term(args[0]), self.term(args[1]))
        if op in ARITHMETIC and args:
            return _calculate(op, [self.term(arg) for arg in args])
        return self.declare(op, args)

    def declare(self, op: str, args: list[_Item]) -> Declaration | None:
        """The head of a VNN-LIB 2 file."""
        words = [arg for arg in args if isinstance(arg, str)]
        tensors = [arg for arg in args if isinstance(arg, Declaration)]
        if op == "vnnlib-version":
            version = VERSION.fullmatch(" ".join(words))
            if not version or version[1] not in ("1", "2"):
                raise Error(f"reluc reads VNN-LIB 1 and 2; got the version {show(' '.join(words))}")
            return None
        if op == "declare-hidden":
            raise Error("it declares a hidden tensor; make that an output of the model, and declare it as one")
        if op in ("equal-to", "isomorphic-to"):
            raise Error("it declares several networks; reluc reads properties of one network")
        if op in DECLARATIONS and words == args:
            return Declaration.of(op.removeprefix("declare-"), words)
        if op == "declare-network" and len(words) == 1 and tensors == args[1:]:
            self.variables.declare_network(tensors)
            return None
        raise Error(f"{show(op)} is not supported here; reluc reads linear comparisons under `and` and `or`")

    def term(self, item: _Item) -> Linear:
        if isinstance(item, dict):
            return item
        if not isinstance(item, str):
            raise Error("expected a variable or a number; got a condition or a declaration")
        if NUMBER.fullmatch(item):
            return _combination([{CONSTANT: float(item)}], [1.0])
        return {self.variables.find(item): 1.0}

    def compare(self, op: str, terms: list[Linear]) -> Condition:
        """A chain such as `(<= a b c)`, which compares each term with the next."""
        neighbours = list(zip(terms, terms[1:]))
        parts: list[_Item] = []
        if op != ">=":
            parts += [self.at_most(left, right) for left, right in neighbours]
        if op != "<=":
            parts += [self.at_most(right, left) for left, right in neighbours]
        return self.join("and", parts)

    def compare_strictly(self, op: str, left: Linear, right: Linear) -> Condition:
        parts: list[_Item] = []
        if op != ">":
            parts.append(self.at_most(left, right, is_strict=True))
        if op != "<":
            parts.append(self.at_most(right, left, is_strict=True))
        return self.join("or", parts)

    def at_most(self, smaller: Linear, larger: Linear, is_strict: bool = False) -> Comparison:
        excess = _combination([smaller, larger], [1.0, -1.0])
        comparison = Comparison(excess, _limits_of_comparison(excess, self.variables.inputs), is_strict)
        self.conditions.append(comparison)
        return comparison

    def join(self, word: str, items: list[_Item]) -> Condition:
        parts = [item for item in items if isinstance(item, Condition)]
        if not parts or len(parts) < len(items):
            raise Error(f"{word} needs one or more conditions")
        if len(parts) == 1:
            return parts[0]
        junction = Junction(word, parts, _limits_of_junction(word, parts))
        self.conditions.append(junction)
        return junction


def _limits_of_comparison(excess: Linear, inputs: int) -> Limits:
    """`excess <= 0` bounds an input if that is its only variable."""
    variables = [variable for variable in excess if variable != CONSTANT]
    if len(variables) != 1 or variables[0] >= inputs:
        return {}
    coefficient = excess[variables[0]]
    side = UPPER if coefficient > 0 else LOWER
    return {(variables[0], side): -excess.get(CONSTANT, 0.0) / abs(coefficient)}


def _limits_of_junction(word: str, parts: list[Condition]) -> Limits:
    """An `and` has the tightest of its parts' bounds. An `or` has the loosest, and only if every part has one."""
    found: dict[tuple[int, int], list[float]] = {}
    for part in parts:
        for side, bound in part.limits.items():
            found.setdefault(side, []).append(bound)
    if word == "and":
        return {side: min(bounds) for side, bounds in found.items()}
    return {side: max(bounds) for side, bounds in found.items() if len(bounds) == len(parts)}


def _calculate(op: str, terms: list[Linear]) -> Linear:
    if op == "+":
        return _combination(terms, [1.0 for _ in terms])
    if op == "-" and len(terms) == 1:
        return _combination(terms, [-1.0])
    if op == "-":
        return _combination(terms, [1.0, *(-1.0 for _ in terms[1:])])

    if op == "*":  # The one factor that may have variables goes first.
        terms = sorted(terms, key=_is_constant)
    first, *others = terms
    factor = math.prod(term.get(CONSTANT, 0.0) for term in others)
    if not all(map(_is_constant, others)) or (op == "/" and factor == 0):
        raise Error("a product or quotient is not linear, or divides by zero")
    return _combination([first], [factor if op == "*" else 1 / factor])


def _is_constant(term: Linear) -> bool:
    return set(term) <= {CONSTANT}


def _combination(terms: list[Linear], factors: list[float]) -> Linear:
    """The sum of each term times its factor."""
    total: Linear = {}
    for term, factor in zip(terms, factors):
        for variable, coefficient in term.items():
            total[variable] = total.get(variable, 0.0) + factor * coefficient
    if not all(map(math.isfinite, total.values())):
        raise Error("a number is too large")
    return {variable: coefficient for variable, coefficient in total.items() if coefficient}
