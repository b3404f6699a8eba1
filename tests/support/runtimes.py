"""The runtimes that our files are for. Each function gives all the outputs of a bare file at the (n, d) points `X`."""

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import reluc
from support.marks import needs, needs_webgpu


def in_onnxruntime(path, X, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, {"x": X})


def in_reference(path, X):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(str(path)).run(None, {"x": X})


def in_openvino(path, X):
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(model(X).to_tuple())


def in_tract(path, X):
    import tract

    model = tract.onnx().load(str(path)).into_model().into_runnable()
    return [output.to_numpy() for output in model.run([X])]


def in_webgpu(path, X):
    return reluc.load(path, device="webgpu").session.run(None, {"x": X})


MARKS = {
    in_onnxruntime: (),
    in_reference: (),
    in_openvino: needs("openvino"),
    in_tract: needs("tract"),
    in_webgpu: needs_webgpu,
}
# OpenVINO opens a float64 file, but computes in float32.
DTYPES = {
    in_onnxruntime: ("float32", "float64"),
    in_reference: ("float32", "float64"),
    in_openvino: ("float32",),
    in_tract: ("float32", "float64"),
    in_webgpu: ("float32",),
}


def with_dtypes(*runtimes):
    """The parameters ("run", "dtype"): each of `runtimes` in each type that it has, skipped where it is missing."""
    return [pytest.param(run, dtype, marks=MARKS[run]) for run in runtimes for dtype in DTYPES[run]]
