"""Checking an ONNX file against an envelope: by its digests if reluc exported it, and otherwise on a sample."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from reluc.checks.allowance import TOLERANCE
from reluc.checks.digests import is_unchanged, source_digest
from reluc.checks.trial import Figures, run_trial
from reluc_models.envelope import Envelope, align
from reluc_runtime.base.arguments import positive
from reluc_runtime.base.errors import CheckFailed, Error, show
from reluc_runtime.base.types import PathLike
from reluc_runtime.sessions import Model, load


@dataclass(frozen=True, eq=False)
class Check:
    """What `check` found, for a file that passed.

    A file that is `unchanged` needs no sample, so its sample is only taken if one of the figures is asked for.

    Attributes:
        unchanged: Whether the file's digests show that it was exported from this source, and has not changed since.
        origin: What its digests show, in words.

    >>> report = reluc.export(reluc.parse("max(x, -x)"), "f.onnx")
    >>> print(reluc.check(reluc.parse("max(x, -x)"), "f.onnx"))
    exported from this source, and unchanged
    >>> reluc.check(reluc.parse("max(-x, x)"), "f.onnx").origin
    'exported from another source'
    """

    unchanged: bool
    origin: str
    _sampled: Figures | Callable[[], Figures] = field(repr=False)

    @functools.cached_property
    def _figures(self) -> Figures:
        return self._sampled() if callable(self._sampled) else self._sampled

    @property
    def points(self) -> int:
        """How many points the file was run on."""
        return self._figures.points

    @property
    def error(self) -> float:
        """The largest |file - f| on the sample, leaving out points far along an open side of the domain."""
        return self._figures.error

    @property
    def witnesses(self) -> int:
        """How many pieces of `f` were found to lead in their max, and so have a witness."""
        return self._figures.witnesses

    @property
    def unsought(self) -> int:
        """How many pieces of a large `f` there was no time to seek a witness for."""
        return self._figures.unsought

    def to_json(self) -> dict[str, object]:
        """What `reluc check --json` prints. It has the figures, so it takes the sample.

        >>> report = reluc.export(reluc.parse("max(x, -x)"), "f.onnx")
        >>> reluc.check(reluc.parse("max(x, -x)"), "f.onnx").to_json()["unchanged"]
        True
        """
        return {"unchanged": self.unchanged, "origin": self.origin, **self._figures._asdict()}

    def __str__(self) -> str:
        if callable(self._sampled):
            return self.origin
        unsought = f" ({self.unsought:,} more were not sought)" if self.unsought else ""
        file_side = "and for the file's own" if self._figures.read_file else "but none for the file's own"
        return (
            f"{self.origin}; sampled at {self.points:,} points, where the largest error is {self.error:.2g}, "
            f"with witnesses for {self.witnesses:,} of the source's pieces{unsought}, {file_side}. "
            "Other points were not tried"
        )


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
    unchanged, origin = _origin(f, model)
    if unchanged and needs_every_piece:
        return Check(unchanged, origin, functools.partial(_figures, f, model))

    trial = run_trial(_matched(f, model), model)
    if needs_every_piece:
        trial.require_every_piece()
    trial.require_within(tolerance)
    return Check(unchanged, origin, trial.figures)


def _origin(f: Envelope, model: Model) -> tuple[bool, str]:
    """Whether the digests vouch for the file, and what they show."""
    digests = model.metadata.get("digests")
    if digests is None:
        return False, "no record of its source"
    if not is_unchanged(model.content, model.folder, digests):
        return False, "changed since its export"
    if digests["source"] != source_digest(f):
        return False, "exported from another source"
    return True, "exported from this source, and unchanged"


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


def _figures(f: Envelope, model: Model) -> Figures:
    return run_trial(f, model).figures
