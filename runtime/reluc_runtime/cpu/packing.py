"""A plan, laid out as the fused kernel reads it: in one float type, with its dense weights packed in quads."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from reluc_runtime.base.ragged import offsets_of, owners, spans
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import Float64Vector, Int64Vector, Layout, Vector
from reluc_runtime.cpu.tiles import QUAD, ceil_divide, interleaved
from reluc_runtime.plan import Head, Plan

# The kinds of step.
SPARSE_SUMS = 0  # Link by link.
DENSE_SUMS = 1  # Quad by quad, over a range of sources.
MAXIMA = 2

DENSE_SPEEDUP = 3  # A weight in a quad is so many times quicker than a link.


class Step(NamedTuple):
    """A step of the tail. It computes the slots `start:stop`."""

    kind: int
    start: int
    stop: int

    # Only for dense sums.
    first_source: int = 0
    sources: int = 0
    quads_at: int = 0  # Where its quads start in `PackedTail.quads`.


_STEP_RECORD = np.dtype([(field, np.int64) for field in Step._fields], align=True)
Steps: TypeAlias = Annotated[Array, Layout(1, _STEP_RECORD)]  # In compiled code, an element reads like a `Step`.


class PackedHead(NamedTuple):
    """Each group is filled up to whole quads, with pieces that are -inf everywhere."""

    quads: Vector
    numbers: Vector  # Of each piece, as floats, so that they fit in the lanes.
    offsets: Int64Vector  # Group g is the quads offsets[g]:offsets[g + 1].
    tau: Float64Vector  # Of each group; 0 for a max.


class PackedTail(NamedTuple):
    steps: Steps
    quads: Vector  # Of the dense steps.

    # As in a `Plan`.
    tau: Float64Vector
    bias: Vector
    follows: Int64Vector
    offsets: Int64Vector
    source: Int64Vector
    coefficient: Vector
    number: Vector


def pack_head(head: Head, dtype: np.dtype) -> PackedHead:
    sizes = np.diff(head.offsets)
    offsets = offsets_of(ceil_divide(sizes, QUAD))
    places = spans(QUAD * offsets[:-1], sizes)  # Of the real pieces, among the filling.

    rows = np.zeros((QUAD * offsets[-1], 1 + head.A.shape[1]), dtype)
    rows[:, 0] = -np.inf
    rows[places, 0] = head.b
    rows[places, 1:] = head.A
    numbers = np.zeros(len(rows), dtype)
    numbers[places] = head.numbers
    tau = np.zeros(head.groups) if head.tau is None else head.tau.astype(np.float64)
    return PackedHead(quads=interleaved(rows, QUAD), numbers=numbers, offsets=offsets, tau=tau)


def pack_tail(plan: Plan, dtype: np.dtype) -> PackedTail:
    steps = []
    quads = [np.zeros(0, dtype)]
    filled = 0
    for start, stop in zip(plan.steps[:-1].tolist(), plan.steps[1:].tolist()):
        if plan.is_max[start]:
            steps.append(Step(MAXIMA, start, stop))
            continue
        sources = _dense_sources(plan, start, stop)
        if sources is None:
            steps.append(Step(SPARSE_SUMS, start, stop))
            continue
        steps.append(Step(DENSE_SUMS, start, stop, first_source=sources.start, sources=len(sources), quads_at=filled))
        quads.append(interleaved(_dense_rows(plan, start, stop, sources, dtype), QUAD))
        filled += len(quads[-1])

    return PackedTail(
        steps=np.array(steps, _STEP_RECORD),
        quads=np.concatenate(quads),
        tau=plan.tau.astype(np.float64),
        bias=plan.bias.astype(dtype),
        follows=plan.follows.astype(np.int64),
        offsets=plan.offsets.astype(np.int64),
        source=plan.source.astype(np.int64),
        coefficient=plan.coefficient.astype(dtype),
        number=plan.number.astype(dtype),
    )


def _dense_sources(plan: Plan, start: int, stop: int) -> range | None:
    """The range of slots that the sums `start:stop` read; or None, if they are quicker link by link than as quads."""
    sums = stop - start
    source = plan.source[plan.offsets[start] : plan.offsets[stop]]
    if sums < QUAD or len(source) == 0:
        return None
    sources = range(source.min(), source.max() + 1)
    return sources if sums * len(sources) <= DENSE_SPEEDUP * len(source) else None


def _dense_rows(plan: Plan, start: int, stop: int, sources: range, dtype: np.dtype) -> Array:
    """For each of the sums, its bias and its weight on each source. Rows of zeros fill the last quad."""
    sums = stop - start
    offsets = plan.offsets[start : stop + 1]
    links = slice(offsets[0], offsets[-1])
    rows = np.zeros((QUAD * ceil_divide(sums, QUAD), 1 + len(sources)), dtype)
    rows[:sums, 0] = plan.bias[start:stop]
    np.add.at(rows, (owners(offsets), 1 + plan.source[links] - sources.start), plan.coefficient[links])
    return rows
