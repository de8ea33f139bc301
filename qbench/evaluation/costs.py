"""How much work each node is, from the shapes that calibration saw."""

import math
from collections.abc import Mapping

from qbench.calibration.statistics import Statistics
from qbench.graph.graph import Graph, Node, walk
from qbench.support.progress import Job

Shapes = Mapping[str, tuple[int, ...]]

_ELEMENT_COST = 8  # writing one value takes about as long as this many multiply-adds
_NODE_COST = 3e5  # and a node's share of making a session, spread over the samples, as long as this many


def observed_shapes(statistics: Statistics, job: Job) -> dict[str, tuple[int, ...]]:
    """Return the shape of each constant, and of each activation in the largest calibration sample."""
    graph = statistics.graph
    shapes = {
        name: statistics.summary(name, job).shape for name in graph.activations if name not in statistics.deferred
    }
    shapes |= {name: shapes[graph.readers(name)[0].outputs[0]] for name in statistics.deferred}
    return shapes | {name: constant.array.shape for name, constant in graph.constants.items()}


def multiply_adds(node: Node, shapes: Shapes) -> int:
    """Return the multiply-adds of a convolution, matrix product or recurrent layer, and 0 for any other node."""
    left, right, result = (shapes.get(name, ()) for name in (node.input(0), node.input(1), node.outputs[0]))
    if node.op == "Conv":
        return math.prod(result) * math.prod(right[1:])
    if node.op == "ConvTranspose":
        return math.prod(left) * math.prod(right[1:])
    if node.op in ("MatMul", "Gemm") and right:
        return math.prod(result) * right[-1 if node.attribute("transB") or len(right) == 1 else -2]
    if node.op in ("LSTM", "GRU"):
        return math.prod(left[:-1]) * sum(math.prod(shapes.get(name, ())) for name in node.inputs[1:3])
    return 0


def node_costs(graph: Graph, shapes: Shapes) -> dict[str, float]:
    """Estimate the run time of each top-level node, in units of one multiply-add."""

    def cost(node: Node) -> float:
        return _NODE_COST + multiply_adds(node, shapes) + _ELEMENT_COST * math.prod(shapes.get(node.outputs[0], ()))

    return {node.name: sum(map(cost, walk([node]))) for node in graph.nodes}
