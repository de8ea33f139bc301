"""Reading a graph's inner tensors."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from qbench.model.editor import Editor
from qbench.model.graph import Body, Graph, Node, TensorType, walk
from qbench.runtime.runner import Runner, Runtime
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_SIZED_BY_VALUES = frozenset({"NonZero", "Compress", "Unique", "NonMaxSuppression", "Range"})


class Taps:
    """Runs a graph as far as the given tensors, and returns them.

    A tensor inside control flow comes back flattened: the values of all iterations in a row, or none if
    its branch was not taken.
    """

    def __init__(self, graph: Graph, tensors: Collection[str], runtime: Runtime) -> None:
        self._editor = Editor(graph)
        self._wanted = set(tensors)
        nodes, self._carriers = self._lift(graph.nodes, graph.inputs, flatten=False)
        outputs = tuple(name for name in self._carriers.values() if name not in graph.inputs)
        self._runner = Runner(self._editor.finish(nodes, outputs=outputs), runtime, is_tapped=True) if outputs else None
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
            lift = self._lifter(node)
            lifted, inner = lift(node) if lift else (node, {})
            carriers |= inner
            result += [lifted, *editor.take()]
        for name in (*inputs, *(name for node in nodes for name in node.outputs)):
            if name in self._wanted and flatten:
                carriers[name] = self._flattened(name, name)
            elif name in self._wanted:
                carriers[name] = name
        return (*result, *editor.take()), carriers

    def _lifter(self, node: Node) -> Callable[[Node], tuple[Node, dict[str, str]]] | None:
        # The outputs of a Scan must have one size in every step.
        if node.op == "Scan" and any(n.bodies or n.op in _SIZED_BY_VALUES for n in node.bodies[0].nodes):
            return None
        lifters = {"If": self._lift_if, "Loop": self._lift_loop, "Scan": self._lift_map, "SequenceMap": self._lift_map}
        return lifters.get(node.op)

    def _flattened(self, tensor: str, source: str) -> str:
        flat = self._editor.constant("flat", np.array([-1], np.int64))
        return self._editor.add("Reshape", [source, flat], self._carrier(tensor))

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

    def _lift_map(self, node: Node) -> tuple[Node, dict[str, str]]:
        """Add an output for each tensor, which a Scan stacks and a SequenceMap lists, and join its parts."""
        editor, (body,) = self._editor, node.bodies
        nodes, inner = self._lift(body.nodes, body.inputs, flatten=True)
        parts = {name: editor.fresh(f"{name}/parts") for name in inner}
        carriers = {}
        for name, part in parts.items():
            if node.op == "Scan":
                carriers[name] = self._flattened(name, part)
            else:
                never_empty = editor.make("SequenceInsert", [part, self._nothing(name)], part)
                carriers[name] = editor.add("ConcatFromSequence", [never_empty], self._carrier(name), axis=0)
        for key in ("scan_output_axes", "scan_output_directions"):
            if isinstance(values := node.attribute(key), tuple):
                node = node.with_attributes(**{key: values + (0,) * len(parts)})
        body = body._replace(nodes=nodes, outputs=(*body.outputs, *inner.values()))
        return node._replace(outputs=(*node.outputs, *parts.values()), bodies=(body,)), carriers


def complete_types(graph: Graph, runtime: Runtime) -> Graph:
    """Ask ONNX Runtime for the types that ONNX cannot infer, such as those after its own operators."""
    if _untyped(graph, graph.nodes):
        graph = replace(graph, types={**_reported_types(graph, runtime), **graph.types})
    if _untyped(graph, (inner for node in graph.nodes for body in node.bodies for inner in walk(body.nodes))):
        # Side by side, branches that exclude each other may not load. Their nodes then stay in float.
        with contextlib.suppress(QbenchError):
            graph = replace(graph, types={**_reported_types(_unnested(graph), runtime), **graph.types})
    return graph


def _untyped(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    return [name for node in nodes for name in node.outputs if name and name not in graph.types]


def _unnested(graph: Graph) -> Graph:
    """The nodes of all scopes in one, since only a graph's outputs have their types reported. It is never run."""
    nodes = tuple(node for node in graph.by_name.values() if not node.bodies)
    written = {name for node in nodes for name in node.outputs} | graph.constants.keys()
    inputs = tuple(dict.fromkeys(name for node in nodes for name in node.reads() if name not in written))
    return replace(graph, nodes=nodes, inputs=inputs, outputs=())


def _reported_types(graph: Graph, runtime: Runtime) -> dict[str, TensorType]:
    outputs = tuple(dict.fromkeys([*graph.outputs, *_untyped(graph, graph.nodes)]))
    types = {}
    for name, (kind, shape) in Runner(replace(graph, outputs=outputs), runtime).output_types().items():
        if kind.startswith("tensor("):
            code = onnx.TensorProto.DataType.Value(kind[len("tensor(") : -1].upper())
            types[name] = TensorType(onnx.helper.tensor_dtype_to_np_dtype(code), tuple(shape) or None)
    return types
