"""Counting a model's ReLUs, depth and bytes."""

import onnx

from reluc.inspection import _counted
from reluc.rewriting.report import Size


def measure(model: onnx.ModelProto) -> Size:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    counted = _counted(copy)
    return Size(counted.relus, counted.relu_depth, model.ByteSize())
