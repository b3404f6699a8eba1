"""Running anyone's model in onnxruntime, node for node as it is written, to check something against it."""

import copy
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import helper, version_converter

from reluc_models.io.onnx.file import STANDARD_DOMAINS, data_inputs, input_shape, opset_of
from reluc_models.io.onnx.plain import plain_copy
from reluc_runtime.base.errors import Error, one_line
from reluc_runtime.base.types import Array
from reluc_runtime.devices import open_unoptimised, raise_outside_cause

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

OLDEST_OPSET = 7  # That onnxruntime has kernels for.
IR_VERSION = 10  # Every onnxruntime that we support takes it. Later ones only add types of tensor.


class CannotRun(Error):
    """onnxruntime does not take a model, or fails on it."""


class Runner:
    """A model in onnxruntime. Its external data, if any, lies in `folder`. The model itself is left as it is."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None = None) -> None:
        self.inputs = data_inputs(model)
        plain = plain_copy(model, folder)
        try:
            self.session = _open(_in_known_opset(plain), folder)
        except Exception as cause:  # onnxruntime's exceptions share no other base.
            raise_outside_cause(cause)
            raise CannotRun(f"onnxruntime cannot open the model: {one_line(cause)}") from None

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """The model's outputs, given an array of the right type and shape for each input."""
        try:
            return self.session.run(None, feeds)
        except Exception as cause:
            raise_outside_cause(cause)
            raise CannotRun(f"onnxruntime cannot run the model: {one_line(cause)}") from None

    def feeds(self, point: Array) -> dict[str, Array]:
        """A point, which is all the inputs flattened and joined, as those inputs. An open first axis has size 1."""
        shapes = [input_shape(value) for value in self.inputs]
        parts = np.split(point, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return {
            value.name: part.reshape(shape).astype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
            for value, shape, part in zip(self.inputs, shapes, parts)
        }

    def __call__(self, points: Array) -> Array:
        """The outputs at (n, inputs) points, flattened and joined, in float64. Each point is run by itself."""
        results = [self.run(self.feeds(point)) for point in points]
        return np.array([np.concatenate(outputs, axis=None) for outputs in results], np.float64)


def _open(model: onnx.ModelProto, folder: Path | None) -> "InferenceSession":
    model.ir_version = IR_VERSION
    return open_unoptimised(model.SerializeToString(), folder or Path())


def _in_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in the nearest opset that onnxruntime has. The one given is changed."""
    opset = opset_of(model)
    # Exporters list domains that they do not use, and onnxruntime would refuse one that is too new.
    used = {node.domain for node in model.graph.node}.difference(STANDARD_DOMAINS)
    others = [entry for entry in model.opset_import if entry.domain in used]
    model.ClearField("opset_import")
    model.opset_import.extend([helper.make_opsetid("", min(opset, onnx.defs.onnx_opset_version())), *others])
    known = min(max(opset, OLDEST_OPSET), _newest_opset())
    if known == opset_of(model):
        return model
    model.ir_version = IR_VERSION
    declared = copy.deepcopy(list(model.graph.input))
    if opset < OLDEST_OPSET:
        _prepare_old(model)
    converted = version_converter.convert_version(model, known)
    for value, original in zip(converted.graph.input, declared):  # An open axis was closed for the converter.
        value.CopyFrom(original)
    converted.graph.ClearField("value_info")  # The converter gives the tensors that it adds no type.
    return converted


def _prepare_old(model: onnx.ModelProto) -> None:
    """Spell out the broadcasting of before opset 7, where the converter would fail or get it wrong."""
    for value in data_inputs(model):
        for axis in value.type.tensor_type.shape.dim[:1]:
            axis.dim_value = max(axis.dim_value, 1)  # The converter takes no open axis.
    graph = onnx.shape_inference.infer_shapes(model).graph
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.input, *graph.value_info)}
    ranks.update((tensor.name, len(tensor.dims)) for tensor in graph.initializer)
    model.graph.ClearField("node")
    for node in graph.node:
        axis = _old_broadcast_axis(node)
        if axis is not None and all(name in ranks for name in node.input):
            first, second = (ranks[name] for name in node.input)
            added = range(second, first - axis % max(first, 1))
            if added and (second == 1 or node.op_type != "PRelu"):
                aligned = f"{node.output[0]}/aligned"
                model.graph.node.append(helper.make_node("Unsqueeze", node.input[1:], [aligned], axes=added))
                node.input[1] = aligned
            node.ClearField("attribute")
        model.graph.node.append(node)


def _old_broadcast_axis(node: onnx.NodeProto) -> int | None:
    """Where the second input's axes start among the first one's. None if they end together, as in numpy."""
    if node.op_type == "PRelu":
        return 1  # A vector has a slope for each channel.
    values = {attribute.name: attribute.i for attribute in node.attribute}
    return values.get("axis") if values.get("broadcast") else None


@functools.cache
def _newest_opset() -> int:
    """The newest that both onnx and onnxruntime have. onnxruntime tells only by refusing a model."""
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "nothing", [x], [x])
    for opset in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET, -1):
        try:
            _open(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), None)
        except Exception as cause:
            raise_outside_cause(cause)
        else:
            return opset
    return OLDEST_OPSET
