"""Reading a graph's inner tensors."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from qbench.model.editor import Editor
from qbench.model.graph import Body, Graph, Node, TensorType
from qbench.runtime.runner import Runner, Runtime
from qbench.support.cache import Array


class Taps:
    """Runs a graph as far as the given tensors, and returns them.

    A tensor inside an If or Loop comes back flattened: the values of all iterations in a row, or none if
    its branch was not taken.
    """

    def __init__(self, graph: Graph, tensors: Collection[str], runtime: Runtime) -> None:
        self._editor = Editor(graph)
        self._wanted = set(tensors)
        nodes, self._carriers = self._lift(graph.nodes, graph.inputs, flatten=False)
        outputs = tuple(name for name in self._carriers.values() if name not in graph.inputs)
        self._runner = Runner(self._editor.finish(nodes, outputs=outputs), runtime) if outputs else None
        del self._editor

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        values = {**feed, **(self._runner.run(feed) if self._runner else {})}
        return {name: values[carrier] for name, carrier in self._carriers.items()}

    def _lift(
        self, nodes: tuple[Node, ...], inputs: tuple[str, ...], flatten: bool
    ) -> tuple[tuple[Node, ...], dict[str, str]]:
        """Return a scope's nodes, and for each wanted tensor within it, the name that holds its values."""
        editor, result = self._editor, []
        carriers: dict[str, str] = {}
        for node in nodes:
            if node.op in ("If", "Loop"):
                node, inner = self._lift_if(node) if node.op == "If" else self._lift_loop(node)
                carriers |= inner
            result.append(node)
        for name in (*inputs, *(name for node in nodes for name in node.outputs)):
            if name in self._wanted and flatten:
                flat = editor.constant("flat", np.array([-1], np.int64))
                carriers[name] = editor.add("Reshape", [name, flat], self._carrier(name))
            elif name in self._wanted:
                carriers[name] = name
        return (*result, *editor.take()), carriers

    def _carrier(self, tensor: str) -> str:
        name = self._editor.fresh(f"{tensor}/tap")
        self._editor.types[name] = TensorType(self._dtype(tensor), (None,))
        return name

    def _dtype(self, tensor: str) -> np.dtype[Any]:
        return self._editor.graph.type_of(tensor).dtype or np.dtype(np.float32)

    def _nothing(self, tensor: str) -> str:
        return self._editor.constant("nothing", np.zeros(0, self._dtype(tensor)))

    def _lift_if(self, node: Node) -> tuple[Node, dict[str, str]]:
        lifted = [self._lift(body.nodes, body.inputs, flatten=True) for body in node.bodies]
        carriers = {name: self._carrier(name) for _, inner in lifted for name in inner}
        bodies = []
        for body, (nodes, inner) in zip(node.bodies, lifted, strict=True):
            extra = [
                inner.get(name) or self._editor.add("Identity", [self._nothing(name)], self._carrier(name))
                for name in carriers
            ]
            bodies.append(body._replace(nodes=(*nodes, *self._editor.take()), outputs=(*body.outputs, *extra)))
        return node._replace(bodies=tuple(bodies), outputs=(*node.outputs, *carriers.values())), carriers

    def _lift_loop(self, node: Node) -> tuple[Node, dict[str, str]]:
        """Add a loop-carried value for each tensor, which grows by one iteration's values at a time."""
        (body,) = node.bodies
        nodes, inner = self._lift(body.nodes, body.inputs, flatten=True)
        before, after, carriers = ({name: self._carrier(name) for name in inner} for _ in range(3))
        for name in inner:
            self._editor.add("Concat", [before[name], inner[name]], after[name], axis=0)
        carried = len(node.inputs) - 2
        body = Body(
            body.attribute,
            (*nodes, *self._editor.take()),
            (*body.inputs, *before.values()),
            (*body.outputs[: carried + 1], *after.values(), *body.outputs[carried + 1 :]),
        )
        inputs = (*node.inputs, *map(self._nothing, inner))
        outputs = (*node.outputs[:carried], *carriers.values(), *node.outputs[carried:])
        return node._replace(inputs=inputs, outputs=outputs, bodies=(body,)), carriers


def complete_types(graph: Graph, runtime: Runtime) -> Graph:
    """Ask ONNX Runtime for the types that ONNX cannot infer, such as those after its own operators."""
    unknown = [name for node in graph.nodes for name in node.outputs if name and name not in graph.types]
    if not unknown:
        return graph
    types = dict(graph.types)
    runner = Runner(replace(graph, outputs=(*graph.outputs, *unknown)), runtime)
    for name, (kind, shape) in runner.output_types().items():
        if name not in types and kind.startswith("tensor("):
            code = onnx.TensorProto.DataType.Value(kind[len("tensor(") : -1].upper())
            types[name] = TensorType(onnx.helper.tensor_dtype_to_np_dtype(code), tuple(shape) or None)
    return replace(graph, types=types)
