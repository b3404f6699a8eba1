"""A model's own input and output tensors. An envelope's inputs and outputs are those, flattened and joined in order."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class SoftmaxAxis(NamedTuple):
    """Which entries of a flattened tensor one Softmax sums over: `length` of them, `stride` apart."""

    length: int
    stride: int

    def group(self, entry: int) -> tuple[int, int]:
        """It is the same for entries that are summed together."""
        return entry // (self.length * self.stride), entry % self.stride


class Port(NamedTuple):
    """One input or output tensor, at a batch of 1."""

    name: str
    shape: tuple[int, ...]
    dropped_softmax: SoftmaxAxis | None = None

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

    def without_softmax(self, dropped: Mapping[str, SoftmaxAxis]) -> "Ports":
        """The same ports, knowing which outputs have lost a final Softmax."""
        outputs = tuple(port._replace(dropped_softmax=dropped.get(port.name)) for port in self.outputs)
        return Ports(self.inputs, outputs)


def total_size(ports: Sequence[Port]) -> int:
    return sum(port.size for port in ports)
