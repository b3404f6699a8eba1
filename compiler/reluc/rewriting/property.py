"""Making a model's one output the margin of a property, and checking that it is."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from reluc.rewriting.editor import Editor
from reluc.rewriting.files import forget_export
from reluc.rewriting.margin import add_margin
from reluc.rewriting.merges import prevent_wrong_merges
from reluc.rewriting.running import LeanRunner
from reluc_models.io.files import reading
from reluc_models.io.onnx.file import data_inputs, input_ports, recorded
from reluc_models.io.onnx.own import needed_nodes
from reluc_models.io.onnx.running import Runner
from reluc_models.ports import Port, Ports, SoftmaxAxis, total_size
from reluc_models.unsafe import UnsafeSet, read_unsafe_set, split_term
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import CheckFailed, Error, show
from reluc_runtime.base.types import Array, PathLike

MOST_COMPARISONS = 50_000  # So many can take most of a minute, and 1 GB.
MOST_TRIALS = 2048
MOST_TRIAL_VALUES = 1 << 21
LEAST_TRIALS = 16
DECADES = 4  # How far the sizes of the trial values range, either side of those of the property's constants.
ROUNDOFFS = 32  # What the margin may round by, in units of its type's precision times the size of its terms.


def ports_of(model: onnx.ModelProto, dropped: Mapping[str, SoftmaxAxis]) -> Ports:
    """The model's tensors. It is run once, since the shapes that a file declares for its outputs are often wrong."""
    inputs = input_ports(model)
    runner = LeanRunner(model)
    results = runner.run(runner.feeds(np.zeros(total_size(inputs))))
    outputs = []
    for value, result in zip(model.graph.output, results):
        if not isinstance(result, np.ndarray) or result.dtype.kind not in "fiub":
            raise Error(f"the output {show(value.name)} is not a tensor of numbers, so no property can speak of it")
        outputs.append(Port(value.name, result.shape))
    return Ports(inputs, tuple(outputs)).without_softmax(dropped)


def read_for_model(path: PathLike, model: onnx.ModelProto, dropped: Mapping[str, SoftmaxAxis]) -> UnsafeSet:
    ports = ports_of(model, dropped)
    with reading(path):
        unsafe = read_unsafe_set(path, ports)
        if len(unsafe.comparisons) > MOST_COMPARISONS:
            raise Error(
                f"it has {len(unsafe.comparisons):,} comparisons besides its input box, past the limit of "
                f"{MOST_COMPARISONS:,}; split its `or` over several files, or rewrite without the property"
            )
        unsafe.require_within(Box.from_json(recorded(model).get("domain"), unsafe.inputs))
    return unsafe


def append_property(model: onnx.ModelProto, unsafe: UnsafeSet) -> None:
    """Give the model one output, the margin. Its old outputs keep their names, as tensors within it."""
    graph = model.graph
    ports = unsafe.ports
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    dtype = np.result_type(*(helper.tensor_dtype_to_np_dtype(types[port.name]) for port in ports.inputs))
    if any(types[port.name] == onnx.TensorProto.DOUBLE for port in ports.outputs):
        dtype = np.dtype(np.float64)
    kind = helper.np_dtype_to_tensor_dtype(dtype)

    editor = Editor(model)
    variables = [
        port if types[port.name] == kind else port._replace(name=editor.op("Cast", port.name, to=kind))
        for port in (*ports.inputs, *ports.outputs)
    ]
    margin = add_margin(editor, unsafe.widened(dtype, keeps_constants=True), variables, dtype)
    graph.node.extend(needed_nodes(editor.take_nodes(), [margin]))
    batch = _settle_batch(model, ports)
    graph.ClearField("output")
    graph.output.append(helper.make_tensor_value_info(margin, kind, [batch, 1]))
    prevent_wrong_merges(model)
    forget_export(model, has_new_outputs=True)
    require_margin(model, unsafe)


