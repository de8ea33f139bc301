"""Making inner tensors outputs of a graph, those inside control flow too."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import Body, Graph, Node, TensorType

_SIZED_BY_VALUES = frozenset({"NonZero", "Compress", "Unique", "NonMaxSuppression", "Range"})


class InnerOutputExposer:
    """Writes the nodes that bring tensors out of control flow."""

    def __init__(self, graph: Graph, tensors: Collection[str]) -> None:
        self._builder, self._wanted = GraphBuilder(graph), tensors

    def captured(self) -> tuple[Graph, dict[str, str]]:
        """Return the graph with only the wanted tensors as outputs, and the output that holds each."""
        nodes, carriers = self._expose(self._builder.graph.nodes, (), flatten=False)
        return self._builder.finish(nodes, outputs=tuple(carriers.values())), carriers

    def _expose(
        self, nodes: tuple[Node, ...], inputs: tuple[str, ...], flatten: bool
    ) -> tuple[tuple[Node, ...], dict[str, str]]:
        """Return a scope's nodes, and for each wanted tensor within it, the name that holds its values."""
        builder, result = self._builder, []
        carriers: dict[str, str] = {}
        for node in nodes:
            expose = self._exposer(node)
            exposed, inner = expose(node) if expose else (node, {})
            carriers |= inner
            result += [exposed, *builder.take()]
        for name in (*inputs, *(name for node in nodes for name in node.outputs)):
            if name in self._wanted and flatten:
                carriers[name] = self._flattened(name, name)
            elif name in self._wanted:
                carriers[name] = name
        return (*result, *builder.take()), carriers

    def _exposer(self, node: Node) -> Callable[[Node], tuple[Node, dict[str, str]]] | None:
        # The outputs of a Scan must have one size in every step.
        if node.op == "Scan" and any(n.bodies or n.op in _SIZED_BY_VALUES for n in node.bodies[0].nodes):
            return None
        exposers = {
            "If": self._expose_if,
            "Loop": self._expose_loop,
            "Scan": self._expose_map,
            "SequenceMap": self._expose_map,
        }
        return exposers.get(node.op)

    def _flattened(self, tensor: str, source: str) -> str:
        flat = self._builder.constant("flat", np.array([-1], np.int64))
        return self._builder.add("Reshape", [source, flat], self._carrier(tensor))

    def _carrier(self, tensor: str) -> str:
        name = self._builder.fresh(f"{tensor}/captured")
        self._builder.types[name] = TensorType(self._dtype(tensor), (None,))
        return name

    def _dtype(self, tensor: str) -> np.dtype[Any]:
        return self._builder.graph.type_of(tensor).dtype or np.dtype(np.float32)

    def _empty(self, tensor: str) -> str:
        return self._builder.constant("nothing", np.zeros(0, self._dtype(tensor)))

    def _expose_if(self, node: Node) -> tuple[Node, dict[str, str]]:
        exposed = [self._expose(body.nodes, body.inputs, flatten=True) for body in node.bodies]
        carriers = {name: self._carrier(name) for _, inner in exposed for name in inner}
        bodies = []
        for body, (nodes, inner) in zip(node.bodies, exposed, strict=True):
            extra = [
                inner.get(name) or self._builder.add("Identity", [self._empty(name)], self._carrier(name))
                for name in carriers
            ]
            bodies.append(body._replace(nodes=(*nodes, *self._builder.take()), outputs=(*body.outputs, *extra)))
        return node._replace(bodies=tuple(bodies), outputs=(*node.outputs, *carriers.values())), carriers

    def _expose_loop(self, node: Node) -> tuple[Node, dict[str, str]]:
        """Add a loop-carried value for each tensor, which grows by one iteration's values at a time."""
        (body,) = node.bodies
        nodes, inner = self._expose(body.nodes, body.inputs, flatten=True)
        before, after, carriers = ({name: self._carrier(name) for name in inner} for _ in range(3))
        for name in inner:
            self._builder.add("Concat", [before[name], inner[name]], after[name], axis=0)
        carried = len(node.inputs) - 2
        body = Body(
            body.attribute,
            (*nodes, *self._builder.take()),
            (*body.inputs, *before.values()),
            (*body.outputs[: carried + 1], *after.values(), *body.outputs[carried + 1 :]),
        )
        inputs = (*node.inputs, *map(self._empty, inner))
        outputs = (*node.outputs[:carried], *carriers.values(), *node.outputs[carried:])
        return node._replace(inputs=inputs, outputs=outputs, bodies=(body,)), carriers

    def _expose_map(self, node: Node) -> tuple[Node, dict[str, str]]:
        """Add an output for each tensor, which a Scan stacks and a SequenceMap lists, and join its parts."""
        builder, (body,) = self._builder, node.bodies
        nodes, inner = self._expose(body.nodes, body.inputs, flatten=True)
        parts = {name: builder.fresh(f"{name}/parts") for name in inner}
        carriers = {}
        for name, part in parts.items():
            if node.op == "Scan":
                carriers[name] = self._flattened(name, part)
            else:
                never_empty = builder.make("SequenceInsert", [part, self._empty(name)], part)
                carriers[name] = builder.add("ConcatFromSequence", [never_empty], self._carrier(name), axis=0)
        for key in ("scan_output_axes", "scan_output_directions"):
            if isinstance(values := node.attribute(key), tuple):
                node = node.with_attributes(**{key: values + (0,) * len(parts)})
        body = body._replace(nodes=nodes, outputs=(*body.outputs, *inner.values()))
        return node._replace(outputs=(*node.outputs, *parts.values()), bodies=(body,)), carriers
