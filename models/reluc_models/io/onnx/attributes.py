"""The attributes of an ONNX node."""

from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from reluc_runtime.base.errors import Error


@dataclass(frozen=True)
class Attributes:
    """A node's attributes, by the types that ONNX's specification gives them. One without a default is required.

    They are not checked. A missing or mistyped one raises where it is used, and the importer then names the node.
    """

    values: dict[str, Any]
    opset: int  # Some operators changed their meaning from one version to the next.

    @staticmethod
    def of(node: onnx.NodeProto, opset: int) -> "Attributes":
        values = {}
        for attribute in node.attribute:
            value = helper.get_attribute_value(attribute)
            if isinstance(value, onnx.SparseTensorProto):
                raise Error("sparse tensors are not supported")
            values[attribute.name] = value.decode() if isinstance(value, bytes) else value
        return Attributes(values, opset)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.values.get(name, default))

    def integer(self, name: str, default: int | None = None) -> int:
        return self.values[name] if default is None else self.values.get(name, default)

    def integers(self, name: str, default: list[int] | None = None) -> list[int]:
        return self.values[name] if default is None else self.values.get(name, default)

    def number(self, name: str, default: float | None = None) -> float:
        return self.values[name] if default is None else self.values.get(name, default)

    def text(self, name: str, default: str) -> str:
        return self.values.get(name, default)

    def tensors(self) -> list[onnx.TensorProto]:
        """All the attributes that are tensors."""
        return [value for value in self.values.values() if isinstance(value, onnx.TensorProto)]
