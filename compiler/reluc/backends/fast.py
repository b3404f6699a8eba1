"""The `fast` form: the plan in whichever standard operators run it quickest.

Its *body* maps points to outputs; see body.py. For a GPU the file is just that body, with no control flow. So it is for
a CPU, if the body holds few values for each point. Otherwise the file chooses by the number of points:

    if there are few:                          body(x), in the fewest nodes
    else if its values would fit the cache:    body(x), in the fewest passes over memory
    else:                                      the same for each block of x
"""

import functools
import math

from reluc.backends.blocks import by_count, in_blocks
from reluc.backends.body import Body
from reluc.backends.builder import INT32, INT64, Graph, Tensor
from reluc.options import Target
from reluc.source import Source
from reluc_models.ir.program import Program
from reluc_runtime.base.actions import NO_WINNER
from reluc_runtime.base.types import Precision
from reluc_runtime.staged.ops import Want

# An If takes as long as about eight nodes. With fewer values for each point, other forms would beat it on one point.
LEAST_PLAIN_FOR_BLOCKS = 48
LEAST_FOR_BLOCKS = 256
LEAST_PER_RESULT = 8  # Blocks also copy each result twice.

FEW_VALUES = 1 << 17  # On so few, the nodes take more time than their work.
BLOCK_VALUES = 1 << 20  # So many stay in the cache.
ROWS_FOR_A_TAIL = 256  # A tail works along the points, and is slow with fewer, even if they would stay in the cache.
MOST_BLOCK_VALUES = 1 << 24
LEAST_BLOCKS = 4  # So that filling the last one adds little.
ROW_STEP = 32  # onnxruntime's threads share every node alike only if the rows divide evenly among them.


def fast_form(program: Program, source: Source, precision: Precision, target: Target, want: Want) -> Graph:
    """The graph of a source's program, with the outputs `y` and whichever of `winner` and `gradient` are wanted."""
    graph = Graph(program.inputs, precision)
    body = Body(graph, program, source, target, want)
    graph.is_guarded = body.is_guarded
    if target == "cpu" and _is_worth_blocks(body):
        results = _by_number_of_points(graph, body)
        graph.widest = graph.inputs  # The file bounds its own memory.
    else:
        results = body.write(graph.x, for_few_points=target == "cpu")
        graph.widest = body.width
    for output, result in zip(body.outputs, results):
        if output.name == "winner" and output.dtype != INT64:
            graph.add_output(output._replace(dtype=INT64), _as_int64(result, body))
        else:
            graph.add_output(output, result)
    return graph


def _as_int64(winners: Tensor, body: Body) -> Tensor:
    """A cast is all that WebGPU can do. But tract takes its result for a shape, so a CPU looks the number up."""
    if body.target == "gpu":
        return winners.cast(INT64)
    graph = body.graph
    ends = (NO_WINNER, int(body.plan.highest_number) + 1, 1)
    numbers = graph.op("Range", *map(graph.integers, ends))
    return graph.op("Gather", numbers, (winners - graph.constant(NO_WINNER)).cast(INT32))


def _is_worth_blocks(body: Body) -> bool:
    results = sum(math.prod(output.shape) for output in body.outputs)
    least = LEAST_PLAIN_FOR_BLOCKS if body.is_plain else LEAST_FOR_BLOCKS
    return body.width_past_layers >= max(least, LEAST_PER_RESULT * results)


def _block_rows(body: Body) -> int:
    rows = BLOCK_VALUES / body.width
    if body.stages.tail:
        rows = max(rows, min(ROWS_FOR_A_TAIL, MOST_BLOCK_VALUES / body.width))
    return ROW_STEP * max(1, round(rows / ROW_STEP))


def _by_number_of_points(graph: Graph, body: Body) -> list[Tensor]:
    rows = _block_rows(body)
    in_few_passes = functools.partial(body.write, for_few_points=False)

    def for_few() -> list[Tensor]:
        return body.write(graph.x, for_few_points=True)

    def whole() -> list[Tensor]:
        return in_few_passes(graph.x)

    def by_blocks() -> list[Tensor]:
        return in_blocks(graph, in_few_passes, body.outputs, rows)

    def for_more() -> list[Tensor]:
        return by_count(graph, LEAST_BLOCKS * rows, whole, by_blocks, body.outputs)

    if len(body.stages.tail) > 2 or body.lookup is not None:  # Among so many nodes, a few more make no difference.
        return for_more()
    least_more = 2 + FEW_VALUES // (len(body.plan.head.b) + body.width)  # One point is always few.
    return by_count(graph, least_more, for_few, for_more, body.outputs)
