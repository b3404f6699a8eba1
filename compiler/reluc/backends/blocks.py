"""The control flow of a `fast` file: a choice by the number of points, and a loop over blocks of them.

Few spellings of these load in onnxruntime, OpenVINO and tract alike. tract has no Loop. It works shapes out as formulas
in N, so a block must have a fixed size; and inside an If it can use such a formula only once that is cast to int32.
OpenVINO's Scan cannot read x from outside its body.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from onnx import numpy_helper

from reluc.backends.builder import INT32, Graph, Output, Tensor, declaration

Branch: TypeAlias = Callable[[], Sequence[Tensor]]


def by_count(
    graph: Graph, least_many: int, for_few: Branch, for_many: Branch, outputs: Sequence[Output]
) -> list[Tensor]:
    """An If, which takes `for_many` from so many points on."""
    is_few = graph.op("Less", graph.op("Size", graph.x), graph.integers(graph.inputs * least_many))
    then_branch = graph.subgraph([], for_few, outputs)
    else_branch = graph.subgraph([], for_many, outputs)
    return graph.node("If", [is_few], len(outputs), then_branch=then_branch, else_branch=else_branch)


def in_blocks(
    graph: Graph, body: Callable[[Tensor], Sequence[Tensor]], outputs: Sequence[Output], rows: int
) -> list[Tensor]:
    """The outputs for all of `graph.x`, by a Scan that gives `body` so many points at a time. Zeros fill the last."""
    # The number of points is known only when the file runs. So these sizes are tensors, each of one integer.
    count = graph.op("Gather", graph.op("Shape", graph.x), graph.integers([0]))
    blocks = (count + graph.integers([rows - 1])) / graph.integers([rows])
    missing = blocks * graph.integers([rows]) - count
    shape = graph.op("Concat", missing, graph.integers([graph.inputs]), axis=0)
    zeros = graph.op("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, graph.dtype)))
    all_blocks = graph.op("Concat", graph.x, zeros, axis=0).reshape((-1, rows, graph.inputs))

    block = Tensor(graph, graph.new_name("block"))
    scan_body = graph.subgraph(
        [declaration(block.name, graph.dtype, [rows, graph.inputs])], lambda: body(block), outputs
    )
    by_block = graph.node("Scan", [all_blocks], len(outputs), body=scan_body, num_scan_inputs=1)

    start = graph.integers([0], INT32)
    stop = count.cast(INT32)
    return [result.reshape((-1, *output.shape)).slice(start, stop, axis=0) for result, output in zip(by_block, outputs)]
