"""Converting float16 and float64 computation to float32, the one type that is quantized."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import Constant, Graph, Node, RawAttribute, TensorType, expand

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def widen_half(graph: Graph) -> Graph:
    """Convert a float16 model to compute in float32, as ONNX Runtime does on a CPU. Its interface is kept."""
    if not any(value.array.dtype == np.float16 and value.array.ndim > 1 for value in graph.constants.values()):
        return graph
    # No Cast converts a sequence, and a reinterpreted float has to keep its width.
    if any(kind.other for kind in graph.types.values()) or any(n.op == "BitCast" for n in graph.by_name.values()):
        return graph
    builder = GraphBuilder(graph)
    halves = {name: kind for name, kind in graph.types.items() if kind.dtype == np.float16}
    wide = {name: builder.fresh(f"{name}/float") for name in (*graph.inputs, *graph.outputs) if name in halves}
    for name, value in graph.constants.items():
        if value.array.dtype == np.float16:
            builder.constants[wide.get(name, name)] = Constant(value.array.astype(np.float32))
    for name, kind in halves.items():
        builder.types[wide.get(name, name)] = TensorType(np.dtype(np.float32), kind.shape)

    def rewrite(node: Node) -> list[Node]:
        for key, value in node.attributes:
            if key in _TYPE_ATTRIBUTES and value == onnx.TensorProto.FLOAT16:
                node = node.with_attributes(**{key: onnx.TensorProto.FLOAT})
            elif key == "value" and isinstance(value, RawAttribute):
                node = node.with_attributes(value=_widen_attribute(value))
        inputs, outputs = (tuple(wide.get(n, n) for n in names) for names in (node.inputs, node.outputs))
        return [node._replace(inputs=inputs, outputs=outputs)]

    for name in filter(wide.__contains__, graph.inputs):
        builder.add("Cast", [name], wide[name], to=onnx.TensorProto.FLOAT)
    nodes = [*builder.take(), *expand(graph.nodes, rewrite)]
    for name in wide:
        if name in graph.producers:
            builder.add("Cast", [wide[name]], name, to=onnx.TensorProto.FLOAT16)
    return builder.finish([*nodes, *builder.take()])


def _widen_attribute(attribute: RawAttribute) -> RawAttribute:
    proto = onnx.AttributeProto.FromString(attribute.proto)
    if proto.t.data_type == onnx.TensorProto.FLOAT16:
        proto.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(proto.t).astype(np.float32)))
    return RawAttribute(proto.SerializeToString())


def cast_around_layer(node: Node, builder: GraphBuilder) -> None:
    """Convert one float16 or float64 layer to float32, with a Cast before and after it."""
    graph = builder.graph
    weights = [graph.constants[name].array for name in node.inputs[:2] if name in graph.constants]
    if not weights or weights[0].dtype not in (np.float16, np.float64):
        return

    def as_float32(name: str) -> str:
        if (array := graph.constant(name)) is not None:
            return builder.constant(f"{name}/float", array.astype(np.float32))
        return name and builder.make("Cast", [name], f"{name}/float", to=onnx.TensorProto.FLOAT)

    result = builder.fresh(f"{node.outputs[0]}/float")
    builder.append(node._replace(inputs=tuple(map(as_float32, node.inputs)), outputs=(result,)))
    builder.add("Cast", [result], node.outputs[0], to=helper.np_dtype_to_tensor_dtype(weights[0].dtype))
