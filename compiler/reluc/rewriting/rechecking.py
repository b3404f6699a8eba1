"""Checking a rewritten file against its source again, later. Both run in onnxruntime, so any operator will do."""

from dataclasses import dataclass

import numpy as np
import onnx

from reluc.checks.allowance import TOLERANCE
from reluc.rewriting.checking import MODEL_SCALES, Sample, finite_size, require_close, take_sample
from reluc.rewriting.files import open_whole
from reluc.rewriting.property import read_for_model, require_margin
from reluc.rewriting.running import LeanRunner
from reluc_models.io.onnx.file import to_array
from reluc_models.io.onnx.running import CannotRun
from reluc_models.io.onnx.softmax import drop_final_softmax
from reluc_models.properties import require_one_clause
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import CheckFailed, Error, show
from reluc_runtime.base.types import PathLike

SCALES = 8 * MODEL_SCALES  # A point is drawn for each.
POINTS_IN_BOX = 16
ROUNDOFFS = 64  # In float16, this is more than the tolerance.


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
    original = open_whole(source)
    model = open_whole(rewritten)
    dropped = drop_final_softmax(original, None) if drop_softmax else {}
    if tolerance is None:
        _require_same_weights(model, original)
    tolerance = TOLERANCE if tolerance is None else positive(tolerance, "tolerance")
    sample = take_sample(original, SCALES)
    if sample.not_run:
        raise Error(f"cannot compare the two models: {sample.not_run}")
    unsafe = read_for_model(properties[0], original, dropped) if properties else None

    try:
        if properties and unsafe:
            require_one_clause(properties[1], unsafe)
            require_margin(model, unsafe)
            sample = _with_points_in(unsafe.box, sample, original)
            model.graph.ClearField("output")
            model.graph.output.extend(original.graph.output)  # They are still tensors within it.
        elif [value.name for value in model.graph.output] != [value.name for value in original.graph.output]:
            raise CheckFailed("the model has other outputs than its source; if it holds a property, give --property")
        return Recheck(len(sample.points), _largest_error(model, sample, tolerance))
    except CannotRun as cause:
        raise CheckFailed(f"{rewritten} was not rewritten from this source: {cause}") from None


def _require_same_weights(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Rewriting changes no weight. This finds a changed one even where no sample would show it."""
    weights = {tensor.name: tensor for tensor in original.graph.initializer}
    for tensor in model.graph.initializer:
        if (
            tensor.name in weights
            and to_array(tensor, None).tobytes() != to_array(weights[tensor.name], None).tobytes()
        ):
            raise CheckFailed(f"the model's weight {show(tensor.name)} is not its source's")


def _with_points_in(box: Box, sample: Sample, original: onnx.ModelProto) -> Sample:
    runner = LeanRunner(original)
    rng = np.random.default_rng(0)
    points = [runner.feeds(rng.uniform(box.lo, box.hi)) for _ in range(POINTS_IN_BOX)]
    return Sample([*sample.points, *points], [*sample.outputs, *map(runner.run, points)])


def _largest_error(model: onnx.ModelProto, sample: Sample, tolerance: float) -> float:
    runner = LeanRunner(model)
    results = [runner.run(point) for point in sample.points]
    largest = 0.0
    for output, expected, found in zip(model.graph.output, zip(*sample.outputs), zip(*results)):
        dtype = expected[0].dtype
        if dtype.kind not in "fiub":
            continue
        share = max(tolerance, ROUNDOFFS * float(np.finfo(dtype).eps)) if dtype.kind == "f" else 0.0
        sizes = np.array([finite_size(values).max(initial=0) for values in expected])
        sizes = np.maximum(sizes, np.median(sizes))  # An output may be near 0 at one point by chance.
        for right, ours, size in zip(expected, found, sizes):
            largest = max(largest, require_close(ours, right, share * size, f"the output {show(output.name)}"))
    return largest
