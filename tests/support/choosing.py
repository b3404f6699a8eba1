"""Small ONNX models with nodes that choose, and ways to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

CHOOSING = {
    *("MaxPool", "GlobalMaxPool", "Max", "Min", "ReduceMax", "ReduceMin"),
    *("Clip", "Abs", "LeakyRelu", "PRelu", "HardSigmoid"),
}


def model_of(nodes, inputs, constants=None, opset=13, dtype="float32", outputs=("y",)):
    """`inputs` has the shape of each input. A constant that is not of integers gets the model's type."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    arrays = {name: np.asarray(value) for name, value in (constants or {}).items()}
    tensors = [numpy_helper.from_array(a.astype(dtype) if a.dtype.kind == "f" else a, n) for n, a in arrays.items()]
    declared = [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()]
    if opset < 9:  # Such files list their weights among the inputs.
        declared += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in tensors]
    results = [helper.make_tensor_value_info(name, kind, None) for name in outputs]
    graph = helper.make_graph(nodes, "test", declared, results, tensors)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def one_node(operator, inputs, constants=None, opset=13, dtype="float32", **attributes):
    """The node reads the inputs, and then the constants."""
    node = helper.make_node(operator, [*inputs, *(constants or {})], ["y"], "chooser", **attributes)
    return model_of([node], inputs, constants, opset, dtype)


def run(model, **feeds):
    """The first output in onnxruntime, with its default settings."""
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options).run(None, feeds)[0]


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}
