"""Marks for tests that need a package or a driver which some platforms lack."""

import importlib.util

import pytest

needs_webgpu = pytest.mark.webgpu  # conftest.py acts on it.


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} has no wheel for this platform")
