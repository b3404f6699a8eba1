"""The `dense` form: the layers themselves, as the chain of Gemm and Relu that verifiers and MILP tools read."""

from scipy import sparse

from reluc.backends.builder import Graph, Output, Tensor
from reluc.network import Network, require_room_if_dense
from reluc_runtime.base.types import Array, Precision


def dense_form(net: Network, precision: Precision) -> Graph:
    graph = Graph(net.envelope.inputs, precision)
    require_room_if_dense(net, graph.dtype, 'use form="relu", which grows only with the pieces, or prune=True')
    *hidden_layers, output_layer = net.layers
    values = graph.x
    for weights, bias in hidden_layers:
        values = _affine(values, weights, bias).relu()
    y = _affine(values, *output_layer)
    graph.add_output(Output("y", (net.envelope.size,), graph.dtype), y)
    return graph


def _affine(values: Tensor, weights: sparse.csr_array, bias: Array) -> Tensor:
    """`values @ weights.T + bias`."""
    graph = values.graph
    graph.note_width(len(bias))
    # Tools that turn each Gemm into a layer of their own expect it to have its own constants.
    matrix = graph.unshared_constant(graph.rounded(weights).toarray())  # Rounding first spares a dense float64 copy.
    offsets = graph.unshared_constant(graph.rounded(bias))
    # Some of these attributes only state a default. But OMLT, PySCIPOpt-ML and nnenum each need one spelled out.
    return graph.op("Gemm", values, matrix, offsets, alpha=1.0, beta=1.0, transB=1)
