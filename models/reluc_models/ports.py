"""A model's own input and output tensors. An envelope's inputs and outputs are those, flattened and joined in order."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Port(NamedTuple):
    """One input or output tensor, at a batch of 1."""

    name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Ports(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @staticmethod
    def flat(inputs: int, outputs: int) -> "Ports":
        """Those of a function that is known only as one vector to another."""
        return Ports((Port("", (inputs,)),), (Port("", (outputs,)),))


def total_size(ports: Sequence[Port]) -> int:
    return sum(port.size for port in ports)
