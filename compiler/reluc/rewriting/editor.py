"""Adding nodes and constants to someone else's model, under names that it does not use.

A tensor is known by its name.

>>> model = onnx.parser.parse_model('<opset_import: ["" : 13]> g (float[2] x) => (float[2] y) {y = Abs(x)}')
>>> editor = Editor(model)
>>> editor.op("Relu", editor.op("Mul", "x", editor.constant(np.float32(2))))
'reluc3'
>>> [(node.op_type, *node.input) for node in editor.take_nodes()]
[('Mul', 'x', 'reluc1'), ('Relu', 'reluc2')]
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reluc_models.io.onnx.file import opset_of
from reluc_models.io.onnx.plain import graphs_in
from reluc_runtime.base.types import Array

Attribute: TypeAlias = int | float | str | Sequence[int]

FIRST_IR_WITHOUT_WEIGHT_INPUTS = 4  # Before it, every constant must also be listed as an input.


class Editor:
    """Constants go straight into the model. Nodes wait until `take_nodes`, as only the caller knows their place."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opset = opset_of(model)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._constants_taken = 0  # How many there were at the last `take_nodes`.
        self._names_given = 0
        self._taken: set[str] = set()
        for graph in graphs_in(model.graph):
            self._taken.update(value.name for value in (*graph.input, *graph.initializer, *graph.value_info))
            self._taken.update(sparse.values.name for sparse in graph.sparse_initializer)
            self._taken.update(name for node in graph.node for name in (node.name, *node.output))

    def new_name(self) -> str:
        """It is short, since names are much of a small file."""
        while True:
            self._names_given += 1
            name = f"reluc{self._names_given}"
            if name not in self._taken:
                return name

    def constant(self, values: Array | np.generic) -> str:
        """A constant of the array's own type. It is stored once, however often it is used."""
        array = np.asarray(values)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._constants:
            tensor = numpy_helper.from_array(array, self.new_name())
            self._constants[key] = tensor.name
            self.model.graph.initializer.append(tensor)
            if self.model.ir_version < FIRST_IR_WITHOUT_WEIGHT_INPUTS:
                self.model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, array.shape))
        return self._constants[key]

    def integers(self, values: Sequence[int] | Array) -> str:
        return self.constant(np.array(values, np.int64))

    def op(self, operator: str, *inputs: str, **attributes: Attribute) -> str:
        """Add a node, and return its one output. The node has the same name."""
        name = self.new_name()
        node = helper.make_node(operator, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self._nodes.append(node)
        return name

    def take_nodes(self) -> list[onnx.NodeProto]:
        """The nodes that were added since the last call, in order."""
        nodes = self._nodes
        self._nodes = []
        self._constants_taken = len(self._constants)
        return nodes

    def discard(self) -> None:
        """Take back the nodes and constants that were added since the last `take_nodes`."""
        self._nodes = []
        while len(self._constants) > self._constants_taken:
            self._constants.popitem()
            self.model.graph.initializer.pop()
            if self.model.ir_version < FIRST_IR_WITHOUT_WEIGHT_INPUTS:
                self.model.graph.input.pop()
