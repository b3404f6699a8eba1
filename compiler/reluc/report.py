"""What reluc says about a network or a file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, TypeAlias, TypedDict

from reluc.options import Form
from reluc.source import Source
from reluc_models.ir.analysis import count_pieces
from reluc_runtime.base.box import BoxJson
from reluc_runtime.base.types import MaybeNone

MOST_NUMBERS = 24  # A longer list is shown by its first and last few.

Outside: TypeAlias = Literal["nan", "right", "wrong"]
OUTSIDE_TEXT: dict[Outside, str] = {
    "nan": "outside it, a bare file gives NaN",
    "right": "outside it, a bare file is still right, but for rounding",
    "wrong": "outside it, a bare file may be wrong without a sign",
}
C_FIELDS = ("functions", "flash_bytes", "ram_bytes", "operations", "reentrant", "not_run")


class Cost(TypedDict):
    """What one call of a C function takes."""

    ram_bytes: int
    operations: int


@dataclass(frozen=True)
class Report:
    """Size, depth and accuracy, from `export`, `inspect` or a network's `report()`. It prints as a table.

    A field is None where it does not apply. `units`, `depth`, `widths` and `nonzeros` describe the strictly layered
    network, in which some units only carry a value. A file's own graph may have skip connections instead of those.

    Attributes:
        inputs: The length d of a point.
        outputs: The number of outputs.
        units: The ReLUs in all the hidden layers. The `fast` and `c` forms have 0.
        depth: The number of hidden layers.
        pieces: How many affine functions the maxima and minima choose among.
        pruned: How many more there were before pruning.
        widths: The units in each hidden layer.
        nonzeros: The nonzero weights of the layers, without the biases.
        unit_bound: The most units that the envelope may take.
        depth_bound: The most hidden layers.
        domain: Where it holds: [lo, hi] with None for an open side, "simplex" or "strict simplex"; None for everywhere.
        error_bound: How far the envelope may be from the function that it stands for; infinite if that is not known.
        error_domain: Where that bound holds, written as `domain` is.
        error_certified: Whether that bound is proved, and not an estimate.
        form: The form that the file was exported in.
        dtype: The type of the file's inputs.
        relus: The values that the file's Relu nodes compute for one point, apart from those that guard its domain.
        relu_depth: The most Relu nodes on one path through the file.
        file_nonzeros: The file's nonzero floating-point constants; None if some are in a file of their own.
        file_size: Its bytes, with any external data.
        operators: How many nodes it has of each operator.
        outside: What the bare file gives outside its domain: "nan", "right" or "wrong". `load` refuses such points.
        rounding_error: The largest error that `export` saw when it ran the file.
        rounding_bound: The most that rounding can put the file off, anywhere in `rounding_domain`.
        rounding_domain: The domain's box, with each open side closed as far out as the tolerance allows.
        functions: The functions of a C file by name, each with the `ram_bytes` and `operations` of one call.
        flash_bytes: Its constant tables. The code that reads them adds a little.
        ram_bytes: Its scratch memory: the most that a call puts on the stack, or all that is static.
        operations: The multiply-adds and comparisons of one call for the values. Every point takes the same.
        reentrant: Whether the scratch memory is on the stack, so that calls may overlap.
        not_run: Why `export` could not run the C file to check it; None if it did.

    >>> print(reluc.compile(reluc.parse("max(x, y)")).report())
    function        2 inputs -> 1 output
    pieces          2
    layered units   3 (at most 5)
    depth           1 (at most 1)
    widths          3
    nonzero weights 7 in the layers
    """

    inputs: int
    outputs: int
    units: int
    depth: int
    pieces: int | MaybeNone = None
    pruned: int | MaybeNone = None
    widths: list[int] | MaybeNone = None
    nonzeros: int | MaybeNone = None
    unit_bound: int | MaybeNone = None
    depth_bound: int | MaybeNone = None
    domain: BoxJson | MaybeNone = None
    error_bound: float | MaybeNone = None
    error_domain: BoxJson | MaybeNone = None
    error_certified: bool | MaybeNone = None
    form: Form | MaybeNone = None
    dtype: str | MaybeNone = None
    relus: int | MaybeNone = None
    relu_depth: int | MaybeNone = None
    file_nonzeros: int | MaybeNone = None
    file_size: int | MaybeNone = None
    operators: dict[str, int] | MaybeNone = None
    outside: Outside | MaybeNone = None
    rounding_error: float | MaybeNone = None
    rounding_bound: float | MaybeNone = None
    rounding_domain: BoxJson | MaybeNone = None
    functions: dict[str, Cost] | MaybeNone = None
    flash_bytes: int | MaybeNone = None
    ram_bytes: int | MaybeNone = None
    operations: int | MaybeNone = None
    reentrant: bool | MaybeNone = None
    not_run: str | MaybeNone = None

    def to_json(self) -> dict[str, object]:
        """Every field by its name, ready for `json.dumps`. An infinite bound becomes None, as JSON has no infinity.

        >>> reluc.compile(reluc.parse("max(x, y)")).report().to_json()["widths"]
        [3]
        """
        return {name: None if value == math.inf else value for name, value in asdict(self).items()}

    def __str__(self) -> str:
        lines = [*self._size_lines(), *self._validity_lines(), *self._file_lines()]
        return "\n".join(f"{label:<16}{text}" for label, text in lines)

    def _size_lines(self) -> Iterator[tuple[str, str]]:
        outputs = "output" if self.outputs == 1 else "outputs"
        yield "function", f"{self.inputs:,} inputs -> {self.outputs:,} {outputs}"
        if self.pieces:
            pruned = f" ({self.pruned:,} more were pruned)" if self.pruned else ""
            yield "pieces", f"{self.pieces:,}{pruned}"
        if self.widths is not None:
            yield "layered units", _with_bound(self.units, self.unit_bound)
            yield "depth", _with_bound(self.depth, self.depth_bound)
        if self.widths:
            yield "widths", _numbers_text(self.widths)
        if self.nonzeros is not None:
            yield "nonzero weights", f"{self.nonzeros:,} in the layers"

    def _validity_lines(self) -> Iterator[tuple[str, str]]:
        if self.domain:
            outside = "valid there only" if self.outside is None else OUTSIDE_TEXT[self.outside]
            yield "domain", f"{_domain_text(self.domain)}; {outside}"
        has_own_domain = self.error_domain not in (None, self.domain)  # Then even an error of 0 is news.
        if self.error_bound or has_own_domain:
            yield "error", self._error_text()

    def _file_lines(self) -> Iterator[tuple[str, str]]:
        if self.file_size is not None:
            yield "file", self._file_text()
        if self.relus is not None:
            yield "ReLUs in file", f"{self.relus:,}, {self.relu_depth:,} deep"
        if self.operators:
            yield "operators", ", ".join(f"{name} x{count}" for name, count in self.operators.items())
        if self.functions:
            yield from self._c_lines(self.functions)
        if self.rounding_error is not None:
            yield "rounding seen", f"{self.rounding_error:.2g}"
        if self.rounding_domain:  # Release 0.1.0 recorded no box, and its figure was only an estimate.
            yield "rounding bound", f"{self._rounding_text()}, within {_domain_text(self.rounding_domain)}"

    def _c_lines(self, functions: dict[str, Cost]) -> Iterator[tuple[str, str]]:
        yield "flash", f"{self.flash_bytes:,} bytes of tables, and the code that reads them"
        where = "on the stack" if self.reentrant else "static, so no two calls may overlap"
        yield "RAM", f"{self.ram_bytes:,} bytes of scratch, {where}"
        for name, cost in functions.items():
            yield "each call", f"{name}: {cost['operations']:,} operations, {cost['ram_bytes']:,} bytes of scratch"
        if self.not_run:
            yield "self-check", f"not run: {self.not_run}"

    def _rounding_text(self) -> str:
        if self.rounding_bound in (None, math.inf):
            return "none, as the worst case overflows"
        return f"{self.rounding_bound:.2g} in IEEE arithmetic"

    def _error_text(self) -> str:
        if self.error_bound == math.inf:
            return "no bound: a part is used where its own may not hold"
        where = f"within {_domain_text(self.error_domain)}" if self.error_domain else "everywhere"
        claim = "at most" if self.error_certified else "an estimated"
        return f"{claim} {self.error_bound:.4g} from the true function, {where}"

    def _file_text(self) -> str:
        facts = []
        if self.form:
            facts.append(f"{self.form} form")
        if self.dtype:
            facts.append(self.dtype)
        facts.append(f"{self.file_size:,} bytes")
        if self.file_nonzeros is not None:
            facts.append(f"{self.file_nonzeros:,} nonzero weights")
        return ", ".join(facts)


def describe(source: Source) -> Report:
    """What there is to say without a network."""
    f = source.envelope
    pieces = count_pieces(source.program)
    report = Report(
        inputs=f.inputs,
        outputs=f.size,
        units=0,
        depth=0,
        pieces=pieces,
        pruned=source.given.pieces - pieces,
        domain=source.domain.to_json(),
        error_bound=f.error_bound,
    )
    if f.error is None:
        return report
    return replace(report, error_domain=f.error.box.to_json(), error_certified=f.error.certified)


def _with_bound(count: int, bound: int | None) -> str:
    return f"{count:,}" if bound is None else f"{count:,} (at most {bound:,})"


def _numbers_text(numbers: Sequence[float | None]) -> str:
    """Widths, or the sides of a box, where None is an open side."""
    words = ["open" if number is None else _number_text(number) for number in numbers]
    if len(words) > MOST_NUMBERS:
        words = [*words[:12], "...", *words[-4:]]
    return " ".join(words)


def _number_text(number: float) -> str:
    """A huge round number is easier to read as 2.8e+09."""
    is_huge_and_round = abs(number) >= 1e8 and float(f"{number:g}") == number
    return f"{number:g}" if is_huge_and_round else f"{number:.10g}"


def _domain_text(domain: str | list[list[float | None]]) -> str:
    if domain == "simplex":
        return "the simplex, as [0, 1]^d"
    if isinstance(domain, str):
        return "the simplex"
    return f"[{_numbers_text(domain[0])}] to [{_numbers_text(domain[1])}]"
