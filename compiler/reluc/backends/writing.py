"""From a graph to a file: its metadata, its bytes, its check, and its name on disk.

A failure at any point leaves the old file as it was. The model is checked in memory, then written under another
name, and only then takes its own.

A model too large for protobuf keeps its constants in a *data file* beside it. That file is named after its content, so
it can be written before the check: the old model keeps its own data file until the new model has replaced it.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import helper

from reluc.backends.builder import Graph, declaration
from reluc.checks.contents import Contents
from reluc.checks.digests import BLANK, content_digest, data_digest, source_digest
from reluc.checks.exports import require_within_tolerance
from reluc.report import C_FIELDS, Report
from reluc.source import Source
from reluc_models.io.files import replacing
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.file_metadata import METADATA_KEY, METADATA_VERSION, Digests
from reluc_runtime.sessions import Model

# What every consumer that we test accepts.
OPSET = 13
IR_VERSION = 7

MOST_EMBEDDED_BYTES = 1900 << 20  # Protobuf stops at 2 GiB.
LEAST_EXTERNAL_BYTES = 1024  # A smaller constant stays in the model, even if there is a data file.
ALIGNMENT = 64  # Each constant in a data file starts at a multiple of this.
DIGEST_LENGTH = 16  # The hexadecimal digits in a data file's name.


def write_checked(
    graph: Graph, path: PathLike, source: Source, report: Report, tolerance: float, contents: Contents
) -> Report:
    """Write a graph as an ONNX file, if it equals its source to within the tolerance. Returns the completed report."""
    graph.trim()
    final = Path(path).resolve()
    metadata = _metadata(graph, source, report)
    with (
        working("checking the file"),
        _replacing_data_file(graph, final) as data_file,
        replacing(path) as draft,
        open(draft, "wb") as file,
    ):
        content = _serialized(graph, data_file)
        model = Model(content + _metadata_field(metadata), final.parent)
        rounding = require_within_tolerance(model.run_unchecked, source, graph.precision, tolerance, contents)
        report = replace(report, rounding_bound=rounding.bound, rounding_domain=rounding.box.to_json())
        if rounding.reach is not None:
            metadata["reach"] = rounding.reach.to_json()
        recorded = {name: value for name, value in report.to_json().items() if name not in C_FIELDS}
        size = file.write(content)
        size += file.write(_sealed_field(metadata | {"report": recorded}, content, source, data_file))
    if data_file is not None:
        size += data_file.stat().st_size
    return replace(report, dtype=graph.precision, rounding_error=rounding.seen, file_size=size)


def _metadata(graph: Graph, source: Source, report: Report) -> dict[str, object]:
    """What `load` and `read` need to know beyond the graph."""
    f = source.envelope
    has_winner = any(output.name == "winner" for output in graph.outputs)
    return {
        "version": METADATA_VERSION,
        "input_names": f.named_inputs,
        "output_names": f.named_outputs,
        "domain": report.domain,
        "actions": f.actions if has_winner else None,
        "error": None if f.error is None else f.error.to_json(),
        "widest": graph.widest,
    }


def _metadata_field(metadata: Mapping[str, object]) -> bytes:
    """The bytes that add metadata to a serialized model. Protobuf merges messages that follow one another.

    So the model is serialized only once, though the check adds to its metadata.
    """
    entry = onnx.StringStringEntryProto(key=METADATA_KEY, value=json.dumps(metadata, allow_nan=False))
    return onnx.ModelProto(metadata_props=[entry]).SerializeToString()


def _sealed_field(metadata: dict[str, object], content: bytes, source: Source, data_file: Path | None) -> bytes:
    """The metadata's bytes, with the digests by which `check` knows the file."""
    data = {} if data_file is None else {data_file.name: data_digest(data_file)}
    digests = Digests(source=source_digest(source.given), file=BLANK, data=data)
    digests["file"] = content_digest(content, _metadata_field(metadata | {"digests": digests}))
    return _metadata_field(metadata | {"digests": digests})


def _serialized(graph: Graph, data_file: Path | None) -> bytes:
    """The model without its metadata. This also writes the data file, if there is to be one."""
    x = declaration(graph.x.name, graph.dtype, ["N", graph.inputs])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "reluc", [x], graph.outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="reluc",
    )
    if data_file is None:
        for name, array in graph.constants.items():
            _add_initializer(model, name, array).raw_data = array.tobytes()
    else:
        with replacing(data_file) as draft, open(draft, "wb") as file:
            for name, array in graph.constants.items():
                _store_outside(_add_initializer(model, name, array), array, file, data_file.name)
    return model.SerializeToString(deterministic=True)


def _add_initializer(model: onnx.ModelProto, name: str, array: Array) -> onnx.TensorProto:
    """A constant of the model, as yet without its numbers. It is made in place, since appending one would copy it."""
    data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return model.graph.initializer.add(name=name, data_type=data_type, dims=array.shape)


def _store_outside(initializer: onnx.TensorProto, array: Array, file: BinaryIO, file_name: str) -> None:
    """Append a constant's numbers to the data file, unless they are few."""
    if array.nbytes < LEAST_EXTERNAL_BYTES:
        initializer.raw_data = array.tobytes()
        return
    initializer.data_location = onnx.TensorProto.EXTERNAL
    initializer.external_data.add(key="location", value=file_name)
    initializer.external_data.add(key="offset", value=str(file.tell()))
    initializer.external_data.add(key="length", value=str(array.nbytes))
    file.write(array.data)
    file.write(bytes(-array.nbytes % ALIGNMENT))


@contextlib.contextmanager
def _replacing_data_file(graph: Graph, model: Path) -> Iterator[Path | None]:
    """Yield the path of the model's data file, or None if it needs none.

    If the block ends well, the data files of earlier models go. If it fails, the new one goes.
    """
    data_file = _data_file(graph, model)
    existed = data_file is not None and data_file.exists()  # Then the old model has the same data.
    try:
        yield data_file
    except BaseException:
        if data_file is not None and not existed:
            data_file.unlink(missing_ok=True)
        raise
    pattern = re.compile(rf"{re.escape(model.name)}\.[0-9a-f]{{{DIGEST_LENGTH}}}\.data")
    with contextlib.suppress(OSError):
        for other in model.parent.iterdir():
            if other != data_file and pattern.fullmatch(other.name):
                other.unlink()


def _data_file(graph: Graph, model: Path) -> Path | None:
    if sum(array.nbytes for array in graph.constants.values()) <= MOST_EMBEDDED_BYTES:
        return None
    digest = hashlib.sha256()
    for array in graph.constants.values():
        digest.update(array.data)
    return model.with_name(f"{model.name}.{digest.hexdigest()[:DIGEST_LENGTH]}.data")
