"""Compile max/min envelopes into exact ReLU networks, export them to ONNX and evaluate them fast."""

import importlib
from typing import Any

from reluc_runtime.base.errors import CheckFailed, Error

# Each name is imported on first use, so that `import reluc` costs nothing.
_MODULES = {
    "reluc.checks.files": "check",
    "reluc.inspection": "inspect",
    "reluc.network": "Network",
    "reluc.pipeline": "compile export",
    "reluc.plotting.figure": "plot",
    "reluc_models.convex.approximation": "approximate",
    "reluc_models.fitting.estimator": "EnvelopeRegressor",
    "reluc_models.fitting.fit": "fit",
    "reluc_models.laws.piecewise": "piecewise",
    "reluc.report": "Report",
    "reluc_models.builders": "clip inputs max_affine maximum min_affine minimum relu",
    "reluc_models.envelope": "Envelope stack",
    "reluc_models.io.reading": "read",
    "reluc_models.io.formula": "parse",
    "reluc_models.io.onnx.from_torch": "from_torch",
    "reluc_models.properties": "read_property",
    "reluc_runtime.sessions": "Model load",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = ["CheckFailed", "Error", *(name for name in _HOMES if name != "EnvelopeRegressor")]  # It needs an extra.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reluc' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
