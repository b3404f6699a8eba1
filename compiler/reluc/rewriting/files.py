"""Opening the model to rewrite, and writing the result."""

from pathlib import Path

import onnx

from reluc_models.io.files import reading, replacing
from reluc_models.io.onnx.file import open_model
from reluc_runtime.base.types import PathLike


def open_whole(source: PathLike | onnx.ModelProto) -> onnx.ModelProto:
    """A model of our own to change, with its external data loaded."""
    if isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        return model
    with reading(source):
        model = open_model(source)
        onnx.load_external_data_for_model(model, str(Path(source).resolve().parent))
    return model


def write(model: onnx.ModelProto, path: PathLike) -> None:
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString(deterministic=True))
