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


def small_classifier(rng, side, channels=2):
    """Conv, Relu, MaxPool and Gemm, for one square image. Marabou reads it as it is."""
    features = channels * ((side - 1) // 2) ** 2
    weights = {
        "filters": rng.normal(size=(channels, 1, 2, 2)),
        "bias": rng.normal(size=channels) / 4,
        "matrix": rng.normal(size=(3, features)) / np.sqrt(features),
        "offset": np.zeros(3),
    }
    nodes = [
        helper.make_node("Conv", ["x", "filters", "bias"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["c"], ["d"]),
        helper.make_node("Gemm", ["d", "matrix", "offset"], ["y"], transB=1),
    ]
    return model_of(nodes, {"x": [1, 1, side, side]}, weights)


def write_property(path, centre, radius, outputs, unsafe):
    """A VNN-LIB file for a box around a point."""
    lines = [f"(declare-const X_{i} Real)" for i in range(centre.size)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i, middle in enumerate(centre.ravel()):
        lines += [f"(assert (>= X_{i} {middle - radius:.8f}))", f"(assert (<= X_{i} {middle + radius:.8f}))"]
    path.write_text("\n".join([*lines, f"(assert {unsafe})\n"]))
    return path
