"""The `fast` form: the plan in whichever standard operators run it quickest.

Its *body* maps points to outputs, mostly by running the plan's stages on `OnnxOps`. For a GPU the file is just that
body, with no control flow. For a CPU the file holds it twice, and an If chooses by the number of points:

    if there are few points:  body(x)
    else:                     body(block) for each block of x
"""

import numpy as np
from scipy import sparse

from reluc.backends.blocks import in_blocks
from reluc.backends.builder import INT64, Graph, Output, Tensor
from reluc.backends.guard import guarded_by_comparing, guarded_by_overflow
from reluc.backends.lookup import head_lookup
from reluc.backends.ops import OnnxOps
from reluc.options import Target
from reluc.source import Source
from reluc_models.expr.algebra import MAX
from reluc_models.ir.simplify import simplify
from reluc_models.ir.to_plan import to_plan
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Precision
from reluc_runtime.plan import Plan
from reluc_runtime.staged.ops import Result, Want
from reluc_runtime.staged.stages import Stages

BLOCK_BYTES = 1 << 23  # What a block of points holds at once on a CPU: it should stay in the last-level cache.
LEAST_BLOCK_ROWS = 32
FEW_VALUES = 1 << 18  # A batch that holds no more needs no blocks.
# A plain max makes a table of points by pieces, and then reduces each point's row. onnxruntime shares a product among
# its threads along the table's longer side. A table this narrow is shared by points, as the reduction is, so each
# thread reduces the rows that are already in its own cache.
CPU_COLUMNS = 512

# The most pieces in one product. On a GPU this is what bounds the memory for a point.
CPU_SLAB = 1 << 16
GPU_SLAB = 1 << 12


def fast_form(source: Source, precision: Precision, target: Target, want: Want) -> Graph:
    """The graph of a source, with the outputs `y` and whichever of `winner` and `gradient` are wanted."""
    graph = Graph(source.program.inputs, precision)
    body = _Body(graph, source, target, want)
    graph.is_guarded = body.guard is not None or body.lookup is not None
    if target == "gpu":
        results = body.write(graph.x)
        graph.widest = body.width
    else:
        results = _whole_or_in_blocks(graph, body)
        graph.widest = graph.inputs  # The file bounds its own memory.
    for output, result in zip(body.outputs, results):
        graph.add_output(output, result)
    return graph


