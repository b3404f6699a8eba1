"""Torch modules, by way of ONNX."""

import contextlib
import copy
import logging
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.io.onnx.importer import from_model
from reluc_runtime.base.arguments import whole
from reluc_runtime.base.errors import Error, one_line
from reluc_runtime.base.optional import require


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


def from_torch(module: Any, input_shape: Any = None) -> Envelope:
    """A piecewise-linear module, in evaluation mode, as a function of its flattened input.

    `input_shape` leaves out the batch axis. For several inputs, give a list of shapes; they are joined in order.
    """
    torch = require("torch", "from_torch")
    if not isinstance(module, torch.nn.Module):
        raise Error(f"expected a torch.nn.Module; got {type(module).__name__}")
    if hasattr(module, "to_envelope"):
        return module.to_envelope()
    require("onnxscript", "from_torch")
    several = isinstance(input_shape, list | tuple) and any(isinstance(shape, list | tuple) for shape in input_shape)
    shapes = [
        [whole(size, "each size in input_shape") for size in np.ravel(shape).tolist()]
        for shape in (input_shape if several else [input_shape])
    ]
    module = copy.deepcopy(module).cpu().eval()
    wide = any(weights.dtype == torch.float64 for weights in (*module.parameters(), *module.buffers()))
    dtype = torch.float64 if wide else torch.float32
    sizes = [math.prod(shape) for shape in shapes]
    points = torch.randn(3, sum(sizes), dtype=dtype, generator=torch.Generator().manual_seed(0))

    def arguments(point: Any) -> tuple[Any, ...]:
        return tuple(part.reshape(1, *shape).clone() for part, shape in zip(point.split(sizes), shapes))

    try:
        with _quietly(), torch.no_grad():
            results = [module.to(dtype)(*arguments(point)) for point in points]
            model = torch.onnx.export(
                module, arguments(points[0]), dynamo=True, optimize=False, verbose=False
            ).model_proto
    except Exception as cause:
        reason = one_line(cause.__cause__ or cause)
        raise Error(
            f"torch cannot run or export the module on inputs of shape {[[1, *s] for s in shapes]}: {reason}"
        ) from None
    f = from_model(model)
    leaves = torch.utils._pytree.tree_leaves
    expected = np.array([torch.cat([part.ravel() for part in leaves(result)]).numpy() for result in results])
    if not np.allclose(f.reference(points).reshape(expected.shape), expected, atol=1e-3 * abs(expected).max() + 1e-5):
        raise Error(
            "the module does not compute what torch exported for it; does it keep state, or draw random numbers?"
        )
    return f
