"""Building a changed copy of an immutable graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from qbench.graph.graph import Constant, Graph, Node, TensorType, expand, walk
from qbench.graph.names import Names


class GraphBuilder:
    """Collects new nodes, constants and types under names that clash with nothing in the graph.

    `table` makes each dict that it writes to.
    """

    def __init__(self, graph: Graph, table: Callable[..., dict[Any, Any]] = dict) -> None:
        self.graph = graph
        self.constants: dict[str, Constant] = table(graph.constants)
        self.types: dict[str, TensorType] = table(graph.types)
        self.opsets = dict(graph.opsets)
        self.origin = ""  # stamped on the nodes that `add` makes
        self._pending: list[Node] = []
        self._names = Names(graph.names, table)
        self._stored: dict[tuple[str, str], str] = table()

    def fresh(self, name: str) -> str:
        """Reserve and return an unused name based on `name`."""
        return self._names.fresh(name)

    def constant(self, name: str, value: Constant | ArrayLike) -> str:
        """Store a constant, once for each name and content, and return the name that it got."""
        constant = value if isinstance(value, Constant) else Constant(value)
        key = name, constant.key
        if key not in self._stored:
            self._stored[key] = self.fresh(name)
            self.constants[self._stored[key]] = constant
        return self._stored[key]

    def add(self, op: str, inputs: Sequence[str], output: str, domain: str = "", **attributes: Any) -> str:
        """Append a node with one output, named `output` exactly, and return that name."""
        given = tuple(item for item in attributes.items() if item[1] is not None)
        self._pending.append(
            Node(self.fresh(f"{output}/{op}"), op, tuple(inputs), (output,), given, domain, (), self.origin)
        )
        return output

    def make(self, op: str, inputs: Sequence[str], name: str, domain: str = "", **attributes: Any) -> str:
        """Append a node with one output, under an unused name based on `name`, and return that name."""
        return self.add(op, inputs, self.fresh(name), domain, **attributes)

    def append(self, node: Node) -> None:
        """Append a ready-made node, marking it with the current `origin` if there is one."""
        self._pending.append(node._replace(origin=self.origin) if self.origin else node)

    def take(self) -> list[Node]:
        """Return the nodes appended since the last call."""
        nodes, self._pending = self._pending, []
        return nodes

    def finish(self, nodes: Iterable[Node], **changes: Any) -> Graph:
        """Return a graph of these nodes and the builder's constants, pruned. `changes` set other fields."""
        nodes = tuple(nodes)
        opsets = {node.domain: 1 for node in walk(nodes)} | self.opsets
        fields: dict[str, Any] = {"nodes": nodes, "constants": {**self.constants}, "types": {**self.types}}
        return replace(self.graph, opsets=opsets, **fields | changes).pruned()


def replace_nodes(graph: Graph, rules: Mapping[str, Callable[[Node, GraphBuilder], None]], domain: str = "") -> Graph:
    """Replace each node of a domain with those that its operator's rule appends. It stays if the rule appends none."""
    builder = GraphBuilder(graph)

    def rewrite(node: Node) -> list[Node]:
        if node.domain == domain and node.op in rules:
            rules[node.op](node, builder)
        return builder.take() or [node]

    return builder.finish(expand(graph.nodes, rewrite))
