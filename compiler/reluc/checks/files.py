"""Checking any ONNX file against an envelope: at a witness for each piece, on a sample, and at every scale."""

from dataclasses import dataclass

import numpy as np

from reluc.checks.compare import Comparison, compare
from reluc.checks.probes import ladder, probes
from reluc.checks.witnesses import Witnesses, find_witnesses
from reluc_models.budget import Budget, propagated
from reluc_models.envelope import Envelope, align
from reluc_models.ir.piece_groups import PieceGroups
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.errors import CheckFailed, Error, show_point
from reluc_runtime.base.types import Array, MaybeNone, PathLike
from reluc_runtime.sessions import Model, load

TOLERANCE = 1e-4
# Past either of these, the LPs that find witnesses would take too long.
MOST_PIECES = 20_000
MOST_INPUTS = 40
ROUNDOFFS = 32  # What a file may round by, in units of its type's precision times the size of its terms.


@dataclass(frozen=True)
class Check:
    """What `check` tried, on a file that passed.

    Attributes:
        points: How many points the file was run on.
        error: The largest |file - f| on the sample, which includes the witnesses.
        witnesses: How many pieces can lead in their max, and so have a witness. None if `f` is too large to find them.

    >>> f = reluc.parse("max(x, 0)")
    >>> report = reluc.export(f, "f.onnx")
    >>> print(reluc.check(f, "f.onnx"))
    the largest error is 0 at 1,666 points, with a witness for each of the 2 pieces that can lead in their max
    """

    points: int
    error: float
    witnesses: int | MaybeNone

    def __str__(self) -> str:
        if self.witnesses is None:
            witnesses = f"no witnesses, which stop at {MOST_PIECES:,} pieces and {MOST_INPUTS} inputs"
        else:
            witnesses = f"a witness for each of the {self.witnesses:,} pieces that can lead in their max"
        return f"the largest error is {self.error:.2g} at {self.points:,} points, with {witnesses}"


def check(f: Envelope, path: PathLike, tolerance: float | None = None) -> Check:
    """Run an ONNX file against an envelope, on the file's domain. Raises `CheckFailed` if they differ.

    Args:
        f: The envelope. If the file's inputs have the same names, they are matched by name.
        path: The file, which may be anyone's. It must have as many inputs and outputs as `f`.
        tolerance: The error allowed, as a share of the largest |f|. By default it is 1e-4, and the file must also
            show every piece at its witness: the point at which that piece leads the others the most.

    >>> report = reluc.export(reluc.parse("max(x, -x)"), "f.onnx")
    >>> reluc.check(reluc.parse("abs(x)"), "f.onnx").witnesses
    2
    >>> reluc.check(reluc.parse("max(x, -x, 1e-9)"), "f.onnx")
    Traceback (most recent call last):
    reluc.CheckFailed: the model is off by 1e-09 at x = [0], where a piece leads by 1e-09
    """
    if not isinstance(f, Envelope):
        raise Error(f"expected an envelope; got {type(f).__name__}")
    model = load(path)
    f = _matched(f, model)
    witnesses = _witnesses_if_small(f, model)
    if tolerance is None and witnesses:
        _require_every_piece(model, f, witnesses)
    tolerance = TOLERANCE if tolerance is None else positive(tolerance, "tolerance")
    sample = _require_sample(model, f, witnesses, tolerance)
    ladder_points = _require_every_scale(model, f, tolerance)
    return Check(
        points=len(sample.points) + ladder_points,
        error=float(sample.error.max()),
        witnesses=None if witnesses is None else len(witnesses),
    )


def _matched(f: Envelope, model: Model) -> Envelope:
    """The envelope with its inputs in the model's order. Refuses one of another shape."""
    if (model.inputs, model.size) != (f.inputs, f.size):
        raise CheckFailed(
            f"the model maps {model.inputs} inputs to {model.size}, but the envelope {f.inputs} to {f.size}"
        )
    if model.named_inputs and set(model.named_inputs) == set(f.named_inputs or ()):
        _, f = align([f.named(model.named_inputs), f])  # The first operand's names set the order.
    return f


