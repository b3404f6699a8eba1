"""What reluc says about a network or a file."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from reluc.source import Source
from reluc_models.ir.analysis import count_pieces


@dataclass(frozen=True)
class Report:
    """Size, depth and accuracy. A field is None where it does not apply.

    `units`, `depth`, `widths` and `nonzeros` describe the strictly layered network; `relus` and `relu_depth` are
    counted in a file's own graph, where skip connections need no units.
    """

    inputs: int
    outputs: int
    units: int
    depth: int
    pieces: int | None = None
    pruned: int | None = None
    widths: list[int] | None = None
    nonzeros: int | None = None
    unit_bound: int | None = None
    depth_bound: int | None = None
    domain: Any = None
    error_bound: float | None = None
    error_domain: Any = None
    error_certified: bool | None = None
    form: str | None = None
    dtype: str | None = None
    relus: int | None = None
    relu_depth: int | None = None
    file_nonzeros: int | None = None
    file_size: int | None = None
    operators: dict[str, int] | None = None
    rounding_error: float | None = None
    rounding_bound: float | None = None

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {name: None if value == math.inf else value for name, value in fields.items()}

    def __str__(self) -> str:
        def bounded(count: int, bound: int | None) -> str:
            return f"{count:,}" + ("" if bound is None else f" (at most {bound:,})")

        layered = self.widths is not None
        lines = {
            "function": f"{self.inputs:,} inputs -> {self.outputs:,} output{'s' * (self.outputs != 1)}",
            "pieces": self.pieces
            and f"{self.pieces:,}" + (f" ({self.pruned:,} more were pruned)" if self.pruned else ""),
            "layered units": layered and bounded(self.units, self.unit_bound),
            "depth": layered and bounded(self.depth, self.depth_bound),
            "widths": self.widths and _some(self.widths),
            "nonzero weights": self.nonzeros is not None and f"{self.nonzeros:,} in the layers",
            "domain": self.domain and f"{_domain(self.domain)}; a bare file is valid there only",
            "error": (self.error_bound or self.error_domain not in (None, self.domain)) and self._error(),
            "file": self.file_size is not None and self._file(),
            "ReLUs in file": self.relus is not None and f"{self.relus:,}, {self.relu_depth:,} deep",
            "operators": self.operators and ", ".join(f"{name} x{count}" for name, count in self.operators.items()),
            "rounding": self.rounding_error is not None
            and f"{self.rounding_error:.2g} seen"
            + (f", bound {self.rounding_bound:.2g}" if self.rounding_bound else ""),
        }
        return "\n".join(f"{label:<16}{text}" for label, text in lines.items() if text)

    def _error(self) -> str:
        if self.error_bound == math.inf:
            return "no bound: a part is used where its own may not hold"
        where = f"within {_domain(self.error_domain)}" if self.error_domain else "everywhere"
        claim = "at most" if self.error_certified else "an estimated"
        return f"{claim} {self.error_bound:.4g} from the true function, {where}"

    def _file(self) -> str:
        weights = None if self.file_nonzeros is None else f"{self.file_nonzeros:,} nonzero weights"
        return ", ".join(
            filter(None, [self.form and f"{self.form} form", self.dtype, f"{self.file_size:,} bytes", weights])
        )


def describe(source: Source) -> Report:
    """What there is to say without a network."""
    f, pieces = source.envelope, count_pieces(source.program)
    report = Report(
        f.inputs, f.size, 0, 0, pieces, f.pieces - pieces, domain=source.domain.to_json(), error_bound=f.error_bound
    )
    if f.error is None:
        return report
    return dataclasses.replace(report, error_domain=f.error.box.to_json(), error_certified=f.error.certified)


def _some(values: list[Any]) -> str:
    words = ["open" if value is None else f"{value:.10g}" for value in values]
    return " ".join(words if len(words) <= 24 else [*words[:12], "...", *words[-4:]])


def _domain(domain: Any) -> str:
    if isinstance(domain, str):
        return "the simplex, as [0, 1]^d" if domain == "simplex" else "the simplex"
    return f"[{_some(domain[0])}] to [{_some(domain[1])}]"
