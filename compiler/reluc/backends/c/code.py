"""The text of the C file and of its header, and what its functions cost."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reluc.backends.c.names import quoted
from reluc.backends.c.tables import Kind, Step, Tables
from reluc.backends.c.template import LANES, filled
from reluc.backends.guard import accepted, sum_slack
from reluc.report import Cost, Report
from reluc.source import Source
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array
from reluc_runtime.base.unpacking import C_MARK
from reluc_runtime.staged.ops import Want

MOST_STACK_BYTES = 1 << 16  # Half of the smallest stack that a desktop gives a thread.
LONG_MAX = 5  # The first member, and four that are compared among themselves first.
NAN_BITS = {4: "0x7FC00000", 8: "0x7FF8000000000000"}


@dataclass(frozen=True, eq=False)
class Code:
    name: str  # Of the entry point. Every other name starts with it, so that several files can be linked together.
    tables: Tables
    source: Source
    dtype: np.dtype
    want: Want

    @property
    def real(self) -> str:
        return _c_type(self.dtype)

    @property
    def _finds_winners(self) -> bool:
        """At a tie the gradient is the winner's, so that needs them too."""
        return not self.want.only_values and self.tables.plan.no_winner is None

    @property
    def _winner_type(self) -> np.dtype:
        return np.dtype(np.int32 if self.tables.plan.highest_number <= np.iinfo(np.int32).max else np.int64)

    @property
    def _slot_type(self) -> np.dtype:
        return np.min_scalar_type(self.tables.plan.slots - 1)

    @property
    def _choice_type(self) -> np.dtype:
        return np.min_scalar_type(max(self.tables.widest(Kind.HEAD), self.tables.widest(Kind.MAXIMA), 1) - 1)

    @property
    def _values(self) -> int:
        """The slots, and after them room for the pieces of one of the head's groups."""
        return self.tables.plan.slots + self.tables.widest(Kind.HEAD)

    @functools.cached_property
    def arrays(self) -> dict[str, Array]:
        """The constant tables that the file needs, each in the type that it is stored in."""
        tables = self.tables
        arrays = {"steps": _narrowest(np.array(tables.steps)), "outputs": tables.outputs.astype(self._slot_type)}
        if not self.source.domain.everywhere:
            box = accepted(self.source.domain, self.dtype)
            largest = np.finfo(self.dtype).max
            arrays["lo"] = box.lo.clip(-largest, largest).astype(self.dtype)
            arrays["hi"] = box.hi.clip(-largest, largest).astype(self.dtype)
        if len(tables.weights):
            arrays["weights"] = _in_type(tables.weights, self.dtype)
        if tables.of_kind(Kind.SPARSE, Kind.NEGATIONS, Kind.MAXIMA):
            # A constant is a sum with no sources, and C has no empty arrays.
            arrays["sources"] = (tables.sources if len(tables.sources) else np.zeros(1)).astype(self._slot_type)
        if self._finds_winners:
            arrays["follows"] = tables.follows.astype(self._slot_type)
        if self._finds_winners and len(tables.numbers):
            arrays["numbers"] = _narrowest(tables.numbers)
        return arrays

    @functools.cached_property
    def costs(self) -> dict[str, Cost]:
        """For each function, by its name. The tests for NaN and for the domain are not counted."""
        tables = self.tables
        plan = tables.plan
        in_head = tables.links(Kind.HEAD) * plan.inputs
        in_tail = tables.links(Kind.DENSE, Kind.SPARSE, Kind.NEGATIONS)
        comparisons = tables.links(Kind.HEAD, Kind.MAXIMA) - tables.rows(Kind.HEAD, Kind.MAXIMA)
        evaluating = in_head + in_tail + comparisons
        choosing = evaluating + in_head + comparisons
        going_back = tables.rows(Kind.HEAD) * plan.inputs + in_tail + tables.rows(Kind.MAXIMA)

        value_bytes = self._values * self.dtype.itemsize
        bytes_per_slot = self._choice_type.itemsize + self._finds_winners * self._winner_type.itemsize
        choice_bytes = value_bytes + plan.slots * bytes_per_slot
        costs = {self.name: Cost(ram_bytes=value_bytes, operations=evaluating)}
        if self.want.winner:
            costs[f"{self.name}_winner"] = Cost(ram_bytes=choice_bytes, operations=choosing)
        if self.want.gradient:
            operations = choosing + len(plan.outputs) * going_back
            costs[f"{self.name}_gradient"] = Cost(ram_bytes=choice_bytes, operations=operations)
        return costs

    @property
    def is_reentrant(self) -> bool:
        return all(cost["ram_bytes"] <= MOST_STACK_BYTES for cost in self.costs.values())

    @functools.cached_property
    def text(self) -> str:
        """The C file. It does not include its header, so that any file name will do."""
        words = self._words() | {
            "tables": "\n\n".join(self._definition(name, array) for name, array in self.arrays.items()),
            "kinds": ", ".join(f"{self.name.upper()}_{kind.name}" for kind in Kind),
            "steps": len(self.tables.steps),
            "slots": self.tables.plan.slots,
            "values": self._values,
            "is_static": int(not self.is_reentrant),
            "real_bytes": self.dtype.itemsize,
            "one": _literals(np.ones(1, self.dtype))[0],
            "bits_type": f"uint{8 * self.dtype.itemsize}_t",
            "nan_bits": NAN_BITS[self.dtype.itemsize],
            "sum_slack": _literals(np.array([sum_slack(self.source.domain, self.dtype)], self.dtype))[0],
            "step_type": _c_type(self.arrays["steps"].dtype),
            "slot_type": _c_type(self._slot_type),
            "choice_type": _c_type(self._choice_type),
            "number_type": _c_type(self.arrays["numbers"].dtype) if "numbers" in self.arrays else None,
        }
        return filled("source.c.in", self._features(), words)

    def header(self, report: Report) -> str:
        comments = {"facts": _comment(str(report).splitlines()), "legend": _comment(list(self._legend()))}
        return filled("header.h.in", self._features(), self._words() | comments)

    def _words(self) -> dict[str, object]:
        """Those of both templates."""
        return {
            "mark": C_MARK.decode(),
            "name": self.name,
            "NAME": self.name.upper(),
            "real": self.real,
            "winner_type": _c_type(self._winner_type),
            "inputs": self.tables.plan.inputs,
            "outputs": len(self.tables.outputs),
        }

    def _features(self) -> dict[str, bool]:
        """Code that would never run is left out. It would take flash, and compilers warn about it."""
        tables = self.tables
        most_dense_rows = max((step.rows for step in tables.of_kind(Kind.DENSE)), default=0)
        return {kind.name.lower(): bool(tables.of_kind(kind)) for kind in Kind} | {
            "compares": bool(tables.of_kind(Kind.HEAD, Kind.MAXIMA)),
            "blocks": max(most_dense_rows, tables.widest(Kind.HEAD)) >= LANES,
            "long_head": tables.widest(Kind.HEAD) >= LONG_MAX,
            "long_maxima": tables.widest(Kind.MAXIMA) >= LONG_MAX,
            "domain": not self.source.domain.everywhere,
            "simplex": self.source.domain.strict,
            "winner": self.want.winner,
            "gradient": self.want.gradient,
            "numbers": self._finds_winners,
            "stack": self.is_reentrant,
            "static": not self.is_reentrant,
        }

    def _definition(self, name: str, array: Array) -> str:
        if name == "steps":
            c_type = f"struct {self.name}_step"
            lines = [self._step_text(step) for step in self.tables.steps]
        else:
            c_type = _c_type(array.dtype)
            literals = _literals(array)
            per_line = 32 // max(array.itemsize, 2)
            lines = [", ".join(literals[line]) for line in batches(len(literals), per_line)]
        entries = ",\n    ".join(lines)
        return f"static const {c_type} {self.name}_{name}[{len(array)}] = {{\n    {entries}\n}};"

    def _step_text(self, step: Step) -> str:
        return f"{{{self.name.upper()}_{step.kind.name}, {', '.join(map(str, step[1:]))}}}"

    def _legend(self) -> Iterator[str]:
        """What each position of x and y is, and each winner of a policy."""
        f = self.source.envelope
        domain = self.source.domain
        for i in range(f.inputs):
            name = f" {quoted(f.named_inputs[i])}" if f.named_inputs else ""
            sides = "" if domain.everywhere else f" from {domain.lo[i]:.10g} to {domain.hi[i]:.10g}"
            if name or sides:
                yield f"x[{i}]{name}{sides}"
        for i, name in enumerate(f.named_outputs or ()):
            yield f"y[{i}] {quoted(name)}"
        if self.want.winner:
            for i, action in enumerate(f.actions or ()):
                yield f"winner {i} is the action {quoted(str(action))}"


def _comment(lines: list[str]) -> str:
    return "\n".join(f" *   {line}" for line in lines) or " *"


def _narrowest(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(int(counts.max())))


@np.errstate(over="ignore")
def _in_type(weights: Array, dtype: np.dtype) -> Array:
    rounded = weights.astype(dtype)
    if not np.isfinite(rounded).all():
        wider_type = 'export with dtype="float64", ' if dtype == np.float32 else ""
        raise Error(
            f"a weight of {abs(weights).max():.3g} is past what {dtype} can hold; {wider_type}rescale the envelope, "
            "or drop huge losing pieces with prune=True"
        )
    return rounded


def _c_type(dtype: np.dtype) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"{dtype.name}_t")


@np.printoptions(legacy=False)  # A program may have asked numpy for its old style, which has only six digits.
def _literals(array: Array) -> list[str]:
    """The fewest digits that a compiler reads back as the very same number."""
    if array.dtype == np.float32:
        return [f"{digits}f" for digits in array.astype(str).tolist()]
    return list(map(repr, array.tolist()))
