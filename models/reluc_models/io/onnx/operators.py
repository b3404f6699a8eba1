"""The table of piecewise-linear ONNX operators. Each is a function of its attributes and its inputs.

At least one input is symbolic. A node whose inputs are all constants is folded instead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from reluc_models.io.onnx import activations, arithmetic, probing, reductions, windows
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.einsum import einsum
from reluc_models.io.onnx.moving import scatter
from reluc_models.io.onnx.one_node import Operation
from reluc_models.io.onnx.symbolic import (
    SymbolicTensor,
    Value,
)
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array


def _unchanged(attributes: Attributes, x: SymbolicTensor, *settings: Array | None) -> Value:
    return x


def refuse_training(operation: Operation, inputs: Sequence[Value | None]) -> None:
    """Each opset has its own way to say that a node is in training mode."""
    attributes = operation.attributes
    if operation.op == "Dropout":
        if attributes.opset < 7:
            is_random = not attributes.flag("is_test") and attributes.number("ratio", 0.5) != 0
        else:
            _, ratio, training, *_ = (*inputs, None, None)
            is_random = bool(training) and (ratio is None or bool(ratio))  # By default, half are dropped.
        if is_random:
            raise Error("in training mode it is random; export the model in evaluation mode")
    if operation.op == "BatchNormalization" and any(isinstance(value, SymbolicTensor) for value in inputs):
        gives_statistics = operation.outputs > 1
        if attributes.flag("training_mode") or not attributes.flag("is_test", default=not gives_statistics):
            raise Error("in training mode it is not piecewise linear; export the model in evaluation mode")


class Operator(NamedTuple):
    meaning: Callable[..., Value]  # Of the attributes, and then the node's inputs.
    symbolic: int  # How many of its first inputs may depend on the model's input.


ALL = 1 << 30
OPERATORS = {
    "Abs": Operator(activations.absolute, symbolic=1),
    "Add": Operator(arithmetic.plus, symbolic=2),
    "AveragePool": Operator(windows.average_pool, symbolic=1),
    "BatchNormalization": Operator(arithmetic.batch_norm, symbolic=1),
    "Cast": Operator(_unchanged, symbolic=1),
    "Clip": Operator(activations.clip, symbolic=3),
    "Col2Im": Operator(partial(probing.linear, "Col2Im"), symbolic=1),
    "Conv": Operator(windows.conv, symbolic=1),
    "ConvTranspose": Operator(probing.conv_transpose, symbolic=1),
    "CumSum": Operator(partial(probing.separable, "CumSum"), symbolic=1),
    "Div": Operator(arithmetic.divide, symbolic=1),
    "Dropout": Operator(_unchanged, symbolic=1),
    "Einsum": Operator(einsum, symbolic=ALL),
    "Gemm": Operator(arithmetic.gemm, symbolic=3),
    "GlobalAveragePool": Operator(partial(reductions.global_pool, reductions.average), symbolic=1),
    "GlobalLpPool": Operator(
        partial(reductions.lp_pool, partial(reductions.global_pool, reductions.total)), symbolic=1
    ),
    "GlobalMaxPool": Operator(partial(reductions.global_pool, reductions.largest), symbolic=1),
    "GridSample": Operator(partial(probing.linear, "GridSample"), symbolic=1),
    "HardSigmoid": Operator(activations.hard_sigmoid, symbolic=1),
    "LeakyRelu": Operator(activations.leaky_relu, symbolic=1),
    "LpPool": Operator(partial(reductions.lp_pool, windows.sum_pool), symbolic=1),
    "MatMul": Operator(arithmetic.matmul, symbolic=2),
    "Max": Operator(activations.maximum, symbolic=ALL),
    "MaxPool": Operator(windows.max_pool, symbolic=1),
    "Mean": Operator(arithmetic.mean_of, symbolic=ALL),
    "Min": Operator(activations.minimum, symbolic=ALL),
    "Mul": Operator(arithmetic.multiply, symbolic=2),
    "Neg": Operator(arithmetic.negate, symbolic=1),
    "PRelu": Operator(activations.prelu, symbolic=1),
    "Pow": Operator(arithmetic.power, symbolic=1),
    "ReduceL1": Operator(partial(reductions.of_magnitudes, partial(reductions.reduce, reductions.total)), symbolic=1),
    "ReduceMax": Operator(partial(reductions.reduce, reductions.largest), symbolic=1),
    "ReduceMean": Operator(partial(reductions.reduce, reductions.average), symbolic=1),
    "ReduceMin": Operator(partial(reductions.reduce, reductions.smallest), symbolic=1),
    "ReduceSum": Operator(partial(reductions.reduce, reductions.total), symbolic=1),
    "Relu": Operator(activations.relu, symbolic=1),
    "Resize": Operator(partial(probing.separable, "Resize"), symbolic=1),
    "Scatter": Operator(partial(scatter, "GatherElements"), symbolic=3),
    "ScatterElements": Operator(partial(scatter, "GatherElements"), symbolic=3),
    "ScatterND": Operator(partial(scatter, "GatherND"), symbolic=3),
    "Shrink": Operator(activations.shrink, symbolic=1),
    "Sub": Operator(arithmetic.minus, symbolic=2),
    "Sum": Operator(arithmetic.sum_of, symbolic=ALL),
    "ThresholdedRelu": Operator(activations.thresholded_relu, symbolic=1),
    "Upsample": Operator(partial(probing.separable, "Upsample"), symbolic=1),
}
