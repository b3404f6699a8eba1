"""Running a large model in onnxruntime with one more copy of its weights, where opening it whole would make four."""

import math
from collections.abc import Mapping

import onnx
from onnx import helper

from reluc_models.io.onnx.file import FLOATS, data_inputs, to_array
from reluc_models.io.onnx.running import Runner
from reluc_runtime.base.types import Array

LEAST_FED_ENTRIES = 1 << 12  # A shorter constant may be a setting, which onnxruntime wants to know from the start.


class LeanRunner(Runner):
    """It feeds the large weights as inputs, which onnxruntime reads where they lie."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        fed = [tensor for tensor in graph.initializer if _is_fed(tensor)]
        self.weights = {tensor.name: to_array(tensor, None) for tensor in fed}
        inputs = [value for value in graph.input if value.name not in self.weights]
        inputs += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in fed]
        outline = helper.make_graph(
            graph.node,
            graph.name,
            inputs,
            graph.output,
            [tensor for tensor in graph.initializer if not _is_fed(tensor)],
            value_info=graph.value_info,
            sparse_initializer=graph.sparse_initializer,
        )
        super().__init__(
            helper.make_model(
                outline, ir_version=model.ir_version, opset_imports=model.opset_import, functions=model.functions
            )
        )
        self.inputs = data_inputs(model)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        return super().run({**self.weights, **feeds})


def _is_fed(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in FLOATS and math.prod(tensor.dims) >= LEAST_FED_ENTRIES
