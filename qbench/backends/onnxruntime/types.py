"""The types of tensors that ONNX cannot infer, such as those after ONNX Runtime's own operators."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

import onnx

from qbench.backends.onnxruntime.session import OrtSession, SessionConfig
from qbench.graph.graph import Graph, Node, TensorType, walk
from qbench.support.errors import QbenchError


def complete_types(graph: Graph, config: SessionConfig) -> Graph:
    """Add the tensor types that the graph lacks, as ONNX Runtime reports them."""
    if _untyped(graph, graph.nodes):
        graph = replace(graph, types={**_reported_types(graph, config), **graph.types})
    if _untyped(graph, (inner for node in graph.nodes for body in node.bodies for inner in walk(body.nodes))):
        # Side by side, branches that exclude each other may not load. Their nodes then stay in float.
        with contextlib.suppress(QbenchError):
            graph = replace(graph, types={**_reported_types(_unnested(graph), config), **graph.types})
    return graph


def _untyped(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    return [name for node in nodes for name in node.outputs if name and name not in graph.types]


def _unnested(graph: Graph) -> Graph:
    """Move the nodes of all bodies to the top, since only a graph's outputs have their types reported."""
    nodes = tuple(node for node in graph.by_name.values() if not node.bodies)
    written = {name for node in nodes for name in node.outputs} | graph.constants.keys()
    inputs = tuple(dict.fromkeys(name for node in nodes for name in node.reads() if name not in written))
    return replace(graph, nodes=nodes, inputs=inputs, outputs=())


def _reported_types(graph: Graph, config: SessionConfig) -> dict[str, TensorType]:
    outputs = tuple(dict.fromkeys([*graph.outputs, *_untyped(graph, graph.nodes)]))
    types = {}
    for name, (kind, shape) in OrtSession(replace(graph, outputs=outputs), config).output_types().items():
        if kind.startswith("tensor("):
            code = onnx.TensorProto.DataType.Value(kind[len("tensor(") : -1].upper())
            types[name] = TensorType(onnx.helper.tensor_dtype_to_np_dtype(code), tuple(shape) or None)
    return types
