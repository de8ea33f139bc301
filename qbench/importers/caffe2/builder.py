"""Writing a standard ONNX graph one node at a time, with the type of each tensor known as it is made."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from qbench.graph.names import Names
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

Shape = tuple[int | None, ...]  # None for a size that is not known ahead of time

# Reshape-14 means the same as Reshape-13, but only its inference follows a shape that the graph computes.
INFERENCE_OPSET = 14


class ShapeError(QbenchError):
    """Raised for tensor shapes that do not fit together, the usual sign that the exporter lost an argument."""


def shape_of(kind: onnx.TypeProto) -> Shape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


class Builder:
    """Builds a standard ONNX graph, starting from another graph's inputs and initializers but none of its nodes."""

    def __init__(self, source: onnx.GraphProto, opset: int) -> None:
        self.opset = opset
        self.scope = ""  # the name of the node that is being converted, which prefixes all new names
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.types = {value.name: value.type for value in source.input}
        # An initializer that is also listed as an input may be declared wrongly there, so it comes last.
        for tensor in source.initializer:
            self.store(tensor)
        produced = (name for node in source.node for name in node.output)
        self._tensor_names = Names([*self.types, *produced])
        self._node_names = Names()
        self._stored: dict[tuple[str, bytes], str] = {}

    def fresh(self, role: str) -> str:
        """Reserve and return an unused tensor name, made from the current scope and the tensor's role."""
        return self._tensor_names.fresh(f"{self.scope}/{role}")

    def shape(self, name: str) -> Shape | None:
        return shape_of(self.types[name])

    def is_float(self, name: str) -> bool:
        return bool(self.types[name].tensor_type.elem_type == onnx.TensorProto.FLOAT)

    def array(self, name: str) -> Array | None:
        """Return the value of a constant, or None for any other tensor."""
        return numpy_helper.to_array(self.initializers[name]) if name in self.initializers else None

    def store(self, tensor: onnx.TensorProto) -> None:
        self.initializers[tensor.name] = tensor
        self.types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def constant(self, role: str, value: ArrayLike) -> str:
        """Store a constant, once for each role and content, and return its name."""
        tensor = numpy_helper.from_array(np.asarray(value))
        key = role, tensor.SerializeToString()
        if key not in self._stored:
            tensor.name = self._stored[key] = self.fresh(role)
            self.store(tensor)
        return self._stored[key]

    def integers(self, role: str, values: Sequence[int | None]) -> str:
        """Store an int64 constant, and return its name."""
        return self.constant(role, np.array(values, np.int64))

    def make(self, op: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> str:
        """Append a node with one output, and return that output's name."""
        output = output or self.fresh(f"{op}_output")
        self.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def append(self, node: onnx.NodeProto) -> None:
        """Name a node, check it against its schema and infer its outputs' types."""
        node.name = self._node_names.fresh(node.name or f"{self.scope}/{node.op_type}")
        types = {name: self.types[name] for name in node.input if name}
        data = {name: self.initializers[name] for name in types if name in self.initializers}
        is_reshape = node.op_type == "Reshape"
        schema = onnx.defs.get_schema(node.op_type, INFERENCE_OPSET if is_reshape else self.opset)
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        except onnx.checker.ValidationError as error:
            raise QbenchError(f"it is not a valid {node.op_type} ({str(error).strip()})") from error
        except onnx.shape_inference.InferenceError as error:
            raise ShapeError(f"its inputs do not fit it ({str(error).strip()})") from error
        self.types |= {name: inferred.get(name, onnx.TypeProto()) for name in node.output if name}
        if is_reshape:
            self._require_same_size(node.input[0], node.output[0])
        self.nodes.append(node)

    def _require_same_size(self, before: str, after: str) -> None:
        old, new = self.shape(before), self.shape(after)
        if old is None or new is None or None in old + new:
            return
        if math.prod(size or 0 for size in old) != math.prod(size or 0 for size in new):
            raise ShapeError(f"the shapes {list(old)} and {list(new)} do not fit the same values")

    def spliced_shape(self, name: str, start: int, stop: int | None, sizes: Sequence[int]) -> str:
        """Add a tensor that holds the shape of `name`, with `sizes` in place of its axes `start:stop`."""
        if (shape := self.shape(name)) is not None:
            spliced = [*shape[:start], *sizes, *(() if stop is None else shape[stop:])]
            if None not in spliced:
                return self.integers("shape", spliced)
        whole = self.make("Shape", [name])

        def part(first: int, end: int) -> str:
            return self.make("Slice", [whole, self.integers("starts", [first]), self.integers("ends", [end])])

        tail = [] if stop is None else [part(stop, np.iinfo(np.int64).max)]
        return self.make("Concat", [part(0, start), self.integers("sizes", sizes), *tail], axis=0)
