"""Running part of a graph on one block of points at a time, so that what it holds stays in the cache.

A Scan needs blocks of one size. Rather than pad x, the last block steps back and overlaps the one before it. For
10 points, and at most 4 in a block:

    points    0 1 2 3 4 5 6 7 8 9
    blocks    0 1 2 3 | 4 5 6 7 | 6 7 8 9
    kept      0 1 2 3   4 5 6 7       8 9
"""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import numpy_helper

from reluc.backends.builder import INT64, Graph, Output, Tensor, declaration


def in_blocks(
    graph: Graph, body: Callable[[Tensor, Tensor], list[Tensor]], outputs: Sequence[Output], most_rows: int
) -> list[Tensor]:
    """The outputs for all of `graph.x`, by a Scan over blocks of at most `most_rows` points.

    `body(X, x_and_one)` writes the outputs for one block. It gets the block's points, and the same with a column of
    ones after them.
    """
    # The number of points is known only when the file runs. So these sizes are tensors, each of one integer.
    count = graph.op("Gather", graph.op("Shape", graph.x), graph.integers([0]))
    blocks = (count + graph.integers([most_rows - 1])) / graph.integers([most_rows])  # count / most_rows, rounded up.
    rows = (count + blocks - graph.integers([1])) / blocks  # In each block: count / blocks, rounded up.
    all_rows = blocks * rows
    even_starts = graph.op("Range", graph.integers(0), all_rows.reshape(()), rows.reshape(()))
    starts = graph.op("Min", even_starts, count - rows)

    ones = _column_of_ones(graph, rows)
    start = Tensor(graph, graph.new_name("start"))  # The Scan gives its body one of the `starts` each time.

    def one_block() -> list[Tensor]:
        X = graph.x.slice(start, start + rows, axis=0)
        return body(X, graph.op("Concat", X, ones, axis=1))

    scan_body = graph.subgraph([declaration(start.name, INT64, [1])], one_block, outputs)
    by_block = graph.node("Scan", [starts.reshape((-1, 1))], len(outputs), body=scan_body, num_scan_inputs=1)

    # The last block starts at row `all_rows - rows` of the results, and its first `all_rows - count` rows are repeats.
    before_last_block = (graph.integers([0]), all_rows - rows)
    after_repeats = (all_rows - rows + all_rows - count, all_rows)

    def without_repeats(result: Tensor) -> Tensor:
        return graph.op("Concat", result.slice(*before_last_block, 0), result.slice(*after_repeats, 0), axis=0)

    by_row = [result.reshape((-1, *output.shape)) for result, output in zip(by_block, outputs)]
    return [without_repeats(result) for result in by_row]


def _column_of_ones(graph: Graph, rows: Tensor) -> Tensor:
    shape = graph.op("Concat", rows, graph.integers([1]), axis=0)
    return graph.op("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, graph.dtype)))
