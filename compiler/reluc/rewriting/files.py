"""Opening the model to rewrite, and writing the result."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import external_data_helper, helper

from reluc.backends.writing import MOST_EMBEDDED_BYTES
from reluc_models.io.files import reading, refuse_overwrite, replacing
from reluc_models.io.onnx.file import open_model, recorded, require_inside, require_whole
from reluc_models.io.onnx.plain import graphs_in
from reluc_runtime.base.errors import Error, one_line
from reluc_runtime.base.types import PathLike
from reluc_runtime.devices import raise_outside_cause
from reluc_runtime.file_metadata import METADATA_KEY

MARK = "reluc.rewritten"  # A key in the metadata, by which `reluc check` knows how to check the file.


def open_whole(source: PathLike | onnx.ModelProto, output: PathLike | None = None) -> onnx.ModelProto:
    """A model of our own to change, with its external data loaded. The `output` must not hold that data."""
    if isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(require_whole(source))
        if any(_external_tensors(model)):
            raise Error("the model's external data is not loaded; give the path of its file instead")
        return model
    with reading(source):
        model = open_model(source)
        data_files = _load_external_data(model, Path(source).resolve().parent)
    if output is not None:
        refuse_overwrite(output, *data_files)
    return model


def _external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs_in(model.graph):
        in_nodes = (attribute.t for node in graph.node for attribute in node.attribute)
        yield from filter(external_data_helper.uses_external_data, (*graph.initializer, *in_nodes))


def _load_external_data(model: onnx.ModelProto, folder: Path) -> set[Path]:
    """Returns the files that it was in. Verifiers want a model in one file, so it stays inside."""
    tensors = list(_external_tensors(model))
    try:
        size = sum(math.prod(t.dims) * helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in tensors)
        if size > MOST_EMBEDDED_BYTES:
            raise Error(f"it is past the limit of {MOST_EMBEDDED_BYTES >> 20:,} MiB for one file")
        for tensor in tensors:
            require_inside(tensor, folder)
        files = {folder / external_data_helper.ExternalDataInfo(tensor).location for tensor in tensors}
        onnx.load_external_data_for_model(model, str(folder))
    except Exception as cause:  # onnx raises whatever its own checker does.
        raise_outside_cause(cause)
        raise Error(f"cannot read its external data: {one_line(cause)}") from None
    return files


def forget_export(model: onnx.ModelProto, has_new_outputs: bool = False) -> None:
    """If the model is one of our own files, drop what its metadata says of the graph that it had."""
    kept = {key: value for key, value in recorded(model).items() if key not in ("report", "digests")}
    if has_new_outputs:
        kept.update(output_names=None, actions=None, error=None)
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            entry.value = json.dumps(kept)


def is_marked_as_rewritten(model: onnx.ModelProto) -> bool:
    return any(entry.key == MARK for entry in model.metadata_props)


def mark_as_rewritten(model: onnx.ModelProto) -> None:
    if not is_marked_as_rewritten(model):
        model.metadata_props.add(key=MARK, value="1")


def write(model: onnx.ModelProto, path: PathLike) -> None:
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString(deterministic=True))
