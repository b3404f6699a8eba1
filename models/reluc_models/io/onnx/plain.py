"""Spelling a model with only ordinary nodes and dense tensors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from reluc_models.io.onnx.file import to_array
from reluc_models.io.onnx.symbolic import require_size
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.devices import raise_outside_cause


def plain_copy(model: onnx.ModelProto, folder: Path | None) -> onnx.ModelProto:
    """The same model, with its local functions written out and its sparse tensors made dense."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    if copy.functions:
        copy = _inlined(copy)
    for graph in graphs_in(copy.graph):
        graph.initializer.extend(_dense(tensor, folder) for tensor in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
        for node in graph.node:
            for attribute in node.attribute:
                if node.op_type == "Constant" and attribute.name == "sparse_value":
                    attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor, folder)))
    return copy


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and those inside its nodes."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return inliner.inline_local_functions(model, convert_version=True)
    except Exception as cause:  # onnx raises whatever its C++ does.
        raise_outside_cause(cause)
        raise Error(f"cannot write out the model's local functions: {one_line(cause)}") from None


def _dense(tensor: onnx.SparseTensorProto, folder: Path | None) -> onnx.TensorProto:
    name = tensor.values.name
    require_size(tensor.dims, f"the sparse tensor {show(name)}")
    values = to_array(tensor.values, folder)
    places = to_array(tensor.indices, folder)  # Flat positions, or a row of coordinates for each value.
    try:
        array = np.zeros(tensor.dims, values.dtype)
        coordinates = np.unravel_index(places, array.shape) if places.ndim == 1 else tuple(places.T)
        array.flat[np.ravel_multi_index(coordinates, array.shape)] = values.reshape(len(places))
    except (TypeError, ValueError):
        raise Error(f"the sparse tensor {show(name)} has indices that do not fit its values or its shape") from None
    return numpy_helper.from_array(array, name)
