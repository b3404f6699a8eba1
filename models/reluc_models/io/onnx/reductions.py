"""The ONNX operators that combine all the elements along some axes."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from reluc_models.expr.algebra import MAX, MIN
from reluc_models.io.onnx.activations import absolute
from reluc_models.io.onnx.attributes import Attributes
from reluc_models.io.onnx.symbolic import (
    SymbolicTensor,
    Value,
)
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

# Combines the entries `index` of a tensor's node, over the last axis of `index`.
Reduction: TypeAlias = Callable[[SymbolicTensor, Array], SymbolicTensor]


def largest(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.extreme(MAX, index)


def smallest(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.extreme(MIN, index)


def total(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.weighted_sum(index, np.ones(1))


def average(x: SymbolicTensor, index: Array) -> SymbolicTensor:
    return x.weighted_sum(index, np.array([1 / index.shape[-1]]))


def reduce(reduction: Reduction, attributes: Attributes, x: SymbolicTensor, axes_input: Array | None = None) -> Value:
    """The axes are an attribute in old opsets, and an input in new ones. By default they are all."""
    axes = attributes.integers("axes", []) if axes_input is None else np.ravel(axes_input).tolist()
    if not axes and not attributes.flag("noop_with_empty_axes"):
        axes = list(range(x.ndim))
    return _reduced(reduction, x, axes, keep_axes=attributes.flag("keepdims", default=True))


def global_pool(reduction: Reduction, attributes: Attributes, x: SymbolicTensor) -> Value:
    """Over all axes but the batch and the channel, if there are any others."""
    axes = list(range(2, x.ndim)) or list(range(x.ndim))
    return _reduced(reduction, x, axes, keep_axes=True)


def of_magnitudes(summing: Callable[..., Value], attributes: Attributes, x: SymbolicTensor, *axes: Array) -> Value:
    """A 1-norm, given the operator that sums over the same elements."""
    return summing(attributes, absolute(attributes, x), *axes)


def lp_pool(summing: Callable[..., Value], attributes: Attributes, x: SymbolicTensor) -> Value:
    if attributes.number("p", 2) != 1:
        raise Error("only with p=1 is it piecewise linear")
    return of_magnitudes(summing, attributes, x)


def _reduced(reduction: Reduction, x: SymbolicTensor, axes: list[int], keep_axes: bool) -> SymbolicTensor:
    # Move the axes to the end, and merge them into one.
    index = np.moveaxis(x.index, axes, range(-len(axes), 0))
    remaining = index.shape[: x.ndim - len(axes)]
    result = reduction(x, index.reshape(*remaining, -1))
    if keep_axes:
        return SymbolicTensor(result.node, np.expand_dims(result.index, axes))
    return result
