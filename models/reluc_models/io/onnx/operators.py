"""The piecewise-linear ONNX operators, each as a function of its attributes and its inputs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from reluc_models.io.onnx import windows
from reluc_models.io.onnx.tensor import Tensor, add, elementwise, times
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

Options = dict[str, Any]
Value = Tensor | Array
NO_LIMIT = 3.4e38  # Exporters write the largest float32 for a side that Clip leaves open.
NOT_LINEAR = "both factors depend on the input, so the product is not piecewise linear"


def _aligned(options: Options, a: Value, b: Value) -> Value:
    """Before opset 7, `axis` says where the second operand's axes lie among the first's."""
    if "axis" not in options or not options.get("broadcast"):
        return b
    shape = (*b.shape, *[1] * (len(a.shape) - options["axis"] % len(a.shape) - len(b.shape)))
    return Tensor(b.node, b.index.reshape(shape)) if isinstance(b, Tensor) else b.reshape(shape)


def _mul(options: Options, a: Value, b: Value) -> Tensor:
    b = _aligned(options, a, b)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        raise Error(NOT_LINEAR)
    return times(a, b) if isinstance(a, Tensor) else times(b, a)


def _div(options: Options, a: Value, b: Array) -> Tensor:
    if not b.all():
        raise Error("it divides by zero")
    return _mul(options, a, 1 / b.astype(np.float64))


def _matmul(options: Options, a: Value, b: Value) -> Tensor:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        raise Error(NOT_LINEAR)
    left, right = (value.index if isinstance(value, Tensor) else value for value in (a, b))
    rows, columns = (
        np.atleast_2d(left)[..., None, :],
        (right[:, None] if right.ndim == 1 else right).mT[..., None, :, :],
    )
    if rows.shape[-1] != columns.shape[-1]:
        raise Error(f"it multiplies shapes {a.shape} and {b.shape}")
    result = a.weighted(rows, columns) if isinstance(a, Tensor) else b.weighted(columns, rows)  # type: ignore[union-attr]
    return Tensor(result.node, result.index.squeeze((-2,) * (left.ndim == 1) + (-1,) * (right.ndim == 1)))


def _gemm(options: Options, a: Value, b: Value, c: Value | None = None) -> Tensor:
    def oriented(value: Value, name: str) -> Value:
        array = value.index if isinstance(value, Tensor) else value
        array = array.reshape(len(array), -1) if options["opset"] < 6 else array
        array = array.mT if options.get(name) and array.ndim > 1 else array
        return Tensor(value.node, array) if isinstance(value, Tensor) else array

    a, b = oriented(a, "transA"), oriented(b, "transB")
    product = _matmul({}, a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else a.astype(np.float64) @ b
    product = product if options.get("alpha", 1) == 1 else times(product, options["alpha"])
    return product if c is None else add(product, times(c, options.get("beta", 1.0)))  # type: ignore[return-value]


def _batch_norm(options: Options, x: Tensor, *statistics: Array) -> Tensor:
    if options.get("training_mode"):
        raise Error("in training mode it is not piecewise linear; export the model in evaluation mode")
    scale, bias, mean, variance = (
        array.astype(np.float64).reshape(*array.shape, *[1] * (len(x.shape) - 1 - array.ndim)) for array in statistics
    )
    factor = scale / np.sqrt(variance + options.get("epsilon", 1e-5))
    return add(x.times(factor), bias - mean * factor)


def _relu(options: Options, x: Tensor) -> Tensor:
    return elementwise(1.0, [x, np.zeros(())])


def _leaky(x: Tensor, slope: Any) -> Tensor:
    """relu(x) - slope * relu(-x), which takes two units where max(x, slope * x) takes three."""
    return add(_relu({}, x), _relu({}, x.times(-1.0)).times(-np.asarray(slope)))


def _prelu(options: Options, x: Tensor, slope: Array) -> Tensor:
    per_channel = options["opset"] < 7 and slope.ndim == 1 and len(x.shape) > 2
    return _leaky(x, slope.reshape(-1, *[1] * (len(x.shape) - 2)) if per_channel else slope)


def _clip(options: Options, x: Value, lo: Value | None = None, hi: Value | None = None) -> Value:
    for sign, limit in ((1.0, options.get("min", lo)), (-1.0, options.get("max", hi))):
        if isinstance(limit, Tensor) or (limit is not None and not np.all(sign * np.float64(limit) <= -NO_LIMIT)):
            operands = [x, limit if isinstance(limit, Tensor) else np.asarray(limit)]
            fixed = not any(isinstance(value, Tensor) for value in operands)
            x = sign * np.maximum(sign * x, sign * limit) if fixed else elementwise(sign, operands)  # type: ignore[operator]
    return x


def _reduce(kind: str, options: Options, x: Tensor, axes: Any = None) -> Tensor:
    axes = options.get("axes", []) if axes is None else np.ravel(axes).tolist()
    axes = axes or ([] if options.get("noop_with_empty_axes") else list(range(len(x.shape))))
    index = np.moveaxis(x.index, axes, range(-len(axes), 0))
    index = index.reshape(*index.shape[: index.ndim - len(axes)], -1)
    if kind in ("Max", "Min"):
        result = x.extreme(1.0 if kind == "Max" else -1.0, index)
    else:
        result = x.weighted(index, [1.0 if kind == "Sum" else 1 / index.shape[-1]])
    return Tensor(result.node, np.expand_dims(result.index, axes)) if options.get("keepdims", 1) else result


def _sum(options: Options, *values: Value) -> Tensor:
    return functools.reduce(add, sorted(values, key=lambda value: not isinstance(value, Tensor)))  # type: ignore[return-value]


def _cast(options: Options, x: Tensor) -> Tensor:
    if options["to"] not in (1, 11):
        raise Error("only a cast to float32 or float64 keeps a value as it is")
    return x


def _dropout(options: Options, x: Tensor, ratio: Any = None, training: Any = None) -> Tensor:
    if training is not None and training and (ratio is None or ratio):
        raise Error("in training mode it is random; export the model in evaluation mode")
    return x


# Each operator's meaning, and how many of its first inputs may depend on the model's input.
ANY = 1 << 30
OPERATORS: dict[str, tuple[Callable[..., Any], int]] = {
    "Abs": (lambda options, x: _leaky(x, -1.0), 1),
    "Add": (lambda options, a, b: add(a, _aligned(options, a, b)), 2),
    "AveragePool": (windows.average_pool, 1),
    "BatchNormalization": (_batch_norm, 1),
    "Cast": (_cast, 1),
    "Clip": (_clip, 3),
    "Conv": (windows.conv, 1),
    "Div": (_div, 1),
    "Dropout": (_dropout, 1),
    "Gemm": (_gemm, 3),
    "GlobalAveragePool": (lambda options, x: _reduce("Mean", {}, x, range(2, len(x.shape))), 1),
    "GlobalMaxPool": (lambda options, x: _reduce("Max", {}, x, range(2, len(x.shape))), 1),
    "LeakyRelu": (lambda options, x: _leaky(x, options.get("alpha", 0.01)), 1),
    "MatMul": (_matmul, 2),
    "Max": (lambda options, *values: elementwise(1.0, list(values)), ANY),
    "MaxPool": (windows.max_pool, 1),
    "Mean": (lambda options, *values: _sum(options, *values).times(1 / len(values)), ANY),
    "Min": (lambda options, *values: elementwise(-1.0, list(values)), ANY),
    "Mul": (_mul, 2),
    "Neg": (lambda options, x: x.times(-1.0), 1),
    "PRelu": (_prelu, 1),
    "Relu": (_relu, 1),
    "Sub": (lambda options, a, b: add(a, times(_aligned(options, a, b), -1.0)), 2),
    "Sum": (_sum, ANY),
    **{f"Reduce{kind}": (functools.partial(_reduce, kind), 1) for kind in ("Max", "Min", "Sum", "Mean")},
}
