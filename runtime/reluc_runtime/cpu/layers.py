"""A network's layers on one point, in the pointwise kernel once many such calls have paid for it."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.jit import FLOAT64
from reluc_runtime.cpu.loading import STEP_WORK, SmallJobs, uses_kernels
from reluc_runtime.plan import Head, Plan
from reluc_runtime.staged.ops import VALUE

if TYPE_CHECKING:
    from reluc_runtime.cpu.pointwise import PointwiseKernel

Layers: TypeAlias = Sequence[tuple[sparse.csr_array, Array]]  # Weights and biases. All but the last end in a ReLU.


class LayersAtOnePoint:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._small_jobs = SmallJobs(FLOAT64)

    def __reduce__(self) -> tuple[type["LayersAtOnePoint"], tuple[Layers]]:
        return LayersAtOnePoint, (self._layers,)  # Without the machine code.

    def run(self, X: Array) -> Array | None:
        """From (1, inputs) to (1, outputs) in float64; or None, if numpy is to do it."""
        if uses_kernels(FLOAT64, work=0):
            return self._kernel.run(np.ascontiguousarray(X, FLOAT64), VALUE)
        self._small_jobs.add(STEP_WORK * (len(self._layers) + 1))
        return None

    @functools.cached_property
    def _kernel(self) -> "PointwiseKernel":
        from reluc_runtime.cpu.pointwise import PointwiseKernel

        return PointwiseKernel(_plan_of(self._layers), FLOAT64)


def _plan_of(layers: Layers) -> Plan:
    """The slots are the inputs, a constant 0, and then each layer's sums followed by their maxima with that 0."""
    inputs = layers[0][0].shape[1]
    zero = inputs
    steps = [inputs, inputs + 1]
    is_max = [np.zeros(inputs + 1, bool)]
    biases = [np.zeros(inputs + 1)]
    fan_in = [np.zeros(inputs + 1, np.int64)]
    sources = []
    coefficients = []

    def add_step(are_maxima: bool, bias: Array, counts: Array, source: Array, coefficient: Array) -> Array:
        steps.append(steps[-1] + len(bias))
        is_max.append(np.full(len(bias), are_maxima))
        biases.append(bias)
        fan_in.append(counts)
        sources.append(source)
        coefficients.append(coefficient)
        return np.arange(steps[-2], steps[-1])

    latest = np.arange(inputs)
    for i, (weights, bias) in enumerate(layers):
        latest = add_step(False, bias, np.diff(weights.indptr), latest[weights.indices], weights.data)
        if i < len(layers) - 1:
            width = len(latest)
            pairs = np.column_stack([latest, np.full(width, zero)])
            latest = add_step(True, np.zeros(width), np.full(width, 2), pairs.ravel(), np.ones(2 * width))

    source = np.concatenate(sources)
    no_head = Head(A=np.zeros((0, inputs)), b=np.zeros(0), offsets=np.zeros(1, int), numbers=np.zeros(0, int), tau=None)
    return Plan(
        head=no_head,
        steps=np.array(steps),
        is_max=np.concatenate(is_max),
        tau=np.zeros(steps[-1]),
        bias=np.concatenate(biases),
        follows=np.zeros(steps[-1], np.int64),
        offsets=offsets_of(np.concatenate(fan_in)),
        source=source,
        coefficient=np.concatenate(coefficients),
        number=np.zeros(len(source), np.int64),
        outputs=latest,
        no_winner="a network's layers have no winner",
        highest_number=0,
    )
