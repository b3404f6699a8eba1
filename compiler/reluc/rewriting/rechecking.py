"""Checking a rewritten file against its source again, later. Both run in onnxruntime, so any operator will do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from reluc.checks.allowance import TOLERANCE
from reluc.rewriting.files import open_whole
from reluc.rewriting.property import read_for_model, require_margin
from reluc_models.io.onnx.file import input_ports
from reluc_models.io.onnx.running import CannotRun, Runner
from reluc_models.io.onnx.softmax import drop_final_softmax
from reluc_models.ports import Port, total_size
from reluc_models.properties import require_one_clause
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.errors import CheckFailed, show, show_point
from reluc_runtime.base.types import Array, PathLike

SCALES = (0.1, 1.0, 10.0)
POINTS_OF_A_KIND = 8


@dataclass(frozen=True)
class Recheck:
    points: int
    error: float  # The largest that was seen.

    def __str__(self) -> str:
        return (
            f"both models ran at {self.points:,} points, where the largest error is {self.error:.2g}. "
            "Other points were not tried"
        )


def recheck(
    source: PathLike,
    rewritten: PathLike,
    tolerance: float | None,
    drop_softmax: bool,
    properties: tuple[PathLike, PathLike] | None,
) -> Recheck:
    """`properties` are the source's, and the one-clause property that goes with the rewritten file."""
    tolerance = TOLERANCE if tolerance is None else positive(tolerance, "tolerance")
    original = open_whole(source)
    model = open_whole(rewritten)
    dropped = drop_final_softmax(original, None) if drop_softmax else {}
    inputs = input_ports(original)
    _require_same_inputs(input_ports(model), inputs)

    rng = np.random.default_rng(0)
    shape = (POINTS_OF_A_KIND, total_size(inputs))
    points = [scale * rng.standard_normal(shape) for scale in SCALES]
    try:
        if properties:
            unsafe = read_for_model(properties[0], original, dropped)
            require_one_clause(properties[1], unsafe)
            require_margin(model, unsafe)
            points.append(rng.uniform(unsafe.box.lo, unsafe.box.hi, shape))
            model.graph.ClearField("output")
            model.graph.output.extend(original.graph.output)  # They are still tensors within it.
        elif [value.name for value in model.graph.output] != [value.name for value in original.graph.output]:
            raise CheckFailed("the model has other outputs than its source; if it holds a property, give --property")
        error = _largest_error(original, model, np.vstack(points), tolerance)
    except CannotRun as cause:
        raise CheckFailed(f"{rewritten} was not rewritten from this source: {cause}") from None
    return Recheck(sum(map(len, points)), error)


def _require_same_inputs(in_model: Sequence[Port], in_source: Sequence[Port]) -> None:
    if in_model != in_source:
        found, expected = (show({port.name: list(port.shape) for port in side}) for side in (in_model, in_source))
        raise CheckFailed(f"the model's inputs are {found}, but its source's are {expected}")


def _largest_error(original: onnx.ModelProto, model: onnx.ModelProto, points: Array, tolerance: float) -> float:
    expected = Runner(original)(points)
    found = Runner(model)(points)
    if found.shape != expected.shape:
        raise CheckFailed(f"the model has {found.shape[1]:,} outputs, but its source has {expected.shape[1]:,}")
    error = np.where(np.isfinite(expected), abs(found - expected), 0)
    is_off = ~(error <= tolerance * np.nan_to_num(abs(expected)).max(axis=1, keepdims=True))
    if is_off.any():
        point, output = np.argwhere(is_off)[0]
        raise CheckFailed(f"the model is off by {error[point, output]:.3g} at x = {show_point(points[point])}")
    return float(error.max())
