"""The words that `read` takes. They stand apart so that the command line can know them without loading numpy."""

from typing import Literal

Format = Literal["csv", "npz", "json", "formula", "onnx", "sddp", "msppy", "sarsop", "alpha", "ine"]
Combine = Literal["max", "min"]
