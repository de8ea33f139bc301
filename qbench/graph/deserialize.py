"""Converting an onnx-ir model to a `Graph`, with unique names and every constant in the outermost scope."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from qbench.graph.graph import Body, Constant, Dim, Graph, Node, RawAttribute, TensorType
from qbench.graph.names import Names
from qbench.graph.weights import MIN_LARGE_VALUES
from qbench.support.errors import QbenchError

# Protobuf reads 100 levels of messages, in ONNX Runtime too. Each body takes three, and a tensor's shape takes six.
MAX_NESTING = 31
_HIDDEN_TYPE = "qbench.type"


def nested_too_deeply() -> QbenchError:
    """Return the error for a model with more than `MAX_NESTING` levels of subgraphs."""
    return QbenchError(f"its control flow is nested deeper than the limit of {MAX_NESTING} levels, which protobuf sets")


def walk_protos(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and every body within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk_protos(attribute.g)


def _holds_map(proto: onnx.TypeProto) -> bool:
    kind = proto.WhichOneof("value")
    is_container = kind in ("sequence_type", "optional_type")
    return _holds_map(getattr(proto, kind).elem_type) if is_container else kind == "map_type"


def _typed_values(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    return (info for graph in walk_protos(model.graph) for info in (*graph.input, *graph.output, *graph.value_info))


def to_ir(proto: onnx.ModelProto) -> ir.Model:
    """Convert a model to onnx-ir. Version 1.2 refuses map types, such as ZipMap's, so those move to metadata."""
    if any(_holds_map(info.type) for info in _typed_values(proto)):
        proto = copy.deepcopy(proto)
        for info in _typed_values(proto):
            if _holds_map(info.type):
                info.metadata_props.add(key=_HIDDEN_TYPE, value=info.type.SerializeToString().hex())
                info.ClearField("type")
    return ir.from_proto(proto)


def tensor_type(proto: onnx.TypeProto) -> TensorType:
    """Convert a TypeProto to a `TensorType`."""
    if not proto.tensor_type.elem_type:
        return TensorType(None, other=b"" if proto.HasField("tensor_type") else proto.SerializeToString())
    dtype = helper.tensor_dtype_to_np_dtype(proto.tensor_type.elem_type)
    if not proto.tensor_type.HasField("shape"):
        return TensorType(dtype)
    return TensorType(dtype, tuple(_dim(dim) for dim in proto.tensor_type.shape.dim))


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    # Some exporters write -1 for a free size.
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None


def _attribute_value(proto: onnx.AttributeProto) -> Any:
    """Convert an attribute that is not a graph to a hashable value."""
    if proto.type in (proto.INT, proto.FLOAT, proto.STRING):
        return helper.get_attribute_value(proto)
    values = tuple(proto.ints or proto.floats or proto.strings)
    return values or RawAttribute(proto.SerializeToString())


def flat_node(proto: onnx.NodeProto) -> Node:
    """Convert a NodeProto of the standard domain that has no subgraphs, keeping its names."""
    attributes = tuple((item.name, _attribute_value(item)) for item in proto.attribute)
    return Node(proto.name, proto.op_type, tuple(proto.input), tuple(proto.output), attributes)


