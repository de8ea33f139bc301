"""Names that can be traced through ONNX Runtime's optimizer."""

import re
from dataclasses import replace

from qbench.graph.graph import Graph, Node, expand

TAG = re.compile(r"@(\d+)@")


def tagged(graph: Graph) -> Graph:
    """Put each node's number in its name and its outputs' names, from which new names are derived."""
    tags = {name: f"@{number}@" for number, name in enumerate(graph.by_name)}
    names = {name: f"{tags[node.name]}{node.outputs.index(name)}" for name, node in graph.producers.items()}

    def renamed(tensors: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in tensors)

    def rewrite(node: Node) -> list[Node]:
        bodies = tuple(body._replace(outputs=renamed(body.outputs)) for body in node.bodies)
        inputs, outputs = renamed(node.inputs), renamed(node.outputs)
        return [node._replace(name=tags[node.name], inputs=inputs, outputs=outputs, bodies=bodies)]

    types = {names.get(name, name): kind for name, kind in graph.types.items()}
    return replace(graph, nodes=expand(graph.nodes, rewrite), outputs=renamed(graph.outputs), types=types)
