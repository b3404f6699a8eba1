"""Building an ONNX graph and writing it."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from reluc_models.io.files import replacing
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.sessions import METADATA_KEY, Model

OPSET, IR_VERSION = 13, 7  # What every consumer that we test accepts.
MOST_EMBEDDED_BYTES = 1900 << 20  # Protobuf stops at 2 GiB.
LEAST_EXTERNAL_BYTES = 1024


def value_info(name: str, dtype: Any, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _as_field(metadata: dict[str, Any]) -> bytes:
    """Protobuf merges messages that follow one another, so these bytes add the metadata to a serialized model."""
    entry = onnx.StringStringEntryProto(key=METADATA_KEY, value=json.dumps(metadata, allow_nan=False))
    return onnx.ModelProto(metadata_props=[entry]).SerializeToString()


class Graph:
    """Nodes and constants over an input `x` of shape [N, inputs]. Tensors go by their names."""

    def __init__(self, inputs: int, dtype: str) -> None:
        self.inputs, self.dtype = inputs, np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.outputs: list[onnx.ValueInfoProto] = []
        self.widest = inputs  # The most values that a tensor holds for each point.
        self.count = 0

    def name(self, stem: str) -> str:
        self.count += 1
        return f"{stem}_{self.count}"

    def rounded(self, values: Any) -> Any:
        """A dense or sparse array in the graph's floating-point type."""
        try:
            with np.errstate(over="raise"):
                return values.astype(self.dtype, copy=False)
        except FloatingPointError:
            raise Error('a weight is too large for float32; export with dtype="float64"') from None

    def constant(self, values: Any, dtype: Any = None) -> str:
        """An initializer, by default in the graph's floating-point type."""
        array = np.asarray(values, dtype, order="C")
        self.constants[name := self.name("c")] = array if dtype else self.rounded(array)
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def many(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        name = self.name(op)
        outputs = [f"{name}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name=name, **attributes))
        return outputs

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.many(op, 1, *inputs, **attributes)[0]

    def subgraph(
        self, inputs: list[Any], build: Callable[[], list[str]], outputs: Iterable[tuple[list[int], Any]]
    ) -> onnx.GraphProto:
        """The nodes that `build` adds, as the body of a Scan or a branch of an If. Constants stay in this graph."""
        outer, self.nodes = self.nodes, []
        results = [value_info(name, dtype, [None, *shape]) for name, (shape, dtype) in zip(build(), outputs)]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name("body"), inputs, results)

    def output(self, name: str, tensor: str, shape: list[int], dtype: Any = None) -> None:
        """Make a tensor an output, of shape [N, *shape]."""
        for node in reversed(self.nodes):
            node.input[:] = [name if used == tensor else used for used in node.input]
            if tensor in node.output:
                node.output[list(node.output).index(tensor)] = name
                break
        self.outputs.append(value_info(name, dtype or self.dtype, ["N", *shape]))

    def _serialized(self, data: Path | None) -> bytes:
        """The model without its metadata. Writes its external data, if it has any."""
        graph = helper.make_graph(self.nodes, "reluc", [value_info("x", self.dtype, ["N", self.inputs])], self.outputs)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="reluc")
        self._store(model, data)
        return model.SerializeToString(deterministic=True)

    def write(self, path: PathLike, metadata: dict[str, Any], check: Callable[[Model], dict[str, Any]]) -> int:
        """Write the model, if `check` raises nothing; what that returns joins the metadata. Returns the bytes written.

        External data is named after its content, so the old model keeps its own until the new one has replaced it.
        """
        final = Path(path).resolve()
        data = self._data_file(final)
        fresh = data is not None and not data.exists()
        try:
            with replacing(path) as draft, open(draft, "wb") as file:
                content = self._serialized(data)
                metadata = metadata | check(Model(content + _as_field(metadata), final.parent))
                size = file.write(content) + file.write(_as_field(metadata))
        except BaseException:
            if data and fresh:
                data.unlink(missing_ok=True)
            raise
        with contextlib.suppress(OSError):
            for other in final.parent.iterdir():
                if other != data and re.fullmatch(re.escape(final.name) + r"\.[0-9a-f]{16}\.data", other.name):
                    other.unlink()
        return size + (data.stat().st_size if data else 0)

    def _data_file(self, final: Path) -> Path | None:
        if sum(array.nbytes for array in self.constants.values()) <= MOST_EMBEDDED_BYTES:
            return None
        digest = hashlib.sha256()
        for array in self.constants.values():
            digest.update(array.data)
        return final.with_name(f"{final.name}.{digest.hexdigest()[:16]}.data")

    def _store(self, model: onnx.ModelProto, data: Path | None) -> None:
        with contextlib.ExitStack() as stack:
            file = data and stack.enter_context(open(stack.enter_context(replacing(data)), "wb"))
            for name, array in self.constants.items():
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
                if not (data and file) or array.nbytes < LEAST_EXTERNAL_BYTES:
                    tensor.raw_data = array.tobytes()
                    continue
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {"location": data.name, "offset": file.tell(), "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(value))
                file.write(array.data)
                file.write(bytes(-array.nbytes % 64))
