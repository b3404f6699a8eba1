"""Checking any ONNX file against an envelope."""

from dataclasses import dataclass

from reluc.probes import probes
from reluc.verify import compare
from reluc_models.envelope import Envelope
from reluc_models.files import PathLike
from reluc_runtime.arrays import positive
from reluc_runtime.errors import CheckFailed
from reluc_runtime.sessions import load


@dataclass(frozen=True)
class Check:
    """The number of points tried, and the largest error at them."""

    points: int
    error: float

    def __str__(self) -> str:
        return f"the largest error at {self.points:,} points is {self.error:.2g}"


def check(f: Envelope, path: PathLike, tolerance: float = 1e-4) -> Check:
    """Run a file against `f` on the file's domain. Raises `CheckFailed` if they differ."""
    model = load(path)
    if model.inputs != f.inputs:
        raise CheckFailed(f"the model has {model.inputs} inputs, but the envelope has {f.inputs}")
    point_sets = probes(f.program, model.domain, model.dtype.name)
    if (outputs := model(point_sets[0][0]).size) != f.size:
        raise CheckFailed(f"the model has {outputs} outputs, but the envelope has {f.size}")
    comparison = compare(model, f, point_sets)
    if worst := comparison.worst(comparison.error, positive(tolerance, "tolerance")):
        raise CheckFailed(f"the model is off by {worst}")
    return Check(len(comparison.points), float(comparison.error.max()))
