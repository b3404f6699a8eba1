"""The `fast` form: the plan in whichever standard operators run it quickest."""

from typing import Any

import numpy as np
from onnx.numpy_helper import from_array

from reluc.backends.builder import Graph, value_info
from reluc.backends.lookup import Lookups
from reluc.backends.ops import OnnxOps, Tensor
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_models.ir.to_plan import to_plan
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import batches
from reluc_runtime.cpu.limits import can_index
from reluc_runtime.staged.ops import Want
from reluc_runtime.staged.stages import Stages

BLOCK_BYTES = 1 << 23  # What a block of rows holds at once on a CPU: it should stay in the last-level cache.
FEW_VALUES = 1 << 18  # A batch with no more needs no blocks.
LEAST_ROWS = 32
CPU_COLUMNS = 512  # With more rows than columns, a thread reduces the same rows that it has just computed.
CPU_SLAB, GPU_SLAB = 1 << 16, 1 << 12  # Pieces in one product. On a GPU this is what bounds the memory for a point.


class _Writer:
    def __init__(self, program: Program, box: Box, dtype: str, target: str, want: Want) -> None:
        self.graph, self.want = Graph(program.inputs, dtype), want
        self.ops, slab = OnnxOps(self.graph), CPU_SLAB if target == "cpu" else GPU_SLAB
        plan = to_plan(program, slab)
        if want.winner and plan.no_winner:
            raise Error(plan.no_winner)
        self.stages = Stages(plan, slab)
        indexable = target == "cpu" and box.bounded and can_index(plan.head)
        lookups = Lookups(plan.head, box, self.graph.dtype) if indexable else None
        self.lookups = lookups if lookups and lookups.pays else None
        k, d = len(plan.outputs), plan.inputs
        self.outputs: dict[str, tuple[list[int], Any]] = {"y": ([k], dtype)}
        self.outputs |= {"winner": ([k], np.int64)} if want.winner else {}
        self.outputs |= {"gradient": ([k, d], dtype)} if want.gradient else {}
        self.plain = plan.sign and not any(want) and not self.lookups
        columns = CPU_COLUMNS if self.plain and target == "cpu" else slab
        table = self.lookups.longest * (d + 3) if self.lookups else min(columns, len(plan.head.b))
        self.width = table + d + self.stages.size(want)

    def body(self, X: Tensor, ones: Tensor | None = None) -> list[Tensor]:
        """The outputs for the points X. Given a column of `ones`, the products take the bias in."""
        self.ops.homogeneous = ones and X.then("Concat", ones, axis=1)
        ops, stages, plan, graph = self.ops, self.stages, self.stages.plan, self.graph
        if self.plain:
            return [self.plain_body(X)]
        want = Want(any(self.want) and plan.no_winner is None, self.want.gradient)
        head = (self.lookups or stages).head(ops, X, want)
        result = stages.run(ops, X, want, head)
        y = ops.apply("permute_dims", result.value, (1, 0))
        if not plan.sign:  # ReduceMax may drop a NaN, and an output need not use the input that holds one.
            y += ops.zeros(X)
            if self.lookups:
                y += ops.apply("sum", head.value * graph.constant(0.0), axis=0).reshape((-1, 1))
        outputs = [y]
        if self.want.winner:
            outputs.append(
                y.then("Equal", y).then("Where", ops.apply("permute_dims", result.winner, (1, 0)), graph.integers(-1))
            )
        if self.want.gradient:
            missing = (y * graph.constant(0.0)).reshape((-1, len(plan.outputs), 1))
            outputs.append(ops.apply("permute_dims", result.gradient, (1, 0, 2)) + missing)
        return outputs

    def plain_body(self, X: Tensor) -> Tensor:
        """A plain max or min, in as few nodes as can be: each one counts when there is one point."""
        ops, integers, weights = self.ops, self.graph.integers, self.stages.slabs[0].weights
        if ops.homogeneous and weights.shape[1] > CPU_COLUMNS:
            ends = [([part.start], [part.stop], [1]) for part in batches(weights.shape[1], CPU_COLUMNS)]
            parts = [ops.constant(weights).then("Slice", *map(integers, end)) for end in ends]
            tables = [ops.homogeneous.then("MatMul", part) for part in parts]
        else:
            tables = [ops.table(X, weights)]
        first, *others = (ops.apply("max", table, axis=1, keepdims=True) for table in tables)
        y = first.then("Max", *others) if others else first
        return y if self.stages.plan.sign > 0 else y.then("Neg")

    def subgraph(self, inputs: list[Any], build: Any) -> Any:
        return self.graph.subgraph(inputs, lambda: [tensor.name for tensor in build()], self.outputs.values())

    def in_blocks(self, X: Tensor, most: int) -> list[Tensor]:
        """The outputs by a Scan over equal blocks of rows. The last overlaps the one before, so x needs no padding."""
        graph, integers = self.graph, self.graph.integers
        count = X.then("Shape").then("Gather", integers([0]))
        blocks = (count + integers([most - 1])) / integers([most])
        rows = (count + blocks - integers([1])) / blocks
        end = blocks * rows
        starts = Tensor(graph, integers(0)).then("Range", end.reshape(()), rows.reshape(())).then("Min", count - rows)
        ones = rows.then("Concat", integers([1]), axis=0).then(
            "ConstantOfShape", value=from_array(np.ones(1, graph.dtype))
        )
        start = Tensor(graph, graph.name("start"))

        def body() -> list[Tensor]:
            return self.body(X.then("Slice", start, start + rows, integers([0])), ones)

        scanned = self.subgraph([value_info(start.name, np.int64, [1])], body)
        stacked = graph.many("Scan", len(self.outputs), starts.reshape((-1, 1)).name, body=scanned, num_scan_inputs=1)
        parts: list[Any] = [(integers([0]), end - rows), (end - rows + end - count, end)]
        results = [
            Tensor(graph, name).reshape((-1, *shape)) for name, (shape, _) in zip(stacked, self.outputs.values())
        ]
        return [
            self.ops.apply("concat", [y.then("Slice", *part, integers([0])) for part in parts], axis=0) for y in results
        ]


def fast_form(program: Program, box: Box, dtype: str, target: str, want: Want) -> Graph:
    writer = _Writer(simplify(program), box, dtype, target, want)
    graph, X = writer.graph, Tensor(writer.graph, "x")
    if target == "gpu":
        results = [tensor.name for tensor in writer.body(X)]
        graph.widest = writer.width
    else:
        rows = max(LEAST_ROWS, BLOCK_BYTES // (writer.width * graph.dtype.itemsize))
        many = writer.subgraph([], lambda: writer.in_blocks(X, rows))
        few = writer.subgraph([], lambda: writer.body(X))
        few_rows = 2 + FEW_VALUES // (writer.width + len(writer.stages.plan.head.b))
        is_few = X.then("Size").then("Less", graph.integers(graph.inputs * few_rows))
        results = graph.many("If", len(writer.outputs), is_few.name, then_branch=few, else_branch=many)
        graph.widest = graph.inputs  # The file bounds its own memory.
    for result, (name, (shape, kind)) in zip(results, writer.outputs.items()):
        graph.output(name, result, shape, kind)
    return graph
