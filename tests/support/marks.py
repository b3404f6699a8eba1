"""Marks for tests that need a package which some platforms lack."""

import importlib.util

import pytest


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} has no wheel for this platform")
