"""Checking an ONNX file against an envelope: by its digests if reluc exported it, and otherwise on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reluc.checks.allowance import TOLERANCE
from reluc.checks.digests import is_unchanged, source_digest
from reluc.checks.trial import Figures, run_trial
from reluc_models.budget import Budget
from reluc_models.envelope import Envelope, align
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.errors import CheckFailed, Error, show
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.sessions import Model, load

UNCHANGED = "exported from this source, and unchanged"


@dataclass(frozen=True)
class Check:
    """What `check` found, for a file that passed.

    A file that is `unchanged` needs no sample, so its sample is only taken if one of the figures is asked for.

    Attributes:
        points: How many points the file was run on.
        error: The largest |file - f| on the sample, leaving out points far along an open side of the domain.
        witnesses: How many pieces of `f` were found to lead in their max, and so have a witness.
        unsought: How many pieces of a large `f` there was no time to seek a witness for.
        read_file: Whether the file's graph could be read, so that witnesses were sought for its own pieces too.
        unchanged: Whether the file's digests show that it was exported from this source, and has not changed since.
        origin: What its digests show, in words.

    >>> report = reluc.export(reluc.parse("max(x, -x)"), "f.onnx")
    >>> print(reluc.check(reluc.parse("max(x, -x)"), "f.onnx"))
    exported from this source, and unchanged
    >>> reluc.check(reluc.parse("max(-x, x)"), "f.onnx").origin
    'exported from another source'
    """

    points: int
    error: float
    witnesses: int
    unsought: int
    read_file: bool
    unchanged: bool
    origin: str

    def __str__(self) -> str:
        unsought = f" ({self.unsought:,} more were not sought)" if self.unsought else ""
        file_side = "and for the file's own" if self.read_file else "but none for the file's own"
        return (
            f"{self.origin}; sampled at {self.points:,} points, where the largest error is {self.error:.2g}, "
            f"with witnesses for {self.witnesses:,} of the source's pieces{unsought}, {file_side}. "
            "Other points were not tried"
        )


class _KnownByDigests(Check):
    """The check of an unchanged file. Its figures are missing until one is asked for."""

    def __init__(self, f: Envelope, model: Model) -> None:
        vars(self).update(unchanged=True, origin=UNCHANGED, _sides=(f, model))

    def __getattr__(self, name: str) -> object:
        if name not in Figures._fields:
            raise AttributeError(name)
        f, model = vars(self)["_sides"]
        vars(self).update(run_trial(f, model).figures._asdict())
        return vars(self)[name]

    def __str__(self) -> str:
        return self.origin

    def __repr__(self) -> str:
        return f"<Check: {self.origin}>"


def check(f: Envelope, path: PathLike, tolerance: float | None = None) -> Check:
    """Compare an ONNX file with an envelope, where both hold. Raises `CheckFailed` if they are seen to differ.

    A file that `export` wrote from this very envelope is known at once by its digests. Any other is run on a sample.

    Args:
        f: The envelope. Inputs and outputs are matched by name where both sides have names.
        path: The file, which may be anyone's. It must have as many inputs and outputs as `f`.
        tolerance: The error allowed beyond rounding, as a share of how much each output varies. Giving it always
            takes a sample. By default it is 1e-4, and both sides must also show every piece at its witness: the
            point at which that piece leads the others the most.

    >>> report = reluc.export(reluc.parse("max(x, -x)"), "f.onnx")
    >>> reluc.check(reluc.parse("abs(x)"), "f.onnx").witnesses
    2
    >>> reluc.check(reluc.parse("max(x, -x, 1e-9)"), "f.onnx")
    Traceback (most recent call last):
    reluc.CheckFailed: the model is off by 1e-09 at x = [0], where a piece leads by 1e-09
    """
    if not isinstance(f, Envelope):
        raise Error(f"expected an envelope; got {type(f).__name__}")
    needs_every_piece = tolerance is None
    tolerance = TOLERANCE if tolerance is None else positive(tolerance, "tolerance")
    model = load(path)
    origin = _origin(f, model)
    if origin == UNCHANGED and needs_every_piece:
        return _KnownByDigests(f, model)

    trial = run_trial(_matched(f, model), model)
    if origin == UNCHANGED:
        trial = trial.excusing(_pruning_error(f, model))
    if needs_every_piece:
        trial.require_every_piece(tolerance)
    trial.require_within(tolerance)
    return Check(**trial.figures._asdict(), unchanged=origin == UNCHANGED, origin=origin)


def _pruning_error(f: Envelope, model: Model) -> Array:
    """For each output, what `error=` or `pieces=` added when the file was exported from this envelope."""
    recorded = model.metadata.get("error")
    if recorded is None:
        return np.zeros(f.size)
    whole = Budget.from_json(recorded, f.inputs, f.size)
    with np.errstate(invalid="ignore"):
        added = np.maximum(whole.below - f.budget.below, whole.above - f.budget.above)
    return np.where(np.isfinite(added), added, 0.0).clip(0)


def _origin(f: Envelope, model: Model) -> str:
    """What the file's digests show."""
    digests = model.metadata.get("digests")
    if digests is None:
        return "no record of its source"
    if not is_unchanged(model.content, model.folder, digests):
        return "changed since its export"
    if digests["source"] != source_digest(f):
        return "exported from another source"
    return UNCHANGED


def _matched(f: Envelope, model: Model) -> Envelope:
    """The envelope with its inputs and outputs in the model's order. Refuses one of another shape, or other names."""
    if (model.inputs, model.size) != (f.inputs, f.size):
        raise CheckFailed(
            f"the model maps {model.inputs} inputs to {model.size}, but the envelope {f.inputs} to {f.size}"
        )
    if model.named_inputs and f.named_inputs:
        _require_same_names("inputs", model.named_inputs, f.named_inputs)
        _, f = align([f.named(model.named_inputs), f])  # The first operand's names set the order.
    if model.named_outputs and f.named_outputs:
        _require_same_names("outputs", model.named_outputs, f.named_outputs)
        f = f[model.named_outputs]
    return f


def _require_same_names(role: str, in_file: Sequence[str], in_source: Sequence[str]) -> None:
    if sorted(in_file) != sorted(in_source):
        raise CheckFailed(
            f"the model's {role} are {show(list(in_file))}, but the envelope's are {show(list(in_source))}; "
            f"if they are the same things, rename them with .named({role}=...)"
        )
