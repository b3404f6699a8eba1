"""Counting what is in an ONNX file, ours or anyone's."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reluc.pipeline import compile
from reluc.report import Report
from reluc_models.io.detection import is_onnx
from reluc_models.io.files import reading
from reluc_models.io.onnx.file import data_inputs, open_model, recorded
from reluc_models.io.reading import read
from reluc_runtime.base.errors import Error, one_line
from reluc_runtime.base.types import PathLike
from reluc_runtime.sessions import has_batch_axis

LARGEST_SHAPE = 64  # A constant with more entries is not a shape, so shape inference needs only its dimensions.


def _stored_bytes(model: onnx.ModelProto) -> int:
    """The size of a model's file and its external data."""
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return model.ByteSize() + sum(int(entry.value) for entry in entries if entry.key == "length")


def _nonzeros(model: onnx.ModelProto) -> int | None:
    tensors = [*model.graph.initializer, *(a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))]
    if any(tensor.external_data for tensor in tensors):
        return None
    arrays = map(numpy_helper.to_array, tensors)
    return sum(int(np.count_nonzero(array)) for array in arrays if array.dtype.kind == "f")


def _sizes(model: onnx.ModelProto) -> dict[str, int]:
    """The number of values that each tensor holds for one point. Empties the model's weights."""
    feeds = data_inputs(model)
    for dimension in (dimension for feed in feeds for dimension in feed.type.tensor_type.shape.dim):
        dimension.dim_value = dimension.dim_value or 1
    ends = [[size.dim_value for size in value.type.tensor_type.shape.dim] for value in (*feeds, *model.graph.output)]
    batch = ends[0][0] if has_batch_axis(ends) else 1
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > LARGEST_SHAPE:
            tensor.ClearField("raw_data")
    del model.graph.value_info[:]
    for output in model.graph.output:
        for dimension in output.type.tensor_type.shape.dim[:1]:
            dimension.dim_value = dimension.dim_value or batch
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    sizes = {
        name: math.prod(d.dim_value for d in kind.shape.dim) for name, kind in types.items() if kind.HasField("shape")
    }
    return {name: max(1, size // batch) for name, size in sizes.items() if size}


def _is_chain(model: onnx.ModelProto) -> bool:
    """Whether the graph is strictly layered: no value is used twice."""
    live = {feed.name for feed in data_inputs(model)}
    uses: collections.Counter[str] = collections.Counter()
    for node in model.graph.node:
        if node.op_type != "Shape" and (used := live.intersection(node.input)):
            uses.update(used)
            live.update(node.output)
    return max(uses.values(), default=0) <= 1


def _count(model: onnx.ModelProto) -> Report:
    feeds = data_inputs(model)
    fields: dict[str, Any] = {
        "file_size": _stored_bytes(model),
        "file_nonzeros": _nonzeros(model),
        "operators": dict(sorted(collections.Counter(node.op_type for node in model.graph.node).items())),
        "dtype": helper.tensor_dtype_to_np_dtype(feeds[0].type.tensor_type.elem_type).name,
    }
    sizes, depth = _sizes(model), {feed.name: 0 for feed in feeds}
    widths: collections.Counter[int] = collections.Counter()
    for node in model.graph.node:
        if levels := [depth[name] for name in node.input if name in depth]:
            depth.update(dict.fromkeys(node.output, level := max(levels) + (node.op_type == "Relu")))
            if node.op_type == "Relu":
                if node.output[0] not in sizes:
                    raise Error(f"cannot count the ReLUs of node {node.name!r}: its shape is not fixed")
                widths[level] += sizes[node.output[0]]
    relus, deepest = sum(widths.values()), max(widths, default=0)
    inputs, outputs = (sum(sizes.get(value.name, 0) for value in values) for values in (feeds, model.graph.output))
    layers = [widths[level] for level in range(1, deepest + 1)] if _is_chain(model) and relus else None
    counted = Report(inputs, outputs, relus, deepest, widths=layers, relus=relus, relu_depth=deepest, **fields)

    report = recorded(model).get("report", {})
    names = [
        "pieces",
        "pruned",
        "nonzeros",
        "unit_bound",
        "depth_bound",
        "outputs",
        "domain",
        "form",
        "rounding_bound",
        "error_bound",
    ]
    names += ["error_domain", "error_certified"]
    if report.get("form") == "relu":  # The units that skip connections replace are in no graph.
        names += ["units", "depth", "widths"]
    counted = dataclasses.replace(counted, **{name: report[name] for name in names if name in report})
    lost = counted.error_bound is None and counted.error_certified is not None  # JSON has no infinity.
    return dataclasses.replace(counted, error_bound=math.inf) if lost else counted


def inspect(path: PathLike) -> Report:
    """The report of an ONNX file, counted from its graph; or that of compiling any other file."""
    if not is_onnx(path):
        return compile(read(path)).report()
    with reading(path):
        model = open_model(path)
        try:
            report = _count(model)
            str(report)  # It fails here if a recorded field is of the wrong kind.
            return report
        except Error:
            raise
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            IndexError,
            onnx.shape_inference.InferenceError,
        ) as cause:
            raise Error(f"not a valid ONNX model: {one_line(cause)}") from None
