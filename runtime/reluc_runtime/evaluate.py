"""Evaluating a plan at a user's points, by whichever back end is quickest for the call.

A `Runner` takes points as users give them. A tensor on a GPU stays there, and goes to gpu/evaluator.py.
Everything else becomes an array and goes to an `Evaluator`, whose `run` chooses the back end:

| back end   | serves                                              | how                                          |
|------------|-----------------------------------------------------|----------------------------------------------|
| shortcut   | a small job: the values of a plain max or min       | one matrix product and a max, in numpy       |
| staged     | any other small job, and what the kernels cannot do | whole-array steps, in numpy                  |
| pointwise  | one point, or the gradients at a few                | a kernel that takes the points in turn       |
| index      | many pieces of few inputs, once it has paid         | the head by lookup, the tail in numpy        |
| few points | the values of a large plain max or min              | a kernel with a piece in each SIMD lane      |
| fused      | all other values and winners                        | a kernel with a point in each SIMD lane      |
| scan       | all other gradients                                 | the head in that kernel, the tail in numpy   |

A job is small until the kernels are loaded: by one large job, or by many small ones. See cpu/loading.py.
A call that chooses one output for each point goes to one_output.py first.
"""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from reluc_runtime.base.arguments import as_points, as_result, is_single, is_tensor, real
from reluc_runtime.base.box import Box
from reluc_runtime.base.choices import ONE_ENTRY, Chooser
from reluc_runtime.base.errors import Error
from reluc_runtime.base.labels import by_name
from reluc_runtime.base.types import Array, Names
from reluc_runtime.cpu.in_kernels import Fused, HeadFirst, HeadScan
from reluc_runtime.cpu.in_numpy import Shortcut, Staged
from reluc_runtime.cpu.index import Index
from reluc_runtime.cpu.jit import THREADS
from reluc_runtime.cpu.limits import can_index
from reluc_runtime.cpu.loading import STEP_WORK, VALUE_WORK, SmallJobs, load_kernels, uses_kernels
from reluc_runtime.one_output import OneOutput
from reluc_runtime.plan import Plan
from reluc_runtime.staged.ops import GRADIENT, VALUE, WINNER, Want
from reluc_runtime.staged.stages import Stages

if TYPE_CHECKING:
    import torch

    from reluc_runtime.cpu.kernel import Kernel
    from reluc_runtime.tensors import TensorRunner

Owner = TypeVar("Owner")
Made = TypeVar("Made")

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

CACHE_BYTES = 8 << 20  # About what a processor's last cache holds.
LINK_WORK = 16  # What the pointwise kernel spends on a link or a slot, in numpy's multiply-adds.
MOST_POINTWISE_FAN_IN = 16  # With longer sums, as in a dense network, even a tile is quicker than link by link.
LEAST_INDEXED_WEIGHTS = 1 << 16  # With fewer, the pointwise kernel tries them all before the index could be asked.


