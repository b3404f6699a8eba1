"""Torch modules, by way of ONNX."""

import contextlib
import copy
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnx

from reluc_models.envelope import Envelope
from reluc_models.io.onnx.importer import from_model
from reluc_runtime.base.arguments import whole
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.optional import require
from reluc_runtime.devices import raise_outside_cause

if TYPE_CHECKING:
    import torch

Shape: TypeAlias = int | Sequence[int]

TRIAL_POINTS = 3
# The trial looks for a different function, and not for rounding. So these are loose even for float32.
RELATIVE_SLACK = 1e-3
ABSOLUTE_SLACK = 1e-5


def from_torch(module: "torch.nn.Module", input_shape: Shape | Sequence[Shape] | None = None) -> Envelope:
    """A piecewise-linear module, in evaluation mode, as a function of its flattened input.

    The outputs are flattened and joined too. The module itself is left as it is.

    Args:
        module: A module that torch can export to ONNX, with the operators that docs/formats.md lists.
        input_shape: The shape of its input, without the batch axis. For several inputs, give a list of shapes; they
            are joined in order. A module from `to_torch` needs none, and keeps its names and its domain.

    >>> import torch
    >>> f = reluc.from_torch(torch.nn.MaxPool1d(2), input_shape=(1, 4))
    >>> f([3, 1, 4, 5])
    array([3., 5.])
    """
    torch = require("torch", "from_torch")
    if not isinstance(module, torch.nn.Module):
        raise Error(f"expected a torch.nn.Module; got {type(module).__name__}")
    if hasattr(module, "to_envelope"):
        return module.to_envelope()
    _refuse_inner_domains(module)
    require("onnxscript", "from_torch")
    shapes = _input_shapes(input_shape)
    module = copy.deepcopy(module).cpu().eval()
    points = _trial_points(module, shapes)
    model, results = _run_and_export(module, points, shapes)
    f = from_model(model)
    _require_same(f, points, results)
    return f


def _refuse_inner_domains(module: "torch.nn.Module") -> None:
    """ONNX would not say that a part holds only on a domain, and the result would claim to hold everywhere."""
    from reluc_runtime.modules import PointsModule

    for name, part in module.named_modules():
        if isinstance(part, PointsModule) and part.domain is not None:
            raise Error(
                f"the module's part {show(name)} holds only on a domain; convert the parts one by one, "
                "and compose them with .of"
            )


def _input_shapes(given: Shape | Sequence[Shape] | None) -> list[list[int]]:
    """The shape of each input."""
    if isinstance(given, list | tuple) and any(isinstance(item, list | tuple) for item in given):
        return [_checked_shape(shape) for shape in given]
    return [_checked_shape(given)]


def _checked_shape(shape: object) -> list[int]:
    return [whole(size, "each size in input_shape") for size in np.asarray(shape).ravel().tolist()]


def _trial_points(module: "torch.nn.Module", shapes: list[list[int]]) -> "torch.Tensor":
    """A few joined inputs, of shape (n, inputs). They are float64 if any of the module's weights are."""
    import torch

    has_double = any(weights.dtype == torch.float64 for weights in (*module.parameters(), *module.buffers()))
    dtype = torch.float64 if has_double else torch.float32
    inputs = sum(math.prod(shape) for shape in shapes)
    return torch.randn(TRIAL_POINTS, inputs, dtype=dtype, generator=torch.Generator().manual_seed(0))


def _run_and_export(
    module: "torch.nn.Module", points: "torch.Tensor", shapes: list[list[int]]
) -> tuple[onnx.ModelProto, list[object]]:
    """The module as an ONNX model, and what it returns at each point."""
    import torch

    try:
        with _quietly(), torch.no_grad():
            module = module.to(points.dtype)
            results = [module(*_arguments(point, shapes)) for point in points]
            example = _arguments(points[0], shapes)
            exported = torch.onnx.export(module, example, dynamo=True, optimize=False, verbose=False)
            return exported.model_proto, results
    except Exception as cause:
        raise_outside_cause(cause)
        batched = [[1, *shape] for shape in shapes]
        reason = one_line(cause.__cause__ or cause)  # The exporter wraps the real cause in a page of advice.
        raise Error(f"torch cannot run or export the module on inputs of shape {batched}: {reason}") from None


def _arguments(point: "torch.Tensor", shapes: list[list[int]]) -> tuple["torch.Tensor", ...]:
    """A joined input as the module's arguments, each a batch of 1. They are copies, as a module may work in place."""
    parts = point.split([math.prod(shape) for shape in shapes])
    return tuple(part.reshape(1, *shape).clone() for part, shape in zip(parts, shapes))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's notices are about an ONNX file, and the caller has asked for none."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _require_same(f: Envelope, points: "torch.Tensor", results: list[object]) -> None:
    """Refuse an envelope that does not give the module's own results."""
    import torch

    rows = []
    for result in results:
        tensors = torch.utils._pytree.tree_leaves(result)  # A module may return tuples and dicts of them.
        rows.append(torch.cat([tensor.ravel() for tensor in tensors]).numpy())
    expected = np.array(rows)
    slack = RELATIVE_SLACK * abs(expected).max() + ABSOLUTE_SLACK
    if not np.allclose(f.reference(points).reshape(expected.shape), expected, atol=slack):
        raise Error(
            "the module does not compute what torch exported for it; does it keep state, or draw random numbers?"
        )
