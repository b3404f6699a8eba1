"""The words that `export` takes. They stand apart so that the command line can know them without loading numpy."""

from typing import Literal

Form = Literal["relu", "dense", "fast"]
Target = Literal["cpu", "gpu"]
