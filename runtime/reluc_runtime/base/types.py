"""The names of the types that pass between the parts."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
