"""Opening an ONNX file as data."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from reluc_models.files import PathLike
from reluc_runtime.errors import Error


def open_model(path: PathLike) -> onnx.ModelProto:
    """The model, without its external data."""
    try:
        model = onnx.load_model_from_string(Path(path).read_bytes())
    except DecodeError:
        raise Error("not a whole ONNX model: the file is truncated or damaged") from None
    if not (model.opset_import and model.graph.output and data_inputs(model)):
        raise Error("not a whole ONNX model: it lacks its opset, its inputs or its outputs")
    return model


def data_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The graph's inputs, less the weights that old files list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]
