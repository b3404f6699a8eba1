"""The `fast` form: the plan in whichever standard operators run it quickest."""

from typing import Any

import numpy as np

from reluc.forms.graph import Graph
from reluc.forms.lookup import Lookups
from reluc.forms.tracing import OnnxOps, Tensor
from reluc_models.passes import simplify
from reluc_models.planning import make_plan
from reluc_models.program import Program
from reluc_runtime.box import Box
from reluc_runtime.errors import Error
from reluc_runtime.index import can_index
from reluc_runtime.stages import Stages, Want

MOST_GEMM_PIECES = 1 << 14  # A small batch takes the one node of Gemm, unless its copy of the weights would be large.
BLOCK_BYTES = 1 << 23  # What a block of rows holds at once on a CPU: it should stay in the last-level cache.
LEAST_ROWS = 32
CPU_SLAB, GPU_SLAB = 1 << 16, 1 << 12  # Pieces in one product. On a GPU this is what bounds the memory for a point.


class _Writer:
    def __init__(self, program: Program, box: Box, dtype: str, target: str, want: Want) -> None:
        self.graph, self.want = Graph(program.inputs, dtype), want
        self.ops, slab = OnnxOps(self.graph), CPU_SLAB if target == "cpu" else GPU_SLAB
        plan = make_plan(program, slab)
        if want.winner and plan.no_winner:
            raise Error(plan.no_winner)
        self.stages = Stages(plan, slab)
        lookups = (
            Lookups(plan.head, box, self.graph.dtype)
            if target == "cpu" and box.bounded and can_index(plan.head)
            else None
        )
        self.lookups = lookups if lookups and lookups.pays else None
        k, d = len(plan.outputs), plan.inputs
        self.outputs: dict[str, tuple[list[int], Any]] = {"y": ([k], dtype)}
        self.outputs |= {"winner": ([k], np.int64)} if want.winner else {}
        self.outputs |= {"gradient": ([k, d], dtype)} if want.gradient else {}
        table = self.lookups.longest * (d + 3) if self.lookups else min(slab, len(plan.head.b))
        self.width = table + d + self.stages.size * (d if want.gradient else 1)

    def body(self, X: Tensor) -> list[Tensor]:
        """The outputs for the points X."""
        ops, stages, plan, graph = self.ops, self.stages, self.stages.plan, self.graph
        if plan.sign and not any(self.want) and not self.lookups:  # Every node counts when there is one point.
            y = ops.apply("max", ops.table(X, stages.slabs[0].weights), axis=1, keepdims=True)
            return [y if plan.sign > 0 else y.then("Neg")]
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

    def subgraph(self, inputs: list[str], build: Any) -> Any:
        return self.graph.subgraph(inputs, lambda: [tensor.name for tensor in build()], self.outputs.values())

    def in_blocks(self, X: Tensor, rows: int) -> list[Tensor]:
        """The outputs by a Scan over equal blocks of at most so many rows."""
        graph, integers = self.graph, self.graph.integers
        count = X.then("Shape").then("Gather", integers([0]))
        blocks = (count + integers([rows - 1])) / integers([rows])
        padding = (blocks - count.then("Mod", blocks)).then("Mod", blocks)
        X = X.then("Pad", graph.op("Concat", integers([0, 0]), padding.name, integers([0]), axis=0))
        X = X.then("Reshape", blocks.then("Concat", integers([-1, graph.inputs]), axis=0))
        block = graph.name("block")
        body = self.subgraph([block], lambda: self.body(Tensor(graph, block)))
        stacked = graph.many("Scan", len(self.outputs), X.name, body=body, num_scan_inputs=1)
        return [
            Tensor(graph, name).reshape((-1, *shape)).then("Slice", integers([0]), count, integers([0]))
            for name, (shape, _) in zip(stacked, self.outputs.values())
        ]


def fast_form(program: Program, box: Box, dtype: str, target: str, want: Want) -> Graph:
    writer = _Writer(simplify(program), box, dtype, target, want)
    graph, X = writer.graph, Tensor(writer.graph, "x")
    if target == "gpu":
        writer.ops.use_gemm = True
        results = [tensor.name for tensor in writer.body(X)]
        graph.widest = writer.width
    else:
        rows = max(LEAST_ROWS, BLOCK_BYTES // (writer.width * graph.dtype.itemsize))
        many = writer.subgraph([], lambda: writer.in_blocks(X, rows))
        writer.ops.use_gemm = len(writer.stages.plan.head.b) <= MOST_GEMM_PIECES
        few = writer.subgraph([], lambda: writer.body(X))
        is_few = X.then("Size").then("Less", graph.integers(graph.inputs * (1 + rows // 8)))
        results = graph.many("If", len(writer.outputs), is_few.name, then_branch=few, else_branch=many)
        graph.widest = graph.inputs  # The file bounds its own memory.
    for result, (name, (shape, kind)) in zip(results, writer.outputs.items()):
        graph.output(name, result, shape, kind)
    return graph
