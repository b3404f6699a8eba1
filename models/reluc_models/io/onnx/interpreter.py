"""Running an ONNX graph once, node by node, with symbolic tensors as its inputs."""

import contextlib
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper

from reluc_models.expr.nodes import Affine, Groups, Node
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.branches import Comparison, bend
from reluc_models.io.onnx.checking import Check
from reluc_models.io.onnx.file import STANDARD_DOMAINS, to_array
from reluc_models.io.onnx.folding import work_out
from reluc_models.io.onnx.moving import MOVING, move, required
from reluc_models.io.onnx.one_node import Operation
from reluc_models.io.onnx.operators import OPERATORS, refuse_training
from reluc_models.io.onnx.sequences import SEQUENCE_OPERATORS, make_sequence, use_sequence
from reluc_models.io.onnx.size import POOLS, Size, terms
from reluc_models.io.onnx.symbolic import MOST_ENTRIES, SymbolicTensor, TooLarge, Value, constants
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.types import Array
from reluc_runtime.devices import raise_outside_cause

Result: TypeAlias = Value | list[Value] | Comparison  # What a name in the graph stands for.

MOST_IN_ALL = 4 * MOST_ENTRIES
HELPER_OPSET = 13  # That of the nodes which spell out others.
UNKNOWN = "this operator is not one of the piecewise-linear ones that reluc reads"


class Interpreter:
    """What each name in a graph stands for, so far."""

    def __init__(self, opset: int, folder: Path | None, stored: int, check: Check | None) -> None:
        self.opset = opset
        self.folder = folder
        self.check = check
        self.values: dict[str, Result] = {}
        self.types: dict[SymbolicTensor, int] = {}  # As ONNX numbers them.
        self.size = Size(stored, written=0)  # Of the convolutions and pools.
        self.entries = 0  # In all that the nodes have made.

    def run_graph(self, graph: onnx.GraphProto) -> None:
        self.values.update((tensor.name, to_array(tensor, self.folder)) for tensor in graph.initializer)
        for position, node in enumerate(graph.node):
            try:
                self.values.update(zip(node.output, self._run_node(node)))
            except Exception as cause:  # A malformed node can fail anywhere in numpy or in ONNX's own operators.
                raise_outside_cause(cause)
                raise _unreadable(node, position, cause) from None

    def _run_node(self, node: onnx.NodeProto) -> Sequence[Result]:
        op = node.op_type
        if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(op):
            raise Error(UNKNOWN)
        inputs = [self.values[name] if name else None for name in node.input]  # An empty name leaves an input out.
        operation = Operation.of(node, self.opset)
        attributes = operation.attributes
        # Reading a stored tensor also checks it, which must come before ONNX's own code sees it.
        stored = [to_array(tensor, self.folder) for tensor in attributes.tensors()]
        if op == "Constant" and stored:
            return stored
        if op == "If":
            return self._run_branch(attributes, inputs[0])
        if op in SEQUENCE_OPERATORS:
            return [self._run_on_sequence(op, attributes, inputs)]
        if inputs and isinstance(inputs[0], Comparison):
            return [self._run_on_comparison(op, inputs[0], _tensors(inputs[1:]))]
        return self._run_on_tensors(operation, _tensors(inputs))

    def _run_branch(self, attributes: Attributes, condition: Result | None) -> list[Result]:
        if not isinstance(condition, np.ndarray):
            raise Error("its condition depends on the model's input, which is not piecewise linear")
        branch = attributes.values["then_branch" if condition.item() else "else_branch"]
        self.run_graph(branch)
        return [self.values[output.name] for output in branch.output]

    def _run_on_sequence(self, op: str, attributes: Attributes, inputs: list[Result | None]) -> Result:
        given = [value for value in inputs if value is not None]
        if given and isinstance(given[0], list):
            return use_sequence(op, attributes, given[0], list(map(required, _tensors(given[1:]))), self._apply)
        return make_sequence(op, attributes, list(map(required, _tensors(given))), self._apply)

    def _run_on_comparison(self, op: str, condition: Comparison, others: list[Value | None]) -> Result:
        if op == "Not":
            return Comparison(larger=condition.smaller, smaller=condition.larger)
        if op != "Where":
            raise Error("it takes a comparison of values that depend on the input, which is not piecewise linear")
        if_true, if_false = map(required, others)
        slopes = bend(condition, if_true, if_false)
        (margin,) = self._apply("Sub", *condition)
        (excess,) = self._apply("Relu", margin)
        (change,) = self._apply("Mul", excess, slopes)
        return self._apply("Add", change, if_false)[0]

    def _run_on_tensors(self, operation: Operation, inputs: list[Value | None]) -> Sequence[Result]:
        op = operation.op
        if op == "Shape":
            return [_shape(operation.attributes, required(inputs[0]))]
        if op == "Size":
            return [np.array(math.prod(required(inputs[0]).shape))]
        if op == "CastLike":
            cast = Attributes({**operation.attributes.values, "to": self._type(required(inputs[1]))}, self.opset)
            return self._compute(Operation("Cast", cast), inputs[:1])
        if op in ("Greater", "GreaterOrEqual") and _any_symbolic(inputs):
            return [Comparison(larger=required(inputs[0]), smaller=required(inputs[1]))]
        if op in ("Less", "LessOrEqual") and _any_symbolic(inputs):
            return [Comparison(larger=required(inputs[1]), smaller=required(inputs[0]))]
        return self._compute(operation, inputs)

    def _apply(self, op: str, *inputs: Value, outputs: int = 1, **attributes: int) -> Sequence[Value]:
        return self._compute(Operation(op, Attributes(attributes, HELPER_OPSET), outputs), inputs)

    def _compute(self, operation: Operation, inputs: Sequence[Value | None]) -> Sequence[Value]:
        refuse_training(operation, inputs)
        results = self._read(operation, inputs) if _any_symbolic(inputs) else work_out(operation, constants(inputs))
        for result in results:
            self.entries += math.prod(result.shape)
            if isinstance(result, SymbolicTensor) and operation.op not in MOVING:
                self.entries += _stored_entries(result.node)
        if self.entries > MOST_IN_ALL:
            raise TooLarge.of("written out, the model", MOST_IN_ALL)
        return results

    def _read(self, operation: Operation, inputs: Sequence[Value | None]) -> Sequence[SymbolicTensor]:
        """The outputs of a node that depends on the model's input."""
        kind = next(self.types[value] for value in inputs if isinstance(value, SymbolicTensor))
        if operation.op == "Cast":
            kind = _cast_type(operation.attributes, self.types.values())
        if operation.op in ("Conv", "ConvTranspose", *POOLS):
            self._weigh(operation, inputs)
        outputs = self.check.read_node(operation, inputs, _meaning) if self.check else _meaning(operation, inputs)
        self.types.update((output, kind) for output in outputs)
        return outputs

    def _weigh(self, operation: Operation, inputs: Sequence[Value | None]) -> None:
        """Stop before the memory is spent. The estimate for the whole model misses shapes that the model computes."""
        shapes = [value.shape for value in inputs if value is not None]
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            output, *_ = operation.output_shapes([np.broadcast_to(np.float32(0), shape) for shape in shapes]) or [()]
            count = terms(operation.op, operation.attributes, shapes, output)
            for weights in inputs[1:2]:
                if isinstance(weights, np.ndarray) and weights.size:
                    count = count * int(np.count_nonzero(weights)) // weights.size
            self.size = self.size._replace(written=self.size.written + count)
        self.size.require_fair()

    def _type(self, value: Value) -> int:
        return self.types[value] if isinstance(value, SymbolicTensor) else helper.np_dtype_to_tensor_dtype(value.dtype)


