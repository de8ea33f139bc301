"""Raising a graph's opset one node at a time, so that names survive and each conversion is cached."""

from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from qbench.graph.builder import GraphBuilder
from qbench.graph.deserialize import flat_node
from qbench.graph.graph import Constant, Graph, Node, TensorType, expand
from qbench.graph.serialize import single_node_graph
from qbench.support.errors import QbenchError

# These kept their form from opset 11 on. The rewrite writes them for the new opset already.
_STABLE = frozenset(
    {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast", "Reshape", "Transpose"}
    | {"Conv", "Gemm", "MatMul", "Add", "Sub", "Mul", "Div", "Sum", "Max", "Gather", "Concat", "Shape"}
    | {"Slice", "Pad", "MatMulInteger", "ConvInteger"}
)
_FLOAT = TensorType(np.dtype(np.float32))


@lru_cache(maxsize=1024)
def _has_changed(op: str, old: int, new: int) -> bool:
    """Return whether an operator needs converting between two opsets."""
    if op == "Constant" or not onnx.defs.has(op, old) or (old >= 11 and op in _STABLE):
        return False
    return onnx.defs.get_schema(op, new).since_version > old


@lru_cache(maxsize=1 << 14)
def _convert(node: Node, types: tuple[TensorType, ...], old: int, new: int) -> tuple[list[Node], dict[str, Constant]]:
    """Run ONNX's version converter on one node, and return the nodes and constants that replace it."""
    if node.op == "Hardmax":  # it changed as Softmax did, which ONNX's converter misses before 1.24
        nodes, constants = _convert(node._replace(op="Softmax"), types, old, new)
        return [made._replace(op="Hardmax") if made.op == "Softmax" else made for made in nodes], constants
    wrapper = single_node_graph(node, dict(zip(node.inputs, types, strict=True)))
    try:
        model = helper.make_model(wrapper, opset_imports=[helper.make_opsetid("", old)])
        converted = version_converter.convert_version(model, new).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise QbenchError(
            f"Node {node.name!r} ({node.op}) cannot be converted from opset {old} to {new}: {error}. "
            f"Export the model again at opset {new} or later."
        ) from error
    constants = {tensor.name: Constant(numpy_helper.to_array(tensor)) for tensor in converted.initializer}
    nodes = []
    for proto in converted.node:
        if proto.op_type == "Constant" and proto.attribute[0].name == "value":
            constants[proto.output[0]] = Constant(numpy_helper.to_array(proto.attribute[0].t))
        elif node.op == "Upsample" and proto.op_type == "Resize":
            nodes.append(_as_upsampling(flat_node(proto)))
        else:
            nodes.append(flat_node(proto))
    return nodes, constants


def _as_upsampling(resize: Node) -> Node:
    """Give a Resize the sampling positions of Upsample, which ONNX's converter leaves out before 1.24."""
    resize = resize.with_attributes(coordinate_transformation_mode=b"asymmetric")
    return (
        resize.with_attributes(nearest_mode=b"floor") if resize.attribute("mode", b"nearest") == b"nearest" else resize
    )


def _resize_of_opset_10(node: Node, builder: GraphBuilder) -> list[Node]:
    """Convert a Resize from opset 10, which ONNX's converter gets wrong.

    In that opset, nearest mode rounds up on an axis that shrinks, and down on one that grows.
    """
    data, scales = node.inputs
    no_region = builder.constant("no_region", np.zeros(0, np.float32))
    node = node.with_attributes(coordinate_transformation_mode=b"asymmetric")
    known = builder.graph.constant(scales)
    if node.attribute("mode", b"nearest") == b"nearest":
        if known is None or known.min() < 1:
            one = builder.constant("one", np.float32(1))
            shrinking, scales = (builder.make(op, [scales, one], f"{node.name}/scales") for op in ("Min", "Max"))
            options: dict[str, Any] = dict(node.attributes, nearest_mode=b"ceil")
            data = builder.make("Resize", [data, no_region, shrinking], f"{node.name}/shrunk", **options)
        node = node.with_attributes(nearest_mode=b"floor")
    return [*builder.take(), node._replace(inputs=(data, no_region, scales))]


def raise_opset(graph: Graph, opset: int) -> Graph:
    """Convert a graph to `opset`, unless it is at that opset or a later one already."""
    old = graph.opsets.get("", opset)
    if old >= opset:
        return graph
    builder = GraphBuilder(graph)
    builder.opsets[""] = opset

    def rewrite(node: Node) -> list[Node]:
        if node.op == "Scan" and old < 9:
            raise QbenchError(f"Node {node.name!r} is a Scan of opset 8, which has no later form. Export at opset 11.")
        if node.op == "Resize" and not node.domain and old == 10:
            return _resize_of_opset_10(node, builder)
        if node.domain or node.bodies or not _has_changed(node.op, old, opset):
            return [node]
        # A rewritten node reads dequantized copies, whose types are not listed.
        types = tuple(graph.type_of(name) for name in node.inputs)
        types = tuple(_FLOAT if kind.is_unknown else kind for kind in types)
        nodes, constants = _convert(node, types, old, opset)
        names = {name: name for name in ("", *node.inputs, *node.outputs)}
        names |= {name: builder.constant(f"{node.name}/argument", value) for name, value in constants.items()}
        result = []
        for new in nodes:
            names |= {name: builder.fresh(f"{node.name}/{new.op}") for name in new.outputs if name not in names}
            inputs, outputs = (tuple(names[name] for name in group) for group in (new.inputs, new.outputs))
            name = node.name if new.name == node.name else builder.fresh(f"{node.name}/{new.op}")
            result.append(new._replace(name=name, inputs=inputs, outputs=outputs, origin=node.origin))
        return result

    return builder.finish(expand(graph.nodes, rewrite))
