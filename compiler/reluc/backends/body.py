"""The body of a `fast` file: the nodes that lead from some points to their outputs.

It is mostly the plan's stages, run on `OnnxOps`. A file may hold it several times, and stores its arrays only once.
"""

import numpy as np

from reluc.backends.builder import FEW_INPUTS, INT64, MOST_IN_FLOAT, Graph, Output, Tensor
from reluc.backends.columns import DENSE_SHARE, by_point, is_dense
from reluc.backends.guard import guarded_by_comparing, guarded_by_overflow
from reluc.backends.leaves import ValuesFirst
from reluc.backends.lookup import head_lookup
from reluc.backends.ops import CPU_COLUMNS, OnnxOps, float64_columns
from reluc.options import Target
from reluc.source import Source
from reluc_models.expr.algebra import MAX
from reluc_models.ir.program import Program
from reluc_models.ir.to_plan import HeadRule, to_plan
from reluc_runtime.base.actions import NO_WINNER
from reluc_runtime.base.errors import Error
from reluc_runtime.plan import Plan
from reluc_runtime.staged.head import FREE_PADDING, Slab
from reluc_runtime.staged.ops import Result, Want
from reluc_runtime.staged.stages import HEAD, INPUTS, Stages
from reluc_runtime.staged.tail import Floors, Maxima, Stage, Sums

# The most pieces in one product. On a GPU this is what bounds the memory for a point.
CPU_SLAB = 1 << 16
GPU_SLAB = 1 << 12
MOST_NARROW_SLABS = 16


