"""Counting a model's ReLUs, depth and bytes."""

import math

import onnx

from reluc.inspection import relus_by_depth
from reluc.rewriting.report import Size
from reluc.rewriting.survey import Survey, without_functions
from reluc_models.io.onnx.file import data_inputs
from reluc_models.io.onnx.plain import graphs_in
from reluc_runtime.sessions import has_batch_axis


def measure(model: onnx.ModelProto) -> Size:
    """The ReLUs have no fixed count if some are in a subgraph, or have an open shape."""
    plain = without_functions(model)
    survey = Survey(plain)
    ends = [survey.shape_at_one_point(value.name) or () for value in (*data_inputs(plain), *plain.graph.output)]
    points = max(ends[0][0], 1) if has_batch_axis(ends) else 1
    units = [node.output[0] for graph in graphs_in(plain.graph) for node in graph.node if node.op_type == "Relu"]
    shapes = {name: survey.shape_at_one_point(name) for name in units}
    sizes = {name: 0 if shape is None else math.ceil(math.prod(shape) / points) for name, shape in shapes.items()}
    widths = relus_by_depth(plain, sizes)
    return Size(None if None in shapes.values() else sum(widths), len(widths), model.ByteSize())
