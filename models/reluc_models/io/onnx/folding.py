"""Running a single node on plain arrays, with ONNX's own implementation of its operator."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from reluc_models.io.onnx.size import MOST_SHAPE_ENTRIES
from reluc_models.io.onnx.symbolic import require_size
from reluc_runtime.base.types import Array


def fold(node: onnx.NodeProto, inputs: Sequence[Array | None], opset: int) -> list[Array]:
    """The node's outputs. An input that is None was left out."""
    # A copy of the node is run, as it may get fewer inputs than it lists: Concat's empty ones are dropped.
    names = ["" if array is None else f"in{i}" for i, array in enumerate(inputs)]
    feeds = {name: array for name, array in zip(names, inputs) if array is not None}
    renamed = helper.make_node(node.op_type, names, [f"out{i}" for i in range(len(node.output))])
    renamed.attribute.extend(node.attribute)
    _require_fair_outputs(renamed, feeds, opset)
    outputs = ReferenceEvaluator(renamed, opsets={"": opset}).run(None, feeds)
    return [np.asarray(output) for output in outputs]


def _require_fair_outputs(node: onnx.NodeProto, feeds: dict[str, Array], opset: int) -> None:
    """Infer the outputs' shapes, and refuse a vast one before it is computed."""
    types = {}
    values = {}
    for name, array in feeds.items():
        types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        if array.size <= MOST_SHAPE_ENTRIES:
            values[name] = numpy_helper.from_array(array, name)
    schema = onnx.defs.get_schema(node.op_type, opset)
    for output in onnx.shape_inference.infer_node_outputs(schema, node, types, values).values():
        require_size([axis.dim_value for axis in output.tensor_type.shape.dim])
