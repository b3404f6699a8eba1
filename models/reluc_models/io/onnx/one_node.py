"""Running a single node on plain arrays, in onnxruntime, with the meaning that its opset gives it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.running import CannotRun, Runner
from reluc_models.io.onnx.size import MOST_SHAPE_ENTRIES, shape_of
from reluc_runtime.base.types import Array

Arrays: TypeAlias = Sequence[Array | None]  # A node's inputs. None is one that is left out.


class Operation(NamedTuple):
    """A node, apart from the graph that it stands in."""

    op: str
    attributes: Attributes
    outputs: int = 1

    @staticmethod
    def of(node: onnx.NodeProto, opset: int) -> "Operation":
        outputs = len(node.output)
        if node.op_type != "Split":  # There an output without a name still takes its share.
            outputs = max((i + 1 for i, name in enumerate(node.output) if name), default=1)
        return Operation(node.op_type, Attributes.of(node, opset), outputs)

    def run(self, inputs: Arrays) -> list[Array]:
        """The outputs, in the inputs' own types. ONNX's slow implementation runs what onnxruntime cannot."""
        model = self._model(inputs)
        try:
            return Runner(model).run(_feeds(inputs))
        except CannotRun:
            return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, _feeds(inputs))]

    def in_widest_type(self, example: Arrays) -> Callable[[Arrays], list[Array]]:
        """The node in float64, or else in float32, for inputs shaped like these. Raises CannotRun if it has neither."""
        with contextlib.suppress(CannotRun):
            return self._in_type(np.float64, example)
        return self._in_type(np.float32, example)

    def output_shapes(self, inputs: Arrays) -> list[tuple[int, ...]]:
        """The shapes that ONNX can infer without running the node. An axis whose size it cannot tell has 0."""
        feeds = _feeds(inputs)
        types = {name: _declared(name, array).type for name, array in feeds.items()}
        values = {name: numpy_helper.from_array(a, name) for name, a in feeds.items() if a.size <= MOST_SHAPE_ENTRIES}
        schema = onnx.defs.get_schema(self.op, self.attributes.opset)
        inferred = onnx.shape_inference.infer_node_outputs(schema, self._node(inputs), types, values)
        return [shape_of(kind) for kind in inferred.values()]

    def _in_type(self, dtype: type[np.floating], example: Arrays) -> Callable[[Arrays], list[Array]]:
        converted = [with_floats_as(dtype, array) for array in example]
        runner = Runner(self._model(converted))
        runner.run(_feeds(converted))  # Some kernels refuse their attributes only when they run.

        def run(inputs: Arrays) -> list[Array]:
            # The weights stay the same from run to run, and are converted only once.
            triples = zip(inputs, example, converted)
            return runner.run(
                _feeds([ready if new is old else with_floats_as(dtype, new) for new, old, ready in triples])
            )

        return run

    def _node(self, inputs: Arrays) -> onnx.NodeProto:
        names = ["" if array is None else f"in{i}" for i, array in enumerate(inputs)]
        node = helper.make_node(self.op, names, [f"out{i}" for i in range(self.outputs)])
        for name, value in self.attributes.values.items():
            if value == []:  # An empty list shows no type.
                node.attribute.add(name=name, type="FLOATS" if name.endswith("floats") else "INTS")
            else:
                node.attribute.append(helper.make_attribute(name, value))
        return node

    def _model(self, inputs: Arrays) -> onnx.ModelProto:
        node = self._node(inputs)
        declared = [_declared(name, array) for name, array in _feeds(inputs).items()]
        graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.attributes.opset)])


def with_floats_as(dtype: type[np.floating], array: Array | None) -> Array | None:
    return array.astype(dtype, copy=False) if array is not None and array.dtype.kind == "f" else array


def _feeds(inputs: Arrays) -> dict[str, Array]:
    return {f"in{i}": np.asarray(array, order="C") for i, array in enumerate(inputs) if array is not None}


def _declared(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
