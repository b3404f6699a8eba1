"""Spelling a model with only ordinary nodes and dense tensors."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from reluc_models.io.onnx.file import to_array
from reluc_models.io.onnx.symbolic import require_size
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.devices import raise_outside_cause

FunctionKey: TypeAlias = tuple[str, str, str]  # The domain, the name and the overload.

MOST_NODES = 100_000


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


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The branches of an If, the body of a Loop, and the like."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and those inside its nodes."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_in(inner)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's inliner forgets the defaults of attributes. So if there are any, we go one function at a time."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    _require_few_nodes(model.graph, functions)
    has_defaults = any(function.attribute_proto for function in functions.values())
    while calls := [node for graph in graphs_in(model.graph) for node in graph.node if _callee(node) in functions]:
        for node in calls:
            given = {attribute.name for attribute in node.attribute}
            defaults = functions[_callee(node)].attribute_proto
            node.attribute.extend(default for default in defaults if default.name not in given)
        step = helper.make_model(
            model.graph,
            ir_version=model.ir_version,
            opset_imports=model.opset_import,
            functions=[functions[_callee(calls[0])]] if has_defaults else list(functions.values()),
        )
        step.metadata_props.extend(model.metadata_props)
        try:
            model = inliner.inline_local_functions(step, convert_version=True)
        except Exception as cause:  # onnx raises whatever its C++ does.
            raise_outside_cause(cause)
            raise Error(f"cannot write out the model's local functions: {one_line(cause)}") from None
        if model.functions:
            raise Error("cannot write out the model's local functions, as they use other versions of its operators")
    return model


def _callee(node: onnx.NodeProto) -> FunctionKey:
    return (node.domain, node.op_type, node.overload)


def _require_few_nodes(graph: onnx.GraphProto, functions: dict[FunctionKey, onnx.FunctionProto]) -> None:
    """Functions that call each other twice can stand for any number of nodes."""
    counts: dict[FunctionKey, int] = {}

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        total = 0
        for node in nodes:
            key = _callee(node)
            if key in functions and key not in counts:
                counts[key] = MOST_NODES  # This stands if the function calls itself.
                counts[key] = count(functions[key].node)
            total += 1 + counts.get(key, 0) + sum(count(attribute.g.node) for attribute in node.attribute)
        return total

    if count(graph.node) > MOST_NODES:
        raise Error(f"with its local functions written out, the model is past the limit of {MOST_NODES:,} nodes")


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