class Evaluator:
    """A plan's back ends for numpy arrays of one type."""

    def __init__(self, plan: Plan, dtype: np.dtype) -> None:
        self.plan = plan
        self.dtype = dtype

        self.staged = Staged(plan, dtype)
        self.shortcut = Shortcut(self.staged) if plan.sign else None
        self.fused = Fused(self.staged)
        self.scan = HeadScan(self.staged)
        self.head_first = HeadFirst(self.staged)

        pieces = len(plan.head.b)
        self.work_per_point = pieces * plan.inputs + VALUE_WORK * (pieces + len(plan.source) + plan.slots)
        self.most_for_numpy = _most_for_numpy(plan)
        self.most_for_few_points = _most_for_few_points(plan, dtype)
        # A kernel keeps its winners in floats, which count exactly only so far.
        self.kernels_can_count = max(plan.highest_number, pieces) < 2 ** np.finfo(dtype).nmant

        self._small_jobs = SmallJobs(dtype)
        self._steps_work = STEP_WORK * (len(plan.steps) + 1)  # The tail's steps, the head, and the call itself.
        is_smooth = plan.head.tau is not None or plan.tau.any()
        self._can_go_pointwise = self.kernels_can_count and not is_smooth
        self._most_pointwise = int(self._can_go_pointwise and len(plan.source) <= MOST_POINTWISE_FAN_IN * plan.slots)
        gradient_work = self.work_per_point + LINK_WORK * len(plan.outputs) * (len(plan.source) + plan.slots)
        self._most_pointwise_gradients = self._can_go_pointwise * _passes(GRADIENT) * self._steps_work // gradient_work
        self._has_large_head = plan.head.A.size >= LEAST_INDEXED_WEIGHTS

    def run(self, X: Array, want: Want) -> Array:
        """Choose a back end for C-ordered (n, inputs) points, and run it.

        `want` is `VALUE` or `WINNER`, which give (n, outputs); or `GRADIENT`, which gives (n, outputs, inputs).
        """
        points = len(X)
        if want is VALUE and points <= self.most_for_numpy:
            return self._in_numpy(X, want)
        if not uses_kernels(self.dtype, points * self.work_per_point):
            return self._in_numpy(X, want)

        is_few = 0 < points <= (self._most_pointwise_gradients if want is GRADIENT else self._most_pointwise)
        if is_few and not (self._has_large_head and self.index and self.index.useful):
            results = self.fused.pointwise_kernel.run(X, want)
            return self.staged.run(X, want) if results is None else results

        if want is not VALUE and not self._kernels_can_give(want):
            return self.staged.run(X, want)
        if self.index and self.index.prepare(X):
            return self.head_first.run(X, want, self.index.look_up)

        if want is VALUE and points <= self.most_for_few_points:
            return self.fused.value_at_few_points(X)
        if want is VALUE:
            return self.fused.value(X)
        if want is WINNER:
            return self.fused.winner(X)
        if self.plan.head.tau is None:
            return self.head_first.run(X, GRADIENT, self.scan.maxima)
        return self.staged.run(X, GRADIENT, head=self.scan.log_sum_exps)

    def _in_numpy(self, X: Array, want: Want) -> Array:
        """Each job counts toward loading the kernels, by the time that they could have saved."""
        points = len(X)
        if want is VALUE and self.shortcut and points <= self.shortcut.most_points:
            if points > self.most_for_numpy:
                self._small_jobs.add(points * self.work_per_point)
            return self.shortcut.value(X)
        self._small_jobs.add(points * self.work_per_point + _passes(want) * self._steps_work)
        return self.staged.run(X, want)

    def looks_up(self, X: Array) -> bool:
        """Whether the cell index gives all the outputs sooner than a scan gives one. Asking counts toward it."""
        if self.index is None or not uses_kernels(self.dtype, len(X) * self.work_per_point):
            return False
        return self.index.prepare_for_one_group(X)

    @functools.cached_property
    def one_output(self) -> OneOutput:
        return OneOutput(self, Evaluator)

    def _kernels_can_give(self, want: Want) -> bool:
        if want is GRADIENT and self.plan.head.groups == 0:  # The kernel would only serve the head.
            return False
        return self.kernels_can_count

    @functools.cached_property
    def index(self) -> Index | None:
        """It starts empty, and grows as points arrive."""
        if self.kernels_can_count and can_index(self.plan.head):
            return Index(self.plan.head, self.dtype, self.scan.maxima)
        return None

    @property
    def stages(self) -> Stages:
        return self.staged.stages

    @property
    def kernel(self) -> "Kernel":
        return self.fused.kernel

    def warm_up(self, box: Box) -> None:
        """Load the kernels now, and build the cell index if the box is bounded."""
        load_kernels(self.dtype)
        self.run(np.zeros((self.most_for_numpy + 1, self.plan.inputs), self.dtype), VALUE)
        _ = self.fused.kernel  # Loads it, in case that call took another back end.
        if self._most_pointwise or self._most_pointwise_gradients:
            _ = self.fused.pointwise_kernel
        if self.index and box.bounded:
            self.index.build(box.lo, box.hi)


def _passes(want: Want) -> int:
    """How many times as long as for the values a step takes in numpy."""
    if want.gradient:
        return 4
    return 2 if want.winner else 1


def _most_for_numpy(plan: Plan) -> int:
    """Up to so many points, numpy beats the kernels. With few pieces of many inputs, those mostly copy X."""
    if not plan.sign:
        return 0
    return 128 if 2 * len(plan.head.b) <= plan.inputs else 1


def _most_for_few_points(plan: Plan, dtype: np.dtype) -> int:
    """Up to so many points, a piece in each lane beats a point in each lane. It takes many pieces of many inputs."""
    if not plan.sign or len(plan.head.b) < 256 or plan.inputs < 32:
        return 0
    if plan.head.A.size * dtype.itemsize >= CACHE_BYTES:  # The fused kernel would fetch them again for every tile.
        return sys.maxsize
    return 32 * THREADS


def untraced(function: Callable[[Owner], Made]) -> Callable[[Owner], Made]:
    """Keep `torch.compile` out of a method. It would take numpy's work for torch's, and fail."""

    @functools.wraps(function)
    def call(owner: Owner) -> Made:
        if "torch._dynamo" not in sys.modules:  # `is_compiling` is False in a call that holds no tensor.
            return function(owner)
        import torch

        result: Made = torch.compiler.disable(function)(owner)
        return result

    return call


