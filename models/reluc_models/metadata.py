"""The floating-point type that users' weights ask for, by numpy's rules."""

import math
from collections.abc import Sequence
from typing import Any

from scipy import sparse

from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.errors import Error, choose


def precision_name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return choose("dtype", {"float": "float64"}.get(name, name), ("float32", "float64"))


def precision_of(value: Any) -> str | None:
    """The type that a user's weights ask for. As in numpy, a Python number asks for none."""
    if type(value) in (int, float, bool):
        return None
    dtype = value.dtype if sparse.issparse(value) else real(value, "weights").dtype
    return "float32" if dtype.kind == "f" and dtype.itemsize <= 4 else "float64"


def promoted(precisions: Sequence[str | None]) -> str | None:
    return "float64" if "float64" in precisions else "float32" if "float32" in precisions else None


def as_constant(value: Any) -> tuple[Any, str | None]:
    """A user's number or vector, and the type it asks for."""
    if isinstance(value, float) and math.isfinite(value):
        return float(value), None if type(value) is float else "float64"
    array = finite(value, "a constant")
    if array.ndim > 1 or not array.size:
        raise Error(f"a constant must be a number or a vector; got shape {array.shape}")
    return (array.item() if array.size == 1 else array), precision_of(value)