class Body:
    """What a program's body needs, worked out once. Each call of `write` adds a copy of its nodes to the graph."""

    def __init__(self, graph: Graph, program: Program, source: Source, target: Target, want: Want) -> None:
        plan = _plan(program, CPU_SLAB)
        if want.winner and plan.no_winner:
            raise Error(plan.no_winner)
        self.lookup = head_lookup(plan.head, source.domain, graph.dtype)
        slab = CPU_SLAB
        if target == "gpu" and self.lookup is None:
            slab = GPU_SLAB
            plan = _plan(program, slab)
        self.has_narrow_products = target == "cpu" and graph.precision == "float64"
        if self.has_narrow_products:
            slab = max(CPU_COLUMNS, len(plan.head.b) // MOST_NARROW_SLABS)
        # Winners are worked out in floats, which every runtime has, while float32 can count them.
        counts_in_floats = plan.no_winner is not None or plan.highest_number < MOST_IN_FLOAT

        self.graph = graph
        self.plan = plan
        self.target = target
        self.want = want
        self.stages = Stages(plan, slab, np.float64 if counts_in_floats else np.int64)
        self.number_type = graph.dtype if counts_in_floats else INT64
        lookup_is_enough = self.lookup is not None and not source.domain.strict  # It gives NaN outside the box.
        self.guard = None if lookup_is_enough else source.guard
        # A plain max or min of pieces, whose values alone are wanted, needs none of the stages.
        self.is_plain = plan.sign != 0 and want.only_values and self.lookup is None
        self.is_max_of_mins = (
            want.only_values and self.lookup is None and _is_max_of_mins(self.stages)
        )  # Nor does this.
        self.layers = _leading_layers(self.stages) if want.only_values else []

    @property
    def is_guarded(self) -> bool:
        return self.guard is not None or self.lookup is not None

    @property
    def outputs(self) -> list[Output]:
        size = len(self.plan.outputs)
        outputs = [Output("y", (size,), self.graph.dtype)]
        if self.want.winner:
            outputs.append(Output("winner", (size,), self.number_type))
        if self.want.gradient:
            outputs.append(Output("gradient", (size, self.plan.inputs), self.graph.dtype))
        return outputs

    @property
    def width(self) -> int:
        """About how many values it holds for each point."""
        in_layers = [stage.weights.shape[0] for stage in self.layers if isinstance(stage, Sums)]
        copies_of_x = 1 if self.guard is None else 3
        return copies_of_x * self.plan.inputs + 2 * max(in_layers, default=0) + self.width_past_layers

    @property
    def width_past_layers(self) -> int:
        """Those of the head, and of the stages that are not leading layers."""
        if self.lookup is None:
            in_head = max((self._columns(slab) for slab in self.stages.slabs), default=0)
        else:
            in_head = self.lookup.width
        return in_head + self.stages.size(self.want, first_stage=len(self.layers))

    def _columns(self, slab: Slab) -> int:
        """How much of a slab's table is held at once, for each point."""
        is_cut = self.has_narrow_products and slab.groups == 1 and slab.tau is None and self.want.only_values
        return float64_columns(slab.length) if is_cut else slab.length * slab.groups

    def write(self, X: Tensor, for_few_points: bool) -> list[Tensor]:
        """The outputs for the points X."""
        ops = OnnxOps(self.graph, self.target, for_few_points)
        if self.is_plain:
            top = ops.largest_piece(X, self.stages.slabs[0].weights)
            return [self._guarded(ops, top if self.plan.sign == MAX else -top, X)]
        if self.is_max_of_mins:
            (slab,) = self.stages.slabs
            table = ops.table(X, -slab.weights).reshape((-1, slab.length, slab.groups))
            return [self._guarded(ops, ops.max(ops.min(table, axis=1), axis=1, keepdims=True), X)]

        # At a tie the gradient is the winner's, so the stages find winners for that too.
        finds_winners = not self.want.only_values and self.plan.no_winner is None
        want = Want(winner=finds_winners, gradient=self.want.gradient)
        head = self.stages.head(ops, X, want) if self.lookup is None else self.lookup.head(ops, X, want)
        result = self.stages.run(ops, X, want, head, known=self._run_layers(ops, X))

        size = len(self.plan.outputs)
        y = self._with_nan(ops, by_point(result.value, size), X, head)
        y = self._guarded(ops, y, X)
        outputs = [y]
        if self.want.winner:
            outputs.append(self._where_known(ops, by_point(result.winner, size), y))
        if self.want.gradient:
            zeros_or_nan = (y - y).reshape((-1, size, 1))
            outputs.append(result.gradient.transpose((1, 0, 2)) + zeros_or_nan)
        return outputs

    def _where_known(self, ops: OnnxOps, winners: Tensor, y: Tensor) -> Tensor:
        """The winners, but NO_WINNER where there is none."""
        is_known = ops.equal(y, y)
        if not all(isinstance(stage, Sums) for stage in self.stages.tail):
            # If the members of a max overflow to NaN, none of them wins. Yet some runtimes give a number for that max.
            highest = ops.constant(np.array(self.plan.highest_number, self.number_type))
            is_known = self.graph.op("And", is_known, self.graph.op("LessOrEqual", winners, highest))
        return ops.where(is_known, winners, ops.constant(np.array(NO_WINNER, self.number_type)))

    def _run_layers(self, ops: OnnxOps, X: Tensor) -> dict[int, Tensor]:
        """The leading layers with the points first, as networks are written. Runtimes are quickest at that."""
        graph = self.graph
        values = X
        known = {}
        for stage in self.layers:
            if isinstance(stage, Floors):
                values = ops.at_least(values, stage.floor.T)
            else:
                bias = None if stage.bias is None else graph.constant(stage.bias.T)
                values = graph.affine(values, graph.constant(stage.weights.toarray().T), bias)
            known[stage.array] = values.transpose()  # Those that no later stage reads are left out of the file.
        return known

    def _guarded(self, ops: OnnxOps, y: Tensor, X: Tensor) -> Tensor:
        """`y`, but NaN outside the domain. Comparing takes the fewest nodes, but on a CPU overflow is quicker."""
        if self.guard is None:
            return y
        if ops.for_few_points or self.target == "gpu":
            return guarded_by_comparing(y, self.guard, ops, X)
        return guarded_by_overflow(y.transpose(), self.guard, ValuesFirst(X).evaluate).transpose()

    def _with_nan(self, ops: OnnxOps, y: Tensor, X: Tensor, head: Result[Tensor]) -> Tensor:
        """`y`, but NaN where the stages could hide that a point is not finite, or that the lookup does not cover it."""
        outputs = len(self.plan.outputs)
        if not (self.want.only_values and _only_chooses(self.stages)):
            y = ops.zeros_or_nan(X, outputs, plus=y) if outputs <= FEW_INPUTS else y + ops.zeros_or_nan(X)
        if self.lookup is not None and self.plan.sign == 0:
            y = y + ops.sum(head.value - head.value, axis=0).reshape((-1, 1))
        return y


def _plan(program: Program, slab: int) -> Plan:
    """Even a max of one piece goes into the head, where it needs no nodes of its own; unless there are many such."""
    lone_pieces = np.count_nonzero(program.is_max & (program.fan_in == 1))
    shortest = 1 if lone_pieces <= FREE_PADDING else 2
    rule = HeadRule(shortest, slab, FREE_PADDING, tail_cost_per_entry=DENSE_SHARE, tail_cost_per_piece=DENSE_SHARE)
    return to_plan(program, rule)


def _only_chooses(stages: Stages) -> bool:
    """Whether every output is some piece, or its negative, and each piece is a dense product with all the inputs.

    Then no piece is finite unless the point is, and so no output is.
    """

    def only_chooses(stage: Stage) -> bool:
        if not isinstance(stage, Sums):
            return isinstance(stage, Maxima) and stage.tau is None
        weights = stage.weights
        if stage.sources.reads(INPUTS):
            return stage.sources.is_whole(INPUTS) and is_dense(weights)
        return stage.bias is None and bool((np.diff(weights.indptr) == 1).all() and (weights.data == -1).all())

    return stages.plan.head.tau is None and all(map(only_chooses, stages.tail))


def _is_max_of_mins(stages: Stages) -> bool:
    """Whether the one output is the max of the head's groups, each negated, and those are one slab of short ones."""
    match stages.slabs, stages.tail:
        case [Slab(is_long=False)], [Sums(), Maxima() as top]:
            takes_only_those = not (stages.reads_inputs or top.reads(HEAD))
            is_the_output = top.slots == 1 and stages.outputs.is_whole(top.array)
            return takes_only_those and is_the_output and _only_chooses(stages)
    return False


def _leading_layers(stages: Stages) -> list[Sums | Floors]:
    """The first stages, as far as they are a network's layers: dense sums or floors of just the array before."""
    layers: list[Sums | Floors] = []
    previous = INPUTS
    for stage in stages.tail:
        if isinstance(stage, Maxima) or not stage.sources.is_whole(previous):
            break
        if isinstance(stage, Sums) and not is_dense(stage.weights):
            break
        layers.append(stage)
        previous = stage.array
    if layers and isinstance(layers[-1], Sums) and not stages.outputs.is_whole(previous):
        layers.pop()  # A product can put the values first at no cost, and the next stage needs them so.
    return layers
