"""Removing nodes that do nothing, and taking apart the layers that an optimizer fused."""

import itertools
from dataclasses import replace

import numpy as np
from onnx import helper

from qbench.graph.builder import GraphBuilder, replace_nodes
from qbench.graph.graph import MICROSOFT, Graph, Node, expand

_PLAIN_ACTIVATIONS = (b"", b"Relu", b"Tanh", b"Sigmoid")


def _is_copy(node: Node, graph: Graph) -> bool:
    if node.domain or node.op not in ("Identity", "Cast", "Dropout") or not graph.results.isdisjoint(node.outputs):
        return False
    if node.op == "Cast":
        dtype = graph.type_of(node.inputs[0]).dtype
        return dtype is not None and helper.np_dtype_to_tensor_dtype(dtype) == node.attribute("to")
    is_training = graph.constant(node.input(2)) if node.input(2) else np.False_
    is_mask_read = any(name and graph.readers(name) for name in node.outputs[1:])
    return is_training is not None and not is_training.any() and not is_mask_read


def drop_copies(graph: Graph) -> Graph:
    """Remove each Identity, inactive Dropout and Cast to the same type, since they get in the way of fusion."""
    sources: dict[str, str] = {}

    def rewrite(node: Node) -> list[Node]:
        inputs = tuple(sources.get(name, name) for name in node.inputs)
        if _is_copy(node, graph):
            sources[node.outputs[0]] = inputs[0]
            return []
        return [node._replace(inputs=inputs)]

    nodes = expand(graph.nodes, rewrite)
    return replace(graph, nodes=nodes).pruned() if sources else graph


def unfuse(graph: Graph) -> Graph:
    """Write ONNX Runtime's fused float layers, which have no integer kernels, in standard operators."""
    rules = {"FusedConv": _unfuse_layer, "FusedGemm": _unfuse_layer, "FusedMatMul": _unfuse_matmul}
    return replace_nodes(graph, rules, MICROSOFT) if MICROSOFT in graph.opsets else graph


def _unfuse_layer(node: Node, builder: GraphBuilder) -> None:
    """Split a FusedConv or FusedGemm into the layer, any residual Add, and its activation."""
    activation = node.attribute("activation", b"")
    # A FusedConv lists its activation's parameters, and a FusedGemm names them.
    named = (node.attribute(f"activation_{name}") for name in ("alpha", "beta"))
    parameters = node.attribute("activation_params", tuple(itertools.takewhile(lambda p: p is not None, named)))
    steps: list[tuple[str, list[str], dict[str, float]]] = [("Add", [node.input(3)], {})] if node.input(3) else []
    if activation == b"Clip" and builder.opsets[""] >= 11:
        dtype = builder.graph.type_of(node.inputs[1]).dtype or np.float32  # unknown for a computed kernel
        steps.append(("Clip", [builder.constant(f"{node.name}/bound", np.array(p, dtype)) for p in parameters], {}))
    elif activation in (b"LeakyRelu", b"HardSigmoid") and parameters:
        steps.append((activation.decode(), [], dict(zip(("alpha", "beta"), parameters, strict=False))))
    elif activation not in _PLAIN_ACTIVATIONS:
        return
    elif activation:
        steps.append((activation.decode(), [], {}))
    tensors = [*(builder.fresh(f"{node.outputs[0]}/unfused") for _ in steps), node.outputs[0]]
    attributes = tuple(item for item in node.attributes if not item[0].startswith("activation"))
    builder.append(Node(node.name, node.op.removeprefix("Fused"), node.inputs[:3], (tensors[0],), attributes))
    for (op, operands, options), before, after in zip(steps, tensors, tensors[1:], strict=False):
        builder.add(op, [before, *operands], after, "", **options)


def _unfuse_matmul(node: Node, builder: GraphBuilder) -> None:
    """Replace a FusedMatMul with a MatMul, folding alpha and transB into its constant weight."""
    matrix = builder.graph.constant(node.inputs[1])
    if matrix is None or matrix.ndim != 2 or any(map(node.attribute, ("transA", "transBatchA", "transBatchB"))):
        return
    matrix = (matrix.T if node.attribute("transB") else matrix) * matrix.dtype.type(node.attribute("alpha", 1))
    builder.append(Node(node.name, "MatMul", (node.inputs[0], builder.constant(node.inputs[1], matrix)), node.outputs))
