"""Packages that come with an extra."""

import importlib
from typing import Any

from reluc_runtime.base.errors import Error


def require(module: str, feature: str, extra: str = "torch") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Error(f"{feature} needs {module}: install reluc with its `{extra}` extra") from None
