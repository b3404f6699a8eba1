"""What `rewrite` tells of its work."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from reluc_runtime.base.types import MaybeNone

TIES_NOTE = "count as unsafe, though the property is strict: unsat proves it, but a counterexample may be only a tie"


@dataclass(frozen=True)
class Size:
    """How large a model is."""

    relus: int | MaybeNone  # The values that its Relu nodes compute for one point; None if that is not fixed.
    depth: int  # The most Relu nodes on one path.
    bytes: int  # With any external data, and before any gzip.


@dataclass(frozen=True)
class Left:
    """A node that is neither linear nor a Relu, and is still in the file."""

    node: str
    operator: str
    reason: str


@dataclass(frozen=True)
class RewriteReport:
    """What `rewrite` did. It prints as a table."""

    before: Size
    after: Size
    replaced: dict[str, int]  # How many nodes of each operator.
    left: list[Left]
    difference: float | MaybeNone  # The largest that was seen between an output of the two models.
    not_run: str | MaybeNone  # Why the whole models could not be compared. Each replacement was still checked.
    adds_ties: bool  # Whether the property has strict comparisons, whose ties the written one counts as unsafe.

    def to_json(self) -> dict[str, object]:
        """Every field by its name, ready for `json.dumps`."""
        return asdict(self)

    def __str__(self) -> str:
        return "\n".join(f"{label:<16}{text}" for label, text in self._lines())

    def _lines(self) -> Iterator[tuple[str, str]]:
        yield "replaced", ", ".join(f"{operator} x{count}" for operator, count in self.replaced.items()) or "nothing"
        for (operator, reason), count in Counter((left.operator, left.reason) for left in self.left).items():
            yield "left", f"{operator} x{count}: {reason}"
        yield "ReLUs", _change(self.before.relus, self.after.relus)
        yield "depth", _change(self.before.depth, self.after.depth)
        yield "bytes", _change(self.before.bytes, self.after.bytes)
        if self.not_run:
            yield "checked", f"only node by node: {self.not_run}"
        elif self.replaced:
            yield "difference seen", f"{self.difference:.2g}"
        if self.adds_ties:
            yield "ties", TIES_NOTE


def _change(before: int | None, after: int | None) -> str:
    return " -> ".join("not fixed" if count is None else f"{count:,}" for count in (before, after))
