"""Working out a node whose inputs are all constants. A small file can ask for any amount of work, so we weigh it."""

import math

import onnx

from reluc_models.io.onnx.einsum import Equation
from reluc_models.io.onnx.one_node import Arrays, Operation
from reluc_models.io.onnx.size import WEIGHTED, terms
from reluc_models.io.onnx.symbolic import require_size
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

MOST_STEPS = 1 << 30  # A few seconds.
PRODUCT_SPEEDUP = 64  # A matrix product takes so many steps in the time of one.

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
LOOPS = {"Loop", "Scan", "SequenceMap"}
# In these each entry of the result may take a pass over a whole input.
COSTLY = {
    *("Attention", "GRU", "LSTM", "RNN", "DFT", "STFT", "LRN", "MaxRoiPool", "RoiAlign"),
    *("ConvInteger", "DeformConv", "MatMulInteger", "QLinearConv", "QLinearMatMul"),
}


def fold(node: onnx.NodeProto, inputs: Arrays, opset: int) -> list[Array]:
    """The node's outputs."""
    return work_out(Operation.of(node, opset), inputs)


def work_out(operation: Operation, inputs: Arrays) -> list[Array]:
    op = operation.op
    if op in RANDOM:
        raise Error("it draws random numbers")
    if op in LOOPS:
        raise Error("reluc does not run loops; unroll it, or store its result as a weight")
    arrays = [array for array in inputs if array is not None]
    if op in ("Div", "Mod") and arrays[1].dtype.kind in "iu" and not arrays[1].all():
        raise Error("it divides by zero")
    if op == "MaxUnpool" and len(arrays) > 2:  # ONNX does not infer its shape from this input.
        require_size(arrays[2].tolist())
    if op == "DequantizeLinear":  # It is elementwise, and ONNX would refuse the float32 that stands for a narrow type.
        return operation.run(inputs)
    for shape in operation.output_shapes(inputs):
        require_size(shape)
        if _steps(operation, [array.shape for array in arrays], shape) > MOST_STEPS:
            raise Error(f"working it out is past the limit of {MOST_STEPS:,} steps; store its result as a weight")
    return operation.run(inputs)


def _steps(operation: Operation, inputs: list[tuple[int, ...]], output: tuple[int, ...]) -> int:
    op = operation.op
    if op == "Einsum":
        return Equation.of(operation.attributes, inputs).steps // PRODUCT_SPEEDUP
    if op == "Det":
        return math.prod(inputs[0]) * inputs[0][-1] // PRODUCT_SPEEDUP
    if op == "NonMaxSuppression":  # It compares boxes in pairs.
        return math.prod(inputs[1]) * inputs[1][-1]
    if op in COSTLY:
        return math.prod(output) * max(math.prod(shape) for shape in inputs) // PRODUCT_SPEEDUP
    count = terms(op, operation.attributes, inputs, output)
    return count // PRODUCT_SPEEDUP if op in WEIGHTED else count
