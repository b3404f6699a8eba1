"""Opening an ONNX file as data."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from reluc_models.ports import Port
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.base.unpacking import read_bytes
from reluc_runtime.devices import raise_outside_cause
from reluc_runtime.file_metadata import METADATA_KEY, FileMetadata, parse_metadata

STANDARD_DOMAINS = ("", "ai.onnx")
FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def open_model(path: PathLike) -> onnx.ModelProto:
    """The model, without its external data."""
    try:
        model = onnx.load_model_from_string(read_bytes(path))
    except DecodeError as cause:
        raise_outside_cause(cause)
        raise Error("not a whole ONNX model: the file is truncated or damaged") from None
    return require_whole(model)


def require_whole(model: onnx.ModelProto) -> onnx.ModelProto:
    if not (model.opset_import and model.graph.output and data_inputs(model)):
        raise Error("not a whole ONNX model: it lacks its opset, its inputs or its outputs")
    return model


def data_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs, less the weights that old files list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights.update(tensor.values.name for tensor in model.graph.sparse_initializer)
    return [value for value in model.graph.input if value.name not in weights]


def input_shape(feed: onnx.ValueInfoProto) -> tuple[int, ...]:
    """An input's shape, with an open first axis taken as a batch of 1."""
    declared = feed.type.tensor_type
    shape = [axis.dim_value for axis in declared.shape.dim]  # An open axis has 0 or -1.
    if shape and shape[0] < 1:
        shape[0] = 1
    if declared.elem_type not in FLOATS or not declared.HasField("shape") or any(size < 1 for size in shape):
        raise Error(f"input {show(feed.name)} must be a floating-point tensor in which only the first axis is open")
    return tuple(shape)


def input_ports(model: onnx.ModelProto) -> tuple[Port, ...]:
    return tuple(Port(feed.name, input_shape(feed)) for feed in data_inputs(model))


def opset_of(model: onnx.ModelProto) -> int:
    """The version of ONNX's own operators that the model uses."""
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)


def recorded(model: onnx.ModelProto) -> FileMetadata:
    """What reluc recorded in the model; empty for anyone else's."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    return parse_metadata(entries.get(METADATA_KEY))


def to_array(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    """A stored tensor. External data must lie inside the model's folder."""
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            require_inside(tensor, folder)
        array = numpy_helper.to_array(tensor, str(folder))
    except Exception as cause:  # onnx raises whatever numpy or its own checker does.
        raise_outside_cause(cause)
        name = show(tensor.name)
        raise Error(f"cannot read the tensor {name} of shape {list(tensor.dims)}: {one_line(cause)}") from None
    is_foreign_type = array.dtype.kind == "V"  # One that numpy does not have, such as bfloat16.
    return array.astype(np.float32) if is_foreign_type else array


def require_inside(tensor: onnx.TensorProto, folder: Path | None) -> None:
    location = next(entry.value for entry in tensor.external_data if entry.key == "location")
    if folder is None or not (folder / location).resolve().is_relative_to(folder):
        raise Error(f"it is stored at {show(location)}, outside the model's folder")
