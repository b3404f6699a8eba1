"""Compile max/min envelopes into exact ReLU networks, export them to ONNX and evaluate them fast."""

import importlib

# Each name is imported on first use, so that `import reluc` costs nothing. Type checkers read __init__.pyi instead.
_HOMES = {
    "CheckFailed": "reluc_runtime.base.errors",
    "Envelope": "reluc_models.envelope",
    "EnvelopeRegressor": "reluc_models.fitting.estimator",
    "Error": "reluc_runtime.base.errors",
    "Model": "reluc_runtime.sessions",
    "Network": "reluc.network",
    "Report": "reluc.report",
    "approximate": "reluc_models.convex.approximation",
    "check": "reluc.checks.files",
    "clip": "reluc_models.builders",
    "compile": "reluc.pipeline",
    "export": "reluc.pipeline",
    "fit": "reluc_models.fitting.fit",
    "from_torch": "reluc_models.io.onnx.from_torch",
    "inputs": "reluc_models.builders",
    "inspect": "reluc.inspection",
    "load": "reluc_runtime.sessions",
    "max_affine": "reluc_models.builders",
    "maximum": "reluc_models.builders",
    "min_affine": "reluc_models.builders",
    "minimum": "reluc_models.builders",
    "parse": "reluc_models.io.formula",
    "piecewise": "reluc_models.laws.piecewise",
    "plot": "reluc.plotting.figure",
    "read": "reluc_models.io.reading",
    "read_property": "reluc_models.properties",
    "relu": "reluc_models.builders",
    "rewrite": "reluc.rewriting.pipeline",
    "stack": "reluc_models.envelope",
    "tradeoff": "reluc.tradeoffs",
}

__all__ = [name for name in _HOMES if name != "EnvelopeRegressor"]  # That one needs an extra.

importlib.import_module("reluc_runtime")  # It turns onnxruntime's telemetry off, before the user can import that.


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'reluc' has no attribute {name!r}")
    value = getattr(importlib.import_module(_HOMES[name]), name)
    globals()[name] = value  # The next use finds it without this function.
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