def _settle_batch(model: onnx.ModelProto, ports: Ports) -> int | str | None:
    """The margin's first axis. It stays open if every tensor has a row for each point; if not, it is fixed at 1."""
    axes = [axis for value in data_inputs(model) for axis in value.type.tensor_type.shape.dim[:1]]
    open_axes = [axis for axis in axes if axis.dim_value < 1]
    if len(open_axes) == len(ports.inputs) and all(port.shape[:1] == (1,) for port in ports.outputs):
        return open_axes[0].dim_param or None
    for axis in open_axes:
        axis.dim_value = 1
    return 1


def require_margin(model: onnx.ModelProto, unsafe: UnsafeSet) -> None:
    """Run the part that follows the old outputs by itself, against the property evaluated directly.

    A model's own outputs would let only a few of the comparisons decide. So the trial makes up its own.
    """
    ports = unsafe.ports
    values = _trial_values(unsafe, total_size(ports.outputs))
    part = _appended_part(model, ports, len(values))
    runner = Runner(part)
    dtype = helper.tensor_dtype_to_np_dtype(part.graph.output[0].type.tensor_type.elem_type)
    largest = float(np.finfo(dtype).max) ** 0.5
    values = values.clip(-largest, largest).astype(dtype)

    variables = (*ports.inputs, *ports.outputs)
    tensors = np.split(values, np.cumsum([port.size for port in variables])[:-1], axis=1)
    (found,) = runner.run({port.name: tensor for port, tensor in zip(variables, tensors)})
    values = values.astype(np.float64)
    expected = unsafe.margin(values)
    if found.shape != (len(values), 1):
        raise CheckFailed("the model does not give one number for each point, as a property's margin is")
    error = abs(found[:, 0] - expected)
    allowed = ROUNDOFFS * float(np.finfo(dtype).eps) * _term_sizes(unsafe, values)
    is_off = ~(error <= allowed + float(np.finfo(dtype).tiny))
    if is_off.any():
        first = is_off.argmax()
        raise CheckFailed(f"the model gives {found[first, 0]:.6g} where the property's margin is {expected[first]:.6g}")


def _appended_part(model: onnx.ModelProto, ports: Ports, rows: int) -> onnx.ModelProto:
    """The nodes after the ports, as a model that takes each port with the shape (rows, entries)."""
    graph = model.graph
    if len(graph.output) != 1:
        raise CheckFailed(f"the model has {len(graph.output)} outputs, but one with a property in it has 1")
    kind = graph.output[0].type.tensor_type.elem_type
    variables = {port.name: port for port in (*ports.inputs, *ports.outputs)}
    later = [node for node in graph.node if variables.keys().isdisjoint(node.output)]
    nodes = needed_nodes(later, [graph.output[0].name])
    used = {name for node in nodes for name in node.input}
    part = helper.make_graph(
        nodes,
        "margin",
        [helper.make_tensor_value_info(name, kind, [rows, port.size]) for name, port in variables.items()],
        [helper.make_tensor_value_info(graph.output[0].name, kind, None)],
        [tensor for tensor in graph.initializer if tensor.name in used],
    )
    return helper.make_model(part, opset_imports=model.opset_import)


def _trial_values(unsafe: UnsafeSet, outputs: int) -> Array:
    """Rows of variables: inputs in the box, and outputs of many sizes."""
    rng = np.random.default_rng(0)
    widest = max(unsafe.inputs + outputs, len(unsafe.comparisons))
    count = int(np.clip(MOST_TRIAL_VALUES // widest, LEAST_TRIALS, MOST_TRIALS))
    constants = [abs(split_term(comparison.excess)[2]) or 1.0 for comparison in unsafe.comparisons]
    sizes = rng.choice(constants, (count, 1)) * 10 ** rng.uniform(-DECADES, DECADES, (count, 1))
    inputs = rng.uniform(unsafe.box.lo, unsafe.box.hi, (count, unsafe.inputs))
    return np.hstack([inputs, sizes * rng.standard_normal((count, outputs))])


def _term_sizes(unsafe: UnsafeSet, values: Array) -> Array:
    """For each row, the largest sum of the sizes of one comparison's terms. In ReLUs, those that lose round too."""
    largest = np.zeros(len(values))
    for comparison in unsafe.comparisons:
        used, coefficients, constant = split_term(comparison.excess)
        largest = np.maximum(largest, abs(values[:, used]) @ abs(coefficients) + abs(constant))
    return largest
