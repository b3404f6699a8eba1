"""What a file computes, in the terms in which its rounding can be followed."""

from typing import NamedTuple

from reluc.lower.trees import Trees
from reluc.network import Network
from reluc_models.ir.program import Program


class Contents(NamedTuple):
    """A `fast` file has only a program. A `relu` file has trees too, and a `dense` file the layers of those."""

    program: Program
    trees: Trees | None = None
    is_shallow: bool = False  # Whether the trees are those of the shallow form.
    layers: Network | None = None
