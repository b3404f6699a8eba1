"""Checking any ONNX file against an envelope: on a sample, and at a witness for every piece that can win."""

from dataclasses import dataclass

import numpy as np

from reluc.checks.compare import compare
from reluc.checks.probes import ladder, probes
from reluc.checks.witnesses import _witnesses
from reluc_models.budget import Budget, propagated
from reluc_models.envelope import Envelope, align
from reluc_models.ir.piece_groups import PieceGroups
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.errors import CheckFailed, Error, show_point
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.sessions import Model, load

TOLERANCE = 1e-4
MOST_PIECES, MOST_INPUTS = 20_000, 40  # Past either, only the sample is checked.
ROUNDOFFS = 32  # What a file may round by, in units of its type's precision times the pieces' magnitude.


@dataclass(frozen=True)
class Check:
    """The points tried and the largest error at them. `witnesses` of them were found by LP, unless it is None."""

    points: int
    error: float
    witnesses: int | None

    def __str__(self) -> str:
        limit = f"no witnesses, which stop at {MOST_PIECES:,} pieces and {MOST_INPUTS} inputs"
        probed = (
            limit
            if self.witnesses is None
            else f"a witness for each of the {self.witnesses:,} pieces that can lead in their max"
        )
        return f"the largest error is {self.error:.2g} at {self.points:,} points, with {probed}"


@np.errstate(over="ignore", invalid="ignore")
def _rounding(model: Model, f: Envelope, points: Array) -> Array:
    """What a right file may be off by: the rounding of its inputs, times the most that `f` can magnify that."""
    gain = propagated(f.program, Budget.on(model.domain, 1.0, 1.0, f.inputs)).below
    recorded = model.metadata.get("report", {}).get("rounding_bound")
    rounding = ROUNDOFFS * np.finfo(model.dtype).eps * gain * abs(points).max(axis=1, keepdims=True)
    return np.nan_to_num(rounding, nan=np.inf) + (recorded if isinstance(recorded, float) else 0.0)


def _require_pieces(model: Model, f: Envelope, rows: Array, points: Array, leads: Array) -> None:
    """A piece is missing if, at its witness, the model is off by half its lead and by more than rounding."""
    points = points.astype(model.dtype).astype(np.float64)
    comparison = compare(model, f, [points])
    error, rounding = comparison.error.max(axis=1), _rounding(model, f, points).max(axis=1)
    rounding += ROUNDOFFS * np.finfo(model.dtype).eps * np.maximum(abs(rows[:, 0]), np.median(abs(rows).sum(axis=1)))
    if (missing := ~(error <= np.maximum(leads / 2, rounding))).any():
        i = missing.argmax()
        raise CheckFailed(
            f"the model is off by {error[i]:.3g} at x = {show_point(points[i])}, where a piece leads by {leads[i]:.3g}"
        )


def _require_every_scale(model: Model, f: Envelope, tolerance: float) -> int:
    """Returns the number of points tried."""
    if not (point_sets := ladder(model.domain, model.dtype.name)):
        return 0
    comparison = compare(model, f, point_sets)
    if worst := comparison.worst(comparison.error - _rounding(model, f, comparison.points), tolerance):
        raise CheckFailed(f"the model is off by {worst}")
    return len(comparison.points)


def check(f: Envelope, path: PathLike, tolerance: float | None = None) -> Check:
    """Run a file against `f` on the file's domain. Raises `CheckFailed` if they differ.

    They may differ by `tolerance` times the largest |f|. By default that is 1e-4, and less at a piece's witness.
    """
    if not isinstance(f, Envelope):
        raise Error(f"expected an envelope; got {type(f).__name__}")
    model = load(path)
    if (model.inputs, model.size) != (f.inputs, f.size):
        raise CheckFailed(
            f"the model maps {model.inputs} inputs to {model.size}, but the envelope {f.inputs} to {f.size}"
        )
    if model.named_inputs and set(model.named_inputs) == set(f.named_inputs or ()):
        f = align([f.named(model.named_inputs), f])[1]
    point_sets, witnesses = probes(f.program, model.domain, model.dtype.name), None
    if f.pieces <= MOST_PIECES and f.inputs <= MOST_INPUTS:
        groups, witnesses = PieceGroups.of(simplify(f.program), model.domain), 0
        if len(groups) and (witnesses := len((found := _witnesses(groups))[0])):
            if tolerance is None:
                _require_pieces(model, f, *found)
            near = model.domain.within(2 * groups.reach)
            points = found[1].clip(near.lo, near.hi).astype(model.dtype)
            point_sets[-1] = np.vstack([point_sets[-1], points])
    comparison = compare(model, f, point_sets)
    tolerance = TOLERANCE if tolerance is None else positive(tolerance, "tolerance")
    if worst := comparison.worst(comparison.error, tolerance):
        raise CheckFailed(f"the model is off by {worst}")
    count = len(comparison.points) + _require_every_scale(model, f, tolerance)
    return Check(count, float(comparison.error.max()), witnesses)