def _witnesses_if_small(f: Envelope, model: Model) -> Witnesses | None:
    if f.pieces > MOST_PIECES or f.inputs > MOST_INPUTS:
        return None
    return find_witnesses(PieceGroups.of(simplify(f.program), model.domain))


def _require_every_piece(model: Model, f: Envelope, witnesses: Witnesses) -> None:
    """A piece is missing if, at its witness, the model is off by half its lead and by more than rounding."""
    points = witnesses.points.astype(model.dtype).astype(np.float64)
    error = compare(model.run_unchecked, f, [points]).error.max(axis=1)

    # Rounding has a part that does not shrink with x: that of the piece's own bias, or of a typical rival's weights.
    own_bias = abs(witnesses.pieces[:, 0])
    typical_weights = np.median(abs(witnesses.pieces).sum(axis=1))
    rounding = _rounding(model, f, points).max(axis=1)
    rounding += _relative_rounding(model) * np.maximum(own_bias, typical_weights)

    is_shown = error <= np.maximum(witnesses.leads / 2, rounding)  # An error of NaN fails this.
    if not is_shown.all():
        missing = is_shown.argmin()
        raise CheckFailed(
            f"the model is off by {error[missing]:.3g} at x = {show_point(points[missing])}, "
            f"where a piece leads by {witnesses.leads[missing]:.3g}"
        )


def _require_sample(model: Model, f: Envelope, witnesses: Witnesses | None, tolerance: float) -> Comparison:
    """The points that `export` tries, and the witnesses."""
    point_sets = probes(f.program, model.domain, model.dtype.name)
    if witnesses:
        # They join the outermost set. A distant one is pulled in, or it would raise the scale of that whole set.
        points = witnesses.points.clip(witnesses.nearby.lo, witnesses.nearby.hi).astype(model.dtype)
        point_sets[-1] = np.vstack([point_sets[-1], points])
    comparison = compare(model.run_unchecked, f, point_sets)
    _require_within(comparison, comparison.error, tolerance)
    return comparison


def _require_every_scale(model: Model, f: Envelope, tolerance: float) -> int:
    """Points ever further out, where a right file rounds ever more. Returns how many were tried."""
    point_sets = ladder(model.domain, model.dtype.name)
    if not point_sets:
        return 0
    comparison = compare(model.run_unchecked, f, point_sets)
    beyond_rounding = comparison.error - _rounding(model, f, comparison.points)
    _require_within(comparison, beyond_rounding, tolerance)
    return len(comparison.points)


def _require_within(comparison: Comparison, error: Array, tolerance: float) -> None:
    if worst := comparison.worst(error, tolerance):
        raise CheckFailed(f"the model is off by {worst}")


@np.errstate(over="ignore", invalid="ignore")
def _rounding(model: Model, f: Envelope, points: Array) -> Array:
    """What a right file may be off by, as (points, outputs).

    That is the rounding of its inputs times the most that `f` can magnify it, plus the bound that its export recorded.
    """
    each_input_off_by_one = Budget.on(model.domain, 1.0, 1.0, f.inputs)
    gain = propagated(f.program, each_input_off_by_one).below
    largest_input = abs(points).max(axis=1, keepdims=True)
    magnified = _relative_rounding(model) * gain * largest_input
    return np.nan_to_num(magnified, nan=np.inf) + _recorded_bound(model)


def _relative_rounding(model: Model) -> float:
    return ROUNDOFFS * float(np.finfo(model.dtype).eps)


def _recorded_bound(model: Model) -> float:
    bound = model.metadata.get("report", {}).get("rounding_bound")
    return bound if isinstance(bound, float) and model.domain.bounded else 0.0