def _whole_or_in_blocks(graph: Graph, body: "_Body") -> list[Tensor]:
    """The If of a file for a CPU. Blocks would only add to the time for a few points."""
    block_rows = max(LEAST_BLOCK_ROWS, BLOCK_BYTES // (body.width * graph.dtype.itemsize))
    for_many = graph.subgraph([], lambda: in_blocks(graph, body.write, body.outputs, block_rows), body.outputs)
    for_few = graph.subgraph([], lambda: body.write(graph.x), body.outputs)
    # Without blocks the table is not cut into columns, so every piece's value is held at once.
    many_points = 2 + FEW_VALUES // (body.width + len(body.plan.head.b))  # One point always counts as few.
    is_few = graph.op("Less", graph.op("Size", graph.x), graph.integers(graph.inputs * many_points))
    return graph.node("If", [is_few], len(body.outputs), then_branch=for_few, else_branch=for_many)


class _Body:
    """The nodes that lead from some points to their outputs. Written twice, they store the plan's arrays once."""

    def __init__(self, graph: Graph, source: Source, target: Target, want: Want) -> None:
        slab = CPU_SLAB if target == "cpu" else GPU_SLAB
        plan = to_plan(simplify(source.program), slab)
        if want.winner and plan.no_winner:
            raise Error(plan.no_winner)
        self.graph = graph
        self.plan = plan
        self.want = want
        self.stages = Stages(plan, slab)
        self.outputs = _outputs(graph, plan, want)
        self.lookup = head_lookup(plan.head, source.domain, graph.dtype) if target == "cpu" else None
        lookup_is_enough = self.lookup is not None and not source.domain.strict  # It gives NaN outside the box.
        self.guard = None if lookup_is_enough else source.guard
        # A plain max or min of pieces, whose values alone are wanted, needs none of the stages.
        self.is_plain = plan.sign != 0 and want.only_values and self.lookup is None

        if self.lookup is not None:
            head_width = self.lookup.width
        elif self.is_plain and target == "cpu":
            head_width = min(CPU_COLUMNS, len(plan.head.b))
        else:
            head_width = min(slab, len(plan.head.b))
        self.width = plan.inputs + head_width + self.stages.size(want)  # About the values held for each point.
        if self.guard is not None:
            self.width += 2 * plan.inputs

    def write(self, X: Tensor, x_and_one: Tensor | None = None) -> list[Tensor]:
        """The outputs for the points X. For `x_and_one`, see OnnxOps."""
        ops = OnnxOps(self.graph, x_and_one)
        if self.is_plain:
            return [self._guarded(ops, self._plain(ops, X), X)]

        # At a tie the gradient is the winner's, so the stages find winners for that too.
        finds_winners = not self.want.only_values and self.plan.no_winner is None
        want = Want(winner=finds_winners, gradient=self.want.gradient)
        head = self.stages.head(ops, X, want) if self.lookup is None else self.lookup.head(ops, X, want)
        result = self.stages.run(ops, X, want, head)

        # The stages put the outputs first and the points second. A file has them the other way round.
        y = self._with_nan(ops, result.value.transpose(), X, head)
        y = self._guarded(ops, y, X)
        outputs = [y]
        if self.want.winner:
            is_number = ops.equal(y, y)
            outputs.append(ops.where(is_number, result.winner.transpose(), self.graph.integers(-1)))
        if self.want.gradient:
            zeros_or_nan = (y * self.graph.constant(0.0)).reshape((-1, len(self.plan.outputs), 1))
            outputs.append(result.gradient.transpose((1, 0, 2)) + zeros_or_nan)
        return outputs

    def _guarded(self, ops: OnnxOps, y: Tensor, X: Tensor) -> Tensor:
        """`y`, but NaN outside the domain. Comparing takes the fewest nodes, but overflow is quicker in a block."""
        if self.guard is None:
            return y
        if ops.x_and_one is None:
            return guarded_by_comparing(y, self.guard, ops, X)
        x_and_one = ops.x_and_one.transpose()
        bias_last = np.roll(np.arange(1 + self.plan.inputs), -1)

        def evaluate(rows: sparse.csr_array) -> Tensor:
            return ops.product(rows[:, bias_last], x_and_one)

        return guarded_by_overflow(y.transpose(), self.guard, evaluate).transpose()

    def _with_nan(self, ops: OnnxOps, y: Tensor, X: Tensor, head: Result[Tensor]) -> Tensor:
        """`y`, but NaN for each point that is not finite, or that the lookup does not cover; except in a plain max.

        A tail can hide those: ReduceMax may drop a NaN, and an output need not use the input that holds one.
        """
        if self.plan.sign != 0:  # A plain max or min: one product reads every input, and no tail reduces it again.
            return y
        y = y + ops.zeros_or_nan(X)
        if self.lookup is not None:
            y = y + ops.sum(head.value * self.graph.constant(0.0), axis=0).reshape((-1, 1))
        return y

    def _plain(self, ops: OnnxOps, X: Tensor) -> Tensor:
        """A plain max or min, in as few nodes as can be: each one counts when there is one point."""
        tops = [ops.max(table, axis=1, keepdims=True) for table in self._plain_tables(ops, X)]
        top = tops[0] if len(tops) == 1 else self.graph.op("Max", *tops)
        return top if self.plan.sign == MAX else -top

    def _plain_tables(self, ops: OnnxOps, X: Tensor) -> list[Tensor]:
        """The values of all the pieces. In a block of points they come as tables of at most CPU_COLUMNS."""
        graph = self.graph
        weights = self.stages.slabs[0].weights
        pieces = weights.shape[1]
        if ops.x_and_one is None or pieces <= CPU_COLUMNS:
            return [ops.table(X, weights)]
        stored = ops.constant(weights)
        parts = [
            stored.slice(graph.integers([columns.start]), graph.integers([columns.stop]), axis=1)
            for columns in batches(pieces, CPU_COLUMNS)
        ]
        return [ops.x_and_one @ part for part in parts]


def _outputs(graph: Graph, plan: Plan, want: Want) -> list[Output]:
    size = len(plan.outputs)
    outputs = [Output("y", (size,), graph.dtype)]
    if want.winner:
        outputs.append(Output("winner", (size,), INT64))
    if want.gradient:
        outputs.append(Output("gradient", (size, plan.inputs), graph.dtype))
    return outputs
