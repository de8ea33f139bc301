"""Reading the nodes of a legacy file, whose attributes no schema has checked."""

import math
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, helper

from qbench.support.errors import QbenchError

CAFFE2 = "org.pytorch._caffe2"
ATEN = "org.pytorch.aten"

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


class LegacyParams(NamedTuple):
    """A tensor's quantization parameters, where real = (q - zero_point) * scale."""

    scale: float
    zero_point: int


class LegacyNode:
    """A node with checked access to its attributes. Errors give only the cause; the caller adds the node."""

    def __init__(self, proto: onnx.NodeProto, name: str) -> None:
        self.proto = proto
        self.name = name
        self.warning = ""  # what the export may have lost here without a trace
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        self._read: set[str] = set()

    def __str__(self) -> str:
        # The exporter names no nodes, so the output is what finds this one in a viewer.
        output = f", output {self.proto.output[0]!r}" if self.proto.output else ""
        return f"{self.name!r} ({self.proto.op_type}{output})"

    def has(self, name: str) -> bool:
        return name in self._attributes

    def unread(self) -> list[str]:
        """List the attributes that no accessor has read."""
        return sorted(self._attributes.keys() - self._read)

    def _get(self, name: str, kind: AttributeProto.AttributeType, default: Any = None) -> Any:
        self._read.add(name)
        if name not in self._attributes:
            if default is None:
                raise QbenchError(f"its attribute {name!r} is missing")
            return default
        attribute = self._attributes[name]
        if attribute.type != kind:
            found, wanted = map(AttributeProto.AttributeType.Name, (attribute.type, kind))
            raise QbenchError(f"its attribute {name!r} is of type {found}, not {wanted}")
        return helper.get_attribute_value(attribute)

    def text(self, name: str, default: bytes | None = None) -> bytes:
        return bytes(self._get(name, AttributeProto.STRING, default))

    def integer(self, name: str, low: int = _LOWEST, high: int = _HIGHEST, default: int | None = None) -> int:
        value = int(self._get(name, AttributeProto.INT, default))
        if not low <= value <= high:
            limit = f"at least {low}" if value < low else f"at most {high}"
            raise QbenchError(f"its attribute {name!r} is {value}, but must be {limit}")
        return value

    def integers(
        self, name: str, count: int | None = None, low: int = _LOWEST, default: list[int] | None = None
    ) -> list[int]:
        """Read and check an attribute of integers. An empty one stands for the default, if there is one."""
        values = list(self._get(name, AttributeProto.INTS, default) or default or [])
        if count is not None and len(values) != count:
            raise QbenchError(f"its attribute {name!r} is {values}, but must have {count} values")
        if any(value < low for value in values):
            raise QbenchError(f"its attribute {name!r} is {values}, but each value must be at least {low}")
        return values

    def qparams(self, highest_zero_point: int = 255) -> LegacyParams:
        """Read and check the quantization parameters of the node's output."""
        scale = float(self._get("Y_scale", AttributeProto.FLOAT))
        if not 0 < scale < math.inf:
            raise QbenchError(f"its attribute 'Y_scale' is {scale}, but must be positive and finite")
        return LegacyParams(scale, self.integer("Y_zero_point", 0, highest_zero_point))
