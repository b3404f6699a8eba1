"""Small ONNX models from their text, with x as the input and y as the output."""

import numpy as np
import onnx
from onnx import numpy_helper


def model_of(body, shape, opset=18, kind="float", functions="", **weights):
    """Weights that are lists get int64 or the model's own type. An array keeps its type."""
    sizes = ",".join(map(str, shape))
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({kind}[{sizes}] x) => (y) {{ {body} }} {functions}")
    dtype = {"float16": np.float16, "float": np.float32, "double": np.float64}[kind]
    for name, value in weights.items():
        array = np.asarray(value)
        if array.dtype.kind == "f" and not isinstance(value, np.ndarray):
            array = array.astype(dtype)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model
