"""Packages that come with an extra."""

import importlib
from types import ModuleType

from reluc_runtime.base.errors import Error


def require(module: str, feature: str, extra: str = "torch") -> ModuleType:
    """Import a package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Error(f"{feature} needs {module}: install reluc with its `{extra}` extra") from None
