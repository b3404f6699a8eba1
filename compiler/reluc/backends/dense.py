"""The `dense` form: the layers themselves, as the chain of Gemm and Relu that verifiers and MILP tools read."""

from reluc.backends.builder import Graph
from reluc.network import Network
from reluc_runtime.base.errors import Error

MOST_BYTES = 3 << 30


def dense_weights(net: Network) -> int:
    return sum(rows * columns for rows, columns in (matrix.shape for matrix in net.matrices))


def dense_form(net: Network, dtype: str) -> Graph:
    graph = Graph(net.envelope.inputs, dtype)
    size = dense_weights(net) * graph.dtype.itemsize
    if size > MOST_BYTES:
        raise Error(
            f"the dense form of these {net.units:,} units would take {size / 2**30:,.1f} GiB, past the limit of "
            f'{MOST_BYTES >> 30} GiB; use form="relu", which grows only with the pieces, or prune=True'
        )
    tensor = "x"
    for depth, (weights, bias) in enumerate(net.layers):
        tensor = graph.op("Relu", tensor) if depth else tensor
        stored = graph.constant(graph.rounded(weights).toarray()), graph.constant(bias)
        # OMLT, PySCIPOpt-ML and nnenum each need one of these spelled out.
        tensor = graph.op("Gemm", tensor, *stored, alpha=1.0, beta=1.0, transB=1)
    graph.widest = max([graph.inputs, net.envelope.size, *net.widths])
    graph.output("y", tensor, [net.envelope.size])
    return graph
