"""What the variables of a VNN-LIB property stand for. The model's inputs count from 0, and its outputs follow them.

VNN-LIB 1 has only X_i and Y_i. VNN-LIB 2 declares tensors, which are matched to the model's own:

    (declare-network f (declare-input X float32 [1, 2, 2] "image") (declare-output Y float32 [1, 10]))
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from reluc_models.ports import Port, Ports, total_size
from reluc_runtime.base.errors import Error, show

FLAT_VARIABLE = re.compile(r"([XY])_([0-9]{1,9})")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
INDICES = re.compile(r"\[\s*([0-9]{1,9}\s*(,\s*[0-9]{1,9}\s*)*)?\]")
REAL_TYPES = ("real", "float16", "bfloat16", "float32", "float64", "float", "double")


class Declaration(NamedTuple):
    """A `declare-input` or a `declare-output`."""

    role: str  # "input" or "output".
    name: str
    shape: tuple[int, ...]
    onnx_name: str | None

    @staticmethod
    def of(role: str, words: Sequence[str]) -> "Declaration":
        if len(words) not in (3, 4) or not NAME.fullmatch(words[0]):
            raise Error(f"declare-{role} takes a name, a type, a shape such as [1, 5], and perhaps an ONNX name")
        name, element_type, shape, *onnx_name = words
        if element_type.lower() not in REAL_TYPES:
            raise Error(f"{name} has the type {show(element_type)}; reluc reads real and floating-point tensors")
        return Declaration(role, name, _indices(shape), onnx_name[0].strip('"') if onnx_name else None)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Placed(NamedTuple):
    shape: tuple[int, ...]
    first: int  # The variable that its first entry is.


class Variables:
    """The names in one property."""

    def __init__(self, ports: Ports) -> None:
        self.ports = ports
        self.inputs = total_size(ports.inputs)
        self.outputs = total_size(ports.outputs)
        self.tensors: dict[str, _Placed] = {}  # Empty in VNN-LIB 1.

    def declare_network(self, declarations: Sequence[Declaration]) -> None:
        if self.tensors:
            raise Error("it declares several networks; reluc reads properties of one network")
        for role, ports, start in (("input", self.ports.inputs, 0), ("output", self.ports.outputs, self.inputs)):
            declared = [declaration for declaration in declarations if declaration.role == role]
            if not declared:
                raise Error(f"declare-network needs a declare-{role}; a VNN-LIB 1 file has neither")
            for declaration, first in zip(declared, _first_entries(role, declared, ports)):
                if declaration.name in self.tensors:
                    raise Error(f"{declaration.name} is declared twice")
                self.tensors[declaration.name] = _Placed(declaration.shape, start + first)

    def find(self, word: str, brackets: str = "[]") -> int:
        """The variable `X_3`, or the entry `X[0, 3]` of a tensor."""
        if not self.tensors and brackets == "[]":
            return self._flat(word)
        if word not in self.tensors:
            raise Error(f"expected a number, or a tensor that declare-network has declared; got {show(word)}")
        shape, first = self.tensors[word]
        indices = _indices(brackets)
        if len(indices) != len(shape) or any(index >= size for index, size in zip(indices, shape)):
            raise Error(f"{word} has the shape {list(shape)}, so {word}{show(list(indices))} is not an entry of it")
        position = 0
        for index, size in zip(indices, shape):
            position = position * size + index
        return first + position

    def name(self, variable: int) -> str:
        """An input, as the property spells it."""
        for name, (shape, first) in self.tensors.items():
            if first <= variable < first + math.prod(shape):
                indices = [(variable - first) // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
                return f"{name}{indices or ''}"
        return f"X_{variable}"

    def _flat(self, word: str) -> int:
        match = FLAT_VARIABLE.fullmatch(word)
        if not match:
            raise Error(f"expected X_i, Y_i or a number; got {show(word)}")
        index = int(match[2])
        if match[1] == "X":
            if index >= self.inputs:
                raise Error(f"{word} is past the network's {self.inputs} inputs")
            return index
        if index >= self.outputs:
            raise Error(f"{word} is past the network's {self.outputs} outputs")
        return self.inputs + index


def _indices(brackets: str) -> tuple[int, ...]:
    if not INDICES.fullmatch(brackets):
        raise Error(f"expected whole numbers in brackets, such as [0, 2]; got {show(brackets)}")
    return tuple(map(int, re.findall("[0-9]+", brackets)))


def _first_entries(role: str, declared: Sequence[Declaration], ports: Sequence[Port]) -> list[int]:
    """Where each declared tensor starts among the model's inputs, or among its outputs."""
    if not ports[0].name:
        ports = _as_declared(role, declared, total_size(ports))
    if len(declared) != len(ports):
        names = show([port.name for port in ports])
        raise Error(f"it declares {len(declared)} {role} tensors, but the model has {len(ports)}: {names}")

    position_of = {port.name: position for position, port in enumerate(ports)}
    named = {declaration.onnx_name for declaration in declared}
    unnamed = (position for position, port in enumerate(ports) if port.name not in named)
    positions = []
    for declaration in declared:
        name = declaration.onnx_name
        if name is not None and name not in position_of:
            names = show([port.name for port in ports])
            raise Error(f"{declaration.name} stands for the {role} {show(name)}, but the model has only {names}")
        position = next(unnamed) if name is None else position_of[name]
        if position in positions:
            raise Error(f"two tensors stand for the model's {role} {show(name)}")
        _require_same_layout(declaration, ports[position])
        positions.append(position)
    return [total_size(ports[:position]) for position in positions]


def _as_declared(role: str, declared: Sequence[Declaration], size: int) -> list[Port]:
    """The tensors of an envelope that was not read from ONNX: it takes the property's word for them."""
    declared_size = sum(declaration.size for declaration in declared)
    if declared_size != size:
        raise Error(f"its {role} tensors have {declared_size:,} entries, but the network has {size:,} {role}s")
    if len(declared) > 1 and any(declaration.onnx_name for declaration in declared):
        raise Error(
            f"it matches {role}s by their ONNX names, which only an envelope straight from an ONNX file has; "
            "read the network from that file, or drop the names to match in order"
        )
    return [Port(declaration.onnx_name or declaration.name, declaration.shape) for declaration in declared]


def _require_same_layout(declaration: Declaration, port: Port) -> None:
    """Axes of length 1 move no entry, and a plain vector can only mean the row-major order."""
    ours = [size for size in declaration.shape if size != 1]
    theirs = [size for size in port.shape if size != 1]
    is_vector = len(ours) == 1 or len(theirs) == 1
    if declaration.size != port.size or not (ours == theirs or is_vector):
        raise Error(
            f"{declaration.name} has the shape {show(list(declaration.shape))}, but the model's {declaration.role} "
            f"{show(port.name)} has {list(port.shape)}"
        )
