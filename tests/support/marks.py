"""Marks for tests that need a package or a driver which some platforms lack."""

import importlib.util
from importlib.metadata import version

import pytest
from packaging.version import Version

needs_webgpu = pytest.mark.webgpu  # conftest.py acts on it.


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} has no wheel for this platform")


# The lowest versions that we support fail on some rare nodes, whoever runs them.
HAS_RECENT_ONNX = Version(version("onnx")) >= Version("1.24") and Version(version("onnxruntime")) >= Version("1.32")
needs_recent_onnx = pytest.mark.skipif(not HAS_RECENT_ONNX, reason="needs a recent onnx and onnxruntime")
