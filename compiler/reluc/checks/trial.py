"""Running a file and its source on a sample."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reluc.checks import verdict
from reluc.checks.file_program import file_program
from reluc.checks.probes import tried_box
from reluc.checks.sampling import choose_sample
from reluc.checks.verdict import Seen
from reluc_models.envelope import Envelope
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.box import Box, common_domain
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array, Precision
from reluc_runtime.cpu.in_numpy import Staged
from reluc_runtime.sessions import GUESSED_WIDEST, Model
from reluc_runtime.staged.ops import VALUE

RUN_WORK = 4e9  # The points that a file is run at, times its weights.
CALL_WORK = 3e5  # What a call of the runtime costs besides.
FEWEST_POINTS = 1024
MOST_POINTS = 1 << 18
MOST_VALUES = 1 << 23  # The points times the inputs and outputs.
BATCH_VALUES = 1 << 18  # In the widest tensor of one run. The runtime holds many such tensors at once.
SINGLE_POINTS = 8  # So many are also run one at a time, since a file may take another branch for a few points.


class Figures(NamedTuple):
    """See `Check`."""

    points: int
    error: float
    witnesses: int
    unsought: int
    read_file: bool


@dataclass(frozen=True, eq=False)
class Trial:
    """What was seen, yet to be judged."""

    seen: Seen
    leads: Array  # At each point; 0 for one that is no witness.
    is_natural: Array  # Which points are in the natural box.
    usual: Array  # The source's values at points that fill that box.
    source: Program
    precision: Precision
    figures: Figures

    def excusing(self, error: Array) -> "Trial":
        """The trial in which each output may be off by so much more."""
        return replace(self, seen=replace(self.seen, error=(self.seen.error - error).clip(0)))

    def require_every_piece(self, tolerance: float) -> None:
        verdict.require_every_piece(self.seen, self.leads)
        verdict.require_same_terms(self.seen, tolerance, self.source)

    def require_within(self, tolerance: float) -> None:
        verdict.require_within(self.seen, self.usual, tolerance)
        verdict.require_usable(self.seen[self.is_natural], self.usual, tolerance, self.source, self.precision)


@np.errstate(all="ignore")
def run_trial(f: Envelope, model: Model) -> Trial:
    """The inputs and outputs of `f` are in the model's order."""
    source = simplify(f.program)
    file = file_program(model)
    domain = common_domain([model.domain, f.domain]) if f.domain else model.domain
    precision: Precision = "float64" if model.dtype == np.float64 else "float32"
    sample = choose_sample(source, file, domain, precision, _affordable_points(source, model))

    points = _representable(np.vstack([sample.near, sample.witnesses.points, sample.others]), domain, model.dtype)
    leads = np.concatenate([np.zeros(len(sample.near)), sample.witnesses.leads, np.zeros(len(sample.others))])
    expected = Staged(f.plan, np.dtype(np.float64)).run(points, VALUE)  # The kernels could take longer to compile.
    rounding = verdict.possible_rounding(source, sample.file_sizes, abs(points) + _shifts(model), expected, model.dtype)
    seen = Seen(points, expected, _errors(model, points, expected), rounding)

    # Far out, the terms may be past what the file's type can hold. No file is right there.
    limits = np.finfo(model.dtype)
    is_near = np.arange(len(points)) < len(sample.near)
    is_judged = is_near | (rounding < limits.max * limits.eps).all(axis=1)
    is_reported = is_near | (is_judged & _is_in(tried_box(sample.natural, domain), points))
    figures = Figures(
        points=int(is_judged.sum()),
        error=float(seen.error[is_reported].max()),
        witnesses=sample.leaders,
        unsought=sample.unsought,
        read_file=file is not None,
    )
    return Trial(
        seen=seen[is_judged],
        leads=leads[is_judged],
        is_natural=_is_in(sample.natural, points[is_judged]) & (model.dtype != np.float16),
        usual=expected[is_near],
        source=source,
        precision=precision,
        figures=figures,
    )


def _is_in(box: Box, points: Array) -> Array:
    return np.asarray(((box.lo <= points) & (points <= box.hi)).all(axis=1))


def _affordable_points(source: Program, model: Model) -> int:
    weights = max(len(model.content) / model.dtype.itemsize, source.leaf.nnz + len(source.links))
    batch = model.session.get_inputs()[0].shape[0]
    if isinstance(batch, int):  # It takes only so many points in a call.
        weights += CALL_WORK / batch
    affordable = min(RUN_WORK / weights, MOST_VALUES / (model.inputs + model.size))
    return int(np.clip(affordable, FEWEST_POINTS, MOST_POINTS))


def _representable(points: Array, domain: Box, dtype: np.dtype) -> Array:
    """The points rounded to the file's type, so that it and the float64 envelope get the very same input."""
    largest = float(np.finfo(dtype).max)
    points = np.nan_to_num(points).clip(domain.lo, domain.hi).clip(-largest, largest)
    return np.ascontiguousarray(points.astype(dtype), np.float64)


def _errors(model: Model, points: Array, expected: Array) -> Array:
    rows = batches(len(points), BATCH_VALUES // max(model.metadata.get("widest", GUESSED_WIDEST), 1))
    values = np.concatenate([model.run_unchecked(points[batch]) for batch in rows])
    error = abs(values.reshape(expected.shape) - expected)
    for i in range(SINGLE_POINTS):
        alone = model.run_unchecked(points[i : i + 1]).ravel()
        error[i] = np.maximum(error[i], abs(alone - expected[i]))
    return np.asarray(error)


def _shifts(model: Model) -> Array:
    """The `dense` form carries x as lo + relu(x - lo), or the like with hi. So a side is one more of its terms."""
    is_dense = model.metadata.get("report", {}).get("form") == "dense"
    return model.domain.near_sides().largest_side if is_dense else np.zeros(model.inputs)