class _GraphReader:
    """Converts onnx-ir nodes, making names unique and collecting constants and types as it goes."""

    def __init__(self, graph: ir.Graph) -> None:
        nodes = list(graph.all_nodes())
        self._node_names = Names(node.name for node in nodes)
        self._tensor_names = Names(v.name for node in nodes for v in (*node.inputs, *node.outputs) if v)
        self._named: dict[ir.Value, str] = {}
        self._read: dict[int, Constant] = {}
        self.constants: dict[str, Constant] = {}
        self.types: dict[str, TensorType] = {}

    def tensor(self, value: ir.Value | None) -> str:
        """Return a value's unique name, or "" for an omitted one. An initializer is stored on first sight."""
        if value is None or not (value.name or value.uses() or value.is_graph_output()):
            return ""
        if value not in self._named:
            name = self._named[value] = self._tensor_names.claim(value.name, "tensor")
            if value.is_initializer() and value.const_value is not None:
                self.constants[name] = self._constant(value.const_value)
            elif value.producer() is None and not value.is_graph_input():
                raise QbenchError(f"nothing in it produces the tensor {value.name!r}")
        return self._named[value]

    def _constant(self, tensor: ir.TensorProtocol) -> Constant:
        """Read a tensor once, so that all the calls of a function that holds a weight share it."""
        if id(tensor) not in self._read:
            self._read[id(tensor)] = Constant(_array(tensor))
        return self._read[id(tensor)]

    def interface(self, values: Iterable[ir.Value]) -> tuple[str, ...]:
        """Return the names of a graph's inputs or outputs, and record their types.

        No other types are kept, since files often carry stale shapes for their inner tensors.
        """
        values = list(values)
        for value in values:
            hidden = bytes.fromhex(value.metadata_props.get(_HIDDEN_TYPE, ""))
            proto = onnx.TypeProto.FromString(hidden) if hidden else ir.serde.serialize_value(value).type
            self.types[self.tensor(value)] = tensor_type(proto)
        return tuple(self.tensor(value) for value in values)

    def node(self, node: ir.Node, depth: int = 0) -> Node:
        if depth > MAX_NESTING:
            raise nested_too_deeply()
        if type(node.op_type) is not str:  # protobuf gives bytes for text that is not UTF-8
            raise QbenchError(f"the operator name {node.op_type!r} is not text")
        name = self._node_names.claim(node.name, node.op_type)
        if depth and (weight := _large_value(node)) is not None:
            # onnx-ir makes an initializer of each Constant node, but for those that a body returns.
            stored, result = self._tensor_names.claim(None, f"{name}_value"), self.tensor(node.outputs[0])
            self.constants[stored] = self._constant(weight)
            return Node(name, "Identity", (stored,), (result,), origin=name)
        attributes, bodies = [], []
        for key, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                bodies.append(self._body(key, attribute.as_graph(), depth + 1))
            else:
                attributes.append((key, _attribute_value(ir.serde.serialize_attribute(attribute))))
        inputs, outputs = (tuple(map(self.tensor, values)) for values in (node.inputs, node.outputs))
        return Node(name, node.op_type, inputs, outputs, tuple(attributes), node.domain, tuple(bodies), name)

    def _body(self, attribute: str, graph: ir.Graph, depth: int) -> Body:
        inputs, outputs = self.interface(graph.inputs), list(self.interface(graph.outputs))
        nodes = [self.node(inner, depth) for inner in graph]
        local = {*inputs, *(name for node in nodes for name in node.outputs)}
        for index, name in enumerate(outputs):
            # A body cannot return a tensor of an outer scope, which is where its own constants have moved to.
            if name not in local:
                outputs[index] = self._tensor_names.claim(name, "tensor")
                copier = self._node_names.claim(None, "Identity")
                self.types[outputs[index]] = self.types[name]
                nodes.append(Node(copier, "Identity", (name,), (outputs[index],), origin=copier))
        return Body(attribute, tuple(nodes), inputs, tuple(outputs))


def _large_value(node: ir.Node) -> ir.TensorProtocol | None:
    """Return the tensor of a Constant node, if it is large enough to be a weight."""
    value = node.attributes.get_tensor("value") if node.op_type == "Constant" else None
    return value if value is not None and value.size >= MIN_LARGE_VALUES else None


def _array(tensor: ir.TensorProtocol) -> np.ndarray[Any, Any]:
    if tensor.dtype == ir.DataType.STRING:
        return onnx.numpy_helper.to_array(ir.serde.serialize_tensor(tensor))
    return tensor.numpy()


def read_graph(model: ir.Model) -> Graph:
    """Convert an onnx-ir model whose functions are inlined to a `Graph`."""
    reader = _GraphReader(model.graph)
    inputs = reader.interface(value for value in model.graph.inputs if not value.is_initializer())
    outputs = reader.interface(model.graph.outputs)
    nodes = tuple(reader.node(node) for node in model.graph)
    header = onnx.ModelProto(
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        graph=onnx.GraphProto(name=model.graph.name, doc_string=model.graph.doc_string),
    )
    opsets = {"" if domain == "ai.onnx" else domain: v for domain, v in model.opset_imports.items()}
    metadata = dict(model.metadata_props)
    return Graph(
        nodes, inputs, outputs, reader.constants, reader.types, opsets, metadata, header=header.SerializeToString()
    ).pruned()
