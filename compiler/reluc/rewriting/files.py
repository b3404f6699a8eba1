"""Opening the model to rewrite, and writing the result."""

from pathlib import Path

import onnx

from reluc_models.io.files import reading, replacing
from reluc_models.io.onnx.file import open_model
from reluc_runtime.base.types import PathLike

MARK = "reluc.rewritten"  # A key in the metadata, by which `reluc check` knows how to check the file.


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


def is_marked_as_rewritten(model: onnx.ModelProto) -> bool:
    return any(entry.key == MARK for entry in model.metadata_props)


def mark_as_rewritten(model: onnx.ModelProto) -> None:
    if not is_marked_as_rewritten(model):
        model.metadata_props.add(key=MARK, value="1")


def write(model: onnx.ModelProto, path: PathLike) -> None:
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString(deterministic=True))
