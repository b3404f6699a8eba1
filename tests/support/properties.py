"""Writing small VNN-LIB properties and models for them, and reading a property without reluc."""

import re

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def holds(text, x, y):
    """A direct reading of the asserts."""
    meanings = {
        "<=": lambda *v: all(a <= b for a, b in zip(v, v[1:])),
        ">=": lambda a, b: a >= b,
        "and": lambda *v: all(v),
        "assert": lambda *v: all(v),
        "or": lambda *v: any(v),
        "+": lambda a, b: a + b,
        "-": lambda a, b: a - b,
        "*": lambda a, b: a * b,
        "declare-const": lambda *v: True,
    }
    stack = [[]]
    for token in re.findall(r"[()]|[^\s()]+", re.sub(";.*", "", text)):
        if token == "(":
            stack.append([])
        elif token == ")":
            function, *args = stack.pop()
            stack[-1].append(function(*args))
        elif token[0] in "XY":
            stack[-1].append((x if token[0] == "X" else y)[int(token[2:])])
        else:
            stack[-1].append(meanings[token] if token in meanings else token == "Real" or float(token))
    return all(stack[0])


def write_property(path, inputs, outputs, *asserts, box=(-1, 1)):
    lines = [f"(declare-const X_{i} Real)" for i in range(inputs)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    lines += [f"(assert (>= X_{i} {box[0]})) (assert (<= X_{i} {box[1]}))" for i in range(inputs)]
    path.write_text("\n".join([*lines, *(f"(assert {condition})" for condition in asserts), ""]))
    return path


def write_model(path, graph, opset=13, dtype=np.float32, **weights):
    """`graph` is in ONNX's own text format."""
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : {opset}]> g {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(w, dtype), name) for name, w in weights.items())
    onnx.save(model, path)
    return path


def run_flat(path, points):
    """A model's joined outputs at each of its joined inputs, in onnxruntime."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feeds = session.get_inputs()
    shapes = [[size if isinstance(size, int) else 1 for size in feed.shape] for feed in feeds]
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}[feeds[0].type]
    results = []
    for point in np.asarray(points, dtype):
        parts = np.split(point, np.cumsum([np.prod(shape, dtype=int) for shape in shapes]))
        tensors = {feed.name: part.reshape(shape) for feed, part, shape in zip(feeds, parts, shapes)}
        results.append(np.concatenate(session.run(None, tensors), axis=None))
    return np.array(results, np.float64)
