"""Counting what is in an ONNX file, ours or anyone's."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reluc.pipeline import compile
from reluc.report import Report
from reluc_models.io.detection import is_onnx
from reluc_models.io.files import reading
from reluc_models.io.onnx.file import data_inputs, open_model, recorded
from reluc_models.io.onnx.own import remove_guard
from reluc_models.io.reading import read
from reluc_runtime.base.errors import Error, one_line
from reluc_runtime.base.types import PathLike
from reluc_runtime.sessions import has_batch_axis

LARGEST_SHAPE = 64  # A constant with more entries is not a shape, so shape inference needs only its dimensions.

# The fields of a report that no graph shows. Our own files have them in their metadata.
RECORDED_FIELDS = (
    "outputs",  # The graph's outputs may include a winner and a gradient.
    "pieces",
    "pruned",
    "nonzeros",
    "unit_bound",
    "depth_bound",
    "domain",
    "outside",
    "error_bound",
    "error_domain",
    "error_certified",
    "form",
    "rounding_bound",
    "rounding_domain",
)
LAYER_FIELDS = ("units", "depth", "widths")

# What counting raises on a file whose graph or metadata makes no sense.
SIGNS_OF_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, IndexError, onnx.shape_inference.InferenceError)


def inspect(path: PathLike) -> Report:
    """The report of an ONNX file, counted from its graph; or that of compiling any other source.

    Args:
        path: An ONNX file, which may be anyone's; or a file or a formula that `read` takes with no options.

    >>> report = reluc.export(reluc.parse("max(x, y, 0)"), "f.onnx")
    >>> reluc.inspect("f.onnx").relus
    2
    >>> reluc.inspect("max(x, y)").units
    3
    """
    if not is_onnx(path):
        return compile(read(path)).report()
    with reading(path):
        model = open_model(path)
        try:
            report = _with_recorded_fields(_counted(model), model)
            str(report)  # It fails here if a recorded field is of the wrong kind.
        except Error:
            raise
        except SIGNS_OF_DAMAGE as cause:
            raise Error(f"not a valid ONNX model: {one_line(cause)}") from None
    return report


def _counted(model: onnx.ModelProto) -> Report:
    """What the graph itself shows. Empties the model's large weights, and removes its guard, which is no unit."""
    feeds = data_inputs(model)
    file_size = _stored_bytes(model)
    file_nonzeros = _nonzeros(model)
    operators = Counter(node.op_type for node in model.graph.node)
    dtype = helper.tensor_dtype_to_np_dtype(feeds[0].type.tensor_type.elem_type)

    remove_guard(model)
    sizes = _tensor_sizes(model)
    widths = relus_by_depth(model, sizes)
    return Report(
        inputs=sum(sizes.get(feed.name, 0) for feed in feeds),
        outputs=sum(sizes.get(output.name, 0) for output in model.graph.output),
        units=sum(widths),
        depth=len(widths),
        widths=widths if widths and _is_strictly_layered(model) else None,
        dtype=dtype.name,
        relus=sum(widths),
        relu_depth=len(widths),
        file_nonzeros=file_nonzeros,
        file_size=file_size,
        operators=dict(sorted(operators.items())),
    )


def _with_recorded_fields(counted: Report, model: onnx.ModelProto) -> Report:
    stored = recorded(model).get("report", {})
    names = list(RECORDED_FIELDS)
    if stored.get("form") == "relu":  # The units that its skip connections replace are in no graph.
        names += LAYER_FIELDS
    report = replace(counted, **{name: stored[name] for name in names if name in stored})
    if report.domain is not None and report.outside is None:  # Release 0.1.0 wrote no guards.
        report = replace(report, outside="wrong")
    if report.error_bound is None and report.error_certified is not None:  # JSON has no infinity.
        return replace(report, error_bound=math.inf)
    return report


def _stored_bytes(model: onnx.ModelProto) -> int:
    """The size of a model's file and its external data."""
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return model.ByteSize() + sum(int(entry.value) for entry in entries if entry.key == "length")


def _nonzeros(model: onnx.ModelProto) -> int | None:
    """The nonzero floating-point constants; None if some are external data, which is not opened."""
    tensors = list(model.graph.initializer)
    for node in model.graph.node:
        tensors += [attribute.t for attribute in node.attribute if attribute.HasField("t")]
    if any(tensor.external_data for tensor in tensors):
        return None
    arrays = map(numpy_helper.to_array, tensors)
    return sum(int(np.count_nonzero(array)) for array in arrays if array.dtype.kind == "f")


def _tensor_sizes(model: onnx.ModelProto) -> dict[str, int]:
    """The number of values that each tensor holds for one point, where ONNX can infer it."""
    batch = _fix_shapes(model)
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > LARGEST_SHAPE:
            tensor.ClearField("raw_data")  # Inference copies the whole model.
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph

    tensors = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    sizes = {}
    for name, value in tensors.items():
        size = math.prod(_shape(value))
        if value.type.tensor_type.HasField("shape") and size:
            sizes[name] = max(1, size // batch)
    return sizes


def _fix_shapes(model: onnx.ModelProto) -> int:
    """Give each open axis of the inputs the length 1, and forget the inner shapes. Returns the points in a batch."""
    feeds = data_inputs(model)
    for feed in feeds:
        for axis in feed.type.tensor_type.shape.dim:
            axis.dim_value = axis.dim_value or 1
    shapes = [_shape(value) for value in (*feeds, *model.graph.output)]
    batch = shapes[0][0] if has_batch_axis(shapes) else 1
    for output in model.graph.output:
        axes = output.type.tensor_type.shape.dim
        if axes:
            axes[0].dim_value = axes[0].dim_value or batch
    del model.graph.value_info[:]
    return batch


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    """An axis of unknown length counts as 0."""
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]


def relus_by_depth(model: onnx.ModelProto, sizes: dict[str, int]) -> list[int]:
    """The ReLUs for one point at depth 1, 2 and so on. A tensor's depth is the most Relu nodes on a path to it."""
    depth_of = {feed.name: 0 for feed in data_inputs(model)}  # Only tensors that depend on the input have one.
    relus: Counter[int] = Counter()
    for node in model.graph.node:
        depths = [depth_of[name] for name in node.input if name in depth_of]
        if not depths:
            continue
        depth = max(depths)
        if node.op_type == "Relu":
            if node.output[0] not in sizes:
                raise Error(f"cannot count the ReLUs of node {node.name!r}: its shape is not fixed")
            depth += 1
            relus[depth] += sizes[node.output[0]]
        depth_of.update(dict.fromkeys(node.output, depth))
    return [relus[depth] for depth in range(1, max(relus, default=0) + 1)]


def _is_strictly_layered(model: onnx.ModelProto) -> bool:
    """Whether no tensor that depends on the input is used twice. Reading only its shape is no use."""
    from_input = {feed.name for feed in data_inputs(model)}
    uses: Counter[str] = Counter()
    for node in model.graph.node:
        used = from_input.intersection(node.input)
        if used and node.op_type != "Shape":
            uses.update(used)
            from_input.update(node.output)
    return all(count == 1 for count in uses.values())
