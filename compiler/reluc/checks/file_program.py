"""What a file computes, as a program, so that `check` can look for its pieces too."""

import math

import onnx

from reluc_models.io.onnx.importer import from_model
from reluc_models.io.onnx.own import keep_only_values
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.errors import Error
from reluc_runtime.sessions import Model

MOST_BYTES = 32 << 20
MOST_WEIGHTS = 8 << 20


def file_program(model: Model) -> Program | None:
    """None if the file is large, or has an operator that reluc does not read. It is then only run."""
    if len(model.content) > MOST_BYTES:
        return None
    proto = onnx.load_model_from_string(model.content)
    if sum(math.prod(tensor.dims) for tensor in proto.graph.initializer) > MOST_WEIGHTS:  # Some may be external.
        return None
    try:
        keep_only_values(proto)
        f = from_model(proto, model.folder, checked=False)
    except Error:
        return None
    return simplify(f.program) if (f.inputs, f.size) == (model.inputs, model.size) else None