def _meaning(operation: Operation, inputs: Sequence[Value | None]) -> Sequence[SymbolicTensor]:
    if operation.op in MOVING:
        return move(operation, inputs)
    if operation.op not in OPERATORS:
        raise Error(UNKNOWN)
    meaning, symbolic = OPERATORS[operation.op]
    result = meaning(operation.attributes, *inputs[:symbolic], *constants(inputs[symbolic:]))
    assert isinstance(result, SymbolicTensor)
    return [replace(result)]  # A tensor of its own, with its own type, even if the node leaves its input unchanged.


def _cast_type(attributes: Attributes, in_use: Collection[int]) -> int:
    """A model whose input is float16 may cast back to it, as that is the rounding of its other nodes too."""
    target = attributes.values["to"]
    if isinstance(target, str):  # It is a name before opset 6.
        target = onnx.TensorProto.DataType.Value(target.upper())
    if target not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE) and target not in in_use:
        raise Error("only a cast to float32 or float64 keeps a value as it is")
    return target


def _any_symbolic(inputs: Sequence[Value | None]) -> bool:
    return any(isinstance(value, SymbolicTensor) for value in inputs)


def _tensors(inputs: Sequence[Result | None]) -> list[Value | None]:
    tensors = [value for value in inputs if not isinstance(value, list | Comparison)]
    if len(tensors) < len(inputs):
        raise Error("one of its inputs is a sequence, or a comparison that is not piecewise linear")
    return tensors


def _shape(attributes: Attributes, x: Value) -> Array:
    start = attributes.integer("start", 0)
    end = attributes.integer("end", x.ndim)
    return np.array(x.shape[start:end], np.int64)


def _stored_entries(node: Node) -> int:
    if isinstance(node, Affine):
        return node.weights.size
    return len(node.members) if isinstance(node, Groups) else 0


def _unreadable(node: onnx.NodeProto, position: int, cause: Exception) -> Error:
    if isinstance(cause, KeyError) and cause.args[0] in node.input:
        reason = f"its input {cause} is not available"
    else:
        reason = one_line(cause) or type(cause).__name__
    label = show(node.name) if node.name else position
    kind = TooLarge if isinstance(cause, TooLarge) else Error
    return kind(f"cannot read node {label} ({node.op_type}): {reason}")