class Runner:
    """A plan whose weights have the type `dtype`. It computes in the type that numpy's promotion gives with X.

    Labelled points are matched to the inputs' `names`, and points outside the `domain` are refused.
    """

    def __init__(
        self, plan: Plan, dtype: np.dtype, names: Names = None, domain: Box | None = None, output_names: Names = None
    ) -> None:
        self.plan = plan
        self.dtype = dtype
        self.names = names
        self.domain = domain
        self.output_names = output_names
        self.inputs = plan.inputs
        self._evaluators: dict[np.dtype, Evaluator] = {}
        self._native = self.evaluator(dtype)
        self._shortcut = self._native.shortcut
        self._one_point = (plan.inputs,)
        self._one_row = (1, plan.inputs)

    def evaluator(self, points_type: np.dtype) -> Evaluator:
        """The evaluator for points of this type. All types share two: one for float32 and one for float64."""
        if points_type not in self._evaluators:
            working_type = FLOAT32 if np.result_type(self.dtype, points_type) == FLOAT32 else FLOAT64
            if working_type not in self._evaluators:
                self._evaluators[working_type] = Evaluator(self.plan, working_type)
            self._evaluators[points_type] = self._evaluators[working_type]
        return self._evaluators[points_type]

    def value(self, X: object) -> "Array | torch.Tensor":
        # A plain max at a few points takes less time than the checks in `_run`. So an array that is ready skips them.
        if type(X) is np.ndarray and X.dtype is self.dtype and self._shortcut is not None:
            shape = X.shape
            if self.domain is not None and (shape == self._one_point or shape[1:] == self._one_point):
                self.domain.require(X)
            if shape == self._one_row:
                return self._shortcut.value(X[0])
            if shape == self._one_point:
                return self._shortcut.value(X)[0]
            if shape[1:] == self._one_point:
                return self._native.run(X if X.flags.c_contiguous else X.copy(), VALUE).ravel()
        return self._run(X, VALUE)

    def chosen_value(self, X: object, output: object) -> "Array | torch.Tensor":
        return self._run_chosen(X, VALUE, output)

    def winner(self, X: object, output: object = None) -> "Array | torch.Tensor":
        if self.plan.no_winner:
            raise Error(self.plan.no_winner)
        return self._run(X, WINNER) if output is None else self._run_chosen(X, WINNER, output)

    def gradient(self, X: object, output: object = None) -> "Array | torch.Tensor":
        return self._run(X, GRADIENT) if output is None else self._run_chosen(X, GRADIENT, output)

    def positions(self, X: object, output: object) -> Array:
        """The position of the output that each point chose: (n,), or () for a single point."""
        points = self._unlabelled(X)
        shape = tuple(points.shape if is_tensor(points) else real(points, "points").shape)
        if is_single(shape, self.inputs):
            return self._chooser.positions(output, 1, X).reshape(())
        return self._chooser.positions(output, shape[0], X)

    def warm_up(self, box: Box) -> None:
        self._native.warm_up(box)

    def _run(self, X: object, want: Want) -> "Array | torch.Tensor":
        if type(X) is not np.ndarray or X.dtype.names:
            X = self._unlabelled(X)
            if is_tensor(X):
                return self._on_tensors.run(X, want)
        evaluator, points, single = self._checked(X)
        return as_result(evaluator.run(points, want), single)

    def _run_chosen(self, given: object, want: Want, output: object) -> "Array | torch.Tensor":
        X = given
        if type(X) is not np.ndarray or X.dtype.names:
            X = self._unlabelled(X)
            if is_tensor(X):
                return self._on_tensors.run_chosen(X, want, lambda count: self._chooser.positions(output, count))
        evaluator, points, single = self._checked(X)
        if single and isinstance(output, ONE_ENTRY):
            return evaluator.one_output.run_one(points[0], want, self._chooser.position(output))
        results = evaluator.one_output.run(points, want, self._chooser.positions(output, len(points), given))
        return results[0] if single else results

    def _unlabelled(self, X: object) -> object:
        return X if is_tensor(X) else by_name(X, self.names, self.inputs)

    def _checked(self, X: object) -> tuple[Evaluator, Array, bool]:
        """The evaluator for these points, the points as it takes them, and whether a single one was given."""
        points, single = as_points(X, self.inputs)
        if self.domain is not None:
            self.domain.require(points)
        evaluator = self.evaluator(points.dtype)
        return evaluator, np.ascontiguousarray(points, evaluator.dtype), single

    @functools.cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.output_names, len(self.plan.outputs))

    @functools.cached_property
    def _on_tensors(self) -> "TensorRunner":
        from reluc_runtime.tensors import TensorRunner  # It loads torch.

        return TensorRunner(self.inputs, self.dtype, self.domain, self.evaluator)
